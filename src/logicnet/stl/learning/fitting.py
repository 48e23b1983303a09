"""From labelled signals to one printed formula for each class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logicnet.errors import InputError, listing
from logicnet.stl.formula import Formula
from logicnet.stl.learning.features import TrainingSignals, made_finite
from logicnet.stl.learning.grid import FeatureGrid
from logicnet.stl.learning.printing import are_alike, as_formula, rounded, units_of
from logicnet.stl.learning.search import TermSearch
from logicnet.stl.learning.terms import FEW, PLENTY, ROBUST_AMONG_FEW, STYLES, Candidate, ClassTask

METHODS = ("search", "tlnn", "both")
MAX_TERMS = 32
JITTER_CELLS = 2**22  # few signals are filled up with jittered copies, as far as they fit in this many samples
LEAST_SHARE = 0.3  # of the weight that a class has against all the others
FITS_WELL = 0.02  # the error of each class's formula, up to which no other style is tried
SIGNALS_FOR_A_TERM = 40  # concise formulas that fit well are trusted if there are this many signals for each term
CLEAR_GAP = 1.5  # no signal lies this near to a threshold, in standard deviations of the class
FOLDS = 3


@dataclass(frozen=True)
class LearnerOptions:
    """The parameters of `FormulaClassifier` that shape the formulas."""

    max_terms: int | None
    method: str
    style: str
    derived: bool
    units: bool
    epochs: int
    jitter: float

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"The method should be one of {listing(METHODS)}; got {self.method!r}.")
        if self.style not in ("auto", *STYLES):
            raise InputError(f"The style should be one of {listing(['auto', *STYLES])}; got {self.style!r}.")
        if self.max_terms is not None and not 1 <= self.max_terms <= MAX_TERMS:
            raise InputError(f"max_terms should be 1 to {MAX_TERMS}, or None; got {self.max_terms}.")
        if self.epochs < 1 or not 0 <= self.jitter <= 1:
            raise InputError(f"epochs should be 1 or more, and jitter 0 to 1; got {self.epochs} and {self.jitter}.")


@dataclass(frozen=True)
class Learned:
    """A formula for each class, TLNN's weighted form of each if it ran, and the style that they have."""

    formulas: list[Formula]
    weighted: list[Formula] | None
    style: str


