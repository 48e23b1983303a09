"""A saved model whose rules were edited in its folder."""

import numpy as np
import pytest
import torch

import logicnet as ln


@pytest.mark.parametrize("weights", ["learned", "local"])
def test_edited_rules_take_the_place_of_those_that_fit_derived(tmp_path, weights):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.stack([x[:, 0] > 0, x[:, 1] > 0, x[:, 0] > -0.5], 1)
    with torch.inference_mode():
        model = ln.RuleClassifier("label a, b, c\na -> c\nwrong @ 3: a -> b", "plain", epochs=5, weights=weights)
        model.fit(x, y).save(tmp_path)
    assert model.model_.local or model.model_.teacher_rules is not model.model_.rules
    (tmp_path / "rules.txt").write_text("label a, b, c\na -> not c\nother @ 1: b -> c")
    edited = ln.RuleClassifier.load(tmp_path)
    before, after = model.predict(x), edited.predict(x)
    assert (before[:, 0] & before[:, 2]).any() and not (after[:, 0] & after[:, 2]).any()
    assert edited.predict_proba(x)[:, [0, 2]].sum(1).max() <= 1 + 1e-6
    (tmp_path / "rules.txt").write_text("label a, b\nnumber c")
    with pytest.raises(ln.InputError, match="do not match the network"):
        ln.RuleClassifier.load(tmp_path)
