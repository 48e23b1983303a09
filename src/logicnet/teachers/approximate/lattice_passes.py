"""The passes over a finished lattice: how often each weight is used, the derivative of that, and samples."""

import numpy as np

from logicnet._numba import inner, kernel
from logicnet.teachers.approximate.kernel_utils import uniform
from logicnet.teachers.approximate.lattice import Lattice
from logicnet.teachers.approximate.sweep_layout import SweepLayout


@inner
def _slot(layout: SweepLayout, lattice: Lattice, site: int, layer: int, edge: int) -> int:
    """The slot of the weight that one of a site's layers gives an edge."""
    word = lattice.keys[lattice.source[edge] * layout.words + layout.layer_word[layer]]
    state = word >> layout.layer_shift[layer] & layout.layer_mask[layer]
    return layout.move_slot[layout.move_start[layer] + state * layout.graph.site_size[site] + lattice.value[edge]]


@kernel(error_model="numpy")
def pass_back(layout: SweepLayout, lattice: Lattice, flows: np.ndarray) -> np.ndarray:
    """Add to `flows` how often each slot is used, and give the probability of passing through each node."""
    reach = np.zeros(len(lattice.keys) // layout.words)
    reach[-1] = 1.0
    for site in range(len(lattice.edge_start) - 2, -1, -1):
        for edge in range(lattice.edge_start[site], lattice.edge_start[site + 1]):
            flow = reach[lattice.target[edge]] * lattice.share[edge]
            if flow == 0:
                continue
            reach[lattice.source[edge]] += flow
            for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
                flows[_slot(layout, lattice, site, layout.visits[visit], edge)] += flow
    return reach


@kernel(error_model="numpy")
def pass_changes_back(
    layout: SweepLayout, lattice: Lattice, reach: np.ndarray, changes: np.ndarray, flow_changes: np.ndarray
) -> None:
    """The derivative of `pass_back`, which gave `reach`, as the slots' log weights change by `changes`."""
    sites = len(lattice.edge_start) - 1
    node_changes = np.zeros(len(reach))
    edge_changes = np.empty(lattice.edge_start[-1])
    for site in range(sites):
        for edge in range(lattice.edge_start[site], lattice.edge_start[site + 1]):
            edge_changes[edge] = node_changes[lattice.source[edge]]
            for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
                edge_changes[edge] += changes[_slot(layout, lattice, site, layout.visits[visit], edge)]
            node_changes[lattice.target[edge]] += lattice.share[edge] * edge_changes[edge]
    reach_changes = np.zeros(len(reach))
    for site in range(sites - 1, -1, -1):
        for edge in range(lattice.edge_start[site], lattice.edge_start[site + 1]):
            target = lattice.target[edge]
            share_change = edge_changes[edge] - node_changes[target]
            passed = lattice.share[edge] * (reach_changes[target] + reach[target] * share_change)
            reach_changes[lattice.source[edge]] += passed
            for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
                flow_changes[_slot(layout, lattice, site, layout.visits[visit], edge)] += passed


@kernel(error_model="numpy")
def draw_paths(layout: SweepLayout, lattice: Lattice, reach: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Random paths through a lattice, as the slot that each layer takes, [count, layers]."""
    stream = np.full(1, seed)
    slots = np.empty((count, len(layout.visits)), np.int64)
    sources = lattice.source[: lattice.edge_start[-1]]
    for path in range(count):
        node = 0
        for site in range(len(lattice.edge_start) - 1):
            remaining = uniform(stream) * reach[node]
            edge = np.searchsorted(sources, node)
            chosen = edge
            while edge < len(sources) and sources[edge] == node and remaining >= 0:
                flow = reach[lattice.target[edge]] * lattice.share[edge]
                if flow > 0:
                    chosen = edge
                    remaining -= flow
                edge += 1
            for visit in range(layout.visit_start[site], layout.visit_start[site + 1]):
                slots[path, visit] = _slot(layout, lattice, site, layout.visits[visit], chosen)
            node = lattice.target[chosen]
    return slots
