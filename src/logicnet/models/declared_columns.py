"""The column that a declared name stands for, and its cells as declared values."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from logicnet.errors import did_you_mean, listing
from logicnet.io.cells import fold, label_text, without_period
from logicnet.io.table import Table
from logicnet.language.ast import Declaration, Value
from logicnet.tensors.plain import UNKNOWN


def find_column(table: Table, name: str) -> str | None:
    """A name's column; `edge[3]` may also be headed edge_3, and `size=small` size_small."""
    return table.find(name) or table.find(re.sub(r"[\[,=]", "_", name).replace("]", ""))


def need_column(table: Table, name: str, why: str) -> str:
    """As `find_column`, for a column that must be there. `why` follows its name in the error."""
    return find_column(table, name) or table.need(name, why)


def entry_names(declaration: Declaration) -> list[str]:
    """A declared name, or for an array the name of each entry: "edge[0]", "edge[1]"."""
    if not declaration.shape:
        return [declaration.name]
    return [f"{declaration.name}[{','.join(map(str, index))}]" for index in np.ndindex(declaration.shape)]


def read_values(
    table: Table, column: str, name: str, values: Sequence[Value], advice: Callable[[], str] = str
) -> np.ndarray:
    """[rows]: the position of each cell among the values of a class or a category, or -100 for an empty cell.

    An exact spelling wins. Letter case and spacing are overlooked where only one value then fits. `advice`
    ends the error for a cell that is near no value.
    """
    names = [str(value) for value in values]
    exact = {each: position for position, each in enumerate(names)}
    folded = pd.Series(range(len(names)), list(map(fold, names)))
    loose = dict.fromkeys((*table.missing, str(UNKNOWN)), UNKNOWN)
    loose |= folded[~folded.index.duplicated(keep=False)].to_dict()
    codes, spellings = pd.factorize(table.text(column))
    positions = []
    for code, spelling in enumerate(spellings):
        if spelling in exact:
            positions.append(exact[spelling])
        elif fold(spelling) in loose:
            positions.append(loose[fold(spelling)])
        elif label_text(spelling) in loose:
            positions.append(loose[label_text(spelling)])
        elif fold(without_period(spelling)) in loose:
            positions.append(loose[fold(without_period(spelling))])
        else:
            hint = did_you_mean(spelling, names) or f" Its values are {listing(names)}.{advice()}"
            raise table.bad_cell(int((codes == code).argmax()), column, f'is not a value of "{name}".{hint}')
    return np.array(positions)[codes]
