"""From labelled signals to one printed formula for each class."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from logicnet.errors import InputError, listing
from logicnet.stl.formula import Formula
from logicnet.stl.search import GRID_SIGNALS, Grid, Search
from logicnet.stl.terms import FEW, Candidate, Signals, Task, Term

METHODS = ("both", "search", "tlnn")
MAX_TERMS = 32
ENOUGH = 512  # a set of few signals is filled up to this size with jittered copies
JITTER_CELLS = 2**23  # as far as they fit in this many samples
ALIKE = 10.0  # channels whose spreads lie within this factor are compared in their own units


def learn_formulas(
    values: np.ndarray,
    lengths: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    names: Sequence[str],
    *,
    method: str,
    max_terms: int,
    epochs: int,
    jitter: float,
    rng: np.random.Generator,
    progress: Callable[[int], None],
) -> list[Formula]:
    """A formula for each of the labels 0, 1, ..., which tells it from the rest. Of two, each negates the other."""
    if method not in METHODS:
        raise InputError(f"The method should be one of {listing(METHODS)}; got {method!r}.")
    if not 1 <= max_terms <= MAX_TERMS or epochs < 1 or not 0 <= jitter <= 1:
        raise InputError(
            f"max_terms should be 1 to {MAX_TERMS}, epochs 1 or more, and jitter 0 to 1; "
            f"got {max_terms}, {epochs} and {jitter}."
        )
    count, classes = len(values), int(labels.max()) + 1
    scaled, centres, scales = _standardised(values, labels)
    copies = min(ENOUGH // count, JITTER_CELLS // values.size) if jitter and count < FEW else 1
    sources = np.arange(count * max(copies, 1)) % count
    scaled = np.concatenate([scaled, _jittered(scaled[sources[count:]], jitter, rng)])
    labels, weights = labels[sources], weights[sources]
    signals = Signals(np.ascontiguousarray(scaled.transpose(1, 2, 0)), int(lengths.min()))
    grid = None if method == "tlnn" else Grid(signals, _sample(labels, rng))
    found = []
    for label in range(classes) if classes > 2 else [1]:
        progress(label)
        positive = labels == label
        sides = np.where(positive, weights[positive].sum(), weights[~positive].sum()) if classes > 2 else 1.0
        shares = weights / sides
        # The blur fades as signals become plentiful.
        task = Task(signals, positive, shares / shares.sum(), noise=max(count, ENOUGH) ** -0.5, originals=count)
        best = _learn_one(task, grid, method, max_terms, epochs, rng)
        found.append(_in_user_units(task.flawless(best) or best, task, centres, scales))
    if classes == 2:
        return [candidate.formula(names, [1.0] * len(names)) for candidate in (found[0].opposite(), found[0])]
    return [candidate.formula(names, _units(found, scales)) for candidate in found]


def _learn_one(
    task: Task, grid: Grid | None, method: str, max_terms: int, epochs: int, rng: np.random.Generator
) -> Candidate:
    search = Search(task, grid) if grid else None
    starts = [search.run(max_terms)] if search else [Candidate(), Candidate(negated=True)]
    # A formula that is right on all of many signals leaves the network nothing to mend, and loading it takes seconds.
    if method == "search" or (search and task.flawless(starts[0])):
        return starts[0]
    import torch

    from logicnet.stl.tlnn import learn
    from logicnet.training.loop import seeded

    with seeded(int(rng.integers(2**32))), torch.inference_mode(False), torch.enable_grad():
        polish = search.polish if search else None
        return min((learn(task, start, max_terms, epochs, rng, polish) for start in starts), key=task.cost)


def _standardised(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Float32 signals of mean 0 and spread 1 in each channel, then the means and the spreads.

    Glitches far outside every class's usual range are clipped, or they would set the scale of the margins. That
    changes the truth of no term whose threshold lies inside the range.
    """
    lows, highs, members = values.min(-1), values.max(-1), [labels == label for label in range(labels.max() + 1)]
    low = np.min([np.quantile(lows[rows], 0.1, axis=0, method="higher") for rows in members], 0)
    high = np.max([np.quantile(highs[rows], 0.9, axis=0, method="lower") for rows in members], 0)
    reach = np.where(high > low, high - low, np.inf)
    scaled, centres, scales = np.empty(values.shape, np.float32), np.empty(len(low)), np.empty(len(low))
    for c in range(len(low)):
        clipped = values[:, c].astype(np.float64).clip(low[c] - reach[c], high[c] + reach[c])
        centres[c], scales[c] = clipped.mean(), clipped.std() or 1.0
        scaled[:, c] = (clipped - centres[c]) / scales[c]
    return scaled, centres, scales


def _jittered(values: np.ndarray, jitter: float, rng: np.random.Generator) -> np.ndarray:
    """Signals shifted and stretched a little, so that no formula leans on the exact timing of a few examples."""
    time = values.shape[-1]
    ends, share = rng.normal(0, jitter * time, (2, len(values), 1, 1)), np.linspace(0, 1, time)
    times = np.arange(time) + ends[0] * (1 - share) + ends[1] * share
    return np.take_along_axis(values, times.round().clip(0, time - 1).astype(int), -1)


def _sample(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows to screen terms on: as many of each class as there is room for."""
    order, sizes = rng.permutation(len(labels)), np.bincount(labels)
    order = order[np.argsort(labels[order], kind="stable")]
    places = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order[np.argsort(places, kind="stable")[: max(GRID_SIGNALS, len(sizes))]]


def _in_user_units(candidate: Candidate, task: Task, centres: np.ndarray, scales: np.ndarray) -> Candidate:
    """Undo the standardising, and give each threshold as few digits as leave every training answer as it is."""

    def rounded(term: Term) -> Term:
        centre, scale = float(centres[term.feature.channel]), float(scales[term.feature.channel])
        features = task.signals.feature(term.feature)
        room = min(np.abs(features - term.threshold).min() / 4, task.noise * task.moments(features)[1])
        exact, room = centre + scale * term.threshold, scale * max(float(room), 1e-6)
        return replace(term, threshold=round(exact, -math.floor(math.log10(2 * room))) + 0.0)

    return Candidate(tuple(map(rounded, candidate.required)), tuple(map(rounded, candidate.options)), candidate.negated)


def _units(candidates: list[Candidate], scales: np.ndarray) -> list[float]:
    """What to divide each channel's robustness by, so that pascals do not outvote volts when classes are compared."""
    used = scales[[term.feature.channel for candidate in candidates for term in candidate.terms]]
    if used.max() <= ALIKE * used.min():
        return [1.0] * len(scales)
    return [float(f"{scale:.0e}") for scale in scales]
