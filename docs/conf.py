"""Settings of the site, which `make docs` builds."""

import re

from logicnet import __version__

project = "logicnet"
release = __version__
copyright = "2027 The logicnet authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "logicnet"
html_show_sourcelink = False

myst_heading_anchors = 4
default_role = "code"  # docstrings quote code with single backticks
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True


def caption_files(app, name, source):
    """Show the name of each example file, which a fence gives as in "```text file=zoo.csv"."""
    source[0] = re.sub(r"^```(\w+) file=(\S+)$", r"```{code-block} \1\n:caption: \2\n", source[0], flags=re.MULTILINE)


def escape_stars(app, kind, name, member, options, lines):
    """Keep the star of a shape such as [*batch, width], with which reStructuredText would begin an emphasis."""
    for number, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            # Quoted code is matched first, so that it stays as it is.
            lines[number] = re.sub(r"(`[^`]*`)|(?<=[\[ (])\*(?=[a-z\]])", lambda found: found[1] or r"\*", line)


def skip_routing(app, kind, name, member, skip, options):
    """Leave out the methods that scikit-learn generates for metadata routing."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def setup(app):
    app.connect("autodoc-process-docstring", escape_stars)
    app.connect("autodoc-skip-member", skip_routing)
    app.connect("source-read", caption_files)
