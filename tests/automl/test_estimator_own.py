"""Rules on top of a user's estimator, against that estimator alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler
from sklearn.svm import LinearSVC

import logicnet as ln

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FLOOR = "label approved\ngiven income\nfloor: income < 30000 -> not approved"
ANIMALS = "label bird, animal\nbird -> animal"


class Untagged:
    """Has scikit-learn's methods, and none of its base classes."""

    def get_params(self, deep=True):
        return {}

    def fit(self, X, y):
        self.inner = GaussianNB().fit(X, y)
        self.predict_proba = self.inner.predict_proba
        return self

    def predict(self, X):
        return self.inner.predict(X)


CLASSIFIERS = [
    Untagged(),
    LogisticRegression(),
    LogisticRegression(class_weight={"a": 5, "b": 1, "c": 1}),
    RandomForestClassifier(5, min_samples_leaf=7, random_state=0),
    LinearSVC(),
    VotingClassifier([("bayes", GaussianNB())]),  # which has only predict
    GridSearchCV(RidgeClassifier(), {"alpha": [1, 2]}, cv=2),
]


@pytest.fixture(scope="module")
def loans():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"income": random.uniform(10_000, 90_000, 300), "score": random.normal(size=300)})
    return X, ((X["income"] >= 30_000) & (X["score"] > -0.5)).astype(int).rename("approved")


@pytest.fixture(scope="module")
def animals():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    bird = X[:, 0] + random.normal(size=200) > 0.5
    return X, np.stack([bird, bird | (X[:, 1] > 1)], 1).astype(int)


def scaled(classifier=None):
    return make_pipeline(StandardScaler().set_output(transform="pandas"), classifier or LogisticRegression())


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda estimator: type(estimator).__name__)
def test_answers_change_only_where_a_rule_is_broken(animals, estimator):
    X, _ = animals
    y = np.array(["b", "c", "a"])[np.digitize(X[:, 0] + X[:, 2] / 3, [-0.5, 0.5])]
    flagged = np.arange(200) % 2
    alone = clone(estimator).fit(X, y).predict(X)
    model = ln.RuleClassifier("class y: c, b, a\ngiven g\ng -> y != a", estimator=estimator)
    answers = model.fit(X, y, {"g": flagged * (y != "a")}).predict(X, {"g": flagged})
    broken = (alone == "a") & (flagged == 1)
    assert broken.any() and (answers[~broken] == alone[~broken]).all() and "a" not in answers[broken]
    assert not hasattr(estimator, "classes_") and len(model.estimators_) == 1


def test_hard_rules_read_the_raw_values_of_a_pipeline(loans):
    X, y = loans
    model = ln.RuleClassifier(FLOOR, estimator=scaled()).fit(X, y)
    new = pd.DataFrame({"score": 3.0, "note": "x", "income": [29_999, 30_000]})
    alone = scaled().fit(X, y).predict_proba(new[X.columns])
    assert alone[0, 1] > 0.9 and model.predict(new).tolist() == [0, 1]
    np.testing.assert_allclose(model.predict_proba(new), [[1, 0], alone[1]], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler(), MaxAbsScaler()], ids=str)
def test_a_scaler_in_front_of_the_rules_is_refused(loans, scaler):
    X, y = loans
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), ln.RuleClassifier(FLOOR, estimator=GaussianNB()))
    with pytest.raises(ln.InputError, match='read "income", which a scaler has changed'):
        pipeline.fit(X, y)
    raw = X[["income"]]
    answers = pipeline.fit(X, y, ruleclassifier__given=raw).predict(X, given=raw)
    assert answers.any() and not answers[X["income"] < 30_000].any()


def test_a_share_that_runs_from_0_to_1_is_not_taken_for_scaled(loans):
    X, y = loans
    X = X.assign(risk=np.linspace(0, 1, 300))
    model = ln.RuleClassifier("label approved; given risk, income; risk > 0.9 and income < 9 -> not approved")
    assert model.set_params(estimator=scaled()).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize(
    ("estimator", "copies"),
    [
        (scaled(), 2),
        (RandomForestClassifier(5, random_state=0), 1),
        (MultiOutputClassifier(LogisticRegression()), 1),
        (make_pipeline(StandardScaler(), ClassifierChain(LogisticRegression())), 1),
        (OneVsRestClassifier(LinearSVC()), 1),
    ],
    ids=["each", "forest", "multi", "chain", "margins"],
)
@pytest.mark.parametrize("gaps", [False, True])
def test_several_labels(animals, estimator, copies, gaps):
    X, Y = animals
    y = np.where(gaps & (np.arange(200) % 5 == 0)[:, None] & [True, False], np.nan, Y)
    model = ln.RuleClassifier(ANIMALS, estimator=estimator).fit(X, y)
    shares = model.predict_proba(3 * X)
    bird, animal = model.predict(3 * X).T
    assert (bird <= animal).all() and (shares[:, 0] <= shares[:, 1] + 1e-6).all() and model.score(X, Y) > 0.6
    assert gaps or len(model.estimators_) == copies


