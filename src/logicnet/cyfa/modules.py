"""Backbones that are torch modules: the caller's own, or a GCN with random weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.inputs import ArrayInput, as_array
from logicnet.errors import InputError, require
from logicnet.training.loop import seeded

GCN_LAYERS = 3
GCN_WIDTH = 64


class GCN(nn.Module):
    """Three torch-geometric graph convolutions of width 64 with leaky ReLU. Given `batch`, each graph's mean."""

    def __init__(self, features: int) -> None:
        super().__init__()
        convolution = require("torch_geometric.nn", "graphs").GCNConv
        self.layers = nn.ModuleList([convolution(features, GCN_WIDTH)])
        for _ in range(GCN_LAYERS - 1):
            self.layers.append(convolution(GCN_WIDTH, GCN_WIDTH))

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:
        edge_index = require("torch_geometric.utils", "graphs").to_undirected(edge_index, num_nodes=len(x))
        for layer in self.layers:
            x = nn.functional.leaky_relu(layer(x, edge_index))
        if batch is None:
            return x
        return require("torch_geometric.nn", "graphs").global_mean_pool(x, batch)


def random_gcn(features: int, seed: int) -> GCN:
    """A GCN whose weights depend on `seed` alone."""
    with seeded(seed):
        return GCN(features)


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """Switch off dropout and the updating of batch statistics, and put each part's mode back afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def _placed(value: ArrayInput, module: nn.Module) -> Tensor:
    """An input on the module's device, with floats in its precision."""
    if sparse.issparse(value):
        value = value.toarray()
    if not isinstance(value, Tensor):
        value = torch.tensor(value)
    like = next((tensor for tensor in module.state_dict().values() if tensor.is_floating_point()), None)
    if like is None:
        like = torch.zeros((), dtype=torch.float32, device=value.device)
    if value.is_floating_point():
        return value.to(like.device, like.dtype)
    return value.to(like.device)


def _call(module: nn.Module, rows: int, *inputs: ArrayInput) -> Tensor:
    with _evaluating(module):
        output = module(*(_placed(value, module) for value in inputs))
    if not isinstance(output, Tensor) or output.shape[:1] != (rows,):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"The backbone must return one tensor with {rows} rows of features; got {got}.")
    return output.reshape(rows, -1).float().cpu()


def embed(module: nn.Module, data: Any, rows: np.ndarray | None, batch_size: int) -> Tensor:
    """Features of `rows`, or of all rows: module(x) in batches, module(x, edge_index), or that with `batch` added."""
    if not isinstance(data, FeatureGraph):
        if rows is None:
            rows = np.arange(data.shape[0])
        parts = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
        return torch.cat([_call(module, len(part), data[part]) for part in parts])
    inputs = [data.x.astype(np.float32, copy=False), data.edges]
    count = data.nodes
    if data.starts is not None:
        count = len(data.starts) - 1
        inputs.append(np.repeat(np.arange(count), np.diff(data.starts)))
    if data.weights is not None:
        if isinstance(module, GCN):
            raise InputError('The backbone "gcn" does not use edge weights. Leave them out, or choose another.')
        inputs.append(data.weights)
    features = _call(module, count, *inputs)
    return features if rows is None else features[rows]


def frozen_features(module: nn.Module, data: Any, rows: np.ndarray | None, batch_size: int) -> np.ndarray:
    """`embed` without gradients, as an array that the caller may overwrite."""
    with torch.no_grad():
        return np.array(embed(module, data, rows, batch_size).numpy())


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    """The module's state dict, as arrays."""
    return {name: as_array(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """The reverse of `weights_of`."""
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The saved weights do not fit this backbone: {error}") from error
