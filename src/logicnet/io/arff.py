"""ARFF files, dense or sparse, with Clus's `hierarchical` attribute, whose header is a set of rules."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from logicnet.errors import InputError, did_you_mean
from logicnet.io.files import PathLike, open_text
from logicnet.io.table import Table

_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s{]+)\s*(\S.*)""")


@dataclass(frozen=True)
class Hierarchy:
    """Labels in the header's order, and (child, parent) edges. The root, which every row has, is left out."""

    labels: list[str]
    edges: list[tuple[str, str]]


def read_arff(path: PathLike) -> tuple[Table, Hierarchy | None]:
    """A hierarchical attribute becomes a 0/1 column for each label, true for a row's labels and their ancestors."""
    with open_text(path) as stream:
        lines = ((n, line.strip()) for n, line in enumerate(stream, 1) if line.strip() and line.lstrip()[0] != "%")
        attributes = _header(lines, path)
        rows = {number: _cells(line, attributes, f"{path}, line {number}") for number, line in lines}
    if not rows:
        raise InputError(f"{path}: has no rows after @DATA.")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(attributes), dtype="str")
    frame = frame.astype({name: "category" for name, kind in attributes.items() if kind.startswith("{")})
    nested = [name for name, kind in attributes.items() if kind.lower().startswith("hierarchical")]
    if len(nested) > 1:
        raise InputError(f'{path}: "{nested[0]}" and "{nested[1]}" are both hierarchical, and only one may be.')
    if not nested:
        return Table(frame, str(path)), None
    cells = frame.pop(nested[0])
    hierarchy = _hierarchy(attributes[nested[0]][len("hierarchical") :], cells)
    labels = _label_columns(cells, hierarchy, path)
    frame = frame.rename(columns={label: f"{label} (feature)" for label in hierarchy.labels})
    return Table(pd.concat([frame, labels], axis=1), str(path)), hierarchy


def _header(lines: Iterator[tuple[int, str]], path: PathLike) -> dict[str, str]:
    attributes: dict[str, str] = {}
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if match := _ATTRIBUTE.match(line):
            name = match[1].strip("'\"")
            if name in attributes:
                raise InputError(f'{path}, line {number}: the attribute "{name}" is declared twice.')
            attributes[name] = match[2]
        elif not line.lower().startswith("@relation"):
            raise InputError(f'{path}, line {number}: should be @RELATION, "@ATTRIBUTE name type" or @DATA.')
    raise InputError(f"{path}: has no @DATA line, so it is not a whole ARFF file.")


def _cells(line: str, attributes: dict[str, str], where: str) -> list[str]:
    sparse = line.startswith("{")
    quote = next((character for character in line if character in "'\""), '"')
    try:
        if not sparse:
            cells = next(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True))
        else:
            # What a sparse row leaves out is 0, or a nominal attribute's first value.
            cells = [
                kind.strip("{}").split(",")[0].strip(" '\"") if kind[0] == "{" else "0" for kind in attributes.values()
            ]
            for index, value in re.findall(r"""(\d+)\s+('[^']*'|"[^"]*"|[^,}]+)""", line):
                cells[int(index)] = value.strip(" '\"")
    except (csv.Error, IndexError) as error:
        raise InputError(f"{where}: is not a row of these {len(attributes)} attributes ({error}).") from error
    if len(cells) != len(attributes):
        raise InputError(f"{where}: has {len(cells)} values, and the header declares {len(attributes)} attributes.")
    return cells


def _hierarchy(declared: str, cells: pd.Series) -> Hierarchy:
    """A tree lists paths, such as 01/03. A graph lists parent/child edges, and its rows name bare labels."""
    entries = [entry.strip().split("/") for entry in declared.split(",") if entry.strip()]
    pairs = all(len(entry) == 2 for entry in entries)
    if pairs and (any(entry[0] == "root" for entry in entries) or not cells.str.contains("/").any()):
        edges = [(child, parent) for parent, child in entries]
    else:
        edges = [
            ("/".join(entry[: i + 1]), "/".join(entry[:i]) or "root") for entry in entries for i in range(len(entry))
        ]
    labels = dict.fromkeys(label for edge in edges for label in edge[::-1] if label != "root")
    return Hierarchy(list(labels), [edge for edge in dict.fromkeys(edges) if edge[1] != "root"])


def _label_columns(cells: pd.Series, hierarchy: Hierarchy, path: PathLike) -> pd.DataFrame:
    column, parents = {label: i for i, label in enumerate(hierarchy.labels)}, defaultdict(list)
    for child, parent in hierarchy.edges:
        parents[child].append(parent)
    values = np.zeros((len(cells), len(column)), np.float32)
    for row, (line, cell) in zip(values, cells.items(), strict=True):
        pending = [label.strip() for label in cell.split("@") if label.strip() not in ("", "?", "root")]
        row[:] = np.nan if cell.strip() == "?" else 0
        while pending:
            label = pending.pop()
            if label not in column:
                raise InputError(
                    f'{path}, line {line}: "{label}" is not in the hierarchy.{did_you_mean(label, column)}'
                )
            pending += [] if row[column[label]] else parents[label]
            row[column[label]] = 1
    return pd.DataFrame(values, index=cells.index, columns=hierarchy.labels)
