"""The nearest probabilities that agree with the rules, against a general optimiser over every valid output."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import logicnet as ln
from logicnet.automl.nearest.marginals import nearest_marginals
from logicnet.tensors.layout_index import layout_index_of

CASES = {
    "a diamond of implications": "label a, b, c, d; a -> b; a -> c; b -> d; c -> d",
    "clauses": "label a, b, c, d; a and b -> c; not c and d -> not a; b or d",
    "a count": "label x[4]; exactly(2, x)",
    "a class and a given": "label a, b; class s: x, y, z; given g; a -> s != x; g -> b; s = z -> not b",
    "soft rules": "label a, b, c; a -> b; @ 1.5: b -> c; @ 0.5: not a",
}


def valid_outputs(rules, given):
    """As columns of 0 and 1, with the weight of the soft rules that each breaks."""
    outputs = torch.tensor(list(product(*(range(max(output.size, 2)) for output in rules.layout.outputs))))
    violations = rules.violations(outputs, given).float()
    weights = torch.tensor([rule.weight or 0.0 for rule in rules.document.rules])
    valid = (violations[:, torch.tensor(rules.hard)] == 0).all(1)
    return layout_index_of(rules.layout).one_hot(outputs[valid]).double().numpy(), (violations[valid] @ weights).numpy()


def by_enumeration(rules, own, given):
    columns, energy = valid_outputs(rules, given)
    is_label = layout_index_of(rules.layout).is_label

    def objective(q):
        m = (q @ columns).clip(1e-12, 1 - 1e-12)
        false = np.log((1 - m) / (1 - own)) * is_label
        value = (m * np.log(m / own) + (1 - m) * false).sum() + q @ energy
        return value, columns @ (np.log(m / own) - false) + energy

    count = len(columns)
    adds_up = {"type": "eq", "fun": lambda q: q.sum() - 1}
    found = minimize(
        objective, np.full(count, 1 / count), jac=True, bounds=[(0, 1)] * count, constraints=adds_up, tol=1e-13
    )
    return found.x @ columns


def rows_for(rules, count):
    logits = 2 * torch.randn(count, rules.width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return logits, {"g": torch.arange(count) % 2} if rules.layout.givens else {}


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
def test_they_are_the_optimum(text):
    rules = ln.Rules(text)
    logits, given = rows_for(rules, 24)
    found = nearest_marginals(rules, logits, given)
    for row, own in enumerate(rules.probabilities(logits).numpy()):
        expected = by_enumeration(rules, own, {name: values[row] for name, values in given.items()})
        np.testing.assert_allclose(found[row], expected, atol=2e-4)


@pytest.mark.parametrize("text", list(CASES.values())[:4], ids=list(CASES)[:4])
def test_the_marginals_of_a_valid_distribution_stay(text):
    rules = ln.Rules(text)
    logits, given = rows_for(rules, 200)
    own = rules.teacher(logits, given).marginals
    is_label = torch.from_numpy(layout_index_of(rules.layout).is_label)
    found = nearest_marginals(rules, torch.where(is_label, own.logit(1e-12), own.clamp(min=1e-12).log()), given)
    torch.testing.assert_close(found, own, atol=5e-5, rtol=0)


@pytest.mark.parametrize("text", list(CASES.values())[:3], ids=list(CASES)[:3])
def test_no_valid_output_gets_a_worse_log_loss(text):
    rules = ln.Rules(text)
    logits, given = rows_for(rules, 200)
    columns = torch.from_numpy(valid_outputs(rules, given)[0])

    def log_losses(p):
        return -(p.log() @ columns.T + (1 - p).log() @ (1 - columns).T)

    assert (log_losses(nearest_marginals(rules, logits, given)) <= log_losses(logits.sigmoid()) + 1e-3).all()


def test_a_deep_chain_is_isotonic_regression():
    from sklearn.isotonic import isotonic_regression

    rules = ln.Rules("label x[30]; forall i in 0..28: x[i] -> x[i + 1]")
    logits, _ = rows_for(rules, 10)
    found = nearest_marginals(rules, logits, {})
    assert (found[:, :-1] <= found[:, 1:]).all()
    np.testing.assert_allclose(found.logit(), [isotonic_regression(row) for row in logits.numpy()], atol=1e-5)
