"""Independent runs as one estimate, with its error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

STANDARD_ERRORS = 2.5  # in the error that is reported
LOG_Z_UNIT = 50.0  # past this size, log Z may err by more, with its root, as a sum of many terms does
LEAST_ENTROPY = 2.0  # the error of the entropy counts in proportion to it, or to this


@dataclass(frozen=True)
class Estimate:
    """What every query of a row is read from.

    Attributes:
        log_z: -inf if nothing is possible, and NaN if nothing possible was found.
        flows: The gradient of log Z: how often each weight is used. For a value of an output, that is its marginal.
        flow_changes: The derivative of the flows along a direction, if one was given.
        error: From 0 to 1. See `pool`.
        sampled: Whether chance had a part in it.
    """

    log_z: float
    flows: np.ndarray
    flow_changes: np.ndarray | None = None
    error: float = 0.0
    sampled: bool = False

    def meets(self, tolerance: float) -> bool:
        """Whether there is a result, and its error is within `tolerance`."""
        return not self.sampled or (self.error <= tolerance and not np.isnan(self.log_z))


def pool(runs: Sequence[Estimate], weights: np.ndarray, direction: np.ndarray | None) -> Estimate:
    """Average runs whose estimates of Z are unbiased, weighing each one's flows by its Z.

    The error is a few jackknife standard errors of whichever result is least sure: a marginal, an expected count
    of violations, log Z, the entropy, or a derivative of the flows. All but the first may err by more once they
    are large. Of many noisy standard errors the largest is too high, which allows for there being
    many results.

    >>> runs = [Estimate(0.0, np.array([share])) for share in (0.48, 0.5, 0.52)]
    >>> pooled = pool(runs, np.zeros(1), None)
    >>> round(float(pooled.flows[0]), 3), round(pooled.error, 3)
    (0.5, 0.029)
    """
    log_zs = np.array([run.log_z for run in runs])
    alive = np.flatnonzero(log_zs > -np.inf)
    if len(alive) < 2:
        only = runs[alive[0] if len(alive) else 0]
        log_z = only.log_z - np.log(len(runs)) if len(alive) else np.nan
        return Estimate(log_z, only.flows, only.flow_changes, 1.0, sampled=True)
    # Row 0 of each result below takes in every run, and each later row leaves one out.
    taken = ~np.eye(len(runs) + 1, len(runs), -1, bool)
    scores = np.where(taken, log_zs, -np.inf)
    shares = softmax(scores, 1)
    run_flows = np.stack([run.flows for run in runs])
    pooled_log_zs = logsumexp(scores, 1) - np.log(taken.sum(1))
    flows = shares @ run_flows
    entropies = pooled_log_zs - flows @ np.where(weights > -np.inf, weights, 0)
    spreads = [
        (flows[1:].std(0) / np.maximum(flows[0], 1)).max(),
        pooled_log_zs[1:].std() / np.sqrt(max(abs(pooled_log_zs[0]) / LOG_Z_UNIT, 1)),
        entropies[1:].std() / max(entropies[0], LEAST_ENTROPY),
    ]
    flow_changes = None
    if direction is not None:
        # A derivative of the flows is a covariance: the runs' own, plus that between them.
        within = shares @ np.stack([run.flow_changes for run in runs if run.flow_changes is not None])
        changes = within + (shares * (run_flows @ direction - (flows @ direction)[:, None])) @ run_flows
        flow_changes = changes[0]
        spreads.append(changes[1:].std(0).max() / max(np.abs(direction).max(), np.abs(flow_changes).max(), 1e-300))
    error = min(STANDARD_ERRORS * np.sqrt(len(runs) - 1) * max(spreads), 1.0)
    return Estimate(float(pooled_log_zs[0]), flows[0], flow_changes, float(error), sampled=True)
