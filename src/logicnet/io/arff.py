"""ARFF files, dense or sparse, with Clus's `hierarchical` attribute, whose header is a set of rules.

SciPy reads neither sparse rows nor strings, and neither it nor liac-arff reads weights or hierarchies.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logicnet.errors import InputError, did_you_mean
from logicnet.io.blocks import BLOCK_CELLS, Block, check_width, text_cells
from logicnet.io.cells import tidy
from logicnet.io.files import PathLike
from logicnet.io.lines import Line, Lines

MAX_DEPTH = 1_000
FEWEST_ROWS = 500  # in a block, however many attributes there are
ROOT = "root"
ROW_WEIGHT = "{weight}"  # the column of the weights that follow some rows, as in "1,0,{2}"

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]++)\s*(\S.*)")
# A value and its comma. In a sparse row an index comes first.
_CELL = re.compile(rf"\s*+((?:\d++\s++)?(?:{_QUOTED})(?=\s*,)|[^,]*+)\s*,")
_SPACED_CELL = re.compile(rf"{_QUOTED}|[^\s,]++")
# A quotation mark opens a value only at its start, so the one in O'Brien hides no comment.
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|[^%])*+")
_WEIGHT = re.compile(r"[,\s]\s*+\{\s*+([\d.]++(?:[eE][+-]?\d++)?)\s*+\}$")
_ESCAPE = re.compile(r"\\(?:u((?![dD][89a-fA-F])[0-9a-fA-F]{4})|(.))")
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}
# The letters of Java's date patterns that Python has too.
_DATE_FIELDS = {"yyyy": "%Y", "yy": "%y", "MM": "%m", "M": "%m", "dd": "%d", "d": "%d"}
_DATE_FIELDS |= {"HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p"}


@dataclass(frozen=True)
class Hierarchy:
    """Labels in the header's order, and (child, parent) edges. The root, which every row has, is left out."""

    attribute: str
    labels: list[str]
    edges: list[tuple[str, str]]


def read_hierarchy(path: PathLike) -> Hierarchy | None:
    """A file's hierarchy, if it has one.

    A tree lists paths, such as 01/03. A graph lists parent/child edges, and its rows name bare labels.
    """
    file = _ArffFile(path)
    if file.hierarchical is None:
        return None
    declared = file.attributes[file.hierarchical][len("hierarchical") :]
    entries = [[tidy(part) for part in entry.split("/")] for entry in declared.split(",") if entry.strip()]
    if _is_graph(entries, file):
        edges = [(child, parent) for parent, child in entries]
    elif max(map(len, entries)) > MAX_DEPTH:
        raise InputError(f"{path}: a path of the hierarchy has more than {MAX_DEPTH:,} steps, which is the limit.")
    else:
        edges = [
            ("/".join(steps[: depth + 1]), "/".join(steps[:depth]) or ROOT)
            for steps in entries
            for depth in range(len(steps))
        ]
    labels = dict.fromkeys(label for child, parent in edges for label in (parent, child) if label != ROOT)
    check_width(len(labels), str(path))
    below_top = [(child, parent) for child, parent in dict.fromkeys(edges) if parent != ROOT]
    return Hierarchy(file.hierarchical, list(labels), below_top)


def _is_graph(entries: list[list[str]], file: "_ArffFile") -> bool:
    if any(len(entry) != 2 for entry in entries):
        return False
    if any(parent == ROOT for parent, _ in entries):
        return True
    column = list(file.attributes).index(str(file.hierarchical))
    return not any("/" in file.cells(number, line)[column] for number, line in file.lines)


