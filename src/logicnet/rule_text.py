"""Rule text to a document that stands on its own, with the Python values and the table files that it names."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from logicnet.errors import InputError
from logicnet.io.files import PathLike
from logicnet.language import ast
from logicnet.language.ast import Document, RuleTable
from logicnet.language.combining import combined, refuse_new_meanings
from logicnet.language.lark_utils import error_at
from logicnet.language.parser import MAX_TEXT, parse
from logicnet.language.python_values import defined_by


class SavedText(str):
    """Rule text out of a saved model or a pickle. It holds the cells of its tables, so no file is read for it.

    A model may come from anyone, and must not be able to pull the reader's own files into its rules or its errors.
    """


def read_text(text: str, let: Mapping[str, Any] | None = None, folder: PathLike = "") -> Document:
    """Parse rules, and read the tables that they name.

    Args:
        let: Python values to define by name.
        folder: Where a table's relative path starts.
    """
    document = parse(text, None if let is None else defined_by(let))
    if isinstance(text, SavedText) or "table" not in text.lower():
        return document
    return _with_tables(document, Path(folder))


def joined(first: Document, second: Document | str) -> Document:
    """Two sets of rules as one. If the second is text, it may use what the first declares and defines."""
    if isinstance(second, str):
        second = _with_tables(parse(second, first), Path())
    else:
        refuse_new_meanings(second, first)
    refuse_new_meanings(first, second)
    return combined(first, second)


def _with_tables(document: Document, folder: Path) -> Document:
    tables = {table.name: table for table in document.tables}
    defined = {definition.name for definition in document.definitions if definition.parameters}
    for body in [each.body for each in document.definitions] + [rule.body for rule in document.rules]:
        for part in ast.subexpressions(body):
            match part:
                case ast.CallExpr(function, (ast.NameExpr(name, ()),)) if function.lower() == "table":
                    if name not in tables and function not in defined:
                        tables[name] = _read_table(name, folder, part)
    return replace(document, tables=tuple(tables.values()))


def _read_table(name: str, folder: Path, where: ast.Located) -> RuleTable:
    from logicnet.io.table_files import read_table  # loads pandas

    try:
        table = read_table(folder / name)
        columns = [table.text(column).tolist() for column in table.columns]
    except InputError as error:
        raise error_at(where.line, where.column, f'the table "{name}" cannot be read. {error}') from None
    if sum(len(cell) + 4 for column in columns for cell in column) > MAX_TEXT // 2:
        raise error_at(where.line, where.column, f'"{name}" has more than {MAX_TEXT // 2:,} characters, the limit.')
    return RuleTable(name, tuple(table.columns), tuple(zip(*columns, strict=True)))
