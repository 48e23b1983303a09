"""Checking a log against requirements: the verdict, the margin, and the places that decide them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal

import numpy as np

from logicnet.errors import InputError
from logicnet.stl.ast import EQUALITIES, Bound, Duration, FormulaTree
from logicnet.stl.evaluation.comparisons import Comparisons, Measure, Samples
from logicnet.stl.evaluation.ends import TWO_WAY, Extremes, both, is_negated, only_where, with_operands
from logicnet.stl.evaluation.inputs import held
from logicnet.stl.evaluation.stamps import StampedTimeline, StepFunction, Ticks, aligned
from logicnet.stl.evaluation.walk import FACT, FormulaWalk, as_window, guarded_robustness
from logicnet.stl.modes import mode_key
from logicnet.stl.monitoring.gaps import Gaps, find_gaps, known_until_stale
from logicnet.stl.monitoring.requirements import Requirement
from logicnet.stl.readers.recording import Recording

Status = Literal["holds", "violated", "inconclusive"]
# An operator reads its operand at the times from which this one, over the same interval, reaches back to it.
_REACHED_BY = {"always": "once", "eventually": "once", "historically": "eventually", "once": "eventually"}


@dataclass(frozen=True)
class Stretch:
    """`part` of a requirement, at the samples from `first` to `last`. `worst` is its least robustness there."""

    part: FormulaTree
    first: int
    last: int
    worst: float


@dataclass(frozen=True)
class Outcome:
    """How one log fares against one requirement.

    Attributes:
        verdict: "inconclusive" if it depends on a window past the log's end, or on a gap past the stated length.
        robustness: The margin, with windows cut at the log's end.
        places: Where it is violated, or else where it is undecided; the earliest ones.
        place_count: How many such places there are.
        idle_triggers: The left sides of its implications that were never true where they mattered.
        unseen_modes: Each signal of text with a mode that the requirement names and the log never holds.
        trace: If asked for, the robustness at each sample of the formula as written.
        margins: If asked for, the robustness at each sample of what stands inside its outermost `always`.
    """

    verdict: Status
    robustness: float
    places: Sequence[Stretch] = ()
    place_count: int = 0
    idle_triggers: Sequence[FormulaTree] = ()
    unseen_modes: Sequence[tuple[str, str]] = ()
    trace: np.ndarray | None = field(default=None, repr=False)
    margins: np.ndarray | None = field(default=None, repr=False)

    @property
    def vacuous(self) -> bool:
        """Whether the log never put the requirement, or one of its implications, to the test."""
        return bool(self.idle_triggers)


class LogMonitor:
    """One log, ready to be checked.

    Args:
        recording: The log.
        max_gap: The seconds for which a value may be held. After that it is unknown. None holds it for ever.
    """

    def __init__(self, recording: Recording, max_gap: float | None = None) -> None:
        self.recording = recording
        self.max_gap = max_gap
        self.length = recording.values.shape[-1]
        self.values = {}
        self.taken = {}
        booleans = set()
        for name, signal in zip(recording.channels, recording.values, strict=True):
            signal = signal.astype(np.float64, copy=False)
            if np.isnan(signal.max()):
                self.taken[name] = ~np.isnan(signal)
                signal = held(signal)
            if name not in recording.vocabularies and (signal.min(), signal.max()) == (0, 1) and not (signal % 1).any():
                booleans.add(name)
            self.values[name] = signal
        clock = recording.clock
        if clock is not None and clock.unit is not None:
            self.ticks = Ticks.of_times(clock.readings, clock.unit)
            period: float | None = clock.unit
            readings = clock.readings
        else:
            self.ticks = Ticks(np.arange(self.length), 1 / recording.rate if recording.rate else None)
            period = self.ticks.seconds
            readings = self.ticks.counts
        if max_gap is not None and period is None:
            raise InputError(f"{recording.name}: has no clock in seconds to measure a gap by.")
        samples = Samples(
            self.values or {"": np.zeros(self.length)},
            recording.vocabularies,
            booleans,
            period=period,
            clock=readings,
            taken=self.taken,
            offered=recording.offered or recording.channels,
        )
        self.comparisons = Comparisons(samples, {})

    def gaps(self) -> list[Gaps]:
        """The gaps past the stated length, or with none stated, those of more than ten usual steps."""
        return find_gaps(self.ticks, list(self.values), self.taken, self.max_gap)

    def check(self, requirement: Requirement, most_places: int = 1000, traces: bool = False) -> Outcome:
        """The outcome of one requirement, with at most `most_places` places, and with `traces` if asked for."""
        ticks = self.ticks
        if ticks.seconds is None and requirement.rtamt:
            ticks = replace(ticks, seconds=1.0)
        try:
            with np.errstate(all="ignore"):
                return _Check(self, requirement, ticks).outcome(most_places, traces)
        except InputError as error:
            raise error.prefixed(f'{self.recording.name}, "{requirement.name}": ') from None


class _Check:
    """One requirement on one log. Its walks keep their traces, so the many questions share most of the work."""

    def __init__(self, log: LogMonitor, requirement: Requirement, ticks: Ticks) -> None:
        self.log = log
        self.requirement = requirement
        self.whole = requirement.checked
        durations = self.whole.durations
        if log.max_gap is not None:
            durations.append(Duration(log.max_gap, "s"))
        self.timeline = StampedTimeline(ticks.for_bounds(durations))
        self.facts: dict[str, StepFunction] = {}
        self.walks = cache(lambda measure: FormulaWalk(self.timeline, log.comparisons, measure, self.facts))
        self.extremes = Extremes(self._known)
        self._skipping: dict[tuple[int, bool, bool], FormulaTree] = {}

    def outcome(self, most_places: int, traces: bool) -> Outcome:
        verdict: Status = "inconclusive"
        if self._truth(self.whole, best=False).values[0] > 0:
            verdict = "holds"
        elif self._truth(self.whole, best=True).values[0] < 0:
            verdict = "violated"
        robustness = float(self._robustness(self.whole).values[0]) + 0.0
        outcome = Outcome(verdict, robustness, unseen_modes=self._unseen_modes())
        if verdict != "holds":
            places, count = self._places(best=verdict == "violated", most=most_places)
            outcome = replace(outcome, places=places, place_count=count)
        if verdict == "violated" and robustness == -math.inf and outcome.places:
            # An empty window at the log's end is not what violates it.
            outcome = replace(outcome, robustness=min(place.worst for place in outcome.places))
        if verdict != "violated":
            outcome = replace(outcome, idle_triggers=list(self._idle_triggers(self.whole, self._at_start)))
        if traces:
            inner = self.whole.operands[0] if self.whole.op == "always" else self.whole
            trace = self.timeline.to_samples(self._robustness(self.requirement.formula))
            outcome = replace(outcome, trace=trace, margins=self.timeline.to_samples(self._robustness(inner)))
        return outcome

    def _truth(self, part: FormulaTree, best: bool | None = None) -> StepFunction:
        """Above 0 where it is true: at best, at worst, or with None as plain robustness would have it."""
        formula = self._skip_unsampled(part)
        if best is not None:
            formula = self.extremes.of(formula, best)
        return self.walks(Measure.TRUTH).trace(formula, self.log.length)

    def _robustness(self, part: FormulaTree) -> StepFunction:
        formula = self._skip_unsampled(part)
        if self.requirement.rtamt:
            return self.walks(Measure.MARGIN).trace(formula, self.log.length)
        return guarded_robustness(formula, part.atoms, self.walks, self.log.length)

    def _fact(self, trace: StepFunction) -> FormulaTree:
        name = str(len(self.facts))
        self.facts[name] = trace
        return FormulaTree(FACT, (name,))

    def _known(self, atom: FormulaTree) -> FormulaTree | None:
        """True where none of a comparison's signals has gone without a sample for longer than is allowed."""
        if self.log.max_gap is None:
            return None
        names = [name for name in atom.signals if name in self.log.values]
        traces = [known_until_stale(self.timeline.ticks, self.log.taken.get(n), self.log.max_gap) for n in names]
        facts = [self._fact(trace) for trace in traces if trace is not None]
        return both(*facts) if facts else None

    def _skip_unsampled(self, formula: FormulaTree, positive: bool = True, universal: bool = True) -> FormulaTree:
        """Before a signal's first sample, its comparisons neither break an `always` nor satisfy an `eventually`."""
        if not self.log.taken:
            return formula
        key = (id(formula), positive, universal)
        if key in self._skipping:
            return self._skipping[key]
        result = formula
        if formula.op in TWO_WAY:
            firsts = [self.log.taken[name].argmax() for name in formula.signals if name in self.log.taken]
            if any(firsts):
                ticks = self.timeline.ticks.counts[[0, max(firsts)]]
                started = self._fact(StepFunction(ticks, np.array([-math.inf, math.inf])))
                result = only_where(formula, started, positive == universal)
        else:
            operands = []
            for index, operand in enumerate(formula.operands):
                needs_all = _needs_all(formula, index)
                inner = universal if needs_all is None else needs_all == positive
                operands.append(self._skip_unsampled(operand, positive != is_negated(formula, index), inner))
            result = with_operands(formula, operands)
        self._skipping[key] = result
        return result

    @cached_property
    def _at_start(self) -> StepFunction:
        count = min(self.timeline.last + 1, 2)
        return StepFunction(np.arange(count), np.array([1.0, -1.0])[:count])

    def _reached(self, op: str, interval: tuple[Bound, Bound], needed: StepFunction) -> StepFunction:
        """Where an operator that is needed at some times reads its operand."""
        reach = FormulaTree(_REACHED_BY[op], (self._fact(needed),), interval)
        return self.walks(Measure.TRUTH).trace(reach, self.log.length)

    def _needed_parts(
        self, formula: FormulaTree, needed: StepFunction, best: bool
    ) -> Iterator[tuple[FormulaTree, StepFunction]]:
        """Follow a formula down through `and`, `always` and `historically`, which need each of their inputs."""
        is_cut = formula.op == "always" and formula.interval != (0, math.inf)
        if formula.weights is not None or formula.op not in ("and", "always", "historically"):
            yield formula, needed
        elif formula.op == "and":
            for operand in formula.operands:
                yield from self._needed_parts(operand, needed, best)
        elif is_cut and not best:  # its own window may be what is undecided
            yield formula, needed
        else:
            reached = self._reached(formula.op, formula.interval, needed)
            yield from self._needed_parts(formula.operands[0], reached, best)

    def _places(self, best: bool, most: int) -> tuple[list[Stretch], int]:
        """The earliest stretches where a needed part is false at best, or else at worst; and the number of all."""
        places = []
        count = 0
        counts = self.timeline.ticks.counts
        for part, needed in self._needed_parts(self.whole, self._at_start, best):
            ticks, (is_needed, truth) = aligned([needed, self._truth(part, best)])
            broken = (is_needed > 0) & (truth < 0)
            edges = np.flatnonzero(np.diff(broken, prepend=False, append=False))
            count += len(edges) // 2
            spans = np.append(ticks, self.timeline.last + 1)[edges[: 2 * most]].reshape(-1, 2) - [0, 1]
            if not len(spans):
                continue
            robustness = self._robustness(part)
            pieces = np.searchsorted(robustness.ticks, spans, "right") - 1
            rows = np.searchsorted(counts, spans, "right") - 1
            for (first, last), (low, high) in zip(rows.tolist(), pieces.tolist(), strict=True):
                places.append(Stretch(part, first, last, float(robustness.values[low : high + 1].min()) + 0.0))
        return sorted(places, key=lambda place: place.first)[:most], count

    def _idle_triggers(self, formula: FormulaTree, needed: StepFunction) -> Iterator[FormulaTree]:
        if not any(_trigger(part) for part in formula.walk()):
            return
        trigger = _trigger(formula)
        if trigger is not None:
            meet = self.timeline.samples.semantics.meet
            triggered = self.timeline.pointwise(meet, [needed, self._truth_of_trigger(trigger)])
            if (triggered.values < 0).all():
                yield trigger
            else:
                yield from self._idle_triggers(formula.operands[-1], triggered)
        elif formula.op == "and":
            for operand in formula.operands:
                yield from self._idle_triggers(operand, needed)
        elif as_window(formula).op in _REACHED_BY:
            window = as_window(formula)
            yield from self._idle_triggers(formula.operands[0], self._reached(window.op, window.interval, needed))
        elif formula.op in ("until", "unless"):
            yield from self._idle_triggers(formula.operands[0], self._reached("always", (0, math.inf), needed))

    def _truth_of_trigger(self, trigger: FormulaTree) -> StepFunction:
        return self.walks(Measure.TRUTH).trace(self._skip_unsampled(trigger, positive=False), self.log.length)

    def _unseen_modes(self) -> list[tuple[str, str]]:
        vocabularies = self.log.recording.vocabularies
        unseen = []
        for atom in self.whole.atoms:
            if atom.op not in EQUALITIES:
                continue
            for signal, word in (atom.operands, atom.operands[::-1]):
                is_mode = signal in vocabularies and isinstance(word, str) and word not in self.log.values
                if is_mode and mode_key(word) not in map(mode_key, vocabularies[signal]):
                    unseen.append((signal, word))
        return list(dict.fromkeys(unseen))


def _trigger(formula: FormulaTree) -> FormulaTree | None:
    """The `p` of `p -> q` or of `not p or q`."""
    if formula.op == "implies":
        return formula.operands[0]
    if formula.op == "or" and len(formula.operands) == 2 and formula.operands[0].op == "not":
        return formula.operands[0].operands[0]
    return None


def _needs_all(formula: FormulaTree, index: int) -> bool | None:
    """Whether an operator needs its operand at all times of a window, or at one. None if it has no window."""
    op = as_window(formula).op
    if op in ("until", "unless", "since"):
        return index == 0
    if op in _REACHED_BY:
        return op in ("always", "historically")
    return None
