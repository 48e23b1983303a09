"""The lines that make rules fit a table, for rules that name its columns without declaring them as they are."""

from dataclasses import replace

import numpy as np

from logicnet.automl.drafts.column_types import column_values, given_for, has_times
from logicnet.automl.drafts.name_uses import NameUse, name_uses
from logicnet.automl.drafts.respelling import offered_lines
from logicnet.automl.drafts.unquoted_names import TableNames
from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.language.ast import Declaration, Document

_NOTHING = {"", "null", "nan", "missing"}  # as in `income = null`


def advised(error: RuleError, document: Document, rules_path: PathLike, table: Table) -> RuleError:
    """The error of rules that did not compile. If their declarations do not fit the table, one that says what does."""
    offered = offered_lines(rules_path, TableNames(table))
    if offered != offered_lines(rules_path, None):  # `net-price` was read as a difference, so its names mislead
        return RuleError(f"{rules_path}: a name that has a hyphen or another sign goes in double quotes.", hint=offered)
    declared = {declaration.name: declaration for declaration in document.declarations}
    uses = name_uses(document)
    for name, use in list(uses.items()):  # in `paid = due`, both may be columns
        uses |= {word: NameUse(use.line) for word in sorted(use.words - uses.keys()) if _is_column(table, word, name)}
    columns = {name: use for name, use in uses.items() if table.find(name)}
    added = [_declaration(table, name, use) for name, use in columns.items() if name not in declared]
    changed = []
    for name, use in columns.items():
        old = declared.get(name)
        if old is not None and old.kind == "given" and not old.shape:
            new = _given(table, name, use)
            if _fits_better(new, old, use):
                changed.append(replace(new, optional=new.optional or old.optional))
    if added:
        names = [declaration.name for declaration in added]
        which = "is a column" if len(names) == 1 else "are columns"
        cause = f"line {uses[names[0]].line}: {listing(names)} {which} of {table.source} that the rules do not declare."
    elif changed:
        old = declared[changed[0].name]
        cause = f'line {old.line}: "{old}" does not fit the column of {table.source}, as the rules use it.'
    else:
        labels = [name for name, each in declared.items() if each.kind == "label" and name in uses]
        if worded := [name for name in labels if {"yes", "no"} & set(map(str.lower, uses[name].words))]:
            hint = f'But "{worded[0]}" is a label, so write "{worded[0]}" for yes and "not {worded[0]}" for no.'
            return RuleError(error.message, "\n", hint, rules=error.rules)
        return _with_advice(error, [name for name in uses if name not in declared], offered, table)
    hints = [note for each in (*added, *changed) for note in _strange_values(table, each, uses)]
    hints += [order_advice(each) for each in (*added, *changed) if lacks_order(each, uses)]
    if added:
        hints.append(_lines("Add this line:" if len(added) == 1 else "Add these lines:", added))
    if changed:
        hints.append(_lines(f"Declare {listing(each.name for each in changed)} like this:", changed))
    if offered:
        hints.append(offered)
    return RuleError(f"{rules_path}, {cause}", hint="\n".join(hints))


def lacks_order(declaration: Declaration, uses: dict[str, NameUse]) -> bool:
    """Whether rules rank values that came from a column, where words have only the order of the alphabet."""
    has_words = any(isinstance(value, str) for value in declaration.values)
    return has_words and declaration.name in uses and uses[declaration.name].ordered


def order_advice(declaration: Declaration) -> str:
    """The sentence for `lacks_order`."""
    return f'The rules rank the values of "{declaration.name}", so list them from the least to the most.'


def _is_column(table: Table, word: str, subject: str) -> bool:
    """Whether a word that is compared with a column is a column too, and none of the first one's values."""
    return bool(table.find(word) and table.find(subject)) and word not in column_values([table], subject)


def _lines(heading: str, declarations: list[Declaration]) -> str:
    return "\n".join([heading, *(f"  {declaration}" for declaration in declarations)])


def _given(table: Table, name: str, use: NameUse) -> Declaration:
    """A value that the rules name and the column lacks is a slip, unless it is near none: then it may come later."""
    given = given_for(table, name, use.as_text)
    given = replace(
        given, optional=given.optional or use.as_missing or not _NOTHING.isdisjoint(map(str.lower, use.words))
    )
    if given.type == "date" and use.as_time and has_times(table, table.need(name)):
        return replace(given, type="datetime")
    if use.as_date:
        return replace(given, type="date", values=())
    words = sorted(word for word in use.words if not table.find(word) and word.lower() not in _NOTHING)
    if given.type == "number" and words and all(word.lower() in ("yes", "no", "y", "n") for word in words):
        given = replace(given, type="category", values=column_values([table], name))
    if given.type != "category":
        return given
    known = [str(value) for value in given.values]
    return replace(given, values=(*given.values, *(word for word in words if not did_you_mean(word, known))))


def _fits_better(new: Declaration, old: Declaration, use: NameUse) -> bool:
    if use.as_text:
        return old.type != "text"
    return old.type == "number" and (new.type != "number" or (new.optional and not old.optional))


def _strange_values(table: Table, declaration: Declaration, uses: dict[str, NameUse]) -> list[str]:
    """A sentence for each value that the rules name and no row has."""
    if not declaration.values:
        return []
    known = [str(value) for value in column_values([table], declaration.name)]
    words = uses[declaration.name].words.difference(known, uses)
    strange = sorted(word for word in words if word.lower() not in _NOTHING)
    return [f'No row has "{word}" as its "{declaration.name}".{did_you_mean(word, known)}' for word in strange]


def _declaration(table: Table, name: str, use: NameUse) -> Declaration:
    """A given. But a truth or a category that a rule concludes, where no output is in sight, must be the output."""
    given = _given(table, name, use)
    if use.concluded and given.type == "number" and set(np.unique(_known_numbers(table, name))) <= {0, 1}:
        return Declaration("label", name)
    if use.concluded and given.type == "category":
        return Declaration("class", name, values=given.values)
    return given


def _known_numbers(table: Table, name: str) -> np.ndarray:
    values = table.parse(table.need(name), lenient=True)[0]
    return values[~np.isnan(values)]


def _with_advice(error: RuleError, unknown: list[str], offered: str, table: Table) -> RuleError:
    """Offer a line in the language's own style, or the nearest column for a name that is none."""
    if offered:
        return RuleError(error.message, "\n", offered, rules=error.rules)
    for name in unknown:
        if near := did_you_mean(name, table.columns):
            return RuleError(error.message, f'\nBut {table.source} has no column "{name}".{near}', rules=error.rules)
    return error
