"""`RuleClassifier` with the default models does what the command does."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import logicnet as ln

QUICK = {"model": "trees", "refit": False}
RULES = """label churn
given plan: basic, gold
given note: text
given signup: date
given age?
plan = gold and signup < date("2021-01-01") -> not churn
contains(note, "cancel") -> churn
missing(age) -> not churn"""


@pytest.fixture(scope="module")
def customers():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"usage": random.normal(size=240).round(4), "plan": random.choice(["basic", "gold"], 240)})
    X["signup"] = pd.Timestamp("2021-06-01") + pd.to_timedelta(random.integers(0, 500, 240), "D")
    X = X.assign(note="all is well", age=random.integers(20, 70, 240), shop=np.arange(240) // 12)
    return X, pd.Series(np.where(X["usage"] + 0.3 * random.normal(size=240) < 0, "yes", "no"), name="churn")


@pytest.mark.parametrize("split", ["group", "time"])
def test_weights_a_metric_and_a_split_are_the_commands(run, customers, tmp_path, split):
    X, y = customers
    weights = np.where(y == "yes", 3, 1)
    X.assign(churn=y, w=weights).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "r").write_text(RULES)
    options = "--sample-weight", "w", f"--{split}", "shop", "--metric", "f1", "--model", "trees", "--no-refit"
    _, out, _ = run("fit", tmp_path / "a.csv", "--rules", tmp_path / "r", *options, "--out", tmp_path / "m", "--json")
    by_column = ln.RuleClassifier(RULES, metric="f1", **{split: "shop"}, **QUICK).fit(X, y, sample_weight=weights)
    by_array = ln.RuleClassifier(RULES, metric="f1", **QUICK)
    by_array.fit(X.drop(columns="shop"), y, sample_weight=weights, **{f"{split}s": X["shop"]})
    assert by_column.summary_["variants"] == by_array.summary_["variants"] == json.loads(out)["variants"]
    assert by_column.summary_["rows"]["valid"] % 12 == 0 and by_column.summary_["headline"] == "f1"


def test_the_default_is_a_blend_with_typed_givens_that_answers_in_the_words_of_y(customers, tmp_path):
    X, y = customers
    model = ln.RuleClassifier(RULES, refit=False).fit(X, y)
    assert {member["learner"] for member in model.summary_["saved"]["members"]} >= {"linear", "trees", "network"}
    old_gold = {"plan": "gold", "signup": pd.Timestamp("2020-12-31")}
    changes = [{}, old_gold, {"age": None}, {"usage": 2.0}, {"usage": 2.0, "note": "Please CANCEL"}]
    new = pd.DataFrame([X.iloc[0].to_dict() | {"usage": -2.0} | change for change in changes])
    model.save(tmp_path)
    for each in model, ln.RuleClassifier.load(tmp_path), pickle.loads(pickle.dumps(model)):
        assert each.predict(new).tolist() == ["yes", "no", "no", "no", "yes"] and each.classes_.tolist() == [
            "no",
            "yes",
        ]
    assert model.model_.held_out is None
    with pytest.warns(UserWarning, match='"usage" seems to be on another scale'):
        model.predict(X.assign(usage=1000 * X["usage"]))


def test_rules_may_leave_the_target_and_the_values_to_the_data(customers):
    X, y = customers
    tier = y.map({"yes": "Lost", "no": "Kept"}).rename("status")
    for rules in "given plan: basic, gold\nplan = gold -> status = Kept", "class status\ngiven plan: basic, gold\n":
        rules += "\nplan = gold -> status != Lost" * rules.startswith("class")
        with pytest.warns(UserWarning, match="break a hard rule"):
            answers = ln.RuleClassifier(rules, "plain", **QUICK).fit(X[["usage", "plan"]], tier).predict(X)
        assert set(answers[X["plan"] == "gold"]) == {"Kept"} and set(answers) == {"Kept", "Lost"}


def test_a_copy_of_the_target_is_named_and_can_be_kept(customers):
    X, y = customers
    leaky = X[["usage"]].assign(left=(y == "yes").astype(int))
    with pytest.warns(UserWarning, match='copy of the target "churn": "left".*keep="left"'):
        assert ln.RuleClassifier(**QUICK).fit(leaky, y).score(leaky, y) < 1
    with pytest.warns(UserWarning, match="alone settles"):
        assert ln.RuleClassifier(keep="left", **QUICK).fit(leaky, y).score(leaky, y) == 1


@pytest.mark.parametrize("labelled", [0, 12])
def test_it_learns_from_rules_with_few_labels_or_none(labelled):
    random = np.random.default_rng(0)
    sick = random.random(400) < 0.5
    X = pd.DataFrame(2.0 * sick[:, None] + random.normal(size=(400, 4)), columns=["fever", "pulse", "a", "b"])
    rules = "label sick\ngiven fever, pulse\n@ 1: fever > 2 -> sick\n@ 1: pulse < 0 -> not sick"
    y = np.where(np.arange(400) < labelled, sick, np.nan) if labelled else None
    model = ln.RuleClassifier(rules, balance={"sick": 0.5}, imitation=0.8).fit(X, y)
    uncovered = (X["fever"] <= 2) & (X["pulse"] >= 0)
    assert model.score(X[uncovered], sick[uncovered]) > 0.8
    weak = model.summary_["weak"]
    assert (weak["labelled_rows"], weak["imitation"], weak["balance_given"]) == (labelled, 0.8 if labelled else 1, True)


def test_without_labels_it_needs_rules_that_vote_and_no_target_among_the_features(customers):
    X, y = customers
    for rules in None, "label a, b\na -> b":
        with pytest.raises(ln.InputError, match="y is None"):
            ln.RuleClassifier(rules).fit(X)
    with pytest.raises(ln.InputError, match='X holds "churn"'):
        ln.RuleClassifier(RULES).fit(X.assign(churn=y))