def test_probabilities_that_agree_with_the_rules_are_left_alone(animals):
    X, Y = animals
    alone = np.stack([LogisticRegression().fit(X, y).predict_proba(3 * X)[:, 1] for y in Y.T], 1)
    shares = ln.RuleClassifier(ANIMALS, estimator=LogisticRegression()).fit(X, Y).predict_proba(3 * X)
    agree = alone[:, 0] <= alone[:, 1]
    assert 0 < agree.mean() < 1
    np.testing.assert_allclose(shares[agree], alone[agree], atol=1e-6)


def test_values_and_labels_that_training_never_saw(animals):
    X, Y = animals
    rules = "label bird, fish\nclass size: small, large, huge\ngiven g\ng -> size = huge and fish"
    y = pd.DataFrame({"bird": Y[:, 0], "fish": 0, "size": np.where(Y[:, 1], "large", "small")})
    model = ln.RuleClassifier(rules, estimator=LogisticRegression()).fit(X, y, {"g": np.zeros(200)})
    assert model.predict(X[:1], {"g": [1]})[0, 1:].tolist() == [1, "huge"]
    assert model.predict_proba(X, {"g": np.zeros(200)})[:, [1, 4]].max() < 1e-6


def test_an_estimators_own_threshold_is_kept(loans):
    X, y = loans
    eager = scaled(FixedThresholdClassifier(LogisticRegression(), threshold=0.1))
    model = ln.RuleClassifier(FLOOR, estimator=eager).fit(X, y)
    alone = eager.fit(X, y).predict(X)
    allowed = X["income"] >= 30_000
    assert (model.predict(X) == alone * allowed).all() and (alone != eager.predict_proba(X).argmax(1))[allowed].any()
    np.testing.assert_allclose(model.predict_proba(X)[allowed], eager.predict_proba(X)[allowed], atol=1e-6)


def test_a_frozen_estimator_is_not_trained_again(loans):
    X, y = loans
    trained = scaled().fit(X, y.map({0: "refuse", 1: "grant"}))
    rules = "class decision: refuse, grant\ngiven income\nincome < 30000 -> decision = refuse"
    model = ln.RuleClassifier(rules, estimator=FrozenEstimator(trained)).fit(X[:2], ["refuse", "refuse"])
    np.testing.assert_array_equal(model.predict(X), np.where(X["income"] < 30_000, "refuse", trained.predict(X)))


def test_a_regressor_is_kept_within_bounds(animals):
    X, _ = animals
    y = np.maximum(X[:, 0], 0)
    answers = ln.RuleClassifier("number y\ny >= 0", estimator=LinearRegression()).fit(X, y).predict(X)
    np.testing.assert_allclose(answers, LinearRegression().fit(X, y).predict(X).clip(0), atol=1e-6)


@pytest.mark.parametrize("routed", [False, True])
def test_weights_reach_the_last_step_as_they_are(loans, routed):
    X, y = loans
    weights = np.where(y, 1, 7)
    alone = scaled().fit(X, y, logisticregression__sample_weight=weights).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=routed):
        pipeline = scaled()
        if routed:
            pipeline[0].set_fit_request(sample_weight=False)
            pipeline[1].set_fit_request(sample_weight=True)
        model = ln.RuleClassifier(estimator=pipeline).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.predict_proba(X), alone, atol=1e-6)
    assert model.score(X, y, sample_weight=weights) == pytest.approx(np.average(alone.argmax(1) == y, weights=weights))


def test_a_false_soft_rule_is_dropped_and_a_false_hard_one_shows_its_cost(loans):
    X, y = loans
    false = "label approved\ngiven score\nwrong{}: score > 0 -> not approved"
    with pytest.warns(UserWarning, match='contradict "wrong"'):
        soft = ln.RuleClassifier(false.format(" @ 9"), estimator=scaled()).fit(X, y)
    assert (soft.predict(X) == scaled().fit(X, y).predict(X)).all()
    with pytest.warns(UserWarning, match='break a hard rule: "wrong"'):
        hard = ln.RuleClassifier(false.format(""), estimator=scaled(), metric="accuracy").fit(X, y)
    without, with_rules = (variant["valid"]["accuracy"] for variant in hard.summary_["variants"])
    assert without > with_rules + 0.15


