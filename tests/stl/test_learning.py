import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import cross_val_score

from logicnet import InputError
from logicnet.stl import FormulaClassifier, VibrationFeatures, parse
from logicnet.stl.learning.channels import Channel
from logicnet.stl.learning.features import Feature, TrainingSignals
from logicnet.stl.learning.fitting import FormulaLearner, LearnerOptions
from logicnet.stl.learning.printing import as_formula
from logicnet.stl.learning.search import TermSearch
from logicnet.stl.learning.signals import as_batch
from logicnet.stl.learning.terms import STYLES, Candidate, ClassTask, Threshold
from logicnet.stl.learning.tlnn import TLNN, quantise
from logicnet.stl.learning.tlnn_training import learn_formula


def planted(text, count, seed, time=40):
    X = np.random.default_rng(seed).normal(size=(count, 2, time))
    return X, parse(text).holds({"x0": X[:, 0], "x1": X[:, 1]})[:, 0]


def bumps(seed, count=12, time=16):
    """Three classes: a rise in the first channel, a dip in the second, or neither."""
    X, y = np.random.default_rng(seed).normal(size=(3 * count, 2, time)), np.array(["calm", "dip", "rise"] * count)
    X[y == "rise", 0, 3:8] += 6
    X[y == "dip", 1, 8:13] -= 6
    return X, y


