"""Belief propagation over a network's automata, and a particle search that it guides.

Belief propagation gives the Bethe estimate of log Z and its gradient. It is exact when the factors form no loop.
The search then reads the sites in order, and weighs each partial assignment by what propagation says of its
future (Lindsten, Helske and Vihola, 2018). It keeps a fixed number of distinct particles, by Fearnhead and
Clifford's resampling or as a beam. Every particle obeys the hard rules, and their weights tend to the exact ones.
"""

import math
from typing import Any

import numpy as np

from logicnet._numba import helper, inner, kernel
from logicnet.teachers.approximate.network import Network

# Constants are passed as NumPy's types below, since each literal would have Numba compile the callee again.
SWEEPS, DAMPED_FROM, TOLERANCE = 60, 12, 1e-3
# Propagation works on plain probabilities. Log weights below SQUASH are compressed, which keeps them all above a
# message's floor, and that above the floor of everything else that is possible.
SQUASH, MESSAGE_FLOOR, FLOOR = -80.0, 1e-90, 1e-100


@helper(_nrt=False, forceinline=True)
def _rescale(values: np.ndarray, start: int, stop: int, floor: float) -> float:
    """Divide by the largest, and raise what is possible to `floor`. Gives that largest value."""
    top = 0.0
    for i in range(start, stop):
        top = max(top, values[i])
    inverse = 1.0 / max(top, 1e-300)
    for i in range(start, stop):
        values[i] = max(values[i] * inverse, floor) if values[i] > 0 else 0.0
    return top


@inner
def _gather_beliefs(net: Network, gains: np.ndarray, messages: np.ndarray, beliefs: np.ndarray, scored: bool) -> float:
    """Multiply each site's weights by its messages. With `scored`, gives the sum of the logs of the totals."""
    value_start, site_offset, visit_start, visits = net.value_start, net.site_offset, net.visit_start, net.visits
    message_start, total = net.message_start, 0.0
    for site in range(len(site_offset)):
        first, size = value_start[site], value_start[site + 1] - value_start[site]
        for value in range(size):
            beliefs[first + value] = gains[site_offset[site] + value] if site_offset[site] >= 0 else 1.0
        for visit in range(visit_start[site], visit_start[site + 1]):
            for value in range(size):
                beliefs[first + value] *= messages[message_start[visits[visit]] + value]
            top = _rescale(beliefs, first, first + size, FLOOR * FLOOR)
            total += math.log(top) if scored else 0.0
        mass = 0.0
        for value in range(size):
            mass += beliefs[first + value]
        total += math.log(mass) if scored else 0.0
    return total


@helper(_nrt=False, forceinline=True)
def _spans(net: Network, layer: int) -> tuple[int, int, int, int, int, int, range]:
    """Where a layer's message, beliefs, states, next states and bundles start, its number of values, and its edges."""
    m, table = net.message_start[layer], net.layer_table[layer]
    here, there, size = net.state_start[layer], net.state_start[layer + 1], net.message_start[layer + 1] - m
    edges = range(net.table_start[table], net.table_start[table + 1])
    return m, net.value_start[net.layer_site[layer]], here, there, net.layer_offset[layer], size, edges


@inner
def _sweep(
    net: Network,
    gains: np.ndarray,
    arrays: tuple[np.ndarray, ...],
    flows: np.ndarray,
    number: int,
    best: bool,
    floor: float,
) -> float:
    """Run forward-backward on each factor, and give the largest change in a belief.

    With a negative `number` nothing is updated: the bundles' flows are added up, and the result is the factors'
    share of the Bethe estimate. `futures` is left with each state's weight of what can follow it.
    """
    edges, factor_start, state_start = net.edges, net.factor_start, net.state_start
    messages, beliefs, futures, cavity, fresh, pasts = arrays
    result, count = 0.0, len(factor_start) - 1
    for turn in range(count):
        factor = count - 1 - turn if number & 1 else turn
        first, last = factor_start[factor], factor_start[factor + 1] - 1
        for layer in range(last, first - 1, -1):
            m, b, here, there, offset, size, moves = _spans(net, layer)
            for value in range(size):
                cavity[m + value], fresh[m + value] = beliefs[b + value] / messages[m + value], 0.0
            _rescale(cavity, m, m + size, FLOOR)
            for state in range(here, there):
                futures[state], pasts[state] = 0.0, 0.0
            for e in moves:
                term = cavity[m + edges[e, 1]] * gains[offset + edges[e, 3]]
                term *= futures[there + edges[e, 2]] if layer < last else 1.0
                state = here + edges[e, 0]
                futures[state] = max(futures[state], term) if best else futures[state] + term
            top = _rescale(futures, here, there, FLOOR)
            if number < 0:
                overlap = 0.0
                for value in range(size):
                    overlap += cavity[m + value] * messages[m + value]
                result += math.log(top) - math.log(max(overlap, 1e-300))
        pasts[state_start[first]] = 1.0
        for layer in range(first, last + 1):
            m, b, here, there, offset, size, moves = _spans(net, layer)
            for e in moves:
                value, term = m + edges[e, 1], pasts[here + edges[e, 0]] * gains[offset + edges[e, 3]]
                if layer < last:
                    state, onward = there + edges[e, 2], term * cavity[value]
                    pasts[state] = max(pasts[state], onward) if best else pasts[state] + onward
                    term *= futures[state]
                fresh[value] = max(fresh[value], term) if best else fresh[value] + term
            if layer < last:
                _rescale(pasts, there, state_start[layer + 2], FLOOR)
            if number < 0:
                mass = 1e-300
                for value in range(m, m + size):
                    mass += fresh[value] * cavity[value]
                for e in moves:
                    term = pasts[here + edges[e, 0]] * gains[offset + edges[e, 3]] * cavity[m + edges[e, 1]]
                    flows[offset + edges[e, 3]] += term * (futures[there + edges[e, 2]] if layer < last else 1.0) / mass
                continue
            _rescale(fresh, m, m + size, 0.0)
            for value in range(m, m + size):
                new = max(fresh[value], floor)
                new = math.sqrt(new * messages[value]) if number >= DAMPED_FROM and fresh[value] > 0 else new
                fresh[value], messages[value] = beliefs[b + value - m] / messages[value] * new, new
            _rescale(fresh, m, m + size, FLOOR * FLOOR)
            for value in range(size):
                result = max(result, abs(fresh[m + value] - beliefs[b + value]))
                beliefs[b + value] = fresh[m + value]
    return result


