import numpy as np
import pytest
from sklearn.linear_model import Ridge

from logicnet.cyfa import FrozenClassifier, closed_form
from logicnet.cyfa.closed_form import RidgePath, _readout
from logicnet.cyfa.scaling import FeatureScaler, compact
from logicnet.cyfa.targets import HeadTargets

SHAPES = pytest.mark.parametrize("width", [5, 60], ids=["tall", "wide"])


def problem(width, rows=40, train=30):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(rows) % 4 % 3)
    x = (rng.normal(size=(rows, width)) + np.eye(3, width)[y] + 3).astype(np.float32)
    return x.astype(float), y, RidgePath(x, HeadTargets(y, train, 3), "none")


@SHAPES
def test_ridge_and_its_held_out_scores_match_refitting(width):
    x, y, path = problem(width)
    wanted, at = np.eye(3)[y], 4
    oracle = Ridge(path.penalties[at])
    full = oracle.fit(x[:30], wanted[:30]).predict(x) - wanted[:30].mean(0)
    np.testing.assert_allclose(path.head(at, np.eye(3), np.zeros(3)).logits(x), full, atol=1e-4)
    scores = path.held_out(np.arange(30), np.arange(30, 40))[at].T
    np.testing.assert_allclose(scores[30:], full[30:], atol=1e-4)
    for row in range(30):
        rest = np.delete(np.arange(30), row)
        left_out = oracle.fit(x[rest], wanted[rest]).predict(x[[row]])[0] - wanted[rest].mean(0)
        np.testing.assert_allclose(scores[row], left_out, atol=1e-4)


@SHAPES
def test_lda_matches_the_textbook_formula(width):
    x, y, path = problem(width)
    centred = x - x[:30].mean(0)
    means = np.stack([centred[:30][y[:30] == c].mean(0) for c in range(3)])
    residuals = centred[:30] - means[y[:30]]
    directions = np.linalg.solve(residuals.T @ residuals + path.penalties[3] * np.eye(width), means.T)
    expected = centred @ directions - 0.5 * np.diag(means @ directions)
    np.testing.assert_allclose(path.head(3, *_readout(path, "lda", 3)).logits(x), expected, atol=1e-5)


@SHAPES
def test_energy_matches_an_explicit_projection(width):
    x, y, path = problem(width)
    centred = x[:30] - x[:30].mean(0)
    whitened = centred @ np.linalg.cholesky(np.linalg.inv(centred.T @ centred + path.penalties[2] * np.eye(width)))
    prototypes = np.stack([whitened[y[:30] == c].mean(0) for c in range(2)])  # the third follows from the centring
    inside = whitened @ np.linalg.qr(prototypes.T)[0]
    assert path.energy()[2] == pytest.approx(np.square(inside).sum() / np.square(whitened).sum(), rel=1e-3)


def test_single_precision_scores_match_double(monkeypatch):
    _, _, path = problem(5, rows=400, train=300)
    single = path.held_out(np.arange(300), np.arange(300, 400))
    monkeypatch.setattr(closed_form, "SINGLE_PRECISION_ROWS", np.inf)
    np.testing.assert_allclose(single, path.held_out(np.arange(300), np.arange(300, 400)), atol=1e-5)


@pytest.mark.parametrize("zeros", [0.0, 0.95])
def test_narrowing_few_rows_keeps_every_distance(zeros):
    rng = np.random.default_rng(0)
    x = compact(np.c_[np.ones((20, 3)), rng.normal(size=(20, 200)) * (rng.random((20, 200)) >= zeros)])
    whole, narrow = (FeatureScaler.fit(x, width, rng)(x) for width in (203, 50))
    assert narrow.shape == (20, 20)
    np.testing.assert_allclose(narrow @ narrow.T, whole @ whole.T, atol=1e-2)


def test_lda_is_chosen_where_ridge_hides_the_middle_class():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    x = (5.0 * y + rng.normal(size=300))[:, None]
    model = FrozenClassifier().fit(x, y)
    assert model.method_ == "lda"
    assert (model.predict(x) == y).mean() > 0.97
    assert (FrozenClassifier(method="ridge").fit(x, y).predict(x) == y).mean() < 0.8


def test_probabilities_are_near_the_true_posterior():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.25
    x = (2.0 * y + rng.normal(size=4000))[:, None]
    posterior = 1 / (1 + 3 * np.exp(2 - 2 * x[:, 0]))
    assert np.abs(FrozenClassifier().fit(x, y).predict_proba(x)[:, 1] - posterior).mean() < 0.02


def test_noise_is_not_mistaken_for_signal():
    rng = np.random.default_rng(0)
    model = FrozenClassifier().fit(rng.normal(size=(200, 500)), np.arange(200) % 2)
    assert model.fit_.accuracy < 0.62


@pytest.mark.parametrize("zeros", [0.0, 0.95])
def test_narrowing_keeps_nearly_all_that_an_exact_svd_would(zeros):
    rng = np.random.default_rng(0)
    x = compact(rng.normal(size=(200, 8)) @ rng.normal(size=(8, 100)) * (rng.random((200, 100)) >= zeros))
    whole = FeatureScaler.fit(x, 100, rng)(x)
    basis = FeatureScaler.fit(x, 20, rng).basis
    axes = basis / np.maximum(np.linalg.norm(basis, axis=0), 1.0 - zeros)
    best = np.square(np.linalg.svd(whole, compute_uv=False)[:20]).sum()
    assert 0.9 * best < np.square(whole @ axes).sum() < 1.001 * best
