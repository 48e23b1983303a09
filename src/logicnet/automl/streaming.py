"""`predict`, `check` and `repair` on files of any length. A chunk is in memory at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from logicnet.automl.label_checks import broken_rules
from logicnet.automl.loading import rules_for, rules_with_scheme
from logicnet.automl.model import Answers, RuleModel, answer
from logicnet.automl.numeric_outputs import amounts_of
from logicnet.errors import InputError
from logicnet.io.chunks import Chunks
from logicnet.io.conll import Corpus, conll_chunks
from logicnet.io.files import TABLE_FORMATS, PathLike, file_format, writing
from logicnet.io.lines import Lines, rereadable
from logicnet.io.table import Table
from logicnet.io.table_files import table_writer
from logicnet.language.presets import scheme_name
from logicnet.models.networks import TableNetwork
from logicnet.models.tabular import (
    answer_frame,
    expected_columns,
    link_columns,
    read_scores,
    table_examples,
    with_answers,
)
from logicnet.models.tagger import DOCUMENT, corpus_examples
from logicnet.models.tags import in_scheme
from logicnet.rules import Rules
from logicnet.tensors.layout_index import layout_index_of


@dataclass
class Tally:
    """The rows or sentences written, whether all inference was exact, and the rows that `repair` changed."""

    rows: int = 0
    exact: bool = True
    changed: int = 0


@dataclass(frozen=True)
class Verdicts:
    """For some rows, their line numbers and `broken` [rows, rules]. `place` is as in "data.csv, line"."""

    place: str
    lines: np.ndarray
    broken: np.ndarray


def _chunks(path: PathLike, rules: Rules, features: Sequence[str] = (), width: int = 0) -> Chunks:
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
        chunks = _chunks(path, rules, features)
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
    if file_format(out) in (".csv", *TABLE_FORMATS):
        raise InputError(f"{out}: a tagger writes CoNLL, a token on each line. Name a .conll or .txt file.")
    tags = [str(value) for value in model.rules.layout.outputs[0].values]
    with writing(out) as stream:
        for corpus in conll_chunks(Lines(path), tagged=False, together=_together(model.rules)):
            found = model.answer(network.examples(corpus, None), projected, parts=("assignments",))
            stream.write(corpus.with_tags([tags[i] for i in found.assignments[:, 0].tolist()]))
            tally.rows, tally.exact = tally.rows + len(corpus), tally.exact and found.exact
    return tally


def _together(rules: Rules) -> int:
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


def check_file(path: PathLike, rules_path: PathLike | None, scheme: str | None) -> tuple[Rules, Iterator[Verdicts]]:
    """The rules, and which of them the file's targets and givens break, just as they stand."""
    if scheme is None:
        rules = rules_for(path, rules_path)
        if not rules.layout.sequence:
            return rules, _table_verdicts(path, rules)
        return rules, _corpus_verdicts(conll_chunks(Lines(path), together=_together(rules)), rules)
    # The rules depend on the tags of the whole file, so it is read twice.
    name, lines = scheme_name(scheme), rereadable(path)
    rules = rules_with_scheme(conll_chunks(lines()), name, None, rules_path)
    corpora = conll_chunks(lines(), together=_together(rules))
    return rules, _corpus_verdicts((in_scheme(corpus, name, print, convert=False) for corpus in corpora), rules)


def _table_verdicts(path: PathLike, rules: Rules) -> Iterator[Verdicts]:
    def work(table: Table) -> list[np.ndarray]:
        return [broken_rules(rules, table_examples(table, rules.layout, True)).numpy()]

    chunks = _chunks(path, rules, width=rules.width + len(rules.names) // 8)
    for table, (broken,) in chunks.map(work, link_columns(chunks.header, rules.layout)):
        yield Verdicts(f"{table.source}, {table.unit}", table.frame.index.to_numpy(), broken)


def _corpus_verdicts(corpora: Iterable[Corpus], rules: Rules) -> Iterator[Verdicts]:
    for corpus in corpora:
        examples = corpus_examples(corpus, rules.layout, True)
        yield Verdicts(examples.place, examples.lines.numpy(), broken_rules(rules, examples).numpy())
