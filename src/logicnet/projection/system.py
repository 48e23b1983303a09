"""The hard rules for one sequence length, as the arrays that the solver takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from logicnet.errors import RuleError, listing
from logicnet.language.ast import Rule
from logicnet.losses.penalties.torch_backend import Program
from logicnet.projection.linear import Linear, LinearRow, Region
from logicnet.projection.solver import Shape

MAX_CASES = 65_536  # ways to choose among the disjunctions that share variables
MAX_VARIABLES = 5_000  # that constraints tie together
NO_RULE = -1


def _rows_in(region: Region) -> Iterator[LinearRow]:
    yield from region.rows
    for choice in region.choices:
        for option in choice:
            yield from _rows_in(option)


def _cases(choices: Sequence[Sequence[Region]]) -> int:
    """How many convex sets there are to try. An option without variables is a condition, and costs nothing."""
    tried = ([o for o in choice if any(row.slopes for row in _rows_in(o))] for choice in choices)
    return prod(max(sum(_cases(option.choices) for option in options), 1) for options in tried)


class System:
    """`regions` holds each grounding's rule and region. `rules` gives the rule of each constraint.

    `slopes` and `limits` are arrays of one row if they are fixed; otherwise `program` computes them, in that order.
    """

    def __init__(self, linear: Linear, rules: Sequence[Rule], regions: Sequence[tuple[int, Region]]) -> None:
        self.width = linear.layout.width * linear.length
        pieces = [
            (rule, piece)
            for rule, region in regions
            for piece in [*(Region([row]) for row in region.rows), *(Region([], [choice]) for choice in region.choices)]
        ]
        used = [[v for row in _rows_in(piece) for v in row.slopes] or [-1] for _, piece in pieces]
        tied = DisjointSet(range(-1, self.width))
        for variables in used:
            for variable in variables[1:]:
                tied.merge(variables[0], variable)
        parts = defaultdict(list)
        for piece, variables in zip(pieces, used, strict=True):
            parts[tied[variables[0]]].append(piece)
        rows: list[tuple[LinearRow, int, int]] = []
        served: list[int] = []
        owners: list[int] = []
        members: list[int] = []
        ends = [(0, 0, 0, 0)]
        for root, part in parts.items():
            variables = sorted(tied.subset(root) - {-1})
            _require_small(rules, part, len(variables))
            queue = [(-1, part)]
            for choice, group in queue:  # breadth first, so that the groups of a choice stand together
                for rule, region in group:
                    rows += [(row, len(served), rule) for row in region.rows]
                    for options in region.choices:
                        queue += [(len(owners), [(rule, option)]) for option in options]
                        owners.append(len(served))
                served.append(choice)
            members += variables
            ends.append((len(rows), len(served), len(owners), len(members)))
        self.rules = np.array([rule for _, _, rule in rows], np.int64)
        place = {variable: index for index, variable in enumerate(members)}
        self.shape = Shape(
            np.cumsum([0, *(len(row.slopes) for row, _, _ in rows)]).astype(np.uint64),
            np.array([place[variable] for row, _, _ in rows for variable in row.slopes], np.uint64),
            np.array([row.strict for row, _, _ in rows], bool),
            np.array([row.equal and served[group] < 0 for row, group, _ in rows], bool),
            np.array([group for _, group, _ in rows], np.uint64),
            np.array(served, np.int64),
            np.array(owners, np.int64),
            np.array(members, np.uint64),
            np.array(ends, np.int64),
        )
        lists = [slope for row, _, _ in rows for slope in row.slopes.values()], [row.limit for row, _, _ in rows]
        self.slopes, self.limits = (
            None if any(form.terms for form in forms) else np.array([[form.bias for form in forms]], float)
            for forms in lists
        )
        varies = self.slopes is None or self.limits is None
        self.program = Program(lists, list(linear.forms.known), linear.layout.width) if varies else None


def _require_small(rules: Sequence[Rule], part: Sequence[tuple[int, Region]], variables: int) -> None:
    if _cases([choice for _, region in part for choice in region.choices]) > MAX_CASES:
        names = listing(dict.fromkeys(rules[rule].title for rule, region in part if region.choices))
        raise RuleError(
            f"The disjunctions in {names} share outputs and make more than {MAX_CASES:,} cases, which is the limit "
            "of project. Use dl2_loss, or for labels and classes predict."
        )
    if variables > MAX_VARIABLES:
        names = listing(dict.fromkeys(rules[rule].title for rule, _ in part if rule != NO_RULE), 3) or "a class"
        raise RuleError(f"{variables:,} values are tied together by {names}, and project's limit is {MAX_VARIABLES:,}.")
