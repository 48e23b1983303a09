"""A saved model's findings worked out afresh, which needs torch: on a user's file, or on its rules alone."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from logicnet.automl.loading import read_rows
from logicnet.automl.methods import METHODS
from logicnet.automl.metrics import Scoring
from logicnet.automl.model import RuleModel
from logicnet.automl.summary.explanations import explain
from logicnet.automl.summary.importance import importances
from logicnet.automl.summary.performance import performance, trivial_scores
from logicnet.automl.summary.rule_stats import about_rules, in_answers, in_data
from logicnet.errors import InputError
from logicnet.io.conll import Corpus, read_conll
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset
from logicnet.models.table_network import TableNetwork
from logicnet.models.tabular import rule_columns
from logicnet.models.tags import fits_rules, fits_scheme, in_scheme
from logicnet.training.loop import seeded

EXAMPLES = 3_000  # more than a saved model keeps
SCORED = 50_000  # rows
SCORED_CELLS = 20_000_000  # their logits
MOST_CELLS = 24  # shown of one row
LONGEST_CELL = 400  # characters


def rules_alone(folder: PathLike) -> dict[str, Any]:
    """The findings that need no data."""
    return about_rules(RuleModel.load(folder))


@torch.no_grad()
def examine(folder: PathLike, path: PathLike, row: int | None, line: int | None) -> dict[str, Any]:
    """Findings on a file, with the "cells" of the rows shown. If it has targets, also "data" and "performance".

    Args:
        folder: A model from `fit`.
        path: Rows that it can answer.
        row: The row to explain, from 1.
        line: The line of the row to explain. With neither, a telling row is chosen.
    """
    model = RuleModel.load(folder)
    source = _read(model, path)
    examples = model.network.examples(source, "optional")
    asked = _position(source, examples, row, line)
    student = None if METHODS[model.method].bare is None else model
    answers = in_answers(model, student, examples, EXAMPLES)
    if asked is not None:
        answers["row"] = explain(model, examples, asked)
    shown_lines = {item["line"] for item in (answers["row"], *answers["examples"])}
    shown = {number: position for position, number in enumerate(examples.lines.tolist()) if number in shown_lines}
    found = about_rules(model)
    found["answers"] = answers
    found["cells"] = dict(zip(shown, _cells(model, source, list(shown.values())), strict=True))
    if examples.targets.count_known().any():
        found["data"] = in_data(model, examples)
        found["performance"] = _performance(model, examples)
    return found


def _performance(model: RuleModel, examples: Dataset) -> dict[str, Any]:
    """As `fit` describes its held-out rows, with the "scores" too."""
    labelled = examples.labelled()
    cost = len(labelled.targets.cells()) * model.rules.width / len(labelled)
    with seeded(0):  # a batch keeps linked rows together
        rows = replace(labelled, lengths=None).batches(max(min(SCORED, int(SCORED_CELLS / cost)), 1), shuffle=True)[0]
    examples = labelled.take(rows)
    # Where probabilities are approximate they may be refused, and the answers never are.
    scoring = Scoring.for_fit(model.rules, model.network, examples, model.rules.exact, None)
    answers = model.answer(examples, parts=scoring.all_parts)
    return performance(model, examples, answers, scoring) | {
        "rows": int((examples.targets.count_known() > 0).sum()),
        "is_sample": len(examples) < len(labelled),
        "headline": scoring.headline,
        "scores": scoring.all(answers, examples),
        "baseline": trivial_scores(scoring, examples),
        "importance": importances(model, examples, len(examples)),
    }


def _read(model: RuleModel, path: PathLike) -> Table | Corpus:
    network = model.network
    if isinstance(network, TableNetwork):
        return read_rows(path, model.rules, network.features.names)
    if network.scheme is None:
        return read_conll(path, tagged=False, is_tag=fits_rules(model.rules.layout))
    corpus = read_conll(path, tagged=False, is_tag=fits_scheme(network.scheme))
    return in_scheme(corpus, network.scheme, lambda message: None, convert=True)


def _position(source: Table | Corpus, examples: Dataset, row: int | None, line: int | None) -> int | None:
    """The index of the row that was asked for, if any. Any line of a sentence names it."""
    if row is not None:
        if not 1 <= row <= len(examples):
            raise InputError(f"{source.source}: has no row {row}. Its rows run from 1 to {len(examples):,}.")
        return row - 1
    if line is None:
        return None
    starts = examples.lines.tolist()
    if isinstance(source, Table):
        spans = [[start] for start in starts]
    else:
        spans = [sentence.lines for sentence in source.sentences]
    for position, span in enumerate(spans):
        if line in span:
            return position
    raise InputError(f"{examples.place} {line}: holds no row. Rows start from {starts[0]:,} to {starts[-1]:,}.")


def _cells(model: RuleModel, source: Table | Corpus, rows: list[int]) -> list[dict[str, Any]]:
    """For each row, its "words", or its first "features" and how many "more" there are."""
    if isinstance(source, Corpus):
        return [{"words": source.sentences[row].words} for row in rows]
    taken = rule_columns(source, model.rules.layout)
    names = [name for name in source.columns if name not in taken]
    table = source.take(np.array(rows))
    columns = {name: [_shortened(text) for text in table.text(name)] for name in names[:MOST_CELLS]}
    more = len(names) - len(columns)
    return [
        {"features": {name: texts[position] for name, texts in columns.items()}, "more": more}
        for position in range(len(rows))
    ]


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…"
