"""The conditions on a table's other columns that a rule may have as its premise."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise, permutations

import numpy as np

from logicnet._words import fold_word, search_words
from logicnet.automl.suggest.facts import spelled
from logicnet.language.ast import Declaration
from logicnet.language.lark_utils import in_quotes
from logicnet.tensors.text_search import find_phrases

QUANTILES = [0.005, 0.01, 0.025, 0.05, *np.arange(1, 10) / 10, 0.95, 0.975, 0.99, 0.995]
FEWEST_ROWS = 8  # of a condition, among those searched
MOST_LEVELS = 200  # the commonest of a column's categories
MOST_KEYWORDS = 3_000  # the commonest of a column's words and pairs of words
MOST_WORDS = 200  # of one text, from which keywords are drawn


@dataclass(frozen=True, eq=False)
class Numbers:
    """A column of numbers, or of dates as days since 1970. NaN is a gap."""

    name: str
    values: np.ndarray
    is_date: bool = False

    @property
    def given(self) -> Declaration:
        """Its declaration. A gap in new data then leaves a rule undecided, and is no error."""
        return Declaration("given", self.name, type="date" if self.is_date else "number", optional=True)

    def conditions(self, searched: np.ndarray) -> Iterator[tuple["Condition", np.ndarray]]:
        """Each condition worth trying, and where it holds among the searched rows."""
        values = self.values[searched]
        missing = np.isnan(values)
        yield Missing(self), missing
        distinct = np.unique(values[~missing])
        if len(distinct) > len(QUANTILES):
            distinct = np.unique(np.quantile(values[~missing], [0, *QUANTILES], method="lower"))
        for cut in distinct.tolist():
            yield ColumnThreshold(self, "<=", cut), values <= cut
            yield ColumnThreshold(self, ">", cut), values > cut

    def round_cuts(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Numbers near the values, from the roundest to the values themselves."""
        if self.is_date:
            days = np.floor(values).astype("datetime64[D]")
            for unit in "YMD":
                starts = np.unique(days.astype(f"datetime64[{unit}]"))
                yield np.union1d(starts, starts + 1).astype("datetime64[D]").astype(np.float64)
            return
        largest = math.floor(math.log10(np.abs(values).max() or 1))
        for power in range(largest, largest - 6, -1):
            for step in (10.0**power, 10.0**power / 2):
                multiples = np.union1d(np.floor(values / step), np.ceil(values / step))
                yield np.round(multiples * step, 1 - power)
        yield np.unique(values)

    def constant(self, value: float) -> str:
        """A value of the column in the rule language."""
        if self.is_date:
            return f'date("{np.datetime64(math.floor(value), "D")}")'
        return spelled_number(value)

    @cached_property
    def two_values(self) -> tuple[float, float] | None:
        """Its values, if it has just two."""
        low = float(np.nanmin(self.values))
        high = float(np.nanmax(self.values))
        if self.is_date or ((self.values > low) & (self.values < high)).any():
            return None
        return low, high


def spelled_number(value: float) -> str:
    """The shortest spelling that reads back as the same number."""
    return repr(value + 0.0).removesuffix(".0")


@dataclass(frozen=True, eq=False)
class Strings:
    """A column of categories, or of text that is searched for keywords. None is a gap."""

    name: str
    values: np.ndarray
    is_text: bool
    _found: dict[str, np.ndarray] = field(default_factory=dict, init=False)

    @property
    def given(self) -> Declaration:
        """Its declaration. It is text and no category, since a value that only new data has must be no error."""
        return Declaration("given", self.name, type="text", optional=True)

    def conditions(self, searched: np.ndarray) -> Iterator[tuple["Condition", np.ndarray]]:
        """Each condition worth trying, and where it holds among the searched rows."""
        values = self.values[searched]
        rows_with: dict[str, list[int]] = defaultdict(list)
        for row, value in enumerate(values):
            if value is not None:
                for key in _phrases(value) if self.is_text else [value]:
                    rows_with[key].append(row)
        counts = Counter({key: len(rows) for key, rows in rows_with.items()})
        yield Missing(self), np.equal(values, np.array(None))
        for key, _ in counts.most_common(MOST_KEYWORDS if self.is_text else MOST_LEVELS):
            holds = np.zeros(len(values), bool)
            holds[rows_with[key]] = True
            yield (Keyword(self, key) if self.is_text else Among(self, (key,))), holds

    def holding(self, phrase: str) -> np.ndarray:
        """[rows]: where `contains` finds the phrase. Only texts with the letters of its first word are cut up."""
        if phrase not in self._found:
            first = phrase.split()[0]
            possible = np.flatnonzero([first in text for text in self._folded])
            self._found[phrase] = np.zeros(len(self.values), bool)
            self._found[phrase][possible] = find_phrases(self.values[possible].tolist(), [[phrase]])[0]
        return self._found[phrase]

    @cached_property
    def _folded(self) -> list[str]:
        return [fold_word(text or "") for text in self.values]


