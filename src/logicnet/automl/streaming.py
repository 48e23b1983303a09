"""`predict` and `repair` on files of any length. A chunk is in memory at a time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from logicnet.automl.model import Answers, RuleModel, answer
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import InputError
from logicnet.io.chunks import Chunks
from logicnet.io.conll import conll_chunks
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format, writing
from logicnet.io.table import Table
from logicnet.io.table_files import table_writer
from logicnet.models.networks import TableNetwork
from logicnet.models.tabular import (
    answer_frame,
    expected_columns,
    link_columns,
    read_scores,
    table_examples,
    with_answers,
)
from logicnet.models.tagger import DOCUMENT
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of


@dataclass
class Tally:
    """The rows or sentences written, whether all inference was exact, and the rows that `repair` changed."""

    rows: int = 0
    exact: bool = True
    changed: int = 0


def table_chunks(path: PathLike, rules: Rules, features: Sequence[str] = (), width: int = 0) -> Chunks:
    """A table that has the rules' columns and `features`. `width` is how many more cells are made of each row."""
    return Chunks.read(path, [*expected_columns(rules.layout), *features], width or 2 * rules.width)


def _answer_table(
    path: PathLike,
    out: PathLike,
    rules: Rules,
    answer_rows: Callable[[Table], Answers],
    tally: Tally,
    features: Sequence[str] = (),
    drop: Collection[str] = (),
) -> None:
    def work(table: Table) -> list[np.ndarray]:
        found = answer_rows(table)
        tally.rows, tally.exact = tally.rows + len(table), tally.exact and found.exact
        return [found.assignments.numpy(), found.probabilities.numpy()]

    with table_writer(out) as write:
        chunks = table_chunks(path, rules, features)
        for table, found in chunks.map(work, link_columns(chunks.header, rules.layout)):
            write(with_answers(table, answer_frame(rules.layout, *map(torch.from_numpy, found)), drop))


def predict_file(model: RuleModel, path: PathLike, out: PathLike, projected: bool = True) -> Tally:
    """Write the file again with the model's answers, whole or not at all."""
    network, tally = model.network, Tally()
    if isinstance(network, TableNetwork):

        def answer_rows(table: Table) -> Answers:
            return model.answer(network.examples(table, None), projected)

        _answer_table(path, out, model.rules, answer_rows, tally, network.features.names)
        return tally
    return _tag_file(model, path, out, projected)


def _tag_file(model: RuleModel, path: PathLike, out: PathLike, projected: bool) -> Tally:
    as_json = file_format(out) in (".jsonl", ".ndjson")
    if not as_json and file_format(out) in (".csv", *TABLE_FORMATS):
        raise InputError(f"{out}: a tagger writes CoNLL or JSON Lines.", hint="Name a .conll or a .jsonl file.")
    names = [str(value) for value in model.rules.layout.outputs[0].values]
    tally = Tally()
    with writing(out) as stream:
        for corpus in conll_chunks(path, tagged=None, together=sentences_together(model.rules)):
            found = model.answer(model.network.examples(corpus, None), projected, parts=("assignments",))
            tags = [names[position] for position in found.assignments[:, 0].tolist()]
            stream.write(corpus.records_with_tags(tags) if as_json else corpus.with_tags(tags))
            tally.rows += len(corpus)
            tally.exact = tally.exact and found.exact
    return tally


def sentences_together(rules: Rules) -> int:
    """How many sentences of a document must be in one chunk, for the rules' links."""
    return DOCUMENT if rules.layout.of_kind("link") else 1


def repair_file(rules: Rules, path: PathLike, out: PathLike, logits: bool = False, strength: float = 1.0) -> Tally:
    """Write the file again with valid answers in place of its scores, whole or not at all."""
    layout, tally, used = rules.layout, Tally(), set[str]()
    if amounts := amounts_of(rules):
        amounts.require_linear()

    def answer_rows(table: Table) -> Answers:
        examples = table_examples(table, layout, None)
        values, columns = read_scores(table, layout, logits)
        examples.inputs["logits"] = values
        found = answer(rules, examples, lambda batch: (batch.inputs["logits"], batch.padded_given(layout)), strength)  # type: ignore[arg-type, return-value]
        before = amounts.bare(values)[0] if amounts else layout_index_of(layout).argmax(values, 0)
        tally.changed += int((found.assignments != before).any(1).sum())
        used.update(columns)
        return found

    _answer_table(path, out, rules, answer_rows, tally, drop=used)
    return tally