def task_of(X, y):
    weights = np.full(len(y), 1 / len(y))
    signals = TrainingSignals(np.ascontiguousarray(X.transpose(1, 2, 0)), np.full(len(y), X.shape[-1]), weights)
    return ClassTask(signals, y, weights, len(y), STYLES["concise"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("text", ["always[13,22](x1 < 1.5)", "eventually[7,29](always[0,2](x0 >= 0.4))"])
def test_recovers_a_planted_formula(text, seed):
    found = FormulaClassifier().fit(*planted(text, 600, seed)).formulas_[True]
    (*operators, comparison), (*wanted, truth) = found.walk(), parse(text).walk()
    assert [(part.op, part.interval) for part in operators] == [(part.op, part.interval) for part in wanted]
    assert (comparison.op, comparison.operands[0]) == (truth.op, truth.operands[0])
    assert comparison.operands[1] == pytest.approx(truth.operands[1], abs=0.05)


def test_finds_a_conjunction_with_a_choice_inside():
    text = "always[2,5](x0 < 1.5) and (eventually[8,9](x1 >= 0.8) or always[14,15](x0 >= 0))"
    model = FormulaClassifier().fit(*planted(text, 800, 0, time=16))
    assert model.score(*planted(text, 500, 1, time=16)) > 0.97 and model.formulas_[True].size == 3


def test_what_is_printed_is_what_predicts():
    def in_other_units(X):
        return X * [[1e-3], [1e3]] + [[0], [1e9]]

    X, y = bumps(0)
    model = FormulaClassifier(2, channels=["volts", "oil pressure"]).fit(in_other_units(X), y)
    X = in_other_units(np.random.default_rng(1).normal(size=(200, 2, 16)) * 4)
    signals = {"volts": X[:, 0], "oil pressure": X[:, 1]}
    scores = [parse(str(model.formulas_[label])).robustness(signals)[:, 0] for label in model.classes_]
    assert (model.predict(X) == model.classes_[np.argmax(scores, 0)]).all() and len(set(model.predict(X))) > 1
    assert np.abs(scores).max() < 100, "robustness is in units of each channel's spread"
    assert model.score(in_other_units(bumps(2)[0]), y) > 0.9
    assert max(formula.size for formula in model.formulas_.values()) <= 2


def test_unequal_lengths_constant_channels_and_a_glitch():
    def cut(X):
        return [np.vstack([signal, np.ones(16)])[:, : 13 + i % 4] for i, signal in enumerate(X)]

    X, y = bumps(0)
    X[0, 0, 5] = -1e12
    assert FormulaClassifier().fit(cut(X), y).score(cut(bumps(1)[0]), y) > 0.9


def test_follows_scikit_learn():
    X, y = bumps(0)
    X, y, model = X[:, 0], y == "rise", FormulaClassifier(1)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = X.copy()
    assert cross_val_score(model, X, y, cv=2, scoring="roc_auc").min() == 1
    assert model.fit(X, y).formulas_ == clone(model).fit(X, y).formulas_ == pickle.loads(pickle.dumps(model)).formulas_
    assert (before == X).all()
    flipped = model.fit(np.vstack([X, X]), np.r_[y, ~y], sample_weight=np.repeat([0, 1], len(y)))
    assert (flipped.predict(X) == ~y).all()
    assert model.fit([[0.0], [1.0]], [0, 1]).predict([[0.2], [0.9]]).tolist() == [0, 1]


def test_bad_input_is_named():
    X, y = bumps(0)
    model = FormulaClassifier(1, jitter=0).fit(X, y)
    holed = X.copy()
    holed[3, 1, 7] = np.nan
    for call, message in [
        (lambda: model.predict(holed), "NaN in signal 3, channel 1, at sample 7"),
        (lambda: model.predict(X[:, :1]), "2 channels"),
        (lambda: model.predict(X[..., :1]), "the formulas need"),
        (lambda: model.fit(X, y[1:]), "36 signals, for 35 labels"),
        (lambda: model.fit(X, ["a"] * 36), "at least two"),
        (lambda: FormulaClassifier(method="best").fit(X, y), "method should be"),
        (lambda: FormulaClassifier(channels=["a", "a"]).fit(X, y), "2 different names"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_quantiser_is_a_staircase_with_a_slope():
    x = torch.tensor([-5, 2, 4, 4.6, 5, 5.4, 30], requires_grad=True)
    assert quantise(x, 2, 10, 2, 50).tolist() == pytest.approx([2, 2, 4, 4, 5, 6, 10])
    quantise(x, 2, 10, 2, 1).sum().backward()
    assert (x.grad[2:6] > 0).all()


@pytest.mark.parametrize("time", [20, 600])
def test_network_has_the_sign_of_its_formula(time):
    X, y = planted("x0 > 0", 100, 0, time)
    for seed in range(4):
        network = TLNN(task_of(X, y), 4, negated=bool(seed % 2))
        for _ in range(4):
            network.grow(np.random.default_rng([seed, _]))
        network.sharpness = 50.0
        with torch.no_grad():
            network.shifts += 0.2
        formula = as_formula(network.candidate(), ["x0", "x1"], network.task.signals, {})
        truth = formula.holds({"x0": X[:, 0], "x1": X[:, 1]})[:, 0]
        assert ((network(torch.arange(100)) > 0).numpy() == truth).mean() > (0.999 if time == 20 else 0.95)


def test_neurons_of_low_weight_are_pruned():
    network = TLNN(task_of(*planted("x0 > 0", 20, 0)), 3, negated=False)
    terms = [Threshold(Feature(Channel(0), True, 0, start, 9), True, 0.0) for start in range(3)]
    for term in terms:
        network.add(term, clause=0)
    network.log_term_weights.data[1] = -5
    network.prune()
    assert network.candidate() == Candidate(((terms[0], terms[2]),))


def test_back_propagation_moves_a_wrong_start_and_grows_what_is_missing():
    X = np.random.default_rng(0).normal(size=(400, 2, 24)).cumsum(-1) / 3
    y = parse("always[6,14](x0 >= -0.7) and eventually[0,23](x1 >= 0.4)").holds({"x0": X[:, 0], "x1": X[:, 1]})[:, 0]
    start = Candidate(((Threshold(Feature(Channel(0), True, 0, 1, 21), True, -0.2),),))
    task = task_of(X, y)
    learned = learn_formula(task, start, 3, 60, np.random.default_rng(0))
    moved = {term.feature.channel.source: term.feature for term in learned.terms}
    assert set(moved) == {0, 1} and abs(moved[0].start - 6) <= 2 and abs(moved[0].end - 14) <= 2
    assert task.loss(learned) < 0.7 * task.loss(start)


def test_learns_from_a_random_start_and_leaves_the_random_state_alone():
    (X, y), state = bumps(0, count=30), torch.get_rng_state()
    model = FormulaClassifier(method="tlnn", epochs=15).fit(X, y == "dip")
    assert model.score(bumps(1, count=30)[0], y == "dip") > 0.9 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("kind", ["bands", "wavelet"])
def test_a_tone_lands_in_the_band_that_names_it(kind):
    if kind == "wavelet":
        pytest.importorskip("pywt")
    features, times = VibrationFeatures(8000, kind, bands=8), np.arange(2048) / 8000
    for band, hertz in enumerate(range(250, 4000, 500)):
        levels = features.transform(5 + np.sin(2 * np.pi * hertz * times)[None, None])[0]
        assert levels.shape == (8, 4) and (levels.argmax(0) == band).all()
        assert levels[band] == pytest.approx(-3, abs=0.1 if kind == "bands" else 2)
        assert features.names()[band] == f"db_{hertz - 250}_{hertz + 250}Hz"
    assert VibrationFeatures(10, bands=2).names(["a", "b"])[1:3] == ["a_db_2p5_5Hz", "b_db_0_2p5Hz"]


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("count", [10, 50])
@pytest.mark.parametrize("levels", [(1, 2, 4, 100), (-1e9, 0.5, 1, 3, 1e6)])
def test_a_far_off_class_hides_no_other(levels, count, noise):
    y = np.arange(count * len(levels)) % len(levels)
    X, fresh = np.array(levels)[y, None] + np.random.default_rng(0).normal(0, noise, (2, len(y), 6))
    model = FormulaClassifier().fit(X, y)
    assert model.score(X, y) == model.score(fresh, y) == 1
    assert max(formula.size for formula in model.formulas_.values()) <= 3


def test_twelve_classes_get_enough_terms():
    """Each class is three narrow bands of a level, which takes six comparisons."""
    bands = np.arange(360) % 36
    X = bands[:, None] + np.random.default_rng(0).uniform(0, 0.3, (360, 1))
    model = FormulaClassifier(style="detailed").fit(X, bands % 12)
    assert model.score(X, bands % 12) == 1 and max(formula.size for formula in model.formulas_.values()) > 4


def test_a_slope_is_found_where_levels_say_nothing():
    rng = np.random.default_rng(0)
    y = np.arange(240) % 2
    X = rng.normal(0, 50, (240, 1)) + rng.normal(0, 0.05, (240, 24)) + y[:, None] * (np.arange(24) >= 9)
    model = FormulaClassifier().fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) == 1 and "diff(x0" in str(model.formulas_[1])
    assert "diff" not in str(FormulaClassifier(derived=False, style="concise").fit(X[:20], X[:20, 0] > 0).formulas_)


def test_signals_of_unequal_length_are_told_apart_by_how_they_end():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = [np.append(rng.choice([-3.0, 3.0], rng.integers(2, 30)), 6 * label - 3) for label in y]
    model = FormulaClassifier().fit(X[:120], y[:120])
    assert model.score(X[120:], y[120:]) == 1 and str(model.formulas_[1]).startswith("eventually(always(x0 >= ")


@pytest.mark.parametrize("style", STYLES)
def test_the_learner_judges_signals_as_its_printed_formula_does(style):
    """On noise the search takes every kind of term, and some of their windows are empty or cut short."""
    rng = np.random.default_rng(1)
    values, lengths = as_batch([rng.normal(size=(2, rng.integers(3, 20))) for _ in range(60)])
    labels = np.arange(60) % 2
    options = LearnerOptions(12, "search", style, True, True, 1, 0.0)
    learner = FormulaLearner(values, lengths, labels, np.ones(60), labels, options, rng, print)
    task = ClassTask(learner.signals, labels == 1, np.full(60, 1 / 60), 60, STYLES[style])
    for index in rng.choice(len(learner.grid.features), 40).tolist() + [-1]:
        term = Threshold(learner.grid.features[index], bool(index % 2), 0.25)
        printed = parse(str(as_formula(Candidate(((term,),)), ["a", "b"], learner.signals, {})))
        truth = printed.holds({"a": values[:, 0], "b": values[:, 1]}, lengths=lengths)[:, 0]
        assert (truth == task.truth(term)).all(), printed
    found = TermSearch(task, learner.grid).run(12)
    printed = parse(str(as_formula(found, ["a", "b"], learner.signals, {})))
    truth = printed.holds({"a": values[:, 0], "b": values[:, 1]}, lengths=lengths)[:, 0]
    assert (truth != labels).mean() == pytest.approx(task.error(found))


def test_noisy_labels_do_not_lengthen_the_formula():
    X, y = planted("eventually[3,6](x0 >= 1)", 400, 0, time=7)
    noisy = y ^ (np.random.default_rng(1).random(400) < 0.12)
    model = FormulaClassifier(12).fit(X, noisy)
    assert model.score(*planted("eventually[3,6](x0 >= 1)", 500, 1, time=7)) > 0.95


def test_a_poor_fit_is_reported():
    X = np.random.default_rng(0).normal(size=(300, 4))
    with pytest.warns(ConvergenceWarning, match="fit the training set poorly"):
        FormulaClassifier(1, style="concise").fit(X, np.arange(300) % 3)


def test_the_weighted_formula_has_the_plain_sign_and_weighs_what_matters():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2 == 1
    X = rng.normal(0, 0.3, (200, 1, 12))
    X[y, 0, np.where(rng.random(100) < 0.85, 3, 8)] += 4
    model = FormulaClassifier(1, method="both", derived=False).fit(X, y)
    weighted = parse(str(model.weighted_formulas_[True]))
    weights = dict(enumerate(weighted.weights, int(weighted.interval[0])))
    assert weights[3] == 1 and weights[5] < weights[8]
    fresh = {"x0": rng.normal(0, 1.5, (300, 12))}
    for label in (False, True):
        assert (model.weighted_formulas_[label].holds(fresh) == model.formulas_[label].holds(fresh))[:, 0].all()
    assert FormulaClassifier().fit(X, y).weighted_formulas_ is None
