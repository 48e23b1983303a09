"""`predict` and `repair` on files of any length. A chunk is in memory at a time."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch

from logicnet.automl.answering import answer, decoder_for
from logicnet.automl.decoding import Answers
from logicnet.automl.drafts.table_rules import RuleRequest, rules_for_tables
from logicnet.automl.label_checks import undecided_rules
from logicnet.automl.model import RuleModel
from logicnet.errors import InputError, Intractable
from logicnet.io.chunks import Chunks
from logicnet.io.conll import conll_chunks
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format, writing
from logicnet.io.table import Table
from logicnet.io.table_writing import require_room, table_writer
from logicnet.io.target_format import TargetFormat
from logicnet.language.layout import Layout
from logicnet.models.answer_columns import answer_frame, read_scores, with_answers
from logicnet.models.drift import ColumnChange, Drift
from logicnet.models.sentence_fields import row_answers
from logicnet.models.table_network import TableNetwork
from logicnet.models.tabular import expected_columns, link_columns, table_examples
from logicnet.models.tagger import DOCUMENT
from logicnet.models.tags import tag_names, tag_position
from logicnet.rules import Rules


@dataclass
class WrittenRows:
    """What was written.

    Attributes:
        rows: The rows or sentences.
        exact: Whether all inference was exact.
        changed: The rows whose answers `repair` changed.
        undecided: The rows in which a missing value left a rule undecided.
        refusal: Why some probabilities were left empty, if any were.
        changed_columns: The features that differ much from those of training.
    """

    rows: int = 0
    exact: bool = True
    changed: int = 0
    undecided: int = 0
    refusal: Intractable | None = None
    changed_columns: list[ColumnChange] = field(default_factory=list)

    def add(self, rows: int, answers: Answers) -> None:
        """Count some rows and their answers."""
        self.rows += rows
        self.exact = self.exact and answers.exact
        self.refusal = self.refusal or answers.refusal


def _answer_table(
    chunks: Chunks,
    write: Callable[[pd.DataFrame], None],
    layout: Layout,
    answer_rows: Callable[[Table], Answers],
    tally: WrittenRows,
    spelling: TargetFormat,
    drop: Collection[str] = (),
) -> None:
    def work(table: Table) -> list[np.ndarray]:
        found = answer_rows(table)
        tally.add(len(table), found)
        return [found.assignments.numpy(), found.probabilities.numpy()]

    for table, (assignments, probabilities) in chunks.map(work, link_columns(chunks.header, layout)):
        answers = answer_frame(layout, torch.from_numpy(assignments), torch.from_numpy(probabilities), spelling)
        write(with_answers(table, answers, layout, spelling, drop))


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

    layout = model.rules.layout
    features = network.features
    drift = Drift(features)

    def answer_rows(table: Table) -> Answers:
        examples = network.examples(table, "ignored")
        drift.add(table, examples.tensor("raw").numpy())
        found = model.answer(examples, projected)
        tally.undecided += int(undecided_rules(model.rules, examples, network, found.assignments).any(1).sum())
        return found

    tally = WrittenRows()
    with table_writer(out) as write:
        chunks = Chunks.read(path, [*expected_columns(layout), *features.names], 2 * layout.width)
        require_room(out, *chunks.shape)
        _answer_table(chunks, write, layout, answer_rows, tally, features.targets)
    tally.changed_columns = drift.changes()
    return tally


def _tag_file(model: RuleModel, path: PathLike, out: PathLike, projected: bool) -> WrittenRows:
    as_json = file_format(out) in (".jsonl", ".ndjson")
    if not as_json and file_format(out) in (".csv", *TABLE_FORMATS):
        raise InputError(f"{out}: a tagger writes CoNLL or JSON Lines.", hint="Name a .conll or a .jsonl file.")
    layout = model.rules.layout
    names = tag_names(layout)
    tally = WrittenRows()
    with writing(out) as stream:
        for corpus in conll_chunks(path, tagged=None, together=sentences_together(model.rules)):
            found = model.answer(model.network.examples(corpus, "ignored"), projected, parts=["assignments"])
            tags = [names[position] for position in found.assignments[:, tag_position(layout)].tolist()]
            answers = row_answers(layout, found.assignments, [len(sentence.words) for sentence in corpus.sentences])
            stream.write(corpus.records_with_tags(tags, answers) if as_json else corpus.with_tags(tags, answers))
            tally.add(len(corpus), found)
    return tally


def sentences_together(rules: Rules) -> int:
    """How many sentences of a document must be in one chunk, for the rules' links."""
    return DOCUMENT if rules.layout.of_kind("link") else 1


def repair_file(
    request: RuleRequest, path: PathLike, out: PathLike, logits: bool = False, strength: float = 1.0
) -> WrittenRows:
    """Write a table again with valid answers in place of its scores, whole or not at all.

    Args:
        request: The rules that the answers must obey.
        path: A table with another model's probability for each label and class value, and each number.
        out: The file to write. Its extension picks the format.
        logits: Whether the scores are logits.
        strength: Multiplies the weight of every soft rule.
    """
    with table_writer(out) as write:
        chunks = Chunks.read(path, request.columns, 2 * request.width)
        require_room(out, *chunks.shape)
        rules, _ = rules_for_tables(request, [next(iter(chunks))], has_targets=False)
        if not rules.layout.outputs:
            raise InputError(f"{request.path}: declares only givens, so there is nothing to repair.")
        return _repair(rules, chunks, write, logits, strength)


def _repair(
    rules: Rules, chunks: Chunks, write: Callable[[pd.DataFrame], None], logits: bool, strength: float
) -> WrittenRows:
    layout = rules.layout
    tally = WrittenRows()
    score_columns: set[str] = set()  # known once the first chunk is read, which is before any is written
    decoder = decoder_for(rules, strength=strength, calibrated=True)
    decoder.require_usable()

    def answer_rows(table: Table) -> Answers:
        examples = table_examples(table, layout, "ignored")
        values, columns = read_scores(table, layout, logits)
        examples.inputs["logits"] = values
        found = answer(decoder, examples, lambda batch: (batch.tensor("logits"), batch.padded_given(layout)))
        before = decoder.bare(values, ["assignments"]).assignments
        tally.changed += int((found.assignments != before).any(1).sum())
        tally.undecided += int(undecided_rules(rules, examples, answers=found.assignments).any(1).sum())
        score_columns.update(columns)
        return found

    _answer_table(chunks, write, layout, answer_rows, tally, TargetFormat(), drop=score_columns)
    return tally
