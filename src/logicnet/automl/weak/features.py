"""The features on which the label model's probe trains: sparse and cheap, whatever network the student is."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from scipy import sparse

from logicnet.automl.splits import Source
from logicnet.io.conll import Corpus
from logicnet.io.features import feature_column
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset, in_order
from logicnet.models.networks import BaseNetwork
from logicnet.models.table_network import TableNetwork
from logicnet.models.text_encoders import BagOfNgrams, PooledEncoder, build_text_encoder
from logicnet.weights.unlabelled.features import Matrix

STEPS = 7  # thresholds of a number
MOST_STEPPED = 64  # numeric columns; more than that are an embedding or counts, and are read as they are
MOST_STEPPED_CELLS = 5_000_000
EMBEDDED_AT_ONCE = 64

# The files that a dataset's rows came from, each with the indices of the rows that were taken from it.
Origins = Sequence[tuple[Source, Sequence[int]]]


def probe_features(
    network: BaseNetwork, examples: Dataset, origins: Origins, device: torch.device
) -> tuple[Matrix, ...]:
    """Matrices with a row for each row or token of `examples`. A pretrained encoder adds its frozen embeddings."""
    if not isinstance(network, TableNetwork):
        corpora = [(source, rows) for source, rows in origins if isinstance(source, Corpus)]
        return (_token_windows([corpus.sentences[row].words for corpus, rows in corpora for row in rows]),)
    matrices: list[Matrix] = []
    for position, (name, encoder) in enumerate(zip(network.features.texts, network.text_encoders, strict=True)):
        prepared = examples.inputs[f"text {position}"]
        assert isinstance(prepared, list)
        if isinstance(encoder, BagOfNgrams):
            matrices.append(_tf_idf(encoder, prepared))
            continue
        texts = list(_texts(name, origins))
        bag = build_text_encoder(texts, 1)
        assert isinstance(bag, BagOfNgrams)
        matrices.append(_tf_idf(bag, [bag.prepare(text) for text in texts]))
        if isinstance(encoder, PooledEncoder):
            matrices.append(_embeddings(encoder, prepared, examples, device))
    return (*matrices, *_columns(network, examples))


def _texts(name: str, origins: Origins) -> Iterator[str]:
    for table, rows in origins:
        assert isinstance(table, Table)
        texts = list(table.raw_text(feature_column(table, name)))
        yield from (texts[row] for row in rows)


def _tf_idf(bag: BagOfNgrams, prepared: Sequence[list[int]]) -> sparse.csr_matrix:
    """What the bag itself reads: each word or pair by its rarity, in rows of length 1."""
    lengths = np.fromiter(map(len, prepared), np.int64, len(prepared))
    ids = np.fromiter(chain.from_iterable(prepared), np.int32, lengths.sum())
    values = bag.rarity.numpy()[ids]
    rows = np.repeat(np.arange(len(prepared), dtype=np.int32), lengths)
    values /= np.sqrt(np.bincount(rows, np.square(values), len(prepared)), dtype=np.float32)[rows]
    return sparse.csr_matrix((values, ids, np.r_[0, lengths.cumsum()]), (len(prepared), max(len(bag.ids), 1)))


@torch.no_grad()
def _embeddings(encoder: PooledEncoder, prepared: list, examples: Dataset, device: torch.device) -> np.ndarray:
    was_training = encoder.training
    encoder.to(device).eval()
    batches = examples.batches(EMBEDDED_AT_ONCE)
    vectors = [encoder([prepared[row] for row in rows.tolist()]).float().cpu() for rows in batches]
    encoder.cpu().train(was_training)
    return in_order(batches, vectors).numpy()


def _columns(network: TableNetwork, examples: Dataset) -> list[Matrix]:
    """A number as a flag for each threshold that it passes, and a category as a flag for each level.

    Beside a text, the columns that the rules read are left out. The probe would only learn the rules back from them.
    """
    features = network.features
    read_by_rules = set(network.layout.givens) if features.texts else set()
    names = [*(number.name for number in features.numbers), *features.categories]
    kept = np.array([name not in read_by_rules for name in names], bool)
    raw = examples.tensor("raw").numpy()
    numbers = raw[:, : len(features.numbers)][:, kept[: len(features.numbers)]]
    levels = examples.tensor("categories").numpy()[:, kept[len(features.numbers) :]]
    matrices: list[Matrix] = []
    flags: list[sparse.csr_matrix] = []
    if numbers.shape[1] > MOST_STEPPED or numbers.size > MOST_STEPPED_CELLS:
        matrices.append(examples.tensor("numbers").numpy())
    else:
        flags += map(_steps, numbers.T)
    if levels.size:
        starts = np.arange(len(levels) + 1) * levels.shape[1]
        flags.append(sparse.csr_matrix((np.ones(levels.size, np.float32), levels.ravel(), starts)))
    if flags:
        matrices.append(sparse.hstack(flags, "csr"))
    return matrices


def _steps(values: np.ndarray) -> sparse.csr_matrix:
    known = values[~np.isnan(values)]
    thresholds = np.unique(np.quantile(known, np.linspace(0, 1, STEPS + 2)[1:-1])) if len(known) else known
    # Half a unit each, so that a number weighs about as much as a category.
    return sparse.csr_matrix(np.c_[values[:, None] > thresholds, np.isnan(values)] / np.float32(2), dtype=np.float32)


def _token_windows(sentences: Sequence[Sequence[str]]) -> sparse.csr_matrix:
    """For each token: itself, its ending and its shape, and the words and shapes beside it."""
    ids: dict[tuple[str, str], int] = {}
    found = []
    for sentence in sentences:
        words = ["", *(word.lower() for word in sentence), ""]
        shapes = ["", *map(_shape, sentence), ""]
        for at in range(1, len(sentence) + 1):
            clues = {
                "word": words[at],
                "ending": words[at][-3:],
                "shape": shapes[at],
                "word before": words[at - 1],
                "word after": words[at + 1],
                "shapes": " ".join(shapes[at - 1 : at + 2]),
            }
            found.append([ids.setdefault(clue, len(ids)) for clue in clues.items()])
    columns = np.array(found)
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return sparse.csr_matrix((np.ones(columns.size, np.float32), columns.ravel(), starts))


def _shape(word: str) -> str:
    if any(letter.isdigit() for letter in word):
        return "number"
    if word.isupper():
        return "upper"
    if word[:1].isupper():
        return "capital"
    return "lower" if word[:1].isalpha() else "mark"
