"""FrozenClassifier on functions, data sets, loaders and text, and scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import logicnet as ln
from logicnet.cyfa import FrozenClassifier, GraphClassifier, NodeClassifier, batches, load
from logicnet.cyfa.text import embed_texts

WORDS = ["good", "fine", "bad", "poor", "film", "a"]
TEXTS = ["a good film", "fine", "a bad film", "poor film", "good good", "a fine film", "bad", "poor poor a"] * 3
MOODS = ["glad", "glad", "sad", "sad"] * 6
FITTING_CHECKS = [
    "check_fit_score_takes_y",
    "check_estimators_overwrite_params",
    "check_dont_overwrite_parameters",
    "check_estimators_fit_returns_self",
    "check_readonly_memmap_input",
    "check_n_features_in_after_fitting",
    "check_positive_only_tag_during_fit",
]


@pytest.fixture
def rows():
    torch.manual_seed(0)
    y = torch.arange(90) % 3
    return 3 * torch.eye(3, 8)[y] + torch.randn(90, 8), y


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    """A tiny model with random weights, its tokenizer, and a folder that holds both."""
    transformers = pytest.importorskip("transformers")
    vocabulary = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    tokenizer = transformers.BertTokenizer(vocabulary)
    sizes = {"hidden_size": 24, "num_hidden_layers": 1, "intermediate_size": 8, "max_position_embeddings": 16}
    torch.manual_seed(0)
    network = transformers.BertModel(transformers.BertConfig(vocab_size=len(vocabulary), **sizes))
    folder = tmp_path_factory.mktemp("bert")
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network, tokenizer, folder


@parametrize_with_checks([FrozenClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@parametrize_with_checks(
    [NodeClassifier(), GraphClassifier()],
    legacy=False,
    expected_failed_checks=lambda _: dict.fromkeys(FITTING_CHECKS, "It fits on a matrix, with no graph."),
)
def test_scikit_learns_checks_that_need_no_matrix(estimator, check):
    check(estimator)


def test_search_over_modules_and_graphs(rows, trees):
    search = GridSearchCV(FrozenClassifier(), {"backbone": [nn.Threshold(99, 0), nn.ReLU()]}, cv=3)
    search.fit(rows[0].numpy(), rows[1].numpy())
    assert isinstance(search.best_params_["backbone"], nn.ReLU) and search.n_features_in_ == 8
    assert cross_val_score(GraphClassifier(), trees, np.arange(60) % 2, cv=3, scoring="roc_auc").min() > 0.95


def test_a_node_classifier_is_cloned_and_scored(network):
    g = network()
    model = clone(NodeClassifier("near", rounds=2)).set_params(backbone="far", random_state=np.random.RandomState(0))
    with pytest.raises(NotFittedError):
        model.predict(g.x, g.edges)
    options = model.get_params()
    assert model.fit(g.x, g.edges, g.y, g.train) is model and model.get_params() == options
    assert (model.backbone_, model.n_features_in_) == ("far", 6)
    assert model.score(g.x, g.edges, g.y, g.test) == (model.predict(g.x, g.edges) == g.y)[g.test].mean()


class Examples:
    """A data set that is no torch one, whose examples are dicts."""

    def __init__(self, x, y):
        self.x = x
        self.y = y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return {"pixels": self.x[row], "label": self.y[row]}


@pytest.mark.parametrize("on_disk", [False, True])
@pytest.mark.parametrize("backbone", [None, nn.Tanh(), np.tanh], ids=["none", "module", "function"])
def test_streams_give_what_arrays_give(rows, backbone, on_disk, monkeypatch):
    x, y = rows
    if backbone is np.tanh:
        x = x.numpy()

        def backbone(batch):
            return np.tanh(np.asarray(batch))

    expected = FrozenClassifier(backbone).fit(x, y.numpy(), val_idx=range(20)).predict_proba(x)
    if on_disk:
        monkeypatch.setattr(batches, "MEMORY_BYTES", 600)
    pairs = TensorDataset(*rows)
    forms = [
        lambda: pairs,
        lambda: DataLoader(pairs, 16, shuffle=True, drop_last=True),
        lambda: DataLoader(Examples(x, y), 7, sampler=SubsetRandomSampler(range(90))),
        lambda: Examples(x, y),
        lambda: zip(x, y.tolist(), strict=True),
    ]
    for form in forms:
        model = FrozenClassifier(backbone, batch_size=11).fit(form(), val_idx=range(20))
        np.testing.assert_allclose(model.predict_proba(form()), expected, atol=1e-4)
        assert model.score(form()) == (expected.argmax(1) == y.numpy()).mean()


def test_large_features_go_to_disk(monkeypatch):
    monkeypatch.setattr(batches, "MEMORY_BYTES", 100)
    matrix = np.arange(200, dtype=np.float32).reshape(50, 4)
    stacked = batches.stack_features(np.split(matrix, 10))
    assert isinstance(stacked, np.memmap) and np.array_equal(stacked, matrix)


def test_a_function_of_text_may_give_a_sparse_matrix(tmp_path):
    function = HashingVectorizer(n_features=500).transform
    FrozenClassifier(function, batch_size=5).fit(pd.Series(TEXTS, index=range(24, 0, -1)), MOODS).save(tmp_path / "m")
    assert load(tmp_path / "m", function).predict(["good", "poor"]).tolist() == ["glad", "sad"]
    with pytest.raises(ln.InputError, match="fitted on a function"):
        load(tmp_path / "m")


def test_text_is_the_mean_of_its_tokens_and_the_folder_holds_the_encoder(bert, tmp_path):
    network, tokenizer, folder = bert
    with torch.no_grad():
        hidden = [network.eval()(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    means = torch.stack([tokens[1:-1].mean(0) for tokens in hidden])
    expected = FrozenClassifier(nn.Identity()).fit(means, MOODS).predict_proba(means)
    loader = DataLoader(list(zip(TEXTS, MOODS, strict=True)), 5, shuffle=True)
    models = [
        FrozenClassifier(str(folder)).fit(TEXTS, MOODS),
        FrozenClassifier(folder).fit(pd.DataFrame({"review": TEXTS}), MOODS),
        FrozenClassifier(network.train(), tokenizer=tokenizer).fit(loader),
        FrozenClassifier(type(network).from_pretrained(folder)).fit(np.array(TEXTS), MOODS),
    ]
    models[2].save(tmp_path / "model")
    models.append(load(tmp_path / "model"))
    models.append(clone(models[-1]).fit(TEXTS, MOODS))
    for model in models:
        np.testing.assert_allclose(model.predict_proba(TEXTS), expected, atol=1e-3)
    assert network.training
    # The endings lie past the model's 16 positions.
    empty, good, bad = embed_texts(models[0].module_, ["", "a " * 20 + "good", "a " * 20 + "bad"])
    assert not empty.any() and np.abs(good - bad).max() > 0.01
    with pytest.raises(ln.InputError, match="x holds None"):
        models[0].predict(["good", None])
    with pytest.raises(ln.InputError, match="Pass one as tokenizer="):
        FrozenClassifier(network).fit(TEXTS, MOODS)


@pytest.mark.parametrize("name", ["BertForMaskedLM", "T5EncoderModel", "T5ForConditionalGeneration"])
def test_a_model_with_other_parts_than_the_plain_one_opens_again(bert, name, tmp_path):
    import transformers

    network, tokenizer, _ = bert
    t5 = transformers.T5Config(vocab_size=11, d_model=24, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    torch.manual_seed(0)
    backbone = getattr(transformers, name)(t5 if name.startswith("T5") else network.config)
    model = FrozenClassifier(backbone, tokenizer=tokenizer).fit(TEXTS, MOODS)
    model.save(tmp_path / "model")
    assert model.predict(TEXTS).tolist() == MOODS
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(TEXTS), model.predict_proba(TEXTS), atol=1e-5)


def test_padding_of_token_ids_changes_nothing(bert):
    network, tokenizer, _ = bert
    short, long = (tokenizer(TEXTS, padding="max_length", max_length=most, return_tensors="pt") for most in (5, 9))
    model = FrozenClassifier(network).fit(short, MOODS)
    assert model.predict(long).tolist() == MOODS
    np.testing.assert_allclose(model.predict_proba(long), model.predict_proba(short), atol=1e-3)


def test_bad_rows(rows):
    x, y = rows
    drawn = DataLoader(TensorDataset(x, y), 30, sampler=WeightedRandomSampler(torch.ones(90), 90))
    model = FrozenClassifier().fit(drawn)
    faults = {
        "cannot be matched by position": lambda: model.predict(drawn),
        "read only once": lambda: model.predict(iter([])),
        "no labels": lambda: FrozenClassifier().fit(TensorDataset(x)),
        r"or iter\(x\)": lambda: FrozenClassifier().fit(list(zip(x, y, strict=True))),
        "needs a backbone": lambda: FrozenClassifier().fit(TEXTS, MOODS),
        "a row of features for each": lambda: FrozenClassifier(lambda batch: batch[:1]).fit(x, y),
        "for one batch": lambda: FrozenClassifier(lambda batch: np.eye(len(batch)), batch_size=50).fit(x, y),
        "Put it in a list": lambda: FrozenClassifier(len).fit("one text", ["glad"]),
    }
    for message, call in faults.items():
        with pytest.raises(ln.InputError, match=message):
            call()
