import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from logicnet import InputError
from logicnet.stl import FormulaClassifier, VibrationFeatures, parse
from logicnet.stl.terms import Candidate, Feature, Signals, Task, Term
from logicnet.stl.tlnn import TLNN, learn, quantise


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
    signals = Signals(np.ascontiguousarray(X.transpose(1, 2, 0), np.float32), X.shape[-1])
    return Task(signals, y, np.full(len(y), 1 / len(y)), 0.05, len(y))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("text", ["always[13,22](x1 < 1.5)", "eventually[7,29](always[0,2](x0 >= 0.4))"])
def test_recovers_a_planted_formula(text, seed):
    found = FormulaClassifier(method="search").fit(*planted(text, 600, seed)).formulas_[True]
    (*operators, comparison), (*wanted, truth) = found.walk(), parse(text).walk()
    assert [(part.op, part.interval) for part in operators] == [(part.op, part.interval) for part in wanted]
    assert (comparison.op, comparison.operands[0]) == (truth.op, truth.operands[0])
    assert comparison.operands[1] == pytest.approx(truth.operands[1], abs=0.05)


def test_finds_a_conjunction_with_a_choice_inside():
    text = "always[2,5](x0 < 1.5) and (eventually[8,9](x1 >= 0.8) or always[14,15](x0 >= 0))"
    model = FormulaClassifier(method="search").fit(*planted(text, 800, 0, time=16))
    assert model.score(*planted(text, 500, 1, time=16)) > 0.97 and model.formulas_[True].size == 3


def test_what_is_printed_is_what_predicts():
    def in_other_units(X):
        return X * [[1e-3], [1e3]] + [[0], [1e9]]

    X, y = bumps(0)
    model = FormulaClassifier(2, channels=["volts", "oil pressure"], epochs=5).fit(in_other_units(X), y)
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
    assert FormulaClassifier(method="search").fit(cut(X), y).score(cut(bumps(1)[0]), y) > 0.9


def test_follows_scikit_learn():
    X, y = bumps(0)
    X, y, model = X[:, 0], y == "rise", FormulaClassifier(1, method="search")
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
    model = FormulaClassifier(1, method="search", jitter=0).fit(X, y)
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
        formula = network.candidate().formula(["x0", "x1"], [1, 1])
        truth = formula.holds({"x0": X[:, 0], "x1": X[:, 1]})[:, 0]
        assert ((network(torch.arange(100)) > 0).numpy() == truth).mean() > (0.999 if time == 20 else 0.95)


def test_neurons_of_low_weight_are_pruned():
    network = TLNN(task_of(*planted("x0 > 0", 20, 0)), 3, negated=False)
    terms = [Term(Feature(0, True, 0, start, 9), True, 0.0) for start in range(3)]
    for term in terms:
        network.add(term, required=True)
    network.log_weights.data[1] = -5
    network.prune()
    assert network.candidate() == Candidate((terms[0], terms[2]))


def test_back_propagation_moves_a_wrong_start_and_grows_what_is_missing():
    X = np.random.default_rng(0).normal(size=(400, 2, 24)).cumsum(-1) / 3
    y = parse("always[6,14](x0 >= -0.7) and eventually[0,23](x1 >= 0.4)").holds({"x0": X[:, 0], "x1": X[:, 1]})[:, 0]
    torch.manual_seed(0)
    start = Candidate((Term(Feature(0, True, 0, 1, 21), True, -0.2),))
    task = task_of(X, y)
    learned = learn(task, start, 3, 60, np.random.default_rng(0))
    moved = {term.feature.channel: term.feature for term in learned.terms}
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
