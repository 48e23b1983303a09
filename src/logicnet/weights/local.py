"""Rules that hold in only part of the input space: a weight and a truth for each granule of it."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from logicnet.errors import RuleError
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, as_tensor
from logicnet.weights.learned import PRIOR_ROWS, Labelled, Likelihood, checked_bounds, soft_weights

if TYPE_CHECKING:
    from logicnet.rules import Rules

MAX_GRANULES = 1024
LEAF_ROWS = 10  # the fewest rows in which a rule fires that a leaf may hold
SPLIT_GAIN = 8.0  # the least chi-squared of a split; the best of many useless ones comes near it
ERRORS = 1.645  # standard errors on each side of a 90% interval


class LocalWeights(nn.Module):
    """For each soft rule, a weight that depends on the row. Call it on features [rows, features] for `weights=`.

    `fit` cuts the input space into at most `count` granules. With "tree", each rule gets the leaves of a decision
    tree that tells where it holds. With "clusters", all rules share k-means clusters. The tables below are
    [soft rules, count, 3]: the lower end of a 90% interval, the estimate, and the upper end.

    - `weights`: the likeliest weight in each granule, within `bounds`.
    - `truths`: the share of a granule's firings in which the rule holds.

    The state dict holds all that `fit` finds, and loads into an instance made with the same arguments.
    """

    weights: Tensor
    truths: Tensor
    nodes: Tensor
    thresholds: Tensor
    centres: Tensor
    spread: Tensor

    def __init__(
        self,
        rules: "Rules",
        features: int,
        bounds: tuple[float, float] = (0.0, 10.0),
        granules: str = "tree",
        count: int = 8,
    ) -> None:
        super().__init__()
        if granules not in ("tree", "clusters") or not 2 <= count <= MAX_GRANULES or features < 1:
            raise RuleError(
                f'granules should be "tree" or "clusters", count from 2 to {MAX_GRANULES:,}, and features at least 1; '
                f"got {granules!r}, {count!r} and {features!r}."
            )
        self.rules, self.bounds, self.kind, self.count = rules, checked_bounds(bounds), granules, count
        written = soft_weights(rules)
        self.names, self.features = list(written), features
        start = torch.tensor(list(written.values())).clamp(*self.bounds)
        self.register_buffer("weights", start[:, None, None].repeat(1, count, 3))
        self.register_buffer("truths", torch.tensor([0.0, 0.5, 1.0]).repeat(len(written), count, 1))
        # A node is (feature, left, right, granule). A leaf leads to itself.
        self.register_buffer("nodes", torch.zeros(len(written), 2 * count - 1, 4, dtype=torch.long))
        self.register_buffer("thresholds", torch.zeros(len(written), 2 * count - 1))
        self.register_buffer("centres", torch.zeros(count * (granules == "clusters"), features))
        self.register_buffer("spread", torch.ones(features))

    def forward(self, x: Any, end: str = "estimate") -> dict[str, Tensor]:
        """Each soft rule's weight for each row. `end` may be "lower", to be cautious, or "upper"."""
        if end not in (ends := ("lower", "estimate", "upper")):
            raise RuleError(f'end should be "lower", "estimate" or "upper"; got {end!r}.')
        return dict(zip(self.names, self._of_rows(self.weights, x)[..., ends.index(end)], strict=True))

    def truth(self, x: Any) -> dict[str, Tensor]:
        """For each soft rule and row, the interval in which its truth lies there: [rows, 2]."""
        return dict(zip(self.names, self._of_rows(self.truths, x)[..., ::2], strict=True))

    def _of_rows(self, table: Tensor, x: Any) -> Tensor:
        return table.take_along_dim(self.granules(x).T[..., None], 1)

    def _read(self, x: Any) -> Tensor:
        x = as_tensor(x, "x", self.spread.device).detach().float()
        if x.ndim != 2 or x.shape[1] != self.features or not x.isfinite().all():
            raise RuleError(f"x should hold finite numbers, with shape (rows, {self.features}); got {tuple(x.shape)}.")
        return x

    def granules(self, x: Any) -> Tensor:
        """Which granule each row falls in, [rows, soft rules]."""
        x = self._read(x)
        if self.kind == "clusters":
            return torch.cdist(x / self.spread, self.centres.float()).argmin(1, True).expand(-1, len(self.names))
        at = self.nodes.new_zeros(len(self.names), len(x))
        for _ in range(self.count):
            feature, left, right, granule = self.nodes.take_along_dim(at[..., None], 1).unbind(-1)
            if torch.equal(left, at):
                break
            at = torch.where(x.T.gather(0, feature) <= self.thresholds.gather(1, at), left, right)
        return granule.T

    def fit(
        self, x: Any, logits: Logits, targets: Any, given: Given = None, mask: Any = None, strength: float = 1.0
    ) -> "LocalWeights":
        """Find the granules and their weights, from labelled rows on which the network was not trained."""
        batches = [Labelled.of(self.rules, logits, targets, given, mask)]
        if len(x) != len(batches[0].logits):
            raise RuleError(f"x has {len(x)} rows, and the logits have {len(batches[0].logits)}.")
        whole = Likelihood(self.rules, batches, strength)
        counts = whole.counts()
        self.divide(x, *counts)
        likelihood = Likelihood(self.rules, batches, strength, self.granules(x), self.count)
        lower, upper = (torch.full((len(self.names), self.count), bound) for bound in self.bounds)
        centre = whole.maximise(*whole.limits(self.bounds, torch.tensor(list(soft_weights(self.rules).values()))))
        self.keep(likelihood, likelihood.maximise(lower, upper, centre), lower, upper, *counts)
        return self

    def divide(self, x: Any, broken: Tensor, fired: Tensor) -> None:
        """Find the granules, from how far each row breaks and fires each soft rule."""
        from sklearn.cluster import KMeans
        from sklearn.tree import DecisionTreeRegressor

        x = self._read(x).cpu()
        if self.kind == "clusters":
            spread = x.std(0, correction=0)
            self.spread.copy_(spread.masked_fill(spread == 0, 1))
            scaled = (x / self.spread.cpu()).numpy()
            found = KMeans(min(self.count, len(x.unique(dim=0))), n_init=3, random_state=0).fit(scaled).cluster_centers_
            self.centres.copy_(torch.from_numpy(found)[torch.arange(self.count) % len(found)])
            return
        self.nodes.zero_()
        for rule, (missed, size) in enumerate(zip(broken.T, fired.T, strict=True)):
            if not (rows := size > 0).any():
                continue
            share, mean = missed[rows] / size[rows], missed.sum() / size.sum()
            variance = float((size[rows] * (share - mean).square()).sum() / size.sum())
            learner = DecisionTreeRegressor(
                max_leaf_nodes=self.count,
                min_samples_leaf=LEAF_ROWS,
                min_impurity_decrease=SPLIT_GAIN * variance / int(rows.sum()),
                random_state=0,
            )
            tree = learner.fit(x[rows].numpy(), share.numpy(), size[rows].numpy()).tree_
            feature, left, right = map(torch.from_numpy, (tree.feature, tree.children_left, tree.children_right))
            leaf, own = left < 0, torch.arange(tree.node_count)
            columns = feature.clamp(min=0), left.where(~leaf, own), right.where(~leaf, own), (leaf.cumsum(0) - 1) * leaf
            self.nodes[rule, : len(own)] = torch.stack(columns, 1)
            self.thresholds[rule, : len(own)] = torch.from_numpy(tree.threshold)

    def keep(
        self, likelihood: Likelihood, table: Tensor, lower: Tensor, upper: Tensor, broken: Tensor, fired: Tensor
    ) -> None:
        """Store a table of weights, with the intervals that the likelihood's rows give it."""
        information = likelihood.totals(likelihood.evaluate(table)[1].square()).clamp(min=1e-12)
        broken, fired = likelihood.totals(broken), likelihood.totals(fired)
        reach = ERRORS * information.rsqrt()
        # A rule that was never broken has no finite estimate to measure from. By the rule of three, its odds are n / 3.
        least = ((fired + PRIOR_ROWS) / 3).log() / max(likelihood.strength, 1e-12)
        low = torch.where(broken > 0, table - reach, least.minimum(table))
        self.weights.copy_(torch.stack([end.clamp(lower, upper) for end in (low, table, table + reach)], -1))
        # Wilson's interval, which stays honest near 0 and 1.
        held, total = fired - broken, fired + ERRORS**2
        centre = (held + ERRORS**2 / 2) / total
        half = ERRORS * (held * broken / fired.clamp(min=1e-12) + ERRORS**2 / 4).sqrt() / total
        share = torch.where(fired > 0, held / fired, 0.5)
        self.truths.copy_(torch.stack([centre - half, share, centre + half], -1).clamp(0, 1))