class FormulaLearner:
    """Learns a formula for each of the labels 0, 1, ..., which tells it from the rest. Of two, each negates the other.

    Args:
        values: `[n, channels, time]`.
        lengths: `[n]`.
        labels: `[n]`.
        weights: `[n]`, all positive.
        groups: `[n]`. Signals of one group are held out together when the style is chosen.
        options: How to learn.
        rng: For every random choice.
        progress: Is told what is being done.
    """

    def __init__(
        self,
        values: np.ndarray,
        lengths: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        groups: np.ndarray,
        options: LearnerOptions,
        rng: np.random.Generator,
        progress: Callable[[str], None],
    ) -> None:
        self.options = options
        self.rng = rng
        self.progress = progress
        self.groups = groups
        self.count = len(values)
        self.classes = int(labels.max()) + 1
        self.max_terms = options.max_terms or int(np.clip(2 * (self.classes - 2), 4, 16))
        copies = 1
        if options.jitter and self.count < FEW and values.shape[-1] > 1:
            copies = max(min(PLENTY // self.count, JITTER_CELLS // values.size), 1)
        self.sources = np.arange(self.count * copies) % self.count
        copied = self.sources[self.count :]
        values = np.concatenate([values, _jittered(values[copied], lengths[copied], options.jitter, rng)])
        self.labels = labels[self.sources]
        weights = weights[self.sources]
        by_time = np.ascontiguousarray(values.transpose(1, 2, 0), np.float64)
        self.signals = TrainingSignals(by_time, lengths[self.sources], weights / weights.sum())

    @cached_property
    def grid(self) -> FeatureGrid:
        return FeatureGrid(self.signals, self.labels, self.options.derived, self.rng)

    def learn(self, names: Sequence[str]) -> Learned:
        """The formulas, over inputs of these names."""
        style = self.options.style
        if self.options.method == "tlnn":
            style = "concise" if style == "auto" else style
            found = [Candidate() for _ in self._tasks(style)]
        elif style == "auto":
            style, found = self._in_the_best_style()
        else:
            found = self._searched(style)
        tasks = self._tasks(style)
        if self.options.method != "search":
            found = self._by_network(tasks, found)
        found = [task.flawless(candidate) or candidate for task, candidate in zip(tasks, found, strict=True)]
        found = [rounded(candidate, self.signals, self.count) for candidate in found]
        units = units_of(found, self.signals)
        # Between two classes, the sign alone decides.
        needs_units = self.options.units and self.classes > 2 and not are_alike(units)
        plain_units = units if needs_units else {}
        formulas = [as_formula(candidate, names, self.signals, plain_units) for candidate in self._of_each(found)]
        if self.options.method == "search":
            return Learned(formulas, None, style)
        from logicnet.stl.learning.tlnn_training import learn_weights

        weights = [learn_weights(task, candidate, self.rng) for task, candidate in zip(tasks, found, strict=True)]
        if self.classes == 2:
            weights.append(weights[0])
        pairs = zip(self._of_each(found), weights, strict=True)
        weighted = [as_formula(candidate, names, self.signals, units, own) for candidate, own in pairs]
        return Learned(formulas, weighted, style)

    def _of_each(self, found: list[Candidate]) -> list[Candidate]:
        """One candidate for each class. Of two classes only the second is learned."""
        if self.classes == 2:
            return [found[0].opposite(), found[0]]
        return found

    def _tasks(self, style: str, kept: np.ndarray | None = None) -> list[ClassTask]:
        """The tasks of the classes that are learned, from the signals that are `kept`."""
        weights = self.signals.weights
        originals = self.count
        if kept is not None:
            weights = weights * kept
            originals = int(kept[: self.count].sum())
        chosen = ROBUST_AMONG_FEW if style == "robust" and self.count < FEW else STYLES[style]
        if self.classes == 2:
            return [ClassTask(self.signals, self.labels == 1, weights / weights.sum(), originals, chosen)]
        tasks = []
        for label in range(self.classes):
            positive = self.labels == label
            own = weights[positive].sum()
            others = weights[~positive].sum()
            share = max(own / (own + others), LEAST_SHARE)
            shares = weights * np.where(positive, share / own, (1 - share) / others)
            tasks.append(ClassTask(self.signals, positive, shares, originals, chosen))
        return tasks

    def _searched(self, style: str, kept: np.ndarray | None = None, most_error: float = 1.0) -> list[Candidate]:
        """The search's candidates; or none, as soon as one has more than `most_error`."""
        found = []
        for task in self._tasks(style, kept):
            found.append(TermSearch(task, self.grid).run(self.max_terms))
            if task.error(found[-1]) > most_error:
                return []
        return found

    def _in_the_best_style(self) -> tuple[str, list[Candidate]]:
        """A style whose formulas fit well, and else the one that does best on held-out signals."""
        self.progress("looking for concise formulas")
        found = self._searched("concise", most_error=FITS_WELL)
        if found and self._is_beyond_chance(found):
            return "concise", found
        self.progress("looking for formulas with wide margins")
        found = self._searched("robust", most_error=FITS_WELL)
        if found:
            return "robust", found
        folds = self._folds()
        accuracies = dict.fromkeys(STYLES, 0.0)
        for fold in np.unique(folds[folds >= 0]):
            self.progress(f"comparing styles on held-out signals, {fold + 1} of {FOLDS}")
            for style in accuracies:
                right = self._predicted(self._searched(style, folds != fold)) == self.labels
                accuracies[style] += self.signals.weights @ (right & (folds == fold))
            # A style that is out of reach by about two standard errors is not worth the other folds.
            held_out = (folds >= 0) & (folds <= fold)
            reach = self.signals.weights @ held_out / np.sqrt(held_out[: self.count].sum())
            best = max(accuracies.values())
            accuracies = {style: accuracy for style, accuracy in accuracies.items() if accuracy >= best - reach}
            if len(accuracies) == 1:
                break
        style = max(accuracies, key=accuracies.__getitem__)
        self.progress(f"looking for {style} formulas")
        return style, self._searched(style)

    def _is_beyond_chance(self, found: list[Candidate]) -> bool:
        """Whether concise formulas that fit well have many signals for each term, or a clear gap at every threshold."""
        terms = sum(len(candidate.terms) for candidate in found)
        if self.count >= max(FEW, terms * SIGNALS_FOR_A_TERM):
            return True
        for task, candidate in zip(self._tasks("concise"), found, strict=True):
            for term in candidate.terms:
                values = made_finite(self.signals.scale(term.feature).values)
                if np.abs(values - term.level).min() < CLEAR_GAP * values[task.positive].std():
                    return False
        return True

    def _folds(self) -> np.ndarray:
        """The fold in which each signal is held out; -1 for those of a class that has only one."""
        folds = np.full(self.count, -1)
        for label in range(self.classes):
            rows = np.flatnonzero(self.labels[: self.count] == label)
            distinct, members = np.unique(self.groups[rows], return_inverse=True)
            if len(distinct) == 1:  # its one recording is cut in time instead
                members = np.arange(len(rows)) * min(FOLDS, len(rows)) // len(rows)
            if members.any():
                folds[rows] = self.rng.permutation(members.max() + 1)[members] % FOLDS
        return folds[self.sources]

    def _predicted(self, found: list[Candidate]) -> np.ndarray:
        """Each training signal's class, as the printed formulas would give it."""
        units = units_of(found, self.signals) if self.options.units else {}
        scores = []
        for candidate in self._of_each(found):
            clauses = []
            for clause in candidate.clauses:
                margins = []
                for term in clause:
                    margin = (self.signals.scale(term.feature).values - term.level) / units.get(term, 1.0)
                    margins.append(margin if term.above else -margin)
                clauses.append(np.min(margins, 0))
            best = np.max(clauses, 0)
            scores.append(-best if candidate.negated else best)
        return np.argmax(scores, 0)

    def _by_network(self, tasks: Sequence[ClassTask], starts: Sequence[Candidate]) -> list[Candidate]:
        """TLNN's candidates, from the search's or, where those are empty, from random neurons."""
        from logicnet.stl.learning.tlnn_training import learn_formula

        found = []
        for index, (task, start) in enumerate(zip(tasks, starts, strict=True)):
            self.progress(f"training the network of formula {index + 1} of {len(tasks)}")
            settings = (self.max_terms, self.options.epochs, self.rng)
            if not start.terms:
                forms = [learn_formula(task, form, *settings) for form in (start, start.opposite())]
                found.append(min(forms, key=task.cost))
            elif task.flawless(start):  # it leaves the network nothing to mend
                found.append(start)
            else:
                found.append(learn_formula(task, start, *settings, TermSearch(task, self.grid).polish))
        return found


def _jittered(values: np.ndarray, lengths: np.ndarray, jitter: float, rng: np.random.Generator) -> np.ndarray:
    """Signals shifted and stretched a little, so that no formula leans on the exact timing of a few examples.

    Samples are picked, not blended, so that a copy keeps the height of a spike.
    """
    last = lengths[:, None, None] - 1
    steps = np.arange(values.shape[-1])
    start, end = rng.normal(0, jitter, (2, len(values), 1, 1)) * last
    times = steps + start + (end - start) * steps / np.maximum(last, 1)
    return np.take_along_axis(values, times.round().clip(0, last).astype(int), -1)
