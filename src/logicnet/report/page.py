"""From a model's folder to its page."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, TemplateError
from markupsafe import Markup

from logicnet.errors import InputError
from logicnet.io.files import PathLike, refuse_overwrite, replacing
from logicnet.io.model_folder import model_kind, open_model
from logicnet.report.wording import counted, number, percent

# Each has a module with `content(saved)`, which loads only what its method needs, and a template.
KINDS = ("rules", "stl", "kbqa", "cyfa")


def write_report(
    folder: PathLike,
    out: PathLike | None,
    data: PathLike | None = None,
    *,
    row: int | None = None,
    line: int | None = None,
) -> dict[str, Any]:
    """Write a saved model's page to `out`, unless that is None, and give what it says as JSON values.

    For a model of `fit`, `data` is a file on which to count and trace the rules afresh. The page then shows cells of
    that file. `row` (from 1) or `line` picks the row of it to explain.
    """
    kind = model_kind(folder)
    if kind not in KINDS:
        raise InputError(f'{folder}: holds a "{kind}" model, which this logicnet has no report for. Upgrade logicnet.')
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is a web page, so its name should end in .html.")
    if (data is None and (row, line) != (None, None)) or None not in (row, line):
        raise InputError("To explain a row, give --data FILE and one of --row N and --line N.")
    if data is not None and kind != "rules":
        raise InputError(f'{folder}: holds a "{kind}" model, and --data is for the models of "logicnet fit".')
    if out is not None and data is not None:
        refuse_overwrite(out, data)
    options = {}
    if data is not None:
        from logicnet.report.recompute import examine

        options["fresh"] = examine(folder, data, row, line)
    with open_model(folder, kind) as saved:
        try:
            content = import_module(f"logicnet.report.{kind}_page").content(saved, **options)
            name = Path(folder).resolve().name
            page = "" if out is None else _templates().get_template(f"{kind}.html").render(content, name=name)
        except (TemplateError, ArithmeticError) as error:
            raise ValueError(str(error)) from error
    if out is not None:
        with replacing(out) as draft:
            draft.write_text(page, "utf-8", "replace")
    verdicts = [verdict.to_dict() for verdict in content["verdicts"]]
    return {"kind": kind, "out": None if out is None else str(out), "verdicts": verdicts, **content["result"]}


@cache
def _templates() -> Environment:
    """Everything is escaped but our own style sheet and script, and the page lets no other script run."""
    loader = PackageLoader("logicnet.report")
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    style, script = ((files(__package__) / "templates" / name).read_text("utf-8") for name in ("page.css", "page.js"))
    digest = b64encode(sha256(script.encode()).digest()).decode()
    found.globals.update(style=Markup(style), script=Markup(script), script_digest=digest)
    found.filters.update(percent=percent, number=number, counted=counted)
    return found
