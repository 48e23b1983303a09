"""Running a network's kernels on a batch of weights: how much effort each query gets, and what backs it up."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from logicnet.backends.cpu.threads import in_threads
from logicnet.teachers.approximate.kernels import MESSAGE_FLOOR, TOLERANCE, propagate, search
from logicnet.teachers.approximate.network import Network
from logicnet.teachers.approximate.sat import Clauses, GaveUp

# Steps that the particles of one instance may take in all, at about 2 ns each.
MARGINAL_EFFORT, MODE_EFFORT = 20_000_000, 1_000_000
# With fewer particles than this, their noise is worse than the bias of belief propagation.
FEWEST_TO_REFINE, MOST_PARTICLES = 1_000, 20_000
DOUBTFUL_FLOOR = 0.7  # messages this weak only nudge the search
STRAINED = -150.0  # a log Z this far under every free choice suggests that the hard rules leave nothing


def _array(weights: Tensor) -> np.ndarray:
    return weights.detach().cpu().double().contiguous().numpy()


def _propagate(network: Network, weights: np.ndarray, tolerance: float = TOLERANCE) -> tuple[np.ndarray, np.ndarray]:
    log_z, flows = np.empty(len(weights)), np.zeros_like(weights)
    work = 50 * len(weights) * int(network.message_start[-1])
    in_threads(propagate, (network, weights, log_z, flows, tolerance), len(weights), work, 1)
    return log_z, flows


class _Estimate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, network: Network) -> Any:
        ctx.network, ctx.weights = network, _array(weights)
        log_z, ctx.flows = _propagate(network, ctx.weights)
        # Messages have a floor, so a contradiction between factors shows as a very low log Z and not as -inf.
        for row in np.flatnonzero(np.isfinite(log_z) & (log_z - (ctx.flows * _finite(ctx.weights)).sum(1) < STRAINED)):
            log_z[row] = log_z[row] if _satisfiable(network, ctx.weights[row]) else -np.inf
        ctx.set_materialize_grads(False)
        return torch.from_numpy(log_z).to(weights), torch.from_numpy(ctx.flows.copy()).to(weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, by_log_z: Tensor | None, by_flows: Tensor | None) -> Any:
        gradient = 0.0 if by_log_z is None else ctx.flows * _array(by_log_z)[:, None]
        if by_flows is not None:
            # The flows are the gradient of log Z, so their Jacobian is symmetric: one central difference applies it.
            direction = _array(by_flows)
            step = 1e-2 / np.maximum(np.abs(direction).max(1, keepdims=True, initial=0), 1e-300)
            up, down = (_propagate(ctx.network, ctx.weights + sign * step * direction, 1e-6)[1] for sign in (1, -1))
            gradient = gradient + (up - down) / (2 * step)
        return torch.as_tensor(gradient).to(by_flows if by_log_z is None else by_log_z), None


def _finite(weights: np.ndarray) -> np.ndarray:
    return np.where(weights > -np.inf, weights, 0)


def _satisfiable(network: Network, weights: np.ndarray) -> bool:
    try:
        return Clauses(network, weights).core([]) is None
    except GaveUp:
        return True


def estimate(network: Network, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The Bethe log Z of each instance, and how often each weight is used. Both are differentiable."""
    return _Estimate.apply(weights, network)


def _particles(network: Network, weights: np.ndarray, count: int, best: bool, offsets: np.ndarray) -> Any:
    """The heavier of two searches. Around loops, beliefs can grow sure of the wrong answer, so one doubts them."""
    runs = [search(network, weights, count, best, offsets, floor) for floor in (MESSAGE_FLOOR, DOUBTFUL_FLOOR)]
    return max(runs, key=lambda run: run[1].max(initial=-np.inf) if best else np.logaddexp.reduce(run[1]))


