"""The score, the errors and the features on a fit's page, against scikit-learn's metrics of what `predict` answers."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import logicnet as ln
from logicnet.automl.summary import performance
from logicnet.report import recompute, write_report

QUICK = "--model", "trees", "--no-refit"


def text_of(page):
    body = re.sub(r"<(style|script)>.*?</\1>", "", page.read_text(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", body)).split())


def kinds(result):
    return [verdict["kind"] for verdict in result["verdicts"]]


@pytest.fixture
def fitted(run, tmp_path):
    """Fits on the first half of a table and tests on the second. Gives the report, the test rows and the terminal."""

    def fit(frame, rules, *options):
        half = len(frame) // 2
        frame[:half].to_csv(tmp_path / "train.csv", index=False)
        frame[half:].to_csv(tmp_path / "test.csv", index=False)
        (tmp_path / "r").write_text(rules)
        files = tmp_path / "train.csv", "--test", tmp_path / "test.csv", "--rules", tmp_path / "r"
        status, out, err = run("fit", *files, *QUICK, *options, "--out", tmp_path / "model")
        assert status == 0, err
        return write_report(tmp_path / "model", None), frame[half:], out

    return fit


def features(rows):
    random = np.random.default_rng(0)
    return pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=["strong", "weak", "noise"]), random


def test_a_rare_class(fitted, tmp_path):
    frame, random = features(3000)
    frame["fraud"] = np.where(2 * frame["strong"] + frame["weak"] + random.normal(size=3000) > 4.4, "yes", "no")
    frame["customer_id"] = np.arange(3000)
    result, test, terminal = fitted(frame, "given weak\nweak < -3 -> not fraud", "--target", "fraud")
    model = ln.RuleClassifier.load(tmp_path / "model")
    answers = model.predict(test)
    shares = model.predict_proba(test)[:, 1]
    truth = test["fraud"] == "yes"

    score = result["score"]
    assert (score["metric"], score["on"]) == ("auprc", "1,500 test rows")
    assert score["model"] == pytest.approx(metrics.average_precision_score(truth, shares), abs=1e-4)
    assert score["baseline"] == pytest.approx(truth.mean()) and score["no_rules"] > 0.3
    (tally,) = result["performance"]["tallies"]
    assert tally["confusion"]["counts"] == metrics.confusion_matrix(test["fraud"], answers).tolist()
    bins = result["performance"]["calibration"]
    assert sum(each["count"] for each in bins) == 1500 and min(each["count"] for each in bins) >= 20
    assert bins[0]["said"] == pytest.approx(shares[shares < 0.1].mean(), rel=1e-3)
    assert sum(each["true"] * each["count"] for each in bins) == pytest.approx(truth.sum(), abs=0.1)
    lost = result["performance"]["importance"]["lost"]
    assert lost["strong"] > 2 * lost["weak"] > 4 * abs(lost["noise"])

    page = text_of(tmp_path / "model/report.html")
    recall = metrics.recall_score(truth, answers == "yes")
    precision = metrics.precision_score(truth, answers == "yes")
    order = ["Average precision on 1,500 test rows", f"yes {truth.sum()} {recall:.1%} {precision:.1%}"]
    order += [
        "Confusion matrix",
        "Calibration",
        "strong number",
        "customer_id : an identifier",
        "A rule fires",
        "Circuit",
    ]
    assert sorted(order, key=page.index) == order
    assert '<details id="diagnostics" class="section">' in (tmp_path / "model/report.html").read_text()
    header, *lines = (re.split(r"\s{2,}", line) for line in terminal.splitlines()[1:5])
    assert all(name in page for name in [*header, *(line[0] for line in lines)])
    assert not re.search("teacher|student|projection", page.partition("Training and research")[0].lower())


def test_weighted_classes_past_the_size_of_the_matrix(fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(performance, "MOST_CONFUSED", 2)
    frame, random = features(500)
    frame["grade"] = np.array(list("abcd"))[np.digitize(frame["strong"] + random.normal(size=500) / 2, [-1.4, 0, 1.2])]
    frame["w"] = np.where(frame["noise"] > 0, 1.5, 0.5)
    result, test, _ = fitted(frame, "class grade: a, b, c, d", "--sample-weight", "w")
    answers = ln.RuleClassifier.load(tmp_path / "model").predict(test)
    weights = test["w"] / test["w"].mean()
    (tally,) = result["performance"]["tallies"]
    lines = pd.DataFrame(tally["lines"]).set_index("name").sort_index()
    precision, recall, *_ = metrics.precision_recall_fscore_support(test["grade"], answers, sample_weight=weights)
    np.testing.assert_allclose(
        [lines["found"] / lines["named"], lines["found"] / lines["actual"]], [precision, recall], atol=1e-3
    )
    pooled = [np.where(np.isin(values, ["b", "c"]), values, "rest") for values in (test["grade"], answers)]
    np.testing.assert_allclose(
        tally["confusion"]["counts"], metrics.confusion_matrix(*pooled, sample_weight=weights), atol=0.01
    )
    whole = metrics.confusion_matrix(test["grade"], answers, sample_weight=weights)
    assert tally["mix_ups"][0][2] == pytest.approx((whole - np.diag(whole.diagonal())).max(), rel=1e-3)
    assert "Each row counts by its weight" in text_of(tmp_path / "model/report.html")


def test_labels_with_gaps_beside_a_number(fitted, tmp_path):
    frame, random = features(500)
    noisy = frame["strong"] + random.normal(size=500) / 2
    frame = frame.assign(big=(noisy > 0.5) * 1.0, any=(noisy > -0.5) * 1, size=100 + 30 * noisy)
    frame.loc[::7, ["big", "size"]] = np.nan
    result, test, _ = fitted(frame, "label big, any\nnumber size\nbig -> any\nsize >= 0")
    big, _, size = ln.RuleClassifier.load(tmp_path / "model").predict(test)[test["big"].notna()].T
    test = test.dropna()
    line = result["performance"]["tallies"][0]["lines"][1]
    assert [line[key] for key in ("name", "actual", "named")] == ["big", test["big"].sum(), big.sum()]
    (number,) = result["performance"]["numbers"]
    errors = test["size"] - size
    expected = metrics.r2_score(test["size"], size), errors.abs().mean(), errors.mean()
    assert [number[key] for key in ("r2", "mae", "bias")] == pytest.approx(expected, rel=1e-3)
    assert (errors.abs() <= number["within"]).mean() == pytest.approx(0.9, abs=0.01)
    assert sum(number["histogram"]["shares"]) == pytest.approx(0.98, abs=0.015)
    assert "Errors in size, by answer" in text_of(tmp_path / "model/report.html")


def test_a_false_hard_rule_shows_in_the_score_and_the_calibration(fitted, tmp_path):
    frame, random = features(600)
    frame["lives"] = (frame["strong"] + random.normal(size=600) / 2 > 0) * 1
    result, *_ = fitted(frame, "label lives\ngiven noise\nnoise > 0 -> not lives")
    gain = result["verdicts"][kinds(result).index("gain")]
    assert (
        gain["level"] == "warning"
        and "falls" in gain["title"]
        and result["score"]["no_rules"] > result["score"]["model"] + 0.1
    )
    assert "Not at face value" in text_of(tmp_path / "model/report.html")


def test_a_useless_model_and_a_feature_that_is_too_good_are_named(fitted):
    frame, random = features(400)
    result, *_ = fitted(frame.assign(y=(frame["noise"] > 0.5) * 1), "label y\nnot y")
    assert {"no_better", "never_found", "leak"} <= set(kinds(result))
    result, *_ = fitted(frame.assign(y=(frame["noise"] + random.normal(size=400) > 0) * 1), "label y")
    assert kinds(result) == []


def test_spans_are_counted_by_type(run, tmp_path):
    sentence = "Ada B-PER\nPark I-PER\nsaw O\nOslo B-LOC\n\n"
    (tmp_path / "train.conll").write_text(sentence * 30)
    (tmp_path / "test.conll").write_text(sentence * 3 + "Ada B-PER\nPark O\nsaw O\nOslo B-PER\n")
    options = "--scheme", "bio", "--method", "plain", "--epochs", 20, "--test", tmp_path / "test.conll"
    assert run("fit", tmp_path / "train.conll", *options, "--out", tmp_path / "model")[0] == 0
    result = write_report(tmp_path / "model", None)
    counts = [list(line.values()) for line in result["performance"]["tallies"][0]["lines"]]
    assert counts == [["PER", 5, 4, 3], ["LOC", 3, 4, 3]]
    assert (result["score"]["on"], result["score"]["model"], result["score"]["baseline"]) == (
        "4 test sentences",
        0.75,
        0,
    )


def test_with_no_labels_nothing_is_called_a_score_until_a_file_has_some(run, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    sick = random.random(400) < 0.5
    frame = pd.DataFrame(2.0 * sick[:, None] + random.normal(size=(400, 3)), columns=["fever", "pulse", "other"])
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.assign(sick=sick).to_csv(tmp_path / "labelled.csv", index=False)
    rules = "label sick\ngiven fever, pulse\nhot @ 1: fever > 1.5 -> sick\ncalm @ 1: pulse < 0.5 -> not sick"
    (tmp_path / "r").write_text(rules)
    _, out, _ = run("fit", tmp_path / "a.csv", "--rules", tmp_path / "r", *QUICK, "--out", tmp_path / "m", "--json")
    result = write_report(tmp_path / "m", None)
    page = text_of(tmp_path / "m/report.html")
    hot = frame["fever"] > 1.5
    both = (hot & (frame["pulse"] < 0.5)).mean()
    estimate = json.loads(out)["weak"]["rules"][0]["estimated_accuracy"]
    shown = re.search(r"hot .*? written 1 (\S+)% (\S+)% (\S+)% (\S+)%", page).groups()
    assert list(map(float, shown)) == pytest.approx(
        [100 * share for share in (hot.mean(), both, both, estimate)], abs=0.06
    )
    assert result["score"] is None and "agreed" not in kinds(result) and "This model has no score" in page
    assert "accuracy" not in page.lower().replace("estimated accuracy", "") and "labels break" not in page

    score = write_report(tmp_path / "m", tmp_path / "page.html", tmp_path / "labelled.csv")["score"]
    assert score["model"] == pytest.approx(ln.RuleClassifier.load(tmp_path / "m").score(frame, sick))
    assert score["baseline"] == pytest.approx(max(sick.mean(), 1 - sick.mean()))
    monkeypatch.setattr(recompute, "SCORED", 50)
    score = write_report(tmp_path / "m", None, tmp_path / "labelled.csv")["score"]
    assert score["on"] == "a sample of 50 labelled rows of labelled.csv"
