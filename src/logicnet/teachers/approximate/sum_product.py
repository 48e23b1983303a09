"""The sums of products that variable elimination leaves, and the passes over them. All values are logarithms."""

import math
from typing import NamedTuple

import numpy as np

from logicnet._numba import inner, kernel
from logicnet.teachers.approximate.kernel_utils import uniform, with_room


class SumProduct(NamedTuple):
    """Slots below `leaves` hold the weights. Slot `leaves + i` is node i: a sum of products of two earlier slots."""

    leaves: int
    term_start: np.ndarray  # into `left` and `right`, for each node
    left: np.ndarray
    right: np.ndarray


@kernel(error_model="numpy")
def evaluate(circuit: SumProduct, weights: np.ndarray, maximise: bool) -> np.ndarray:
    """The value of every slot. With `maximise`, each sum is replaced by its largest term."""
    leaves, term_start, left, right = circuit
    values = np.empty(leaves + len(term_start) - 1)
    for slot in range(leaves):
        values[slot] = weights[slot]
    for node in range(len(term_start) - 1):
        first, end = term_start[node], term_start[node + 1]
        top = -np.inf
        for term in range(first, end):
            top = max(top, values[left[term]] + values[right[term]])
        if end - first > 1 and top > -np.inf and not maximise:
            total = 0.0
            for term in range(first, end):
                total += math.exp(values[left[term]] + values[right[term]] - top)
            top += math.log(total)
        values[leaves + node] = top
    return values


@inner
def _share(circuit: SumProduct, values: np.ndarray, node: int, term: int) -> float:
    """A term's part of its node, which must be possible."""
    if circuit.term_start[node + 1] - circuit.term_start[node] == 1:
        return 1.0
    return math.exp(values[circuit.left[term]] + values[circuit.right[term]] - values[circuit.leaves + node])


@kernel(error_model="numpy")
def pass_down(circuit: SumProduct, values: np.ndarray, flows: np.ndarray) -> None:
    """Add each node's flow to its operands. A slot's flow is how often it is used: the gradient of log Z in it."""
    leaves, term_start, left, right = circuit
    for node in range(len(term_start) - 2, -1, -1):
        flow = flows[leaves + node]
        if flow == 0:
            continue
        for term in range(term_start[node], term_start[node + 1]):
            passed = flow * _share(circuit, values, node, term)
            flows[left[term]] += passed
            flows[right[term]] += passed


@kernel(error_model="numpy")
def pass_changes_up(circuit: SumProduct, values: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """The derivative of `evaluate` as the weights move along `direction`."""
    leaves, term_start, left, right = circuit
    changes = np.zeros(len(values))
    for slot in range(leaves):
        changes[slot] = direction[slot]
    for node in range(len(term_start) - 1):
        if values[leaves + node] == -np.inf:
            continue
        for term in range(term_start[node], term_start[node + 1]):
            changes[leaves + node] += _share(circuit, values, node, term) * (changes[left[term]] + changes[right[term]])
    return changes


@kernel(error_model="numpy")
def pass_changes_down(
    circuit: SumProduct, values: np.ndarray, flows: np.ndarray, changes: np.ndarray, flow_changes: np.ndarray
) -> None:
    """The derivative of `pass_down`, which has left `flows`, as the values change by `changes`."""
    leaves, term_start, left, right = circuit
    for node in range(len(term_start) - 2, -1, -1):
        slot = leaves + node
        if flows[slot] == 0:
            continue
        for term in range(term_start[node], term_start[node + 1]):
            share_change = changes[left[term]] + changes[right[term]] - changes[slot]
            passed = _share(circuit, values, node, term) * (flow_changes[slot] + flows[slot] * share_change)
            flow_changes[left[term]] += passed
            flow_changes[right[term]] += passed


@inner
def _best_term(circuit: SumProduct, values: np.ndarray, node: int) -> int:
    """The first term that reaches its node's maximum."""
    term = circuit.term_start[node]
    while values[circuit.left[term]] + values[circuit.right[term]] < values[circuit.leaves + node]:
        term += 1
    return term


@inner
def _random_term(circuit: SumProduct, values: np.ndarray, node: int, stream: np.ndarray) -> int:
    """A term drawn by its share. Rounding never makes it an impossible one."""
    remaining = uniform(stream)
    chosen = circuit.term_start[node]
    for term in range(circuit.term_start[node], circuit.term_start[node + 1]):
        share = _share(circuit, values, node, term)
        if share > 0 and remaining >= 0:
            chosen = term
            remaining -= share
    return chosen


@kernel(error_model="numpy")
def descend(circuit: SumProduct, values: np.ndarray, roots: np.ndarray, maximise: bool, seed: int) -> np.ndarray:
    """For each row of `roots` [answers, slots], take one term of every node below them: the best, or a random one.

    Returns:
        Which leaves each answer uses, Boolean [answers, leaves].
    """
    used = np.zeros((len(roots), circuit.leaves), np.bool_)
    stream = np.full(1, seed)
    stack = np.empty(roots.shape[1] + 2, np.int64)
    for answer in range(len(roots)):
        height = roots.shape[1]
        for i in range(height):
            stack[i] = roots[answer, i]
        while height:
            height -= 1
            node = stack[height] - circuit.leaves
            if node < 0:
                used[answer, stack[height]] = True
                continue
            term = _best_term(circuit, values, node) if maximise else _random_term(circuit, values, node, stream)
            stack = with_room(stack, height + 2)
            stack[height] = circuit.left[term]
            stack[height + 1] = circuit.right[term]
            height += 2
    return used