@helper()
def _converge(net: Network, weights: np.ndarray, best: bool, tolerance: float, floor: float) -> tuple[Any, Any]:
    """The squashed weights as plain numbers, and the messages, beliefs and futures that they lead to, with scratch."""
    gains = np.empty(len(weights))
    for i, weight in enumerate(weights):
        gains[i] = math.exp(weight) if weight > SQUASH else math.exp(SQUASH) / (1 + SQUASH - weight)
    messages, beliefs = np.ones(net.message_start[-1]), np.empty(net.value_start[-1])
    futures, pasts = np.empty(net.state_start[-1]), np.empty(net.state_start[-1])
    arrays = messages, beliefs, futures, np.empty(len(messages)), np.empty(len(messages)), pasts
    _gather_beliefs(net, gains, messages, beliefs, np.bool_(False))
    for number in range(SWEEPS):
        if _sweep(net, gains, arrays, weights, number, best, floor) < tolerance and number:
            break
    return gains, arrays


@kernel(error_model="numpy")
def propagate(
    net: Network, weights: np.ndarray, log_z: np.ndarray, flows: np.ndarray, tolerance: float, start: int, stop: int
) -> None:
    """For rows `start` to `stop` of `weights`, the Bethe log Z, and in `flows` its gradient: the marginals."""
    for row in range(start, stop):
        gains, arrays = _converge(net, weights[row], np.bool_(False), tolerance, MESSAGE_FLOOR)
        flow, beliefs = flows[row], arrays[1]
        total = _gather_beliefs(net, gains, arrays[0], beliefs, np.bool_(True))
        total += _sweep(net, gains, arrays, flow, np.int64(-1), np.bool_(False), MESSAGE_FLOOR)
        for site, offset in enumerate(net.site_offset):
            first, size = net.value_start[site], net.value_start[site + 1] - net.value_start[site]
            mass = 1e-300
            for value in range(size):
                mass += beliefs[first + value]
            for value in range(size if offset >= 0 else 0):
                flow[offset + value] = beliefs[first + value] / mass
        for i, weight in enumerate(weights[row]):
            if -np.inf < weight < SQUASH and flow[i] > 1e-9:
                total += flow[i] * (weight - math.log(gains[i]))
        log_z[row] = total if total > -np.inf else -np.inf


