import numpy as np
import pytest
import torch

import logicnet as ln


def test_the_teacher_starts_at_the_frequencies_under_a_deep_hierarchy():
    rules = ln.Rules.hierarchy([(f"x{level + 1}", f"x{level}") for level in range(5)], [f"x{i}" for i in range(6)])
    depths = torch.tensor([0] * 300 + [1, 2, 3, 4, 5, 6] * 20)
    targets = (torch.arange(6) < depths[:, None]).long()
    frequency = targets.float().mean(0)
    with torch.no_grad():
        bias = ln.starting_bias(rules, targets)
    assert (rules.teacher(bias).marginals - frequency).abs().max() < 0.005
    alone = ln.starting_bias(rules, targets.numpy(), through_rules=False)
    assert (alone.sigmoid() - frequency).abs().max() < 0.005
    assert (rules.teacher(alone).marginals - frequency).abs().max() > 0.1


def test_padding_is_not_counted_and_an_unseen_tag_stays_finite():
    bias = ln.starting_bias(ln.Rules.tagging(["O", "B", "I"]), [[0, 0, 1], [0, -100, -100]] * 100)
    assert bias.isfinite().all() and bias.softmax(0).tolist() == pytest.approx([0.75, 0.25, 0], abs=0.002)


@pytest.mark.parametrize("targets", [[[0, 1, 1]], [[0, 2]], np.zeros((0, 2), int)])
def test_targets_that_do_not_fit_are_refused(targets):
    with pytest.raises(ln.RuleError, match="targets"):
        ln.starting_bias(ln.Rules("label a, b; a -> b"), targets)
