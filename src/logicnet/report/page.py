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

from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike, refuse_overwrite, replacing
from logicnet.io.model_folder import model_kind, open_model
from logicnet.report.wording import counted, number, percent

# Each has a template, and a module with `content(saved)` that loads only what its method needs.
KINDS = ("rules", "stl", "kbqa", "cyfa")


def write_report(
    folder: PathLike,
    out: PathLike | None,
    data: PathLike | None = None,
    *,
    row: int | None = None,
    line: int | None = None,
) -> dict[str, Any]:
    """Write one self-contained HTML page about a saved model.

    Args:
        folder: A saved model of any kind.
        out: The page, whose name ends in .html; None to write nothing.
        data: For a model of `fit`, a file on which to count and trace the rules afresh. The page then shows its cells.
        row: The row of `data` to explain, from 1.
        line: Or else the line that it is on.

    Returns:
        What the page says, as JSON values: "kind", "out", "verdicts", and what that kind of model adds.

    >>> import tempfile
    >>> from logicnet import RuleClassifier
    >>> model = RuleClassifier("label a, b; a -> b; not b -> not a", method="plain", epochs=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.fit([[0], [1], [2], [3]], [[0, 0], [0, 1], [1, 1], [1, 1]]).save(folder)
    ...     [rule["implied_by"] for rule in write_report(folder, None)["rules"]]
    [None, [1]]
    """
    kind = model_kind(folder)
    _check_request(folder, kind, out, data, row, line)
    options = {}
    if data is not None:
        from logicnet.report.recompute import examine  # which loads torch

        options["fresh"] = examine(folder, data, row, line)
    page = ""
    with open_model(folder, kind) as saved:
        try:
            content = import_module(f"logicnet.report.{kind}_page").content(saved, **options)
            if out is not None:
                page = _templates().get_template(f"{kind}.html").render(content, name=Path(folder).resolve().name)
        except (TemplateError, ArithmeticError) as error:  # the summary is not as it was saved
            raise ValueError(str(error)) from error
    if out is not None:
        with replacing(out) as draft:
            draft.write_text(page, "utf-8", "replace")
    verdicts = [verdict.to_dict() for verdict in content["verdicts"]]
    return {"kind": kind, "out": None if out is None else str(out), "verdicts": verdicts, **content["result"]}


def _check_request(
    folder: PathLike, kind: str, out: PathLike | None, data: PathLike | None, row: int | None, line: int | None
) -> None:
    if kind not in KINDS:
        raise InputError(f'{folder}: holds a "{kind}" model, which this logicnet has no report for. Upgrade logicnet.')
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: the report is a web page, so its name should end in .html.")
    ways_named = (row is not None) + (line is not None)
    if ways_named > 1 or (ways_named and data is None):
        ways = Message(Option("row", "N"), " and ", Option("line", "N"))
        raise InputError("To explain a row, give ", Option("data", "FILE"), " and one of ", ways, ".")
    if data is None:
        return
    if kind != "rules":
        raise InputError(
            f'{folder}: holds a "{kind}" model, and ', Option("data"), ' is for the models of "logicnet fit".'
        )
    if out is not None:
        refuse_overwrite(out, data)


@cache
def _templates() -> Environment:
    """Everything is escaped but our own style sheet and script, and the page lets no other script run."""
    environment = Environment(
        loader=PackageLoader("logicnet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates = files(__package__) / "templates"
    style = (templates / "page.css").read_text("utf-8")
    script = (templates / "page.js").read_text("utf-8")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    environment.globals.update(style=Markup(style), script=Markup(script), script_digest=digest)
    environment.filters.update(percent=percent, number=number, counted=counted)
    return environment
