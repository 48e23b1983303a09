"""Checks and conversions for what callers pass: arrays, tensors, sparse matrices and torch-geometric objects."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from logicnet.cyfa.blocks import row_blocks
from logicnet.cyfa.readers.graphs import GraphBatch, Matrix
from logicnet.errors import InputError, listing
from logicnet.tensors.plain import is_tensor

# An array, a tensor, a sparse matrix, a DataFrame or a list. Naming those types would load their libraries.
ArrayInput: TypeAlias = Any


def is_data(value: Any) -> bool:
    """Whether `value` is a torch-geometric `Data`. The type is asked, since a data set lends its graphs' attributes."""
    return hasattr(type(value), "num_nodes") and hasattr(value, "edge_index")


def as_array(value: ArrayInput) -> np.ndarray:
    """A NumPy view or copy. It may share the caller's memory, so it is never written to."""
    if is_tensor(value):
        if str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
            value = value.float()
        return value.numpy(force=True)
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        return np.stack([as_array(item) for item in value])
    return np.asarray(value)


def column_names(x: ArrayInput) -> list[str] | None:
    """The names of a DataFrame's columns, if each has its own."""
    names = list(getattr(x, "columns", ()))
    if names and all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return names
    return None


def in_columns(x: ArrayInput, fitted: list[str] | None) -> ArrayInput:
    """A DataFrame with the columns that the model was fitted on, in their order. An array goes by position."""
    names = column_names(x)
    if not fitted or not names:
        return x
    missing = sorted(set(fitted) - set(names))
    if missing:
        raise InputError(f"x lacks {listing(missing)}, which the model was fitted on.")
    return x[fitted]


def as_matrix(x: ArrayInput, name: str = "x") -> Matrix:
    """Finite features [rows, d], dense or CSR. A vector is one feature."""
    if is_tensor(x) and str(x.layout) != "torch.strided":
        x = x.to_sparse_coo().coalesce()
        x = sparse.coo_array((as_array(x.values()), tuple(as_array(x.indices()))), shape=tuple(x.shape))
    try:
        matrix: Matrix = sparse.csr_array(x, dtype=np.float64, copy=True) if sparse.issparse(x) else as_array(x)
        if matrix.dtype.kind not in "biuf":
            matrix = matrix.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must hold numbers: {error}.") from error
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or not all(matrix.shape):
        raise InputError(f"{name} must have the shape [rows, features], with some of each; got {matrix.shape}.")
    if sparse.issparse(matrix):
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    if matrix.dtype.kind == "f":
        _require_finite(matrix, name)
    return matrix


def _require_finite(matrix: Matrix, name: str) -> None:
    if np.isfinite(matrix.data if sparse.issparse(matrix) else matrix).all():
        return
    for rows in row_blocks(*matrix.shape):
        block = matrix[rows].toarray() if sparse.issparse(matrix) else matrix[rows]
        faults = np.argwhere(~np.isfinite(block))
        if len(faults):
            row, column = faults[0]
            place = f"{name}[{rows.start + row}, {column}]"
            raise InputError(f"{place} is {block[row, column]}, and a feature cannot be NaN or infinite.")


def as_edges(edge_index: ArrayInput, nodes: int, name: str = "edge_index") -> np.ndarray:
    """Edges [2, edges] between nodes that exist. Pairs [edges, 2] and None (no edges) are taken too."""
    edges = as_array([] if edge_index is None else edge_index)
    if not edges.size:
        return np.zeros((2, 0), np.int64)
    if edges.ndim != 2 or 2 not in edges.shape or edges.dtype.kind not in "iu":
        raise InputError(f"{name} must be integers of shape [2, edges]; got {edges.dtype} of shape {edges.shape}.")
    if len(edges) != 2:
        edges = edges.T
    if edges.min() < 0 or edges.max() >= nodes:
        at = ((edges < 0) | (edges >= nodes)).any(0).argmax()
        raise InputError(
            f"{name}: edge {at} joins {edges[0, at]} and {edges[1, at]}, but the nodes are 0 to {nodes - 1}."
        )
    return edges.astype(np.int64, copy=False)


