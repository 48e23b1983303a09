"""Statements about one output, such as `bird` or `size != small`, and which of them follow from which."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet.automl.suggest.evidence import how_many
from logicnet.errors import InputError, Message, Option
from logicnet.language.ast import RESERVED, Value
from logicnet.language.lark_utils import quote
from logicnet.language.layout import Output
from logicnet.tensors.plain import UNKNOWN

MAX_FACTS = 5_000  # labels and values of classes, all told: every pair of them is counted


@dataclass(frozen=True)
class Target:
    """An output and its value in each row: a number or NaN, or else a code or -100."""

    output: Output
    values: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """[rows]."""
        if self.output.kind == "number":
            return ~np.isnan(self.values)
        return self.values != UNKNOWN

    @property
    def name(self) -> str:
        """As a rule spells it."""
        return spelled(self.output.name)


def spelled(value: Value) -> str:
    """A name or a class's value, as a rule spells it."""
    if isinstance(value, int):
        return str(value)
    return quote(value, RESERVED)


def spelled_set(values: Iterable[Value]) -> str:
    """Some values between braces."""
    return "{" + ", ".join(map(spelled, values)) + "}"


def packed(rows: np.ndarray) -> np.ndarray:
    """Booleans as 64 to a word along the last axis, so that `&` intersects sets of rows and `size` counts them."""
    bits = np.packbits(rows, axis=-1)
    padding = [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 8)]
    return np.ascontiguousarray(np.pad(bits, padding)).view(np.uint64)


def size(sets: np.ndarray) -> np.ndarray:
    """How many rows each packed set has."""
    return np.bitwise_count(sets).sum(-1, dtype=np.int64)


def negation(literal: int) -> int:
    """The literal that says the opposite."""
    return literal ^ 1


class RowFacts:
    """A fact is that a label is true, or that a class has some value. Literal 2i asserts fact i, and 2i + 1 denies it.

    Attributes:
        targets: Each fact's target.
        codes: The code of that target's value which makes the fact true.
        owners: [literals]: the position of each one's target among those given.
        sizes: [literals]: how many rows each holds in.
    """

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets: list[Target] = []
        self.codes: list[int] = []
        owners = []
        for position, target in enumerate(targets):
            # With two values, the denial of the second asserts the first.
            codes = [1] if target.output.size == 2 else range(target.output.size)
            self.targets += [target] * len(codes)
            self.codes += codes
            owners += [position] * (2 * len(codes))
        if len(self.codes) > MAX_FACTS:
            raise InputError(
                f"The targets have {len(self.codes):,} labels and values, and the limit is {MAX_FACTS:,}.",
                hint=Message("Name fewer with ", Option("target"), "."),
            )
        self.owners = np.array(owners, np.int64)
        self.sizes = np.array([how_many(self.holds(literal)) for literal in range(len(self))], np.int64)

    def __len__(self) -> int:
        """How many literals there are."""
        return len(self.owners)

    def holds(self, literal: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each of these rows, whether the literal is known to be true."""
        values = self.targets[literal // 2].values[rows]
        asserted = values == self.codes[literal // 2]
        if literal % 2 == 0:
            return asserted
        return ~asserted & (values != UNKNOWN)

    def is_label(self, literal: int) -> bool:
        """Whether it says that a label is true."""
        return literal % 2 == 0 and self.targets[literal // 2].output.kind == "label"

    def denies_one_of_many(self, literal: int) -> bool:
        """Whether it is `c != v` for a class of more than two values."""
        return literal % 2 == 1 and self.targets[literal // 2].output.size > 2

    def value(self, literal: int) -> Value:
        """The value of a class that the literal is about."""
        return self.targets[literal // 2].output.values[self.codes[literal // 2]]

    def text(self, literal: int) -> str:
        """The literal in the rule language."""
        target = self.targets[literal // 2]
        denied = literal % 2 == 1
        if target.output.kind == "label":
            return f"not {target.name}" if denied else target.name
        if not denied:
            return f"{target.name} = {spelled(self.value(literal))}"
        if target.output.size == 2:
            return f"{target.name} = {spelled(target.output.values[0])}"
        return f"{target.name} != {spelled(self.value(literal))}"


class Consequences:
    """Which literals follow from each by chains of implications: `follows[premise, conclusion]`.

    It starts with what a class says by itself, that its values exclude each other.
    """

    def __init__(self, facts: RowFacts) -> None:
        self.follows = np.eye(len(facts), dtype=bool)
        owners = facts.owners[::2]
        self.follows[::2, 1::2] = owners[:, None] == owners
        np.fill_diagonal(self.follows[::2, 1::2], False)

    def add(self, premise: int, conclusion: int) -> None:
        """Take in an implication, and its contrapositive."""
        self._extend(premise, self.follows[conclusion])
        self._extend(negation(conclusion), self.follows[negation(premise)])

    def exclude(self, literals: Sequence[int]) -> None:
        """Take in that no two of these hold together."""
        for literal in literals:
            denials = [negation(other) for other in literals if other != literal]
            self._extend(literal, np.logical_or.reduce(self.follows[denials]))

    def _extend(self, premise: int, conclusions: np.ndarray) -> None:
        self.follows[self.follows[:, premise].nonzero()[0]] |= conclusions
