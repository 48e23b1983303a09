"""`predict` and `repair` on files of any length. A chunk is in memory at a time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from logicnet.automl.answering import answer, decoder_for
from logicnet.automl.decoding import Answers
from logicnet.automl.model import RuleModel
from logicnet.errors import InputError, Intractable
from logicnet.io.chunks import Chunks
from logicnet.io.conll import conll_chunks
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format, writing
from logicnet.io.table import Table
from logicnet.io.table_writing import table_writer
from logicnet.models.answer_columns import answer_frame, read_scores, with_answers
from logicnet.models.table_network import TableNetwork
from logicnet.models.tabular import expected_columns, link_columns, table_examples
from logicnet.models.tagger import DOCUMENT
from logicnet.rules import Rules


@dataclass
class WrittenRows:
    """What was written.

    Attributes:
        rows: The rows or sentences.
        exact: Whether all inference was exact.
        changed: The rows whose answers `repair` changed.
        refusal: Why some probabilities were left empty, if any were.
    """

    rows: int = 0
    exact: bool = True
    changed: int = 0
    refusal: Intractable | None = None

    def add(self, rows: int, answers: Answers) -> None:
        """Count some rows and their answers."""
        self.rows += rows
        self.exact = self.exact and answers.exact
        self.refusal = self.refusal or answers.refusal


def table_chunks(path: PathLike, rules: Rules, features: Sequence[str] = (), width: int = 0) -> Chunks:
    """A table that has the rules' columns and `features`. `width` is how many more cells are made of each row."""
    return Chunks.read(path, [*expected_columns(rules.layout), *features], width or 2 * rules.width)


def _answer_table(
    path: PathLike,
    out: PathLike,
    rules: Rules,
    answer_rows: Callable[[Table], Answers],
    tally: WrittenRows,
    features: Sequence[str] = (),
    drop: Collection[str] = (),
) -> None:
    def work(table: Table) -> list[np.ndarray]:
        found = answer_rows(table)
        tally.add(len(table), found)
        return [found.assignments.numpy(), found.probabilities.numpy()]

    with table_writer(out) as write:
        chunks = table_chunks(path, rules, features)
        for table, found in chunks.map(work, link_columns(chunks.header, rules.layout)):
            write(with_answers(table, answer_frame(rules.layout, *map(torch.from_numpy, found)), drop))


def predict_file(model: RuleModel, path: PathLike, out: PathLike, projected: bool = True) -> WrittenRows:
    """Write a file again with a model's answers, whole or not at all.

    Args:
        model: A model for tables, or a tagger.
        path: The rows or sentences to answer.
        out: The file to write. Its extension picks the format.
        projected: If False, the answers are the network's own, which may break rules.
    """
    network = model.network
    if not isinstance(network, TableNetwork):
        return _tag_file(model, path, out, projected)

    def answer_rows(table: Table) -> Answers:
        return model.answer(network.examples(table, "ignored"), projected)

    tally = WrittenRows()
    _answer_table(path, out, model.rules, answer_rows, tally, network.features.names)
    return tally


def _tag_file(model: RuleModel, path: PathLike, out: PathLike, projected: bool) -> WrittenRows:
    as_json = file_format(out) in (".jsonl", ".ndjson")
    if not as_json and file_format(out) in (".csv", *TABLE_FORMATS):
        raise InputError(f"{out}: a tagger writes CoNLL or JSON Lines.", hint="Name a .conll or a .jsonl file.")
    names = [str(value) for value in model.rules.layout.outputs[0].values]
    tally = WrittenRows()
    with writing(out) as stream:
        for corpus in conll_chunks(path, tagged=None, together=sentences_together(model.rules)):
            found = model.answer(model.network.examples(corpus, "ignored"), projected, parts=["assignments"])
            tags = [names[position] for position in found.assignments[:, 0].tolist()]
            stream.write(corpus.records_with_tags(tags) if as_json else corpus.with_tags(tags))
            tally.add(len(corpus), found)
    return tally


def sentences_together(rules: Rules) -> int:
    """How many sentences of a document must be in one chunk, for the rules' links."""
    return DOCUMENT if rules.layout.of_kind("link") else 1


def repair_file(
    rules: Rules, path: PathLike, out: PathLike, logits: bool = False, strength: float = 1.0
) -> WrittenRows:
    """Write a table again with valid answers in place of its scores, whole or not at all.

    Args:
        rules: What the answers must obey.
        path: A table with another model's probability for each label and class value, and each number.
        out: The file to write. Its extension picks the format.
        logits: Whether the scores are logits.
        strength: Multiplies the weight of every soft rule.
    """
    layout = rules.layout
    tally = WrittenRows()
    score_columns: set[str] = set()  # known once the first chunk is read, which is before any is written
    decoder = decoder_for(rules, strength=strength)
    decoder.require_usable()

    def answer_rows(table: Table) -> Answers:
        examples = table_examples(table, layout, "ignored")
        values, columns = read_scores(table, layout, logits)
        examples.inputs["logits"] = values
        found = answer(decoder, examples, lambda batch: (batch.tensor("logits"), batch.padded_given(layout)))
        before = decoder.bare(values, ["assignments"]).assignments
        tally.changed += int((found.assignments != before).any(1).sum())
        score_columns.update(columns)
        return found

    _answer_table(path, out, rules, answer_rows, tally, drop=score_columns)
    return tally
