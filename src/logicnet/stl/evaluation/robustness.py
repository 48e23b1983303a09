"""From the arguments of `Formula.robustness` to its result: choosing the timeline, and walking the formula on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from logicnet._compat import no_compile, refuse_tracing
from logicnet.errors import InputError, Message, Option
from logicnet.stl.ast import BARE, EQUALITIES, FormulaTree
from logicnet.stl.evaluation.arrays import Array, as_numpy, latest, library, take
from logicnet.stl.evaluation.comparisons import Comparisons, Measure, Samples, refuse_nan
from logicnet.stl.evaluation.exact import ExactSemantics
from logicnet.stl.evaluation.inputs import check_order, held, read_present, read_signals, read_times
from logicnet.stl.evaluation.stamps import StampedTimeline, Ticks
from logicnet.stl.evaluation.timelines import MaskedGrid, SampleGrid, Timeline, Trace
from logicnet.stl.evaluation.walk import FormulaWalk, guarded_robustness
from logicnet.tensors.plain import is_tensor

_FILL_THE_GAP = Message("Fill the gap, or leave it out with ", Option("mask"), ".")


@dataclass(frozen=True)
class RobustnessOptions:
    """The arguments of `Formula.robustness`. With `truth`, a comparison gives 1 or -1 and weights only drop inputs."""

    smooth: str | None = None
    temperature: float = 1.0
    lengths: Any = None
    mask: Any = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    period: float | None = None
    times: Any = None
    steps: int | None = None
    guards: bool = True
    truth: bool = False


@no_compile  # torch.compile would try to trace Numba itself
def evaluate(formula: FormulaTree, signals: Mapping[str, Any], options: RobustnessOptions) -> Array:
    """The trace of `formula`, in the library, type and device of the signals."""
    if options.steps is not None and options.steps < 1:
        raise InputError(f"steps should be at least 1; got {options.steps}.")
    if options.period is not None and not 0 < options.period < math.inf:
        raise InputError(f"period should be a positive number of seconds; got {options.period}.")
    if options.period is not None and options.times is not None:
        raise InputError("Give period or times, not both.")
    samples, restore = read_signals(formula, signals, options.parameters, options.smooth is not None, options.period)
    like = next(iter(samples.values.values()))
    present = read_present(like, options.lengths, options.mask)
    steps = min(options.steps or like.shape[-1], like.shape[-1])
    with np.errstate(all="ignore"):
        if options.times is None:
            trace = _on_grid(formula, samples, present, steps, options)
        else:
            trace = _with_times(formula, samples, present, steps, options)
    if present is not None:
        trace = library(trace).where(present[..., :steps], trace, 0.0)
    return restore(trace)


def _walk(
    formula: FormulaTree, timeline: Timeline[Trace], samples: Samples, steps: int, options: RobustnessOptions
) -> Array:
    """The formula's value at each of the first `steps` samples."""
    for name, values in samples.values.items():
        refuse_nan(values, f'Signal "{name}" is NaN', _FILL_THE_GAP, samples.positions)
    walks = partial(FormulaWalk, timeline, Comparisons(samples, options.parameters))
    if options.truth:
        trace = walks(Measure.TRUTH).trace(formula, steps)
    elif options.guards and (samples.booleans or any(atom.op in (BARE, *EQUALITIES) for atom in formula.atoms)):
        trace = guarded_robustness(formula, formula.atoms, walks, steps)
    else:
        trace = walks(Measure.MARGIN).trace(formula, steps)
    return timeline.to_samples(trace)


def _on_grid(formula: FormulaTree, samples: Samples, present: Array, steps: int, options: RobustnessOptions) -> Array:
    like = next(iter(samples.values.values()))
    xp = library(like)
    time = like.shape[-1]
    semantics = _semantics(options)
    if present is None:
        return _walk(formula, SampleGrid(semantics, time, None, samples.period), samples, steps, options)
    values = samples.values
    order = None
    if options.mask is not None:
        # The samples that exist move to the front, and their results move back afterwards.
        order = xp.argsort(~present, stable=True)
        values = {name: take(value, order) for name, value in values.items()}
        samples = replace(samples, clock=order, positions=order)
    valid = xp.arange(time, device=like.device) < present.sum(-1)[..., None]
    # Padding takes a real sample's value, so that no arithmetic on it can bring NaN into a gradient.
    values = {name: xp.where(valid, v, xp.where(valid[..., :1], v[..., :1], 1.0)) for name, v in values.items()}
    samples = replace(samples, values=values, valid=valid)
    grid = SampleGrid(semantics, time, valid, samples.period)
    if order is None:
        return _walk(formula, grid, samples, steps, options)
    timeline = MaskedGrid(grid, present, order) if formula.durations else grid
    return take(_walk(formula, timeline, samples, time, options), latest(present))[..., :steps]


