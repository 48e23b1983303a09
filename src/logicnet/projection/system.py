"""The hard rules for one sequence length, as the arrays that the solver takes."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from logicnet.errors import RuleError, listing
from logicnet.language.ast import Rule
from logicnet.losses.penalties.ir import Form
from logicnet.losses.penalties.torch_backend import FormProgram
from logicnet.projection.constraints import PackedConstraints
from logicnet.projection.linear import Linear, LinearRow, Region

MAX_CASES = 65_536  # ways to choose among the disjunctions that share variables
MAX_VARIABLES = 5_000  # that constraints tie together
NO_RULE = -1  # the source of the constraints that make probabilities
NO_CHOICE = -1  # what the first group of a part serves
NO_VARIABLE = -1  # stands for the part of the constraints that read only givens
SLOPES, LIMITS = range(2)  # the results of `LinearSystem.program`


class RuleRegion(NamedTuple):
    """Where some of a rule holds. `rule` is its index, or NO_RULE."""

    rule: int
    region: Region


class LinearSystem:
    """The constraints of some regions, which `linear` made.

    Attributes:
        width: The number of values in a row, over all positions.
        constraints: Their structure.
        rules: The rule of each constraint.
        slopes: [1, entries], or None if they vary by row.
        limits: [1, constraints], or None if they vary by row.
        program: Computes the SLOPES and the LIMITS of each row, if either varies.
    """

    def __init__(self, linear: Linear, rules: Sequence[Rule], regions: Sequence[RuleRegion]) -> None:
        self.width = linear.layout.width * linear.length
        packer = _ConstraintPacker()
        for variables, pieces in _independent_parts(regions, self.width):
            _require_small(rules, pieces, len(variables))
            packer.add_part(variables, pieces)
        self.constraints = packer.packed()
        self.rules = np.array(packer.rules, np.int64)
        slopes = [slope for row in packer.rows for slope in row.slopes.values()]
        limits = [row.limit for row in packer.rows]
        self.slopes = _constants(slopes)
        self.limits = _constants(limits)
        self.program = None
        if self.slopes is None or self.limits is None:
            self.program = FormProgram([slopes, limits], list(linear.forms.known), linear.layout.width)


def _constants(forms: Sequence[Form]) -> np.ndarray | None:
    if any(form.terms for form in forms):
        return None
    return np.array([[form.bias for form in forms]], float)


def _rows_in(region: Region) -> Iterator[LinearRow]:
    yield from region.rows
    for choice in region.choices:
        for option in choice:
            yield from _rows_in(option)


def _independent_parts(regions: Sequence[RuleRegion], width: int) -> list[tuple[list[int], list[RuleRegion]]]:
    """Sets of variables that no constraint or choice joins, each with its constraints and choices one by one."""
    pieces = []
    for rule, region in regions:
        pieces += [RuleRegion(rule, Region([row])) for row in region.rows]
        pieces += [RuleRegion(rule, Region([], [choice])) for choice in region.choices]
    tied = DisjointSet([NO_VARIABLE, *range(width)])
    firsts = []
    for piece in pieces:
        first, *others = [variable for row in _rows_in(piece.region) for variable in row.slopes] or [NO_VARIABLE]
        firsts.append(first)
        for variable in others:
            tied.merge(first, variable)
    by_root = defaultdict(list)
    for piece, first in zip(pieces, firsts, strict=True):
        by_root[tied[first]].append(piece)
    return [(sorted(tied.subset(root) - {NO_VARIABLE}), part) for root, part in by_root.items()]


class _ConstraintPacker:
    """Lays parts out one after another, as `PackedConstraints` describes."""

    def __init__(self) -> None:
        self.rows: list[LinearRow] = []
        self.rules: list[int] = []
        self.group_of_row: list[int] = []
        self.choice_of_group: list[int] = []
        self.owner_of_choice: list[int] = []
        self.variables: list[int] = []
        self.part_starts = [(0, 0, 0, 0)]

    def add_part(self, variables: list[int], pieces: list[RuleRegion]) -> None:
        waiting = deque([(NO_CHOICE, pieces)])  # breadth first, so that the groups of a choice stand together
        while waiting:
            served, members = waiting.popleft()
            group = len(self.choice_of_group)
            self.choice_of_group.append(served)
            for rule, region in members:
                for row in region.rows:
                    self.rows.append(row)
                    self.rules.append(rule)
                    self.group_of_row.append(group)
                for options in region.choices:
                    choice = len(self.owner_of_choice)
                    self.owner_of_choice.append(group)
                    waiting.extend((choice, [RuleRegion(rule, option)]) for option in options)
        self.variables += variables
        self.part_starts.append(
            (len(self.rows), len(self.choice_of_group), len(self.owner_of_choice), len(self.variables))
        )

    def packed(self) -> PackedConstraints:
        position_of = {variable: position for position, variable in enumerate(self.variables)}
        group = np.array(self.group_of_row, np.uint64)
        choice = np.array(self.choice_of_group, np.int64)
        return PackedConstraints(
            starts=np.cumsum([0, *(len(row.slopes) for row in self.rows)]).astype(np.uint64),
            columns=np.array([position_of[variable] for row in self.rows for variable in row.slopes], np.uint64),
            strict=np.array([row.strict for row in self.rows], bool),
            equal=np.array([row.equal for row in self.rows], bool) & (choice[group] == NO_CHOICE),
            group=group,
            choice=choice,
            owner=np.array(self.owner_of_choice, np.int64),
            variables=np.array(self.variables, np.uint64),
            parts=np.array(self.part_starts, np.int64),
        )


def _count_cases(choices: Sequence[Sequence[Region]]) -> int:
    """How many convex sets there are to try. An option without variables is a condition, and costs nothing."""
    cases = 1
    for options in choices:
        tried = [option for option in options if any(row.slopes for row in _rows_in(option))]
        cases *= max(sum(_count_cases(option.choices) for option in tried), 1)
    return cases


def _require_small(rules: Sequence[Rule], pieces: Sequence[RuleRegion], variables: int) -> None:
    if _count_cases([choice for _, region in pieces for choice in region.choices]) > MAX_CASES:
        titles = list(dict.fromkeys(rules[rule].title for rule, region in pieces if region.choices))
        raise RuleError(
            f"The disjunctions in {listing(titles)} share outputs and make more than {MAX_CASES:,} cases, which is "
            "the limit of project.",
            hint="Use dl2_loss, or for labels and classes predict.",
            rules=titles,
        )
    if variables > MAX_VARIABLES:
        titles = list(dict.fromkeys(rules[rule].title for rule, _ in pieces if rule != NO_RULE))
        raise RuleError(
            f"{variables:,} values are tied together by {listing(titles, 3) or 'a class'}, and project's limit is "
            f"{MAX_VARIABLES:,}.",
            rules=titles,
        )
