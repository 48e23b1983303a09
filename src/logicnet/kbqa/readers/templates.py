"""Question templates: a wording with {} for each entity, and the relations that answer it."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from logicnet.errors import InputError
from logicnet.io.cells import as_text, fold_heading, tidy
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format
from logicnet.io.lines import Lines, split_cells
from logicnet.kbqa.readers.questions import LONGEST_QUESTION

SLOT = "{}"
TEXT_HEADINGS = ("template", "templates", "question", "wording", "text")
ROUTE_HEADINGS = ("route", "path", "relation", "relations", "predicate")
_ANY_SLOT = re.compile(r"\{[^{}]*\}|\[[^\[\]]*\]")

Templates = PathLike | Mapping[str, str | Sequence[str]] | Iterable[Sequence[str]]


class Template(NamedTuple):
    """A wording with `SLOT` for each entity, its route as written, and where it came from."""

    text: str
    route: str
    place: str


def read_templates(source: Templates) -> list[Template]:
    """Read a file, a DataFrame, a dict from routes to wordings, or pairs of a route and a wording.

    >>> read_templates({"born_in": "where was [X] born?"})[0].text
    'where was {} born?'
    """
    name = "The list"
    if isinstance(source, str | os.PathLike):
        name = str(source)
        rows = _read_file(source)
    else:
        rows = ((f"Template {number}", pair) for number, pair in enumerate(_pairs(source), 1))
    templates = [_as_template(cells, place) for place, cells in rows]
    if not templates:
        raise InputError(f"{name}: holds no templates.")
    return templates


def _pairs(source: Any) -> Iterator[Any]:
    if hasattr(source, "itertuples"):
        columns = _columns([str(heading) for heading in source.columns])
        if columns is not None:
            source = source.iloc[:, columns]
        yield from source.itertuples(index=False)
    elif isinstance(source, Mapping):
        for route, texts in source.items():
            if not isinstance(texts, list | tuple):
                texts = [texts]
            yield from ((route, text) for text in texts)
    else:
        yield from source


def _as_template(pair: object, place: str) -> Template:
    """The two cells may come in either order: the wording is the one with a slot."""
    cells = []
    if isinstance(pair, Sequence) and not isinstance(pair, str):
        cells = [text for cell in pair if (text := tidy(as_text(cell)))]
    if len(cells) != 2:
        raise InputError(f"{place}: should have a relation and a wording, as in: born_in<TAB>where was {SLOT} born?")
    route, text = sorted(cells, key=lambda cell: _ANY_SLOT.search(cell) is not None)
    if not _ANY_SLOT.search(text):
        raise InputError(f"{place}: has no {SLOT} where the entity goes: {text[:80]!r}.")
    if len(text) > LONGEST_QUESTION or len(route) > LONGEST_QUESTION:
        raise InputError(f"{place}: is too long: a wording or a route may have {LONGEST_QUESTION:,} characters.")
    return Template(_ANY_SLOT.sub(SLOT, text), route, place)


def _columns(headings: Sequence[str]) -> list[int] | None:
    """Where a header puts the route and the wording; None if the row is no header."""
    folded = [fold_heading(heading) for heading in headings]
    columns = []
    for names in ROUTE_HEADINGS, TEXT_HEADINGS:
        present = [name for name in names if name in folded]
        if not present:
            return None
        columns.append(folded.index(present[0]))
    return columns


def _read_file(path: PathLike) -> Iterator[tuple[str, Any]]:
    if file_format(path) in TABLE_FORMATS:
        return _read_table(path)
    lines = Lines(path)
    if any(_columns(re.split("[\t,;]", line)) for _, line in lines.head() if not _ANY_SLOT.search(line)):
        return _read_table(path)
    return _read_lines(lines)


def _read_lines(lines: Lines) -> Iterator[tuple[str, Any]]:
    # "|" is no separator here, since it parts the relations of a route.
    texts = [line for _, line in lines.head()]
    separator = max("\t;,", key=lambda mark: sum(mark in text for text in texts))
    for number, line in lines:
        if line.replace(separator, "").strip() and not line.startswith("#"):
            yield f"{lines.path}, line {number}", split_cells(line, separator)


def _read_table(path: PathLike) -> Iterator[tuple[str, Any]]:
    from logicnet.io.table_files import read_table

    table = read_table(path, expect=[*ROUTE_HEADINGS, *TEXT_HEADINGS])
    columns = _columns(table.columns)
    if columns is None:
        raise InputError(f'{path}: needs columns named "relation" and "template".')
    for row, cells in enumerate(table.rows([table.columns[column] for column in columns])):
        yield table.where(row), cells
