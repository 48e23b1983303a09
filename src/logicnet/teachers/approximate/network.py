"""Factors laid over the outputs of some rows, as plain arrays for the kernels."""

from typing import NamedTuple

import numpy as np

from logicnet.teachers.approximate.factors import Tables


class Network(NamedTuple):
    """A site is one output at one position of one row, or a layer's private variable. Sites are in reading order.

    The kernels take a vector of log weights. `site_offset` is where a site's values lie in it (-1 for a private
    site), and `layer_offset` is where a layer's bundles do. Each `*_start` array has one more entry than its items.
    """

    edges: np.ndarray
    table_start: np.ndarray
    factor_start: np.ndarray  # into layers
    layer_site: np.ndarray
    layer_table: np.ndarray
    layer_offset: np.ndarray
    layer_factor: np.ndarray
    message_start: np.ndarray  # a layer's values
    state_start: np.ndarray  # the states before a layer
    site_offset: np.ndarray
    value_start: np.ndarray  # a site's values
    visit_start: np.ndarray  # into `visits`, for each site
    visits: np.ndarray  # the layers that read each site
    frontier: int  # the most factors that are part-way read at once

    @property
    def particle_cost(self) -> int:
        """Steps that one particle takes through the network."""
        return int(self.message_start[-1] + 10 * self.value_start[-1] + len(self.site_offset) * self.frontier // 4) + 1


def assemble(tables: Tables, sites: np.ndarray, layers: np.ndarray) -> tuple[Network, np.ndarray]:
    """Build a network, and give the number that each of `sites` has in it.

    `sites` has rows (offset, size), in reading order. `layers` has rows (starts a factor, table, site or -1, offset).
    """
    edges, table_start, shapes = tables.arrays()
    first, table, site, offset = layers.T
    factor, private = first.cumsum() - 1, site < 0
    # A private site is read right after the last real site of its factor.
    last_real = np.maximum.accumulate(np.where(private & (first == 0), 0, np.arange(len(site))))
    keys = np.concatenate([np.arange(len(sites)), site[last_real][private]])
    order = np.argsort(keys, kind="stable")
    number = order.argsort()
    site = number[np.where(private, len(sites) + private.cumsum() - 1, site)]
    sizes = np.concatenate([sites[:, 1], shapes[table[private], 0]])[order]
    offsets = np.concatenate([sites[:, 0], np.full(private.sum(), -1)])[order]
    factor_start = np.append(np.flatnonzero(first), len(site))
    opened = np.bincount(site[factor_start[:-1]], minlength=len(sizes) + 1)
    closed = np.bincount(site[factor_start[1:] - 1] + 1, minlength=len(sizes) + 1)

    def starts(counts: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], counts.cumsum()]).astype(np.int64)

    network = Network(
        edges,
        table_start,
        factor_start,
        site,
        table.copy(),
        offset.copy(),
        factor,
        starts(shapes[table, 0]),
        starts(shapes[table, 1]),
        offsets,
        starts(sizes),
        starts(np.bincount(site, minlength=len(sizes))),
        np.argsort(site, kind="stable"),
        int((opened - closed).cumsum().max()),
    )
    return network, number[: len(sites)]
