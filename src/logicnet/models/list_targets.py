"""A column of lists or paths as the targets of labels, and answers as such a column."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from logicnet.errors import InputError, did_you_mean
from logicnet.io.cells import label_text, spelling_key
from logicnet.io.list_cells import joined_items, known_items, list_cells, list_columns
from logicnet.io.table import Table
from logicnet.io.target_format import LabelList
from logicnet.io.taxonomies import STEP, path_steps
from logicnet.language.taxonomy import Taxonomy
from logicnet.tensors.plain import UNKNOWN


class ListReader:
    """Reads the cells of a `LabelList`.

    >>> reader = ListReader(LabelList("kind", ["pet", "cat", "dog"], parents=[[], [0], [0]]))
    >>> reader.find("Cat"), reader.find("pet > dog"), reader.codes([1]).tolist()
    ([1], [0, 2], [1, 1, 0])
    """

    def __init__(self, found: LabelList) -> None:
        self.found = found
        self.taxonomy = Taxonomy(found.labels, found.parents or [[] for _ in found.labels], found.single_path)
        self._positions = {label: position for position, label in enumerate(found.labels)}
        for alias, label in found.aliases.items():
            if label in self._positions:
                self._positions.setdefault(alias, self._positions[label])

    @cached_property
    def _loose(self) -> dict[str, int]:
        """Labels by any spelling of their names, and by the last step of their paths, where only one fits."""
        names = defaultdict(set)
        last_steps = defaultdict(set)
        for name, position in self._positions.items():
            names[spelling_key(name)].add(position)
            last_steps[spelling_key(name.rpartition(STEP)[2])].add(position)
        return {name: min(positions) for name, positions in (last_steps | names).items() if len(positions) == 1}

    def _position(self, name: str) -> int | None:
        for spelling in (name, label_text(name)):
            if spelling in self._positions:
                return self._positions[spelling]
        return self._loose.get(spelling_key(name))

    def find(self, item: str) -> list[int]:
        """The label that an item names, or the label at each step of its path. Empty if it is neither."""
        steps = path_steps(item)
        for name in (item, STEP.join(steps)):
            if (position := self._position(name)) is not None:
                return [position]
        if len(steps) == 1:
            steps = [step.strip() for step in item.strip("/").split("/")]
        path: list[int] = []
        for step in steps:
            position = self._position(step)
            if position is None or (path and self.found.parents and path[-1] not in self.taxonomy.parents[position]):
                return []
            path.append(position)
        return path

    def items(self, cell: str | tuple[str, ...]) -> list[str]:
        """The names or paths in a cell."""
        return known_items(cell, lambda item: bool(self.find(item)))

    def codes(self, named: list[int]) -> np.ndarray:
        """[labels]: 1 for the labels that a cell names or implies, -100 for those that it leaves open, and else 0."""
        codes = np.zeros(len(self.found.labels), np.int8)
        above = self.taxonomy.ancestors(named)
        if not self.found.single_path:
            codes[[*named, *above]] = 1
            return codes
        deepest = set(named) - above
        codes[list(self.taxonomy.descendants(deepest))] = UNKNOWN
        # The path goes through just one of a label's parents. If the cell does not say which, the rules will.
        certain = set(named)
        pending = list(named)
        while pending:
            parents = self.taxonomy.parents[pending.pop()]
            if len(parents) == 1 and parents[0] not in certain:
                certain.add(parents[0])
                pending.append(parents[0])
            elif certain.isdisjoint(parents):
                codes[[*parents, *self.taxonomy.ancestors(parents)]] = UNKNOWN
        codes[list(certain)] = 1
        return codes

    def read(self, table: Table) -> np.ndarray:
        """[rows, labels]: `codes` for each row. An empty cell leaves every label unknown."""
        positions, cells = list_cells(table, self.found.column)
        codes = np.full((len(cells), len(self.found.labels)), UNKNOWN, np.int8)
        for position, cell in enumerate(cells):
            if cell is None:
                continue
            named = []
            for item in self.items(cell):
                if not (path := self.find(item)):
                    raise self._unknown(table, int((positions == position).argmax()), item)
                named += path
            codes[position] = self.codes(named)
        return codes[positions]

    def _unknown(self, table: Table, row: int, item: str) -> InputError:
        ends = [label for label in self.found.labels if spelling_key(label.rpartition(STEP)[2]) == spelling_key(item)]
        if len(ends) > 1:
            advice = f' Write its whole path, such as "{ends[0]}".'
        else:
            advice = did_you_mean(item[:200], [name for name in self._positions if name[:1] == item[:1]][:5000])
        place = f'{table.where(row)}: column "{self.found.column}"'
        return InputError(f'{place} names "{item:.200}", which is no label of the rules.{advice}')

    def cells(self, truths: np.ndarray) -> list[str]:
        """A cell for each row of `truths` [rows, labels]. It names the true labels that no other implies."""
        spellings = self.found.written or self.found.labels
        cells = []
        for row in truths:
            true = row.nonzero()[0].tolist()
            implied = {parent for label in true for parent in self.taxonomy.parents[label]}
            cells.append(
                joined_items([spellings[label] for label in true if label not in implied], self.found.separator)
            )
        return cells


def listed_columns(table: Table) -> set[str]:
    """The table's columns that hold its lists of labels."""
    return {column for found in table.targets.lists for column in list_columns(table, found.column)}