def as_weights(edge_weight: ArrayInput, edges: int) -> np.ndarray | None:
    """Float32 weights [edges], or None if there are none."""
    if edge_weight is None:
        return None
    weights = as_array(edge_weight).reshape(-1)
    if len(weights) != edges or weights.dtype.kind not in "biuf" or not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError(f"edge_weight must hold a finite number, 0 or more, for each of the {edges} edges.")
    return weights.astype(np.float32)


def as_rows(selection: ArrayInput, size: int, name: str) -> np.ndarray:
    """Sorted positions, from positions or from a Boolean mask."""
    rows = as_array([] if selection is None else selection)
    if rows.dtype == bool and rows.shape == (size,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(
            f"{name} must be a list of positions or a Boolean mask of {size}; got {rows.dtype} of shape {rows.shape}."
        )
    outside = rows[(rows < 0) | (rows >= size)]
    if outside.size:
        raise InputError(f"{name} holds {outside[0]}, but the rows are 0 to {size - 1}.")
    unique = np.unique(rows.astype(np.int64))
    if len(rows) == size > 2 and unique.tolist() == [0, 1]:
        raise InputError(f"{name} looks like a mask of 0 and 1. Pass it as Booleans, or pass the positions.")
    return unique


def as_batch(graphs: Any) -> GraphBatch:
    """One batch from torch-geometric `Data` objects: a list, a `Dataset` or a `Batch`."""
    if isinstance(graphs, GraphBatch):
        return graphs
    if hasattr(graphs, "to_data_list"):
        graphs = graphs.to_data_list()
    elif is_data(graphs):
        graphs = [graphs]
    features: list[np.ndarray] = []
    edges = []
    attributes = []
    labels = []
    for index, graph in enumerate(graphs):
        if not is_data(graph):
            raise InputError(f"Graph {index} is a {type(graph).__name__}. Pass torch_geometric.data.Data objects.")
        x = _node_features(graph)
        if features and x.shape[1:] != features[0].shape[1:]:
            raise InputError(f"Graph {index} has {x.shape[1]} node features; graph 0 has {features[0].shape[1]}.")
        features.append(x)
        edges.append(as_edges(graph.edge_index, len(x), f"Graph {index}"))
        labels.append(getattr(graph, "y", None))
        edge_attr = getattr(graph, "edge_attr", None)
        count = edges[-1].shape[1]
        if edge_attr is not None and count:
            if len(edge_attr) != count:
                raise InputError(f"Graph {index} has {count} edges, but {len(edge_attr)} rows of edge_attr.")
            attributes.append(as_array(edge_attr).reshape(count, -1))
    if not features:
        raise InputError("There are no graphs.")
    starts = np.cumsum([0, *map(len, features)])
    edge_index = np.concatenate([pairs + start for pairs, start in zip(edges, starts[:-1], strict=True)], axis=1)
    return GraphBatch(
        x=as_matrix(np.concatenate(features), "The stacked node features x"),
        edge_index=edge_index,
        starts=starts,
        edge_attr=_stacked_edge_features(attributes, edge_index.shape[1]),
        y=None if any(label is None for label in labels) else labels,
    )


def _node_features(graph: Any) -> np.ndarray:
    """A `Data`'s features [nodes, d]. Without any, each node has a 1."""
    if graph.x is None:
        return np.ones((graph.num_nodes or 0, 1), np.float32)
    x = as_array(graph.x)
    return x[:, None] if x.ndim == 1 else x


def _stacked_edge_features(attributes: list[np.ndarray], edges: int) -> np.ndarray | None:
    if not attributes:
        return None
    widths = {attribute.shape[1] for attribute in attributes}
    if len(widths) > 1 or sum(map(len, attributes)) != edges:
        raise InputError("edge_attr must have the same columns in every graph that has edges.")
    return np.concatenate(attributes)
