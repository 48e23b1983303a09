"""Headings and values such as `Net Price` and `Never-married`, which are names in a rule only between quotes."""

import re
from contextlib import suppress
from itertools import islice

from logicnet.errors import InputError
from logicnet.io.blocks import joined
from logicnet.io.cells import fold
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.io.table_files import read_blocks
from logicnet.language.ast import RESERVED
from logicnet.language.lark_utils import quote

SAMPLED_CELLS = 1_000_000
MOST_TOKENS = 12  # in one name
_TOKEN = re.compile(r'"[^"]*"|\w+|\S')
_BEFORE_VALUE = frozenset("=<>{[(,")


class TableNames:
    """The headings of a table, and the values in its first rows.

    >>> import pandas as pd
    >>> names = TableNames(Table(pd.DataFrame({"Net Price": [1], "cut": ["Very Good"]}), "t"))
    >>> names.quoted("cut = Very Good -> net price > 3")
    'cut = "Very Good" -> "Net Price" > 3'
    """

    def __init__(self, table: Table) -> None:
        self._headings = {fold(column): column for column in table.columns}
        cells = table.frame.head(SAMPLED_CELLS // len(table.columns)).to_numpy(object).ravel()
        words = {cell.strip() for cell in cells if isinstance(cell, str)}
        self._values = {word for word in words if any(map(str.isalpha, word))}

    @classmethod
    def in_file(cls, path: PathLike) -> "TableNames | None":
        """Those of a file, if it is a table."""
        with suppress(InputError):
            return cls(joined(islice(read_blocks(path), 1), str(path)))
        return None

    def quoted(self, line: str) -> str:
        """The line, with each run of tokens that spells a heading or a value as one name."""
        tokens = list(_TOKEN.finditer(line))
        pieces = []
        copied = 0
        for position, token in enumerate(tokens):
            if token.start() < copied:
                continue
            may_be_value = position > 0 and tokens[position - 1][0] in _BEFORE_VALUE
            for last in reversed(tokens[position : position + MOST_TOKENS]):
                text = line[token.start() : last.end()]
                if name := self._name(text, may_be_value):
                    pieces += [line[copied : token.start()], quote(name, RESERVED)]
                    copied = last.end()
                    break
        return "".join([*pieces, line[copied:]])

    def _name(self, text: str, may_be_value: bool) -> str | None:
        if text.isidentifier() or '"' in text or "[" in text or not any(map(str.isalpha, text)):
            return None
        if may_be_value and text in self._values:
            return text
        return self._headings.get(fold(text))