def arff_blocks(path: PathLike) -> Iterator[Block]:
    """A file's rows. A hierarchical attribute becomes a 0/1 column for each label, true for ancestors too."""
    file = _ArffFile(path)
    hierarchy = read_hierarchy(path) if file.hierarchical is not None else None
    size = max(BLOCK_CELLS // len(file.attributes), FEWEST_ROWS)
    while taken := list(islice(file.lines, size)):
        numbers = [number for number, _ in taken]
        cells = text_cells(list(file.attributes), [file.cells(number, line) for number, line in taken])
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        for name in file.nominal:
            columns[name] = pc.dictionary_encode(columns[name])
        for name, pattern in file.date_patterns.items():
            columns[name] = _iso_dates(columns[name].to_pylist(), pattern, numbers, path)
        if hierarchy is not None:
            labels = _label_columns(hierarchy, columns.pop(file.hierarchical).to_pylist(), numbers, path)
            columns = {f"{name} (feature)" if name in labels else name: column for name, column in columns.items()}
            columns |= labels
        weights = [_weight_of(line) if line[-1] == "}" else None for _, line in taken]
        if any(weights):
            columns[ROW_WEIGHT] = pa.array(weights, pa.string())
        yield Block(pa.table(columns), np.array(numbers), question_is_value=True)


class _ArffFile:
    """The header, and the rows that are still to be read.

    Attributes:
        attributes: Each attribute's declared type, by name.
        nominal: The attributes that list their values.
        hierarchical: The one attribute of that type, or None.
        date_patterns: For dates that start with the day or the month, the pattern for `strptime`.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.lines = _content(path)
        self.attributes = self._read_header()
        self.nominal = [name for name, kind in self.attributes.items() if kind.startswith("{")]
        nested = [name for name, kind in self.attributes.items() if kind.lower().startswith("hierarchical")]
        if len(nested) > 1:
            raise InputError(f'{path}: "{nested[0]}" and "{nested[1]}" are both hierarchical, and only one may be.')
        self.hierarchical = next(iter(nested), None)
        patterns = {name: _date_pattern(kind) for name, kind in self.attributes.items()}
        self.date_patterns = {name: pattern for name, pattern in patterns.items() if pattern}
        self._sparse_defaults = list(map(_sparse_default, self.attributes.values()))

    def _read_header(self) -> dict[str, str]:
        attributes: dict[str, str] = {}
        for number, line in self.lines:
            place = f"{self.path}, line {number}"
            if line.lower().startswith("@data") and attributes:
                return attributes
            if line.lower().startswith("@relation"):
                continue
            match = _ATTRIBUTE.match(line)
            if not match:
                raise InputError(f'{place}: should be @RELATION, "@ATTRIBUTE name type" or @DATA.')
            name = _unquoted(match[1])
            if name in attributes:
                raise InputError(f'{place}: the attribute "{name}" is declared twice.')
            if match[2].lower() == "relational":
                raise InputError(f'{place}: "{name}" is relational, a table in each cell, which is not read.')
            attributes[name] = match[2]
            check_width(len(attributes), str(self.path))
        raise InputError(f"{self.path}: has no @DATA line, so it is not a whole ARFF file.")

    def cells(self, number: int, line: str) -> list[str]:
        """A row's values, with "" for a missing one. Its weight is not among them."""
        if line[-1] == "}":
            line = _without_weight(line)
        if line[0] == "{":
            return self._sparse_cells(number, line)
        width = len(self.attributes)
        if "'" in line or '"' in line or " " in line or "\t" in line:
            cells = list(map(_value, _CELL.findall(line + ",")))
        elif "?" in line:  # twice, since the commas of neighbouring gaps overlap
            cells = f",{line},".replace(",?,", ",,").replace(",?,", ",,")[1:-1].split(",")
        else:
            cells = line.split(",")
        if len(cells) == width:
            return cells
        # Weka also cuts at tabs and spaces. Other programs leave spaces in values, so this is tried second.
        spaced = _SPACED_CELL.findall(line)
        if len(spaced) == width and len(cells) == 1:
            return list(map(_value, spaced))
        raise InputError(
            f"{self.path}, line {number}: has {len(cells)} values, and the header declares {width} attributes."
        )

    def _sparse_cells(self, number: int, line: str) -> list[str]:
        cells = list(self._sparse_defaults)
        if line[-1] != "}":
            raise self._not_sparse(number)
        if not line[1:-1].strip():
            return cells
        for entry in _CELL.findall(line[1:-1] + ","):
            parts = entry.split(None, 1)
            if len(parts) < 2 or not parts[0].isdecimal() or len(parts[0]) > 8 or int(parts[0]) >= len(cells):
                raise self._not_sparse(number)
            cells[int(parts[0])] = _value(parts[1])
        return cells

    def _not_sparse(self, number: int) -> InputError:
        width = len(self.attributes)
        return InputError(f'{self.path}, line {number}: should be a sparse row, "{{0 a, 3 b}}", of {width} attributes.')


def _content(path: PathLike) -> Iterator[Line]:
    """The lines that are not blank, without their comments."""
    for number, line in Lines(path):
        if "%" in line and (match := _BEFORE_COMMENT.match(line)):
            line = match[0]
        if line := line.strip():
            yield number, line


def _weight_of(line: str) -> str | None:
    match = _WEIGHT.search(line, max(len(line) - 60, 1))
    return match[1] if match else None


def _without_weight(line: str) -> str:
    match = _WEIGHT.search(line, max(len(line) - 60, 1))
    if not match:
        return line
    return line[: match.start()].rstrip().removesuffix(",").rstrip() or line


def _unquoted(cell: str) -> str:
    if len(cell) < 2 or cell[0] not in "'\"" or cell[-1] != cell[0]:
        return cell
    return _ESCAPE.sub(_unescaped, cell[1:-1])


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return _CONTROLS.get(escape[2], escape[2])


def _value(cell: str) -> str:
    """Only a question mark without quotation marks is a missing value."""
    cell = cell.strip()
    return "" if cell == "?" else _unquoted(cell)


def _sparse_default(kind: str) -> str:
    """What a sparse row leaves out: 0, or a nominal attribute's first value."""
    if not kind.startswith("{"):
        return "0"
    return _unquoted(_CELL.findall(kind.strip("{}") + ",")[0].strip())


def _date_pattern(kind: str) -> str | None:
    """The `strptime` form of a date such as dd/MM/yyyy, whose cells alone may not show which part is the day."""
    declared = re.fullmatch(r"(?i:date)\s+(['\"]?[dM]{1,2}[/.-].*)", kind)
    if not declared:
        return None
    parts = re.split("([A-Za-z]+)", _unquoted(declared[1]).replace("%", "%%"))
    fields = parts[1::2]
    if not set(fields) <= _DATE_FIELDS.keys() or len({_DATE_FIELDS[field] for field in fields}) < len(fields):
        return None
    return "".join(_DATE_FIELDS.get(part, part) for part in parts)


def _iso_dates(cells: Sequence[str], pattern: str, lines: Sequence[int], path: PathLike) -> pa.Array:
    dates = {"": ""}
    for cell, line in zip(cells, lines, strict=True):
        if cell not in dates:
            try:
                dates[cell] = str(datetime.strptime(cell, pattern)).removesuffix(" 00:00:00")
            except ValueError:
                raise InputError(f'{path}, line {line}: "{cell:.40}" is not a date of the declared form.') from None
    return pa.array([dates[cell] for cell in cells], pa.string())


def _label_columns(
    hierarchy: Hierarchy, cells: Sequence[str], lines: Sequence[int], path: PathLike
) -> dict[str, pa.Array]:
    """Cells such as "1/2@3" as a column for each label. A missing cell leaves every label unknown."""
    positions = {label: position for position, label in enumerate(hierarchy.labels)}
    parents = defaultdict(list)
    for child, parent in hierarchy.edges:
        parents[child].append(parent)
    values = np.zeros((len(positions), len(cells)), np.float32)
    for row, line, cell in zip(values.T, lines, cells, strict=True):
        if not cell:
            row[:] = np.nan
        pending = [label for label in map(tidy, cell.split("@")) if label not in ("", ROOT)]
        reached = set()
        while pending:
            label = pending.pop()
            if label not in positions:
                raise InputError(
                    f'{path}, line {line}: "{label}" is not in the hierarchy.{did_you_mean(label, positions)}'
                )
            if label not in reached:
                reached.add(label)
                pending += parents[label]
        row[[positions[label] for label in reached]] = 1
    return dict(zip(positions, map(pa.array, values), strict=True))
