"""The truth of tables, patterns and paths.

Operands are [nodes, arity, bounds, rows, time]. Each is 0 or 1, but for the probabilities that a table may be given.
"""

import numpy as np
import torch
from torch import Tensor

from logicnet.language.structures import EdgeList, Relation, ValueAutomaton

CHUNK_BYTES = 16_000_000


def prefix_keys(relation: Relation) -> list[np.ndarray]:
    """The table as a trie. For each column, the sorted keys `prefix x options + option` of the prefixes that end there.

    A prefix is numbered by its place among the keys of the column before.
    """
    keys = []
    prefixes = np.zeros(len(relation.rows), np.int64)
    for size, column in zip(relation.sizes, relation.rows.T, strict=True):
        distinct, prefixes = np.unique(prefixes * size + column, return_inverse=True)
        keys.append(distinct)
    return keys


def in_table(relation: Relation, keys: list[np.ndarray], x: Tensor) -> Tensor:
    """Whether all the options of some row are true. `keys` are the `prefix_keys`."""
    columns = x.split(list(relation.sizes), 1)
    found = torch.ones_like(x[:, 0], dtype=torch.bool)
    prefixes = torch.zeros_like(found, dtype=torch.long)
    for options, some_keys in zip(columns, keys, strict=True):
        known = torch.from_numpy(some_keys).to(x.device)
        is_taken, option = options.max(1)
        wanted = prefixes * options.shape[1] + option
        prefixes = torch.searchsorted(known, wanted.contiguous()).clamp(max=len(known) - 1)
        found = found & (is_taken > 0) & (known[prefixes] == wanted)
    if x.shape[2] == 2:  # an unknown value may be any option
        is_open = torch.stack([options.sum(1) > 1 for options in columns]).any(0)
        possible = _some_row_fits(relation, x.movedim(1, 0)[:, is_open].cpu().numpy() > 0)
        found[is_open] = torch.from_numpy(possible).to(x.device)
    truths = found.to(x.dtype)
    is_graded = (x != x.round()).any(1)
    if is_graded.any():
        truths[is_graded] = _graded_truth(relation, x.movedim(1, 0)[:, is_graded])
    return truths


def _graded_truth(relation: Relation, options: Tensor) -> Tensor:
    """For probabilities [options, cases], as `project` reads them: the Łukasiewicz "or" of each row's "and"."""
    total = options.new_zeros(options.shape[1])
    for some in _rows_in_chunks(relation, options[0].nbytes):
        cells = options[torch.from_numpy(some).to(options.device)]
        total += (1 - (1 - cells).sum(1)).clamp(min=0).sum(0)
    return total.clamp(max=1)


def _rows_in_chunks(relation: Relation, bytes_per_cell: int) -> list[np.ndarray]:
    """The rows, with each cell as its place among the options of all columns."""
    indices = relation.rows + np.cumsum([0, *relation.sizes[:-1]])
    return np.array_split(indices, 1 + indices.size * bytes_per_cell // CHUNK_BYTES)


def _some_row_fits(relation: Relation, options: np.ndarray) -> np.ndarray:
    """The same for [options, cases], of which any may be true, with eight cases to a byte."""
    packed = np.packbits(options, axis=1)
    found = np.zeros(packed.shape[1], np.uint8)
    for some in _rows_in_chunks(relation, packed.shape[1]):
        found |= np.bitwise_or.reduce(np.bitwise_and.reduce(packed[some], axis=1), axis=0)
    return np.unpackbits(found, count=options.shape[1]).astype(bool)


def is_match(automaton: ValueAutomaton, x: Tensor, alive: Tensor) -> Tensor:
    """Whether each sequence is accepted, [nodes, bounds, rows, 1]. Unknown values may be any symbol."""
    targets = torch.from_numpy(automaton.targets).to(x.device)
    accepting = torch.from_numpy(automaton.accepting).to(x.device)
    nodes, _, bounds, rows, length = x.shape
    if bounds == 1:
        symbols = x.argmax(1)
        state = symbols.new_zeros(nodes, 1, rows)
        for position in range(length):
            state = torch.where(alive[:, position], targets[state, symbols[..., position]], state)
        return accepting[state][..., None].to(x.dtype)
    reached = x.new_zeros(len(targets), nodes, rows)
    reached[0] = 1
    for position in range(length):
        following = torch.zeros_like(reached)
        for symbol, some_targets in enumerate(targets.T):
            following.index_add_(0, some_targets, reached * x[:, symbol, 1, :, position])
        reached = torch.where(alive[:, position], following.clamp(max=1), reached)
    surely = reached[~accepting].sum(0) == 0
    possibly = reached[accepting].sum(0) > 0
    return torch.stack([surely, possibly], 1)[..., None].to(x.dtype)


def is_path(graph: EdgeList, x: Tensor) -> Tensor:
    """Whether the true edges are one simple path between two marked vertices, or there is neither edge nor mark.

    With a mark counted as an edge at its vertex, that is: every degree is 0 or 2, at most two vertices are marked, and
    there is no cycle. With unknown outputs it is possible unless the known ones already break one of these.
    """
    edges = len(graph.pairs)
    ends = torch.tensor(graph.pairs, device=x.device)
    degrees = x[:, edges:].index_add(1, ends[:, 0], x[:, :edges]).index_add(1, ends[:, 1], x[:, :edges])
    degrees = torch.cat([degrees, x[:, edges:].sum(1, keepdim=True)], 1)
    least = degrees[:, :, 0]
    most = degrees[:, :, -1]
    fits = ((least == 0) | ((least <= 2) & (most >= 2))).all(1)
    chosen = x[:, :edges, 0].movedim(1, -1).reshape(-1, edges).cpu().numpy() > 0
    possibly = fits & torch.from_numpy(_is_forest(graph, chosen)).to(x.device).view(fits.shape)
    if x.shape[2] == 1:
        return possibly[:, None].to(x.dtype)
    return torch.stack([possibly & (least == most).all(1), possibly], 1).to(x.dtype)


def _is_forest(graph: EdgeList, chosen: np.ndarray) -> np.ndarray:
    """For [cases, edges]: in a forest, the edges and the components add up to the vertices."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    case, edge = np.nonzero(chosen)
    first, second = np.array(graph.pairs)[edge].T + case * graph.vertices
    size = len(chosen) * graph.vertices
    count, components = connected_components(coo_array((np.ones(len(edge)), (first, second)), (size, size)), False)
    case_of = np.zeros(count, np.int64)
    case_of[components] = np.arange(size) // graph.vertices
    return chosen.sum(1) + np.bincount(case_of, minlength=len(chosen)) == graph.vertices
