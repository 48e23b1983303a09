"""The three trained baselines of cyfa_accuracy.py: a GCN trained by back-propagation, by GDN and by KDA.

GDN clips every gradient entry to +-`clip`, then scales each parameter's gradient to unit length, before Adam.
KDA adds `kda` times the within-class over the between-class scatter of the last hidden layer, in the feature space of
a Gaussian kernel whose squared width is `bandwidth` times the batch's mean squared distance.

The GCN is written to be fast, so that the ratio of times is fair: features stay sparse, and each normalised
adjacency matrix is built once.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from logicnet.cyfa.feature_graph import undirected
from logicnet.cyfa.readers.graphs import GraphBatch
from logicnet.training.loop import Settings, seeded, train

WIDTH, EPOCHS, PATIENCE, BATCH = 64, 200, 50, 64
warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")


@dataclass(frozen=True)
class Config:
    layers: int = 3
    rate: float = 0.005
    dropout: float = 0.0
    decay: float = 0.0
    pool: str = "mean"
    clip: float | None = None
    kda: float = 0.0
    bandwidth: float = 1.0
    residual: bool = False


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, dense, matrix, transposed):
        context.transposed = transposed
        return matrix @ dense

    @staticmethod
    def backward(context, gradient):
        return context.transposed @ gradient, None, None


class Sparse:
    """A constant sparse matrix that keeps its transpose for the backward pass."""

    def __init__(self, matrix):
        matrix = sparse.csr_array(matrix, dtype=np.float32)
        positions = sparse.csr_array((np.arange(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape).T.tocsr()
        self.values, self.order = torch.from_numpy(matrix.data), torch.from_numpy(positions.data)
        self.patterns = [
            (torch.from_numpy(m.indptr).int(), torch.from_numpy(m.indices).int(), m.shape) for m in (matrix, positions)
        ]
        self.whole = self._pair(self.values)

    def _pair(self, values):
        both = zip(self.patterns, (values, values[self.order]), strict=True)
        return [torch.sparse_csr_tensor(starts, columns, v, shape) for (starts, columns, shape), v in both]

    def __call__(self, dense, dropout=0.0):
        return Product.apply(dense, *(self._pair(drop(self.values, dropout)) if dropout else self.whole))


def drop(values, rate):
    return values * (torch.rand(values.shape) >= rate) / (1 - rate) if rate else values


def normalised(edges, nodes):
    matrix = undirected(edges, nodes) + sparse.eye_array(nodes)
    root = matrix.sum(1) ** -0.5
    return Sparse(matrix * root * root[:, None])


class Network(nn.Module):
    """`layers` graph convolutions. For nodes the last gives the logits; for graphs, pooling and a linear layer do."""

    def __init__(self, features, classes, config, pooled):
        super().__init__()
        widths = [features] + [WIDTH] * (config.layers - 1 + pooled) + [classes]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape)) for shape in zip(widths, widths[1:], strict=False)
        )
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])
        self.dropout = config.dropout

    def forward(self, x, adjacency, pool=None):
        rate = self.dropout * self.training
        hidden = functional.leaky_relu(adjacency(x(self.weights[0], rate)) + self.biases[0])
        for weight, bias in zip(list(self.weights)[1:-1], list(self.biases)[1:-1], strict=True):
            hidden = functional.leaky_relu(adjacency(drop(hidden, rate) @ weight) + bias)
        hidden = hidden if pool is None else pool(hidden)
        logits = drop(hidden, rate) @ self.weights[-1]
        return (adjacency(logits) if pool is None else logits) + self.biases[-1], hidden


class ResidualNetwork(nn.Module):
    """The GCN of Luo et al. (2024) for nodes: each layer adds a linear map of its own input, then a batch norm."""

    def __init__(self, features, classes, config):
        super().__init__()
        widths = [features] + [WIDTH] * (config.layers - 1)
        # A layer's two maps lie side by side: for the neighbours, and for the node itself.
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(width, 2 * WIDTH)) for width in widths)
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH, track_running_stats=False) for _ in widths)
        self.readout = nn.Linear(WIDTH, classes)
        self.dropout = config.dropout

    def forward(self, x, adjacency):
        hidden = None
        for weight, norm in zip(self.weights, self.norms, strict=True):
            mapped = x(weight) if hidden is None else hidden @ weight
            summed = adjacency(mapped[:, :WIDTH].contiguous()) + mapped[:, WIDTH:]
            hidden = drop(norm(summed).relu(), self.dropout * self.training)
        return self.readout(hidden), hidden


def kernel_discriminant(hidden, y, bandwidth):
    distances = (lengths := hidden.square().sum(1))[:, None] + lengths - 2 * hidden @ hidden.T
    kernel = torch.exp(-distances / (bandwidth * distances.detach().mean() + 1e-12))
    same = (y[:, None] == y).float()
    explained = (kernel * same / same.sum(1)).sum() / len(y)
    return (1 - explained) / (explained - kernel.mean() + 1e-3)


def fit(data, y, parts, config, seed, auc=False):
    """Train on parts["train"], keep the best epoch on parts["val"], and return its score and a predictor of logits.

    `data` is a GraphBatch of graphs to classify, or the (x, edge_index) of one graph. The score is the accuracy, or
    with `auc` the area under the ROC curve.
    """
    pooled, y = isinstance(data, GraphBatch), torch.as_tensor(y)

    def graph_inputs(rows):
        batch = data.take(rows)
        nodes, sizes = batch.starts[-1], np.diff(batch.starts)
        weights = np.repeat(1 / sizes if config.pool == "mean" else np.full(len(sizes), 0.1), sizes)
        pool = sparse.csr_array((weights, np.arange(nodes), batch.starts))
        return Sparse(batch.x), normalised(batch.edge_index, nodes), Sparse(pool)

    with seeded(seed):
        if pooled:
            order = parts["train"][torch.randperm(len(parts["train"])).numpy()]
            groups = np.array_split(order, -(-len(order) // BATCH))
            batches = [(graph_inputs(rows), slice(None), y[rows]) for rows in groups]
            validation = graph_inputs(parts["val"]), slice(None)
        else:
            x = sparse.csr_array(data[0])
            inputs = Sparse(x / np.maximum(x.sum(1), 1)[:, None]), normalised(data[1], x.shape[0])
            batches, validation = [(inputs, parts["train"], y[parts["train"]])], (inputs, parts["val"])
        sizes = (data.x if pooled else data[0]).shape[1], int(y.max()) + 1
        model = ResidualNetwork(*sizes, config) if config.residual else Network(*sizes, config, pooled)
        optimizer = torch.optim.Adam(model.parameters(), config.rate, weight_decay=config.decay, fused=True)

        def repair_gradients(*_):
            for parameter in model.parameters():
                parameter.grad.clamp_(-config.clip, config.clip).div_(parameter.grad.norm() + 1e-12)

        def loss(step):
            inputs, rows, labels = batches[int(step.rows)]
            logits, hidden = model(*inputs)
            penalty = config.kda and config.kda * kernel_discriminant(hidden[rows], labels, config.bandwidth)
            return functional.cross_entropy(logits[rows], labels) + penalty

        def score():
            # Accuracy on a few graphs often ties, so the loss breaks the ties.
            logits, labels = model(*validation[0])[0][validation[1]], y[parts["val"]]
            if auc:
                return roc_auc_score(labels, logits[:, 1] - logits[:, 0])
            return (logits.argmax(1) == labels).float().mean() - 1e-4 * functional.cross_entropy(logits, labels)

        if config.clip:
            optimizer.register_step_pre_hook(repair_gradients)
        history = train(model, loss, len(batches), Settings(EPOCHS, 1, patience=PATIENCE), score, optimizer=optimizer)

    @torch.no_grad()
    def predict(rows):
        return (model(*graph_inputs(rows))[0] if pooled else model(*inputs)[0][rows]).numpy()

    return history.scores[history.best_epoch], predict