def _phrases(text: str) -> dict[str, None]:
    """Its words and pairs of neighbouring words, in order."""
    tokens = search_words(text)[:MOST_WORDS]
    words = [token for token in tokens if token[:1].isalnum()]
    pairs = [f"{first} {second}" for first, second in pairwise(tokens) if first[:1].isalnum() and second[:1].isalnum()]
    return dict.fromkeys([*words, *pairs])


Column = Numbers | Strings
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


@dataclass(frozen=True)
class ColumnThreshold:
    """`age < 18`."""

    column: Numbers
    comparison: str
    cut: float

    @property
    def is_upper(self) -> bool:
        """Whether it holds below the cut."""
        return self.comparison.startswith("<")

    def holds(self) -> np.ndarray:
        """[rows]."""
        return COMPARISONS[self.comparison](self.column.values, self.cut)

    def __str__(self) -> str:
        name = spelled(self.column.name)
        if self.column.two_values is not None:
            return f"{name} = {spelled_number(self.column.two_values[0 if self.is_upper else 1])}"
        return f"{name} {self.comparison} {self.column.constant(self.cut)}"


@dataclass(frozen=True)
class Missing:
    """`missing(income)`."""

    column: Column

    def holds(self) -> np.ndarray:
        """[rows]."""
        if isinstance(self.column, Numbers):
            return np.isnan(self.column.values)
        return np.equal(self.column.values, np.array(None))

    def __str__(self) -> str:
        return f"missing({spelled(self.column.name)})"


@dataclass(frozen=True)
class Among:
    """`country = "DE"`, or `country in {"DE", "FR"}`."""

    column: Strings
    levels: Sequence[str]

    def holds(self) -> np.ndarray:
        """[rows]."""
        return np.any([self.column.values == level for level in self.levels], 0)

    def __str__(self) -> str:
        if len(self.levels) == 1:
            return f"{spelled(self.column.name)} = {in_quotes(self.levels[0])}"
        return f"{spelled(self.column.name)} in {{{', '.join(map(in_quotes, self.levels))}}}"


@dataclass(frozen=True)
class Keyword:
    """`contains(note, "fraud")`."""

    column: Strings
    phrase: str

    def holds(self) -> np.ndarray:
        """[rows]."""
        return self.column.holding(self.phrase)

    def __str__(self) -> str:
        return f"contains({spelled(self.column.name)}, {in_quotes(self.phrase)})"


Condition = ColumnThreshold | Missing | Among | Keyword


def conjunction(conditions: Sequence[Condition]) -> str:
    """In the rule language. Thresholds on either side of one column are a range."""
    texts = {condition: str(condition) for condition in conditions}
    thresholds = [condition for condition in conditions if isinstance(condition, ColumnThreshold)]
    for low, high in permutations(thresholds, 2):
        if low.column is high.column and not low.is_upper and high.is_upper and {low, high} <= texts.keys():
            del texts[high]
            bound = low.column.constant(low.cut)
            if low.cut == high.cut:
                texts[low] = f"{spelled(low.column.name)} = {bound}"
            else:
                texts[low] = f"{bound} {low.comparison.replace('>', '<')} {high}"
    return " and ".join(texts.values())
