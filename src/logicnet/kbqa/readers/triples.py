"""Knowledge graphs in files: separated text, RDF, or any table with a header."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from logicnet.errors import InputError
from logicnet.io.cells import as_text, fold_heading, tidy
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format
from logicnet.io.lines import SEPARATORS, CellRow, Lines, find_separator, split_cells
from logicnet.kbqa.readers.rdf import RdfStatements, rdf_syntax

HEADINGS = (
    ("subject", "head", "source", "from", "subj", "entity1", "s", "h"),
    ("relation", "predicate", "property", "relationship", "rel", "pred", "edge", "type", "p", "r"),
    ("object", "tail", "target", "to", "obj", "entity2", "o", "t"),
)
HEADER_LINES = 20  # a header is looked for this far into a file


@dataclass(frozen=True)
class Triples:
    """`ids` is int32 [facts, 3]: positions in `entities`, `relations` and `entities`.

    `labels` pairs an entity's name with another name that it goes by.
    """

    entities: list[str]
    relations: list[str]
    ids: np.ndarray
    labels: list[tuple[str, str]] = field(default_factory=list)


def read_triples(path: PathLike) -> Triples:
    """Read `subject, relation, object` rows, with or without a header, in time and memory linear in the file."""
    if file_format(path) in TABLE_FORMATS:
        return _read_table(path)
    lines = Lines(path)
    syntax = rdf_syntax(lines)
    if syntax is None:
        return _numbered(_separated(lines), str(path), "line")
    statements = RdfStatements(lines, syntax)
    triples = _numbered(statements, str(path), "statement")
    triples.labels.extend(statements.labels())
    return triples


def from_tuples(facts: Iterable[Sequence[object]]) -> Triples:
    """Number `(subject, relation, object)` tuples, or the rows of a DataFrame.

    A DataFrame's columns go by their headings, as a file's do. Without such headings there are three, in that order.
    """
    if hasattr(facts, "itertuples"):
        frame: Any = facts
        columns = _columns([str(heading) for heading in frame.columns])
        if columns is not None:
            frame = frame.iloc[:, columns]
        facts = frame.itertuples(index=False)

    def rows() -> Iterator[CellRow]:
        for number, fact in enumerate(facts, 1):
            if isinstance(fact, str) or not hasattr(fact, "__len__") or len(fact) != 3:
                raise InputError(f"The graph, fact {number}: should be (subject, relation, object); got {fact!r}.")
            yield number, [as_text(part) for part in fact]

    return _numbered(rows(), "The graph", "fact")


def _numbered(rows: Iterable[CellRow], source: str, unit: str) -> Triples:
    # Each new name gets the next number.
    entities: dict[str, int] = defaultdict(count().__next__)
    relations: dict[str, int] = defaultdict(count().__next__)
    ids = array("i")
    for number, cells in rows:
        subject = tidy(cells[0])
        relation = tidy(cells[1])
        target = tidy(cells[2])
        if subject and relation and target:
            ids.extend((entities[subject], relations[relation], entities[target]))
        elif subject or relation or target:
            missing = HEADINGS[(subject, relation, target).index("")][0]
            raise InputError(f"{source}, {unit} {number}: the {missing} is empty. Fill it in, or remove the {unit}.")
    if not ids:
        raise InputError(f"{source}: holds no triples.")
    return Triples(list(entities), list(relations), np.frombuffer(ids, np.int32).reshape(-1, 3))


def _columns(cells: Sequence[str]) -> list[int] | None:
    """Where a header puts the subject, the relation and the object; None if the row is no header."""
    folded = [fold_heading(cell) for cell in cells]
    columns = []
    for names in HEADINGS:
        present = [name for name in names if name in folded]
        if not present:
            return None
        columns.append(folded.index(present[0]))
    return columns


def _header(lines: Lines, separator: str) -> tuple[int, list[int], int]:
    """The header's line, the columns of a fact's three parts, and the number of columns. The line is 0 without one."""
    for number, line in lines.head()[:HEADER_LINES]:
        cells = split_cells(line, separator)
        if columns := _columns(cells):
            return number, columns, len(cells)
        if sum(bool(cell.strip()) for cell in cells) >= 3:  # the first fact, which no header follows
            break
    return 0, [0, 1, 2], 3


def _separated(lines: Lines) -> Iterator[CellRow]:
    path = lines.path
    separator = find_separator(lines, width=3)
    header_line, columns, width = _header(lines, separator)
    first, second, third = columns
    for number, line in lines:
        if number <= header_line:
            continue
        cells = split_cells(line, separator)
        if len(cells) != width:
            if not "".join(cells).strip() or (len(cells) == 1 and line.startswith("#")):
                continue
            if len(cells) <= max(columns) or "".join(cells[width:]).strip():
                raise InputError(
                    f"{path}, line {number}: should have {width} parts (subject, relation, object) with "
                    f"{SEPARATORS[separator]} between, and has {len(cells)}: {line.strip()[:80]!r}. "
                    "Quote a name that holds the separator, and keep each fact on one line."
                )
        yield number, (cells[first], cells[second], cells[third])


def _read_table(path: PathLike) -> Triples:
    from logicnet.io.table_files import read_table

    table = read_table(path, expect=[name for names in HEADINGS for name in names if len(name) > 1])
    columns = _columns(table.columns)
    if columns is None:
        raise InputError(f'{path}: needs columns named "subject", "relation" and "object".')
    cells = table.rows([table.columns[i] for i in columns])
    return _numbered(zip(table.frame.index, cells, strict=True), str(path), table.unit)
