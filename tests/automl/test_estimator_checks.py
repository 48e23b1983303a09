"""scikit-learn's own checks of its conventions, and its tools for choosing a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import logicnet as ln

HELD_OUT = "The default models hold rows out at random, and a weighted row is not held out as its copies are."
LEVELS = "class level: low, medium, high\ngiven vip\nvip -> level != low"


def expected_failures(estimator):
    if isinstance(estimator, ln.RuleClassifier) and estimator.estimator is None:
        return {f"check_sample_weight_equivalence_on_{form}_data": HELD_OUT for form in ("dense", "sparse")}
    return {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        ln.RuleClassifier(estimator=LogisticRegression()),
        ln.RuleClassifier(method="plain", epochs=8, refit=False),
        ln.RuleSelector("@ 1: y != 1", k=1),
    ],
    expected_failed_checks=expected_failures,
)
def test_conventions(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def tickets():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=150), "vip": random.integers(2, size=150)})
    rank = np.maximum(np.digitize(X["x"] + 0.2 * random.normal(size=150), [-0.5, 0.5]), X["vip"])
    return X, pd.Series(np.array(["low", "medium", "high"])[rank], name="level")


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning:matplotlib.*")  # which LightGBM 4.5 imports
@pytest.mark.parametrize("parameters", [{"estimator": LogisticRegression()}, {"model": "trees", "refit": False}])
def test_cross_val_predict_numbers_the_classes_and_the_rules_still_know_them(tickets, parameters):
    X, y = tickets
    model = ln.RuleClassifier(LEVELS, **parameters)
    shares = cross_val_predict(model, X, y, cv=KFold(2), method="predict_proba")
    high, low, medium = shares.T
    assert (low[X["vip"] == 1] == 0).all() and low[y == "low"].mean() > 0.5 and high[y == "high"].mean() > 0.5
    answers = cross_val_predict(model, X, y, cv=KFold(2))
    assert (np.array(["high", "low", "medium"])[shares.argmax(1)] == answers).all()


@pytest.mark.parametrize("rules", ["label urgent, late\nurgent -> late", "label urgent\nclass late: no, yes"])
def test_cross_val_predict_and_scorers_on_several_outputs(tickets, rules):
    X, y = tickets
    targets = pd.DataFrame({"urgent": y == "high", "late": y != "low"}).astype(int)
    model = ln.RuleClassifier(rules, estimator=LogisticRegression())
    shares = cross_val_predict(model, X, targets, cv=2, method="predict_proba")
    assert min(roc_auc_score(targets, shares[:, [0, -1]], average=None)) > 0.9
    assert cross_val_score(model, X, targets, cv=2, scoring="f1_micro", error_score="raise").min() > 0.8
    with pytest.warns(UserWarning, match="answers come in the order of the rules"):
        model.fit(X, targets[["late", "urgent"]])


def test_a_target_that_the_rules_leave_undeclared_keeps_its_name(tickets):
    X, y = tickets
    model = ln.RuleClassifier("given vip\nvip -> served", estimator=LogisticRegression())
    shares = cross_val_predict(model, X, (y != "low").rename("served"), cv=2, method="predict_proba")
    assert (shares[X["vip"] == 1, 1] == 1).all()


def test_an_ensemble_numbers_the_classes_too(tickets):
    X, y = tickets
    members = [(name, ln.RuleClassifier(LEVELS, estimator=LogisticRegression(C=C))) for name, C in [("a", 1), ("b", 9)]]
    answers = VotingClassifier(members, voting="soft").fit(X, y).predict(X.assign(vip=1))
    assert set(answers) == {"medium", "high"}


def test_codes_in_the_declared_order_are_not_misread(tickets):
    X, y = tickets
    model = ln.RuleClassifier(LEVELS, estimator=LogisticRegression())
    with pytest.raises(ln.InputError, match="fit the rules better in the declared order"):
        model.fit(X, y.map({"low": 0, "medium": 1, "high": 2}))
    with pytest.warns(UserWarning, match="sorted order"):  # where no rule fires, nothing shows which was meant
        model.fit(X.assign(vip=0), y.map({"low": 0, "medium": 1, "high": 2}))
    with pytest.raises(ln.InputError, match='is not a value of "level"'):  # which two of the three are these?
        model.fit(X, (y == "high").astype(int))


def test_a_grid_search_reaches_the_rules_and_the_estimator(tickets):
    X, y = tickets
    wrong = LEVELS.replace("!= low", "!= high")
    grid = {"rules": [ln.Rules(wrong), ln.Rules(LEVELS)], "estimator__C": [1e-6, 10]}
    with pytest.warns(UserWarning, match="break a hard rule"):
        search = GridSearchCV(ln.RuleClassifier(estimator=LogisticRegression()), grid, scoring="neg_log_loss", cv=2)
        search.fit(X, y, sample_weight=np.ones(len(X)))
    assert search.best_params_ == {"rules": ln.Rules(LEVELS), "estimator__C": 10}
    assert search.best_estimator_.estimators_[0].C == 10
