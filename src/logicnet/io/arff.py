"""ARFF files, dense or sparse, with Clus's `hierarchical` attribute, whose header is a set of rules."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError, did_you_mean
from logicnet.io.blocks import BLOCK_CELLS, Block, check_width, joined, text_cells
from logicnet.io.cells import tidy
from logicnet.io.files import PathLike
from logicnet.io.lines import Line, Lines
from logicnet.io.table import Table

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\S.*)")
_CELL = re.compile(rf"\s*+((?:\d++\s++)?(?:{_QUOTED})(?=\s*,)|[^,]*+)\s*,")
_COMMENT = re.compile(rf"((?:{_QUOTED}|(?!\s%)[^'\"])*+)\s%.*")
MAX_DEPTH = 1_000
FEWEST_ROWS = 500  # in a block, however many attributes there are
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(frozen=True)
class Hierarchy:
    """Labels in the header's order, and (child, parent) edges. The root, which every row has, is left out."""

    labels: list[str]
    edges: list[tuple[str, str]]


def read_arff(path: PathLike) -> tuple[Table, Hierarchy | None]:
    """A hierarchical attribute becomes a 0/1 column for each label, true for a row's labels and their ancestors."""
    return joined(arff_blocks(path), str(path)), read_hierarchy(path)


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return re.sub(r"\\(.)", lambda escape: _CONTROLS.get(escape[1], escape[1]), cell[1:-1])


def _content(path: PathLike) -> Iterator[Line]:
    for number, line in Lines(path):
        if (line := line.strip()) and line[0] != "%":
            yield number, match[1].rstrip() if "%" in line and (match := _COMMENT.fullmatch(line)) else line


class _File:
    """The header, and the rows that are still to be read."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.lines, self.attributes = path, _content(path), dict[str, str]()
        for number, line in self.lines:
            if line.lower().startswith("@data") and self.attributes:
                break
            if match := _ATTRIBUTE.match(line):
                if (name := _unquoted(match[1])) in self.attributes:
                    raise InputError(f'{path}, line {number}: the attribute "{name}" is declared twice.')
                self.attributes[name] = match[2]
                check_width(len(self.attributes), str(path))
            elif not line.lower().startswith("@relation"):
                raise InputError(f'{path}, line {number}: should be @RELATION, "@ATTRIBUTE name type" or @DATA.')
        else:
            raise InputError(f"{path}: has no @DATA line, so it is not a whole ARFF file.")
        self.nested = [name for name, kind in self.attributes.items() if kind.lower().startswith("hierarchical")]
        if len(self.nested) > 1:
            first, second, *_ = self.nested
            raise InputError(f'{path}: "{first}" and "{second}" are both hierarchical, and only one may be.')
        # What a sparse row leaves out is 0, or a nominal attribute's first value.
        self.defaults = [
            _unquoted(_CELL.findall(kind.strip("{}") + ",")[0].strip()) if kind[0] == "{" else "0"
            for kind in self.attributes.values()
        ]

    def cells(self, number: int, line: str) -> list[str]:
        width = len(self.attributes)
        if line[0] != "{":
            plain = "'" not in line and '"' not in line and " " not in line
            cells = line.split(",") if plain else [_unquoted(cell.strip()) for cell in _CELL.findall(line + ",")]
            if len(cells) == width:
                return cells
            raise InputError(
                f"{self.path}, line {number}: has {len(cells)} values, and the header declares {width} attributes."
            )
        cells = list(self.defaults)
        for entry in _CELL.findall(line[1:-1] + ",") if line[1:-1].strip() or line[-1] != "}" else ():
            index, value = [*entry.split(None, 1), "", ""][:2]
            if line[-1] != "}" or not (value and index.isdecimal() and len(index) < 9 and int(index) < width):
                raise InputError(
                    f'{self.path}, line {number}: should be a sparse row, "{{0 a, 3 b}}", of {width} attributes.'
                )
            cells[int(index)] = _unquoted(value.strip())
        return cells


def read_hierarchy(path: PathLike) -> Hierarchy | None:
    """A tree lists paths, such as 01/03. A graph lists parent/child edges, and its rows name bare labels."""
    file = _File(path)
    if not file.nested:
        return None
    declared, at = file.attributes[file.nested[0]][len("hierarchical") :], list(file.attributes).index(file.nested[0])
    entries = [[tidy(part) for part in entry.split("/")] for entry in declared.split(",") if entry.strip()]
    if all(len(entry) == 2 for entry in entries) and (
        any(entry[0] == "root" for entry in entries) or not any("/" in file.cells(*line)[at] for line in file.lines)
    ):
        edges = [(child, parent) for parent, child in entries]
    else:
        if max(map(len, entries)) > MAX_DEPTH:
            raise InputError(f"{path}: a path of the hierarchy has more than {MAX_DEPTH:,} steps, which is the limit.")
        edges = [
            ("/".join(entry[: i + 1]), "/".join(entry[:i]) or "root") for entry in entries for i in range(len(entry))
        ]
    labels = dict.fromkeys(label for edge in edges for label in edge[::-1] if label != "root")
    check_width(len(labels), str(path))
    return Hierarchy(list(labels), [edge for edge in dict.fromkeys(edges) if edge[1] != "root"])


def arff_blocks(path: PathLike) -> Iterator[Block]:
    file = _File(path)
    labels = _Labels(read_hierarchy(path), path) if file.nested else None
    size = max(BLOCK_CELLS // len(file.attributes), FEWEST_ROWS)
    while some := list(islice(file.lines, size)):
        numbers = [number for number, _ in some]
        cells = text_cells(list(file.attributes), [file.cells(*line) for line in some])
        columns = {
            name: pc.dictionary_encode(column) if kind[0] == "{" else column
            for (name, kind), column in zip(file.attributes.items(), cells.columns, strict=True)
        }
        if labels:
            found = labels.columns(columns.pop(file.nested[0]).to_pylist(), numbers)
            columns = {f"{name} (feature)" if name in found else name: c for name, c in columns.items()} | found
        yield Block(pa.table(columns), np.array(numbers))


class _Labels:
    def __init__(self, hierarchy: Hierarchy | None, path: PathLike) -> None:
        assert hierarchy
        self.path, self.column = path, {label: i for i, label in enumerate(hierarchy.labels)}
        self.parents: dict[str, list[str]] = defaultdict(list)
        for child, parent in hierarchy.edges:
            self.parents[child].append(parent)

    def columns(self, cells: Sequence[str], lines: Sequence[int]) -> dict[str, pa.Array]:
        values = np.zeros((len(self.column), len(cells)), np.float32)
        for row, line, cell in zip(values.T, lines, cells, strict=True):
            pending, seen = [label for label in map(tidy, cell.split("@")) if label not in ("", "?", "root")], set()
            if cell.strip() == "?":
                row[:] = np.nan
            while pending:
                if (label := pending.pop()) not in self.column:
                    hint = did_you_mean(label, self.column)
                    raise InputError(f'{self.path}, line {line}: "{label}" is not in the hierarchy.{hint}')
                pending += [] if label in seen else self.parents[label]
                seen.add(label)
            row[[self.column[label] for label in seen]] = 1
        return dict(zip(self.column, map(pa.array, values), strict=True))