def _with_times(
    formula: FormulaTree, samples: Samples, present: Array, steps: int, options: RobustnessOptions
) -> Array:
    like = next(iter(samples.values.values()))
    xp = library(like)
    shape = tuple(like.shape)
    stamps, unit = read_times(options.times, shape)
    has_blanks = xp is np and any(np.isnan(values).any() for values in samples.values.values())
    if stamps.ndim == 1 and present is None and not has_blanks:
        check_order(stamps, lambda step: f"times, at sample {step}")
        ticks = Ticks.of_times(stamps, unit).for_bounds(formula.durations)
        if not ticks.exact:
            return _on_grid(formula, replace(samples, period=ticks.seconds), None, steps, options)
    if xp is not np:
        refuse_tracing("Robustness with uneven times")
    if options.smooth is not None and formula.durations:
        raise InputError(
            "Smooth robustness counts samples, so an interval with a unit needs them evenly spaced.",
            hint=Message("Use the exact robustness, or give ", Option("period"), " and ", Option("mask"), "."),
        )
    stamps = np.broadcast_to(stamps, shape)
    kept = np.ones(shape, bool) if present is None else as_numpy(present)
    rows = []
    for item in np.ndindex(shape[:-1]):
        try:
            rows.append(_one_recording(formula, samples, item, stamps[item], unit, kept[item], options))
        except InputError as error:
            if not item:
                raise
            raise error.prefixed(f"In batch item {list(item)}: ") from None
    if not rows:
        return like[..., :steps]
    return xp.stack(rows).reshape(shape)[..., :steps]


def _one_recording(
    formula: FormulaTree,
    samples: Samples,
    item: tuple[int, ...],
    stamps: np.ndarray,
    unit: float,
    kept: np.ndarray,
    options: RobustnessOptions,
) -> Array:
    """`[time]`: the result for one item of the batch. Each has step functions of its own."""
    like = next(iter(samples.values.values()))
    xp = library(like)
    positions = np.flatnonzero(kept)
    if not len(positions):
        return xp.zeros_like(like[item])
    stamps = stamps[positions]
    check_order(stamps, lambda step: f"times, at sample {positions[step]}")
    index = xp.asarray(positions, device=like.device)
    values = {name: value[item][index] for name, value in samples.values.items()}
    taken = {}
    for name, value in values.items():
        # NaN in a tensor is more likely a network that has diverged than a blank, and stays an error.
        if xp is np and np.isnan(value).any() and not np.isnan(value[0]):
            taken[name] = ~np.isnan(value)
            values[name] = held(value)
    parameters = dict(options.parameters)
    for name, value in parameters.items():
        if item and tuple(np.shape(value)) == (*like.shape[:-1], 1):
            parameters[name] = (value if is_tensor(value) else np.asarray(value))[item]
    one = replace(samples, values=values, taken=taken, positions=positions, period=unit, clock=stamps)
    timeline: Timeline = SampleGrid(_semantics(options), len(positions), None, None)
    if formula.durations:
        timeline = StampedTimeline(Ticks.of_times(stamps, unit).for_bounds(formula.durations))
    result = _walk(formula, timeline, one, len(positions), replace(options, parameters=parameters))
    return result[xp.asarray(latest(kept), device=like.device)]


def _semantics(options: RobustnessOptions) -> ExactSemantics:
    if options.smooth is None:
        return ExactSemantics()
    from logicnet.stl.evaluation.smooth import AGM, LogSumExp

    if options.smooth not in ("agm", "logsumexp"):
        raise InputError(f'smooth should be None, "agm" or "logsumexp"; got {options.smooth!r}.')
    if not 0 < options.temperature < math.inf:
        raise InputError(f"temperature should be a positive number; got {options.temperature}.")
    if options.smooth == "agm":
        return AGM()
    return LogSumExp(options.temperature)
