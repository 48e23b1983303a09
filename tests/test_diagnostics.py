"""The diagnostics against explicit calculations."""

import itertools
import math

import numpy as np
import pytest
import torch

import logicnet as ln
from logicnet import diagnostics

RULES = ln.Rules(
    "label a, b\nclass c: x, y, z\ngiven g\na -> c != z\nfirst @ 2: a -> b\nsecond @ 0.7: g and b -> c = y"
)
STATES = torch.tensor(list(itertools.product(range(2), range(2), range(3))))
LOGITS = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)).double() * 2
GIVEN = {"g": torch.tensor([1, 0.5, 0, 0.9]).double()}


def largest_eigenvalue(one_round, point):
    columns = [(one_round(point + step) - one_round(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
    return np.abs(np.linalg.eigvals(np.array(columns).T)).max()


def test_spectral_radius_of_the_four_state_student():
    def one_round(p):
        weighted = p * [1, 1, math.exp(-2), 1]
        return 0.2 * np.array([0, 0, 0, 1]) + 0.8 * weighted / weighted.sum()

    rules, p = ln.Rules("class state: none, animal, bird, both\n@ 2: state != bird"), np.array([0.1, 0.1, 0.4, 0.4])
    radii = []
    for state in (0.066206, 0.007603, 0.000829):
        radii.append(float(diagnostics.spectral_radius(rules, torch.tensor(p).log(), 0.8)))
        assert radii[-1] == pytest.approx(largest_eigenvalue(one_round, p), abs=1e-6)
        p = one_round(p)
        assert p[2] == pytest.approx(state, abs=1e-6)
    assert radii[0] > 1 > radii[-1]


def test_spectral_radius_of_a_factored_student():
    found = diagnostics.spectral_radius(RULES, LOGITS, 0.6, GIVEN, strength=2.0)
    for row, logits in enumerate(LOGITS):

        def one_round(p, g=GIVEN["g"][row]):
            logits = torch.cat([torch.tensor(p[:2]).logit(), torch.tensor(p[2:]).log()])
            return 0.6 * RULES.teacher(logits, {"g": g}, strength=2.0).marginals.numpy()

        assert found[row] == pytest.approx(largest_eigenvalue(one_round, RULES.probabilities(logits).numpy()), abs=1e-5)


def test_spectral_radius_ignores_masked_positions():
    rules = ln.Rules.tagging(["O", "B-X", "I-X"])
    logits = torch.randn(1, 30, 3, generator=torch.Generator().manual_seed(0))
    padded = torch.cat([logits, torch.full((1, 2, 3), torch.nan)], 1)
    with torch.inference_mode():
        masked = diagnostics.spectral_radius(rules, padded, 1.0, mask=~padded[..., 0].isnan())
    torch.testing.assert_close(masked, diagnostics.spectral_radius(rules, logits, 1.0), atol=1e-4, rtol=0)


@pytest.mark.parametrize("y", [None, torch.tensor([[1, 0, 0], [0, 1, 2], [1, -100, 1], [-100, 1, -100]])])
def test_sensitivity_against_finite_differences(y):
    strength = torch.tensor([1.0, 2, 3, 0.5])
    found = diagnostics.sensitivity(RULES, LOGITS, y, GIVEN, strength=strength)
    y = RULES.predict(LOGITS, GIVEN, strength=strength) if y is None else y
    assert not found[:, 0].any()
    for column, (name, weight) in enumerate({"first": 2, "second": 0.7}.items(), 1):
        up, down = (
            RULES.teacher(LOGITS, GIVEN, None, None, strength, {name: weight + h}).log_prob(y) for h in (1e-6, -1e-6)
        )
        torch.testing.assert_close(found[:, column], (up - down) / 2e-6, atol=1e-6, rtol=0)


def test_gap_is_the_kl_divergence():
    log_q = RULES.teacher(LOGITS, GIVEN, strength=3.0).log_prob(STATES[:, None])
    signs = (2 * STATES[:, None, :2] - 1) * LOGITS[:, :2]
    log_p = torch.nn.functional.logsigmoid(signs).sum(2) + LOGITS[:, 2:].log_softmax(1).T[STATES[:, 2]]
    wanted = (log_q.exp() * (log_q - log_p)).nan_to_num().sum(0)
    torch.testing.assert_close(diagnostics.teacher_gap(RULES, LOGITS, GIVEN, strength=3.0), wanted)


def test_flat_regions():
    rules = ln.Rules("label a, b, e[2]\na -> b\nforall i in 0..1: e[i] and b")
    logits = torch.tensor([[0.8, 0.5, 0.9, 0.2], [0.3, 0.5, 0.1, 0.2]]).logit()
    found = diagnostics.flat_share(rules, logits)
    assert (found.flat.tolist(), found.stuck.tolist()) == ([0.5, 0.75], [0, 0.75])
    assert not diagnostics.flat_share(rules, logits, "product").flat.any()


def test_circuit_cost():
    small, large = (diagnostics.circuit_cost(ln.Rules(f"label a, b, e[{n}]\na -> b\nat_most(2, e)")) for n in (20, 200))
    assert (small.groundings, small.parts, small.largest_part, small.approximated) == (2, 2, 20, ())
    assert 8 < large.products / small.products < 14 and small.nodes < small.products
    assert diagnostics.circuit_cost(ln.Rules("label e[30]\nfew: at_most(9, e)", budget=1)).approximated == ("few",)


def test_each_copy_of_a_rule_has_its_violations():
    twice, once = ln.Rules("label a\n@ 0.5: a\n@ 2.5: a"), ln.Rules("label a\n@ 3: a")
    torch.testing.assert_close(
        twice.expected_violations(torch.zeros(1)), once.expected_violations(torch.zeros(1)).repeat(2)
    )


def test_the_gaps_of_linked_rows_add_up_to_their_joint_gap():
    linked = ln.Rules("label a\nlink same\n@ 2: forall (i, j) in same: a[i] <-> a[j]")
    joint, logits, given = ln.Rules("label a, b\n@ 2: a <-> b"), torch.tensor([[1.0], [-0.5]]), {"same": [0, 0]}
    wanted = diagnostics.teacher_gap(joint, logits.T).item()
    assert diagnostics.teacher_gap(linked, logits, given).sum().item() == pytest.approx(wanted, abs=1e-4)
    with pytest.raises(ln.RuleError, match="serves no link"):
        diagnostics.spectral_radius(linked, logits, 1.0, given)


def test_sensitivity_takes_out_padding_as_the_losses_do():
    rules = ln.Rules("class tag[*]: O, I\n@ 1: forall t: tag[t] = I -> tag[t+1] = I")
    logits, y = torch.zeros(1, 3, 2), torch.tensor([[0, 1, -100]])
    wanted = diagnostics.sensitivity(rules, logits[:, :2], y[:, :2])
    torch.testing.assert_close(diagnostics.sensitivity(rules, logits, y), wanted)