def refine(network: Network, weights: Tensor, flows: Tensor) -> Tensor:
    """`flows` with the sites' marginals taken from particles, where enough of them are affordable."""
    count = min(MARGINAL_EFFORT // network.particle_cost, MOST_PARTICLES)
    if count < FEWEST_TO_REFINE:
        return flows
    values, refined = _array(weights), _array(flows).copy()
    real, offsets = network.site_offset >= 0, np.random.default_rng(0).random(len(network.site_offset))
    used = np.concatenate(
        [
            np.empty(0, int),
            *map(np.arange, network.site_offset[real], (network.site_offset + np.diff(network.value_start))[real]),
        ]
    )

    def run(start: int, stop: int) -> None:
        for row in range(start, stop):
            found, scores = _particles(network, values[row], count, False, offsets)
            if len(scores):
                masses = np.exp(scores - scores.max())
                places = (network.site_offset[real, None] + found[real]).ravel()
                totals = np.bincount(places, np.tile(masses / masses.sum(), real.sum()), values.shape[1])
                refined[row, used] = totals[used].clip(max=1)

    in_threads(run, (), len(values), len(values) * MARGINAL_EFFORT, 1)
    return torch.from_numpy(refined).to(flows) + (flows - flows.detach())


def decode(network: Network, weights: Tensor, count: int, best: bool) -> tuple[np.ndarray, np.ndarray]:
    """The `count` best assignments, or samples, [count, instances, sites], each valid, with their log weights.

    A log weight of -inf marks a place that has no assignment.
    """
    values, sites = _array(weights), len(network.site_offset)
    affordable = (MODE_EFFORT if best else MARGINAL_EFFORT) // network.particle_cost
    particles = max(min(affordable, 1024 if best else MOST_PARTICLES), 8, min(count, MOST_PARTICLES))
    seeds = [0] * len(values) if best else torch.randint(2**62, (len(values),)).tolist()
    chosen, weighed = np.zeros((count, len(values), sites), np.int64), np.full((count, len(values)), -np.inf)

    def run(start: int, stop: int) -> None:
        for row in range(start, stop):
            random = np.random.default_rng(seeds[row])
            found, scores = _particles(network, values[row], particles, best, random.random(sites))
            if not len(scores):
                found, scores = _solved(network, values[row], None if best else random)
            if len(scores):
                masses = np.exp(scores - scores.max())
                picks = (
                    np.argsort(-scores, kind="stable")[:count]
                    if best
                    else random.choice(len(scores), count, p=masses / masses.sum())
                )
                chosen[: len(picks), row], weighed[: len(picks), row] = found[:, picks].T, scores[picks]

    in_threads(run, (), len(values), len(values) * particles * network.particle_cost, 1)
    return chosen, weighed


def _solved(network: Network, weights: np.ndarray, random: np.random.Generator | None) -> tuple[np.ndarray, np.ndarray]:
    """One valid assignment from the SAT solver, which is asked to keep each site's likeliest value, surest first."""
    logs = weights if random is None else weights + random.gumbel(size=len(weights))
    wishes = []
    for site in np.flatnonzero(network.site_offset >= 0).tolist():
        mine = logs[network.site_offset[site] :][: network.value_start[site + 1] - network.value_start[site]]
        wishes.append((-np.ptp(np.sort(mine)[-2:]), site, int(mine.argmax())))
    found = Clauses(network, weights).assignment([wish[1:] for wish in sorted(wishes)])
    if found is None:
        return np.empty((len(network.site_offset), 0), np.int64), np.empty(0)
    # With every site fixed, the search follows the one path and adds up its weight.
    fixed = weights.copy()
    for _, site, _ in wishes:
        offset, size = network.site_offset[site], network.value_start[site + 1] - network.value_start[site]
        fixed[offset : offset + size][np.arange(size) != found[site]] = -np.inf
    path, score = search(network, fixed, 8, True, np.zeros(len(found)), MESSAGE_FLOOR)
    return path, score
