"""Rules that hold in only part of the input space: a weight and a truth for each region, or granule, of it."""

import torch
from torch import Tensor, nn

from logicnet.errors import RuleError
from logicnet.rules import Rules
from logicnet.tensors.givens import Given
from logicnet.tensors.inputs import Logits, TensorLike, as_tensor
from logicnet.weights.likelihood import PRIOR_ROWS, Labelled, Likelihood, checked_bounds, soft_weights

MAX_REGIONS = 1024
LEAF_ROWS = 10  # the fewest rows in which a rule fires that a leaf may hold
SPLIT_GAIN = 8.0  # the least chi-squared of a split; the best of many useless ones comes near it
ERRORS = 1.645  # standard errors on each side of a 90% interval
ENDS = ("lower", "estimate", "upper")


class LocalWeights(nn.Module):
    """For each soft rule, a weight that depends on the row. Call it on features [rows, features] for `weights=`.

    The state dict holds all that `fit` finds, and loads into an instance made with the same arguments.

    Args:
        rules: Their soft rules get weights.
        features: How many numbers describe a row.
        bounds: The lowest and the highest weight.
        granules: How `fit` cuts the input space into regions. With "tree", each rule gets the leaves of a decision
            tree that tells where it holds. With "clusters", all rules share k-means clusters.
        count: The most regions.

    Attributes:
        weights: The likeliest weight in each region, [soft rules, count, 3]: the lower end of a 90% interval, the
            estimate, and the upper end.
        truths: In the same form, the share of a region's firings in which the rule holds.

    >>> x = torch.linspace(-1, 1, 100)[:, None]
    >>> local = LocalWeights(Rules("label a; likely @ 1: a"), features=1).fit(x, torch.zeros(100, 1), x > 0)
    >>> (local([[-0.5], [0.5]])["likely"] > 1).tolist()
    [False, True]
    """

    weights: Tensor
    truths: Tensor
    nodes: Tensor
    thresholds: Tensor
    centres: Tensor
    spread: Tensor

    def __init__(
        self,
        rules: Rules,
        features: int,
        bounds: tuple[float, float] = (0.0, 10.0),
        granules: str = "tree",
        count: int = 8,
    ) -> None:
        super().__init__()
        if granules not in ("tree", "clusters") or not 2 <= count <= MAX_REGIONS or features < 1:
            raise RuleError(
                f'granules should be "tree" or "clusters", count from 2 to {MAX_REGIONS:,}, and features at least 1; '
                f"got {granules!r}, {count!r} and {features!r}."
            )
        written = soft_weights(rules)
        self.rules = rules
        self.features = features
        self.bounds = checked_bounds(bounds)
        self.kind = granules
        self.count = count
        self.names = list(written)
        start = torch.tensor(list(written.values())).clamp(*self.bounds)
        self.register_buffer("weights", start[:, None, None].repeat(1, count, len(ENDS)))
        self.register_buffer("truths", torch.tensor([0.0, 0.5, 1.0]).repeat(len(written), count, 1))
        # A tree's node is (feature, left, right, region). A leaf leads to itself.
        self.register_buffer("nodes", torch.zeros(len(written), 2 * count - 1, 4, dtype=torch.long))
        self.register_buffer("thresholds", torch.zeros(len(written), 2 * count - 1))
        self.register_buffer("centres", torch.zeros(count if granules == "clusters" else 0, features))
        self.register_buffer("spread", torch.ones(features))

    def forward(self, x: TensorLike, end: str = "estimate") -> dict[str, Tensor]:
        """Each soft rule's weight for each row.

        Args:
            x: [rows, features].
            end: "estimate", or an end of the 90% interval: "lower", to be cautious, or "upper".

        Returns:
            A tensor [rows] for each soft rule's name.
        """
        if end not in ENDS:
            raise RuleError(f'end should be "lower", "estimate" or "upper"; got {end!r}.')
        return dict(zip(self.names, self._for_rows(self.weights, x)[..., ENDS.index(end)], strict=True))

    def truth(self, x: TensorLike) -> dict[str, Tensor]:
        """For each soft rule, the interval in which its truth lies where each row does: [rows, 2]."""
        return dict(zip(self.names, self._for_rows(self.truths, x)[..., ::2], strict=True))

    def _for_rows(self, table: Tensor, x: TensorLike) -> Tensor:
        return table.take_along_dim(self.granules(x).T[..., None], 1)

    def _read(self, x: TensorLike) -> Tensor:
        rows = as_tensor(x, "x", self.spread.device).detach().float()
        if rows.ndim != 2 or rows.shape[1] != self.features or not rows.isfinite().all():
            raise RuleError(
                f"x should hold finite numbers, with shape (rows, {self.features}); got {tuple(rows.shape)}."
            )
        return rows

    def granules(self, x: TensorLike) -> Tensor:
        """Which region each row of `x` falls in, [rows, soft rules]."""
        rows = self._read(x)
        if self.kind == "clusters":
            return torch.cdist(rows / self.spread, self.centres.float()).argmin(1, True).expand(-1, len(self.names))
        node = self.nodes.new_zeros(len(self.names), len(rows))
        for _ in range(self.count):
            feature, left, right, region = self.nodes.take_along_dim(node[..., None], 1).unbind(-1)
            if torch.equal(left, node):
                break
            node = torch.where(rows.T.gather(0, feature) <= self.thresholds.gather(1, node), left, right)
        return region.T

    def fit(
        self,
        x: TensorLike,
        logits: Logits,
        targets: TensorLike,
        given: Given = None,
        mask: TensorLike | None = None,
        strength: float = 1.0,
    ) -> "LocalWeights":
        """Find the regions and their weights.

        Args:
            x: [rows, features], of labelled rows on which the network was not trained.
            logits, targets, given, mask, strength: As for `LearnedWeights.fit`.

        Returns:
            This module.
        """
        batch = Labelled.with_labels(self.rules, logits, targets, given, mask)
        rows = self._read(x)
        if len(rows) != len(batch.logits):
            raise RuleError(f"x has {len(rows)} rows, and the logits have {len(batch.logits)}.")
        everywhere = Likelihood(self.rules, [batch], strength)
        broken, fired = everywhere.counts()
        self.divide(rows, broken, fired)
        written = torch.tensor(list(soft_weights(self.rules).values()))
        centre = everywhere.maximise(*everywhere.limits(self.bounds, written))
        by_region = Likelihood(self.rules, [batch], strength, self.granules(rows), self.count)
        lower, upper = (torch.full((len(self.names), self.count), bound) for bound in self.bounds)
        self.keep(by_region, by_region.maximise(lower, upper, centre), lower, upper, broken, fired)
        return self

    def divide(self, x: TensorLike, broken: Tensor, fired: Tensor) -> None:
        """Find the regions, from how far each row breaks and fires each soft rule, [rows, soft rules]."""
        rows = self._read(x).cpu()
        if self.kind == "clusters":
            self._cluster(rows)
            return
        self.nodes.zero_()
        for rule in range(len(self.names)):
            firing = fired[:, rule] > 0
            if firing.any():
                self._grow_tree(rule, rows[firing], broken[firing, rule], fired[firing, rule])

    def _cluster(self, rows: Tensor) -> None:
        from sklearn.cluster import KMeans

        spread = rows.std(0, correction=0)
        self.spread.copy_(spread.masked_fill(spread == 0, 1))
        clusters = KMeans(min(self.count, len(rows.unique(dim=0))), n_init=3, random_state=0)
        centres = torch.from_numpy(clusters.fit((rows / self.spread.cpu()).numpy()).cluster_centers_)
        self.centres.copy_(centres[torch.arange(self.count) % len(centres)])  # spare ones repeat, and get no row

    def _grow_tree(self, rule: int, rows: Tensor, broken: Tensor, fired: Tensor) -> None:
        """From the rows in which the rule fires."""
        from sklearn.tree import DecisionTreeRegressor

        share = broken / fired
        mean = broken.sum() / fired.sum()
        variance = float((fired * (share - mean).square()).sum() / fired.sum())
        learner = DecisionTreeRegressor(
            max_leaf_nodes=self.count,
            min_samples_leaf=LEAF_ROWS,
            min_impurity_decrease=SPLIT_GAIN * variance / len(rows),
            random_state=0,
        )
        tree = learner.fit(rows.numpy(), share.numpy(), fired.numpy()).tree_
        own = torch.arange(tree.node_count)
        is_leaf = torch.from_numpy(tree.children_left) < 0
        feature = torch.from_numpy(tree.feature).clamp(min=0)
        left = torch.where(is_leaf, own, torch.from_numpy(tree.children_left))
        right = torch.where(is_leaf, own, torch.from_numpy(tree.children_right))
        region = torch.where(is_leaf, is_leaf.cumsum(0) - 1, 0)
        self.nodes[rule, : len(own)] = torch.stack([feature, left, right, region], 1)
        self.thresholds[rule, : len(own)] = torch.from_numpy(tree.threshold)

    def keep(
        self, likelihood: Likelihood, table: Tensor, lower: Tensor, upper: Tensor, broken: Tensor, fired: Tensor
    ) -> None:
        """Store a table of weights between `lower` and `upper`, with the intervals that the likelihood's rows give it.

        `broken` and `fired` are as for `divide`.
        """
        broken = likelihood.totals(broken)
        fired = likelihood.totals(fired)
        information = likelihood.totals(likelihood.evaluate(table)[1].square()).clamp(min=1e-12)
        reach = ERRORS * information.rsqrt()
        # A rule that was never broken has no finite estimate to measure from. By the rule of three, its odds are n / 3.
        least = ((fired + PRIOR_ROWS) / 3).log() / max(likelihood.strength, 1e-12)
        low = torch.where(broken > 0, table - reach, least.minimum(table))
        self.weights.copy_(torch.stack([end.clamp(lower, upper) for end in (low, table, table + reach)], -1))
        self.truths.copy_(_wilson_interval(fired - broken, fired))


def _wilson_interval(successes: Tensor, trials: Tensor) -> Tensor:
    """A share between the ends of its 90% interval, [..., 3]. Unlike the normal one, it stays honest near 0 and 1."""
    padded = trials + ERRORS**2
    centre = (successes + ERRORS**2 / 2) / padded
    half = ERRORS * (successes * (trials - successes) / trials.clamp(min=1e-12) + ERRORS**2 / 4).sqrt() / padded
    share = torch.where(trials > 0, successes / trials, 0.5)
    return torch.stack([centre - half, share, centre + half], -1).clamp(0, 1)