def test_a_metric_moves_the_threshold_of_a_rare_class():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 2))
    y = X[:, 0] + random.normal(size=3000) > 2.4
    usual, tuned = (ln.RuleClassifier(estimator=LogisticRegression(), metric=name) for name in (None, "f1"))
    assert tuned.fit(X, y).predict(X)[y].mean() > usual.fit(X, y).predict(X)[y].mean() + 0.1


def test_typed_givens_beside_a_column_transformer():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=80), "country": pd.Categorical(random.choice(["DE", "FR"], 80))})
    X = X.assign(note="fine", signup=pd.Timestamp("2024-01-01"), income=50.0)
    rules = """label ok
        given country: DE, FR, US
        given note: text
        given signup: date
        given income?
        country = US -> not ok
        contains(note, "fraud") -> not ok
        signup < date("2020-01-01") -> not ok
        missing(income) -> not ok"""
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["country"]), ("passthrough", ["x"]))
    model = ln.RuleClassifier(rules, estimator=make_pipeline(columns, LogisticRegression())).fit(X, X["x"] > 0)
    changes = [{}, {"country": "US"}, {"note": "Fraud!"}, {"signup": pd.Timestamp("2019-12-31")}, {"income": None}]
    new = pd.DataFrame([X.iloc[0].to_dict() | {"x": 3.0} | change for change in changes])
    assert model.predict(new).tolist() == [1, 0, 0, 0, 0]


def test_ignored_columns_reach_only_the_rules(loans):
    X, y = loans
    model = ln.RuleClassifier(FLOOR, estimator=LogisticRegression(), ignore="income", group="shop")
    model.fit(X.assign(shop=np.arange(300) % 20), y)
    assert model.estimators_[0].feature_names_in_.tolist() == ["score"] and (model.predict(X) == y).mean() > 0.85


def test_rows_as_dicts():
    rows = [{"a": 1}, {"b": 1}, {"a": 2, "c": 1}, {"b": 2}]
    model = ln.RuleClassifier(estimator=make_pipeline(DictVectorizer(), LogisticRegression())).fit(rows, [1, 0, 1, 0])
    assert model.predict([{"a": 3}]).tolist() == [1]


@pytest.mark.parametrize("labelled", [0, 10])
def test_a_text_pipeline_learns_from_rules_what_no_rule_covers(labelled):
    random = np.random.default_rng(0)
    spam = np.arange(300) % 2
    words = [["lunch", "meeting", "desk", "monday", "notes"], ["prize", "cash", "free", "claim", "offer"]]
    texts = [" ".join(random.choice([*words[kind], "the", "a", "you"], 5)) for kind in spam]
    rules = (
        'label spam\ngiven text: text\n@ 1: contains(text, "prize") -> spam\n@ 1: contains(text, "lunch") -> not spam'
    )
    model = ln.RuleClassifier(rules, estimator=make_pipeline(TfidfVectorizer(), LogisticRegression()))
    model.fit(texts, np.where(np.arange(300) < labelled, spam, -1) if labelled else None)
    assert model.predict(["claim free cash", "monday meeting notes"]).tolist() == [1, 0]
    assert model.summary_["weak"]["labelled_rows"] == labelled


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": LogisticRegression}, "should be a scikit-learn estimator"),
        ({"estimator": "forest"}, "should be a scikit-learn estimator"),
        ({"estimator": LinearRegression()}, "should be a classifier"),
        ({"estimator": KNeighborsClassifier()}, "KNeighborsClassifier takes no `sample_weight`"),
        ({"estimator": GaussianNB(), "epochs": 3}, "`epochs` is for the default models"),
        ({"estimator": GaussianNB(), "weights": "local"}, 'weights="local" is for the default models'),
    ],
)
def test_what_cannot_be_used_is_named(loans, parameters, message):
    with pytest.raises(ln.InputError, match=message):
        ln.RuleClassifier(FLOOR, **parameters).fit(*loans, sample_weight=np.ones(300))


def test_it_is_not_saved_as_a_folder(loans, tmp_path):
    with pytest.raises(ln.InputError, match="joblib"):
        ln.RuleClassifier(FLOOR, estimator=scaled()).fit(*loans).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
