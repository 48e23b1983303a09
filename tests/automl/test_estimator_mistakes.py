"""What the estimators refuse, and what their errors carry."""

import numpy as np
import pandas as pd
import pytest

import logicnet as ln

RULES = "label a, b\ngiven on, off\nup: a -> b\nforced: on -> a\nbanned: off -> not b"
X = np.random.default_rng(0).normal(size=(40, 2))
Y = np.stack([X[:, 0] > 0.5, X[:, 0] > 0], 1).astype(int)
GIVEN = {"on": np.zeros(40), "off": np.zeros(40)}


def quick(rules=RULES, **parameters):
    return ln.RuleClassifier(rules, **{"method": "plain", "epochs": 1, "refit": False, **parameters})


@pytest.fixture(scope="module")
def model():
    return quick().fit(X, Y, GIVEN)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("epochs", [-3, 0, 2.5, "5", True]),
        ("strength", [-1, float("nan"), float("inf"), "1", None]),
        ("refit", ["no", 2]),
        ("random_state", [-1, 0.5, "seed", 2**70]),
        ("weights", ["lerned", None, {"up": 1}]),
        ("method", ["", "boosting", 3, ["plain"]]),
        ("rules", [None, 7, ["label a"]]),
        ("device", [0.5, "abacus"]),
    ],
)
def test_a_bad_parameter_is_named(name, values):
    for value in values:
        with pytest.raises(ln.InputError, match=name):
            quick(**{name: value}).fit(X, Y, GIVEN)


def test_numpy_parameters_from_a_grid_search_are_taken(tmp_path):
    parameters = {"epochs": np.int64(2), "strength": np.float32(2), "refit": np.True_}
    fitted = quick(random_state=np.random.RandomState(0), **parameters).fit(X, Y, GIVEN)
    fitted.save(tmp_path)
    loaded = ln.RuleClassifier.load(tmp_path)
    assert loaded.strength == 2 and len(loaded.summary_["curves"]["plain"]["losses"]) == 2


@pytest.mark.parametrize("k", [0, 3, 1.5, "1"])
def test_the_selector_refuses_a_bad_k(k):
    with pytest.raises(ln.InputError, match="from 1 to 2"):
        ln.RuleSelector(RULES, k).fit(X, Y, GIVEN)


def test_conflicting_givens_name_their_row_and_rules(model):
    # The row lies in the second batch, so its place in the batch is not its place in X.
    clash = np.arange(5_010) == 5_007
    for ask in (model.predict, model.predict_proba):
        with pytest.raises(ln.Unsatisfiable, match="row 5008") as caught:
            ask(np.zeros((5_010, 2)), {"on": clash, "off": clash})
        assert caught.value.row == 5_007 and set(caught.value.rules) == {"up", "forced", "banned"}


@pytest.mark.filterwarnings("ignore:.*(break a hard rule|forced|banned)")
def test_conflicting_givens_in_training_name_the_row_before_shuffling():
    clash = np.arange(40) == 31
    with pytest.raises(ln.Unsatisfiable) as caught:
        quick(method="distill").fit(X, Y, {"on": clash, "off": clash})
    assert caught.value.row == 31


def test_named_targets_never_go_by_position():
    named = pd.DataFrame(Y, columns=["a", "b"])
    straight, swapped = (quick().fit(X, y, GIVEN).predict_proba(X, GIVEN) for y in (named, named[["b", "a"]]))
    np.testing.assert_array_equal(straight, swapped)
    with pytest.raises(ln.InputError, match='no column for "a" and "b"'):
        quick().fit(X, named.set_axis(["second", "first"], axis=1), GIVEN)
    with pytest.raises(ln.InputError, match='y holds "c"'):
        quick().fit(X, named.assign(c=1), GIVEN)
    array = pd.DataFrame({"x_1": np.ones(40), "x_0": np.zeros(40)})
    assert quick("label x[2]").fit(X, array).predict(X[:1]).tolist() == [[0, 1]]
    assert quick("label a").fit(X, pd.Series(Y[:, 0], name="anything")).predict(X).shape == (40,)


def test_a_given_that_no_rule_declares_does_not_become_a_feature():
    with pytest.raises(ln.InputError, match='"offf".*Did you mean "off"'):
        quick().fit(X, Y, GIVEN | {"offf": np.ones(40)})


def test_score_checks_what_it_is_given(model):
    with pytest.raises(ln.InputError, match="3 features"):
        model.score(np.c_[X, X[:, 0]], Y, GIVEN)
    with pytest.raises(ln.InputError, match="no known target"):
        model.score(X, np.full((40, 2), np.nan), GIVEN)
