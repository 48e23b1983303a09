"""A saved model's findings worked out afresh, which needs torch: on a user's file, or on its rules alone."""

from typing import Any

import numpy as np
import torch

from logicnet.automl.loading import read_rows
from logicnet.automl.methods import METHODS
from logicnet.automl.model import RuleModel
from logicnet.automl.summary.attribution import explain
from logicnet.automl.summary.rule_stats import about_rules, in_answers, in_data
from logicnet.errors import InputError
from logicnet.io.conll import Corpus, read_conll
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.models.dataset import Dataset
from logicnet.models.networks import TableNetwork
from logicnet.models.tabular import rule_columns
from logicnet.models.tags import in_scheme

EXAMPLES = 3_000  # more than a saved model keeps
MOST_CELLS, LONGEST_CELL = 24, 400


def rules_alone(folder: PathLike) -> dict[str, Any]:
    return about_rules(RuleModel.load(folder))


@torch.no_grad()
def examine(folder: PathLike, path: PathLike, row: int | None, line: int | None) -> dict[str, Any]:
    """Findings on a file, with "data" only if it has targets, and with the "cells" of the rows shown, by line."""
    model = RuleModel.load(folder)
    source: Table | Corpus
    if isinstance(model.network, TableNetwork):
        source = read_rows(path, model.rules, model.network.features.names)
    else:
        source = read_conll(path, tagged=False)
        if scheme := model.network.config["scheme"]:
            source = in_scheme(source, scheme, lambda message: None, convert=True)
    examples = model.network.examples(source, False)
    chosen = _position(source, examples, row, line)
    answers = in_answers(model, model if METHODS[model.method].bare else None, examples, EXAMPLES)
    if chosen is not None:
        answers["row"] = explain(model, examples, chosen)
    shown = {item["line"] for item in (answers["row"], *answers["examples"])}
    places = {number: at for at, number in enumerate(examples.lines.tolist()) if number in shown}
    found = about_rules(model) | {
        "answers": answers,
        "cells": dict(zip(places, _cells(model, source, list(places.values())), strict=True)),
    }
    return found | ({"data": in_data(model, examples)} if examples.count_targets().any() else {})


def _position(source: Table | Corpus, examples: Dataset, row: int | None, line: int | None) -> int | None:
    """Any line of a sentence names it."""
    if row is not None and not 1 <= row <= len(examples):
        raise InputError(f"{source.source}: has no row {row}. Its rows run from 1 to {len(examples):,}.")
    if line is None:
        return None if row is None else row - 1
    lines = examples.lines.tolist()
    spans = [[number] for number in lines] if isinstance(source, Table) else [s.lines for s in source.sentences]
    for at, span in enumerate(spans):
        if line in span:
            return at
    raise InputError(f"{examples.place} {line}: holds no row. Rows start from {lines[0]:,} to {lines[-1]:,}.")


def _cells(model: RuleModel, source: Table | Corpus, rows: list[int]) -> list[dict[str, Any]]:
    if isinstance(source, Corpus):
        return [{"words": source.sentences[at].words} for at in rows]
    taken, some = rule_columns(source, model.rules.layout), source.take(np.array(rows))
    names = [name for name in source.columns if name not in taken]
    columns = {
        name: [text if len(text) <= LONGEST_CELL else f"{text[:LONGEST_CELL]}…" for text in some.text(name)]
        for name in names[:MOST_CELLS]
    }
    more = len(names) - len(columns)
    return [{"features": {name: texts[at] for name, texts in columns.items()}, "more": more} for at in range(len(rows))]