@helper()
def _moves(
    net: Network, weights: np.ndarray, best: bool, floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Each layer as a dense table by state and value: the next state, and the change in log weight plus outlook."""
    gains, arrays = _converge(net, weights, best, TOLERANCE, floor)
    _sweep(net, gains, arrays, np.zeros(len(weights)), np.int64(-1), best, floor)
    layers = len(net.layer_site)
    starts = np.zeros(layers + 1, np.int64)
    for layer in range(layers):
        size = net.message_start[layer + 1] - net.message_start[layer]
        starts[layer + 1] = starts[layer] + size * (net.state_start[layer + 1] - net.state_start[layer])
    targets, changes = np.zeros(starts[-1], np.int32), np.full(starts[-1], -np.inf)
    outlook = np.log(arrays[2])
    for layer in range(layers):
        size, table = net.message_start[layer + 1] - net.message_start[layer], net.layer_table[layer]
        last = layer + 1 == net.factor_start[net.layer_factor[layer] + 1]
        for e in range(net.table_start[table], net.table_start[table + 1]):
            source, value, target, bundle = net.edges[e, 0], net.edges[e, 1], net.edges[e, 2], net.edges[e, 3]
            before, after = outlook[net.state_start[layer] + source], 0.0
            if not last:
                after = outlook[net.state_start[layer + 1] + target]
            if before > -np.inf:
                targets[starts[layer] + source * size + value] = target
                changes[starts[layer] + source * size + value] = (
                    weights[net.layer_offset[layer] + bundle] + after - before
                )
    opening = 0.0
    for layer in net.factor_start[:-1]:
        opening += outlook[net.state_start[layer]]
    return starts, targets, changes, opening


@helper()
def _select(scores: np.ndarray, count: int, best: bool, offset: float) -> np.ndarray:
    """At most `count` of the candidates. Resampling raises the scores of the light survivors, to keep the total."""
    alive = np.flatnonzero(scores > -np.inf)
    if len(alive) <= count:
        return alive
    if best:
        return alive[np.argsort(-scores[alive], kind="mergesort")[:count]]
    top = scores.max()
    masses, cut, heavy, before = np.exp(scores[alive] - top), np.inf, 0, -1
    while heavy != before:
        light, before, heavy = 0.0, heavy, 0
        for mass in masses:
            light, heavy = (light, heavy + 1) if mass >= cut else (light + mass, heavy)
        before = -1 if cut == np.inf else before
        cut = min(cut, max(light / max(count - heavy, 1), 1e-300))
    # One draw in each stratum of the light mass. With a single offset, equal parents would all choose alike.
    np.random.seed(int(offset * 2**32))
    kept, strata, passed, target = 0, 0, 0.0, np.random.random()
    for i, mass in enumerate(masses):
        hits = 0
        passed += mass / cut if mass < cut else 0.0
        while passed > target:
            hits, strata = hits + 1, strata + 1
            target = strata + np.random.random()
        if kept < count and (hits or mass >= cut):
            scores[alive[i]] = top + math.log(hits * cut) if hits else scores[alive[i]]
            alive[kept], kept = alive[i], kept + 1
    return alive[:kept]


@kernel(error_model="numpy")
def search(
    net: Network, weights: np.ndarray, count: int, best: bool, offsets: np.ndarray, floor: float
) -> tuple[np.ndarray, ...]:
    """Up to `count` assignments [sites, particles] with their log weights; none if every particle hit a dead end.

    With `best` these are true weights, and otherwise they sum to an estimate of Z. `offsets` has a uniform random
    number for each site. No message that guides the search is surer than `floor` to one.
    """
    starts, targets, changes, opening = _moves(net, weights, best, floor)
    sites = len(net.site_offset)
    parents, values = np.empty((sites, count), np.int32), np.empty((sites, count), np.int32)
    states, following = np.zeros((count, net.frontier), np.int32), np.zeros((count, net.frontier), np.int32)
    # Only the factors that are part-way read hold a column of `states`.
    column, spare, spares = np.zeros(len(net.factor_start), np.int64), np.arange(net.frontier), net.frontier
    scores = np.full(1, opening)
    for site in range(sites):
        size, offset = net.value_start[site + 1] - net.value_start[site], net.site_offset[site]
        visits = net.visits[net.visit_start[site] : net.visit_start[site + 1]]
        candidates = np.empty(len(scores) * size)
        for particle, score in enumerate(scores):
            for value in range(size):
                candidates[particle * size + value] = score + (weights[offset + value] if offset >= 0 else 0.0)
        for layer in visits:
            factor = net.layer_factor[layer]
            if layer == net.factor_start[factor]:
                spares -= 1
                column[factor] = spare[spares]
                states[:, column[factor]] = 0
            for particle in range(len(scores)):
                row = starts[layer] + states[particle, column[factor]] * size
                for value in range(size):
                    candidates[particle * size + value] += changes[row + value]
        kept = _select(candidates, count, best, offsets[site])
        scores = candidates[kept]
        for particle, candidate in enumerate(kept):
            parent = candidate // size
            parents[site, particle], values[site, particle] = parent, candidate - parent * size
            for i in range(net.frontier):
                following[particle, i] = states[parent, i]
        for layer in visits:
            factor = net.layer_factor[layer]
            for particle in range(len(kept)):
                row = starts[layer] + following[particle, column[factor]] * size
                following[particle, column[factor]] = targets[row + values[site, particle]]
            if layer + 1 == net.factor_start[factor + 1]:
                spare[spares], spares = column[factor], spares + 1
        states, following = following, states
    found, lineage = np.empty((sites, len(scores)), np.int32), np.arange(len(scores))
    for site in range(sites - 1, -1, -1):
        for particle, ancestor in enumerate(lineage):
            found[site, particle], lineage[particle] = values[site, ancestor], parents[site, ancestor]
    return found, scores
