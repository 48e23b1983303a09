"""What a corpus says of whole sentences, such as their intents: the targets and the answers of the row outputs."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from logicnet.errors import InputError, did_you_mean
from logicnet.io.conll import Corpus
from logicnet.io.table import Table
from logicnet.language.layout import Layout
from logicnet.models.dataset import TargetUse
from logicnet.models.tabular import find_column, read_target
from logicnet.tensors.plain import UNKNOWN


def field_table(corpus: Corpus) -> Table:
    """A row for each sentence and a column for each field, so that a field is read just as a table's column is."""
    sentences = corpus.sentences
    frame = pd.DataFrame([one.fields for one in sentences], [one.lines[0] for one in sentences])
    return Table(frame.fillna("").astype("str"), corpus.source, corpus.unit)


def no_such_field(table: Table, name: str) -> InputError:
    """The error for a row output that no sentence has a target for."""
    return InputError(
        f'{table.source}: no sentence has a value for "{name}".{did_you_mean(name, table.columns)}',
        hint=f'In JSON that is a key "{name}", and in CoNLL a line "# {name} = ..." before the sentence.',
    )


def read_row_targets(corpus: Corpus, layout: Layout, use: TargetUse) -> Tensor:
    """[sentences, outputs]: the codes of the row outputs, and -100 for the others and for what is unknown."""
    codes = torch.full((len(corpus), len(layout.outputs)), UNKNOWN)
    if use == "ignored" or not layout.mixed:
        return codes
    table = field_table(corpus)
    for number, output in enumerate(layout.outputs):
        if output.sequence:
            continue
        if column := find_column(table, output.name):
            codes[:, number] = torch.tensor(read_target(table, column, output))
        elif use == "required":
            raise no_such_field(table, output.name)
    return codes


def row_answers(layout: Layout, assignments: Tensor, lengths: Sequence[int]) -> list[dict[str, Any]]:
    """From answers [tokens, outputs], each sentence's row outputs by name: 0 or 1, or a class's value."""
    counts = torch.tensor(lengths)
    at_first_tokens = assignments[counts.cumsum(0) - counts].tolist()
    of_row = [(number, output) for number, output in enumerate(layout.outputs) if not output.sequence]
    return [
        {output.name: output.values[codes[number]] if output.values else codes[number] for number, output in of_row}
        for codes in at_first_tokens
    ]
