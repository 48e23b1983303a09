"""Backbones that are torch modules: the caller's own, or a GCN with random weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from logicnet.cyfa.batches import Arguments, count_rows
from logicnet.cyfa.feature_graph import FeatureGraph
from logicnet.cyfa.inputs import ArrayInput, as_array, is_data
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
def evaluating(module: nn.Module) -> Iterator[None]:
    """Switch off dropout and the updating of batch statistics, and put each part's mode back afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def _placed(value: ArrayInput, module: nn.Module) -> Any:
    """An input on the module's device, with floats in its precision. What is no array of numbers stays as it is."""
    like = next((tensor for tensor in chain(module.parameters(), module.buffers()) if tensor.is_floating_point()), None)
    if is_data(value):
        return value if like is None else value.to(like.device)
    if sparse.issparse(value):
        value = value.toarray()
    if not isinstance(value, Tensor):
        try:
            value = torch.tensor(as_array(value))
        except (TypeError, ValueError):  # such as texts, or sequences of unequal length
            return value
    if like is None:
        like = torch.zeros((), dtype=torch.float32, device=value.device)
    if value.is_floating_point():
        return value.to(like.device, like.dtype)
    return value.to(like.device)


def _call(module: nn.Module, rows: int, /, *inputs: ArrayInput, **named: ArrayInput) -> Tensor:
    arguments = [_placed(value, module) for value in inputs]
    options = {name: _placed(value, module) for name, value in named.items()}
    if hasattr(module, "config") and hasattr(module, "base_model"):  # a transformers model, perhaps under a task's head
        module = module.base_model  # type: ignore[assignment]
    with evaluating(module):
        output = module(*arguments, **options)
    if hasattr(output, "last_hidden_state"):
        output = _pooled(output.last_hidden_state, options.get("attention_mask"))
    if not isinstance(output, Tensor) or output.shape[:1] != (rows,):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise InputError(f"The backbone must return one tensor with {rows} rows of features; got {got}.")
    return output.reshape(rows, -1).float().cpu()


def _pooled(hidden: Tensor, mask: Tensor | None) -> Tensor:
    """The mean over a transformers model's tokens [rows, tokens, d], or over its pixels [rows, d, height, width]."""
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    if mask is None or mask.shape != hidden.shape[:2]:  # a speech model's mask is over the samples
        return hidden.mean(1)
    return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def embed_batch(module: nn.Module, batch: Any) -> Tensor:
    """Features of a batch of rows. A dict of several entries is passed by name."""
    rows = count_rows(batch)
    if isinstance(batch, Mapping):
        return _call(module, rows, *batch.values()) if len(batch) == 1 else _call(module, rows, **batch)
    if isinstance(batch, Arguments):
        return _call(module, rows, *batch)
    return _call(module, rows, batch)


def embed_graph(module: nn.Module, data: FeatureGraph, rows: np.ndarray | None) -> Tensor:
    """Features of `rows`, or of all nodes or graphs: module(x, edge_index), or that with `batch` added."""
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


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    """The module's state dict, as arrays."""
    return {name: as_array(tensor) for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    """The reverse of `weights_of`."""
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise InputError(f"The saved weights do not fit this backbone: {error}") from error
