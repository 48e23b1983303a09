"""The lines that make rules fit a table, for rules that name its columns without declaring them as they are."""

from dataclasses import replace

from logicnet.automl.column_types import MOST_LISTED, column_values, given_for
from logicnet.automl.name_uses import NameUse, name_uses
from logicnet.errors import RuleError, did_you_mean, listing
from logicnet.io.files import PathLike
from logicnet.io.table import Table
from logicnet.language.ast import Declaration, Document


def advised(error: RuleError, document: Document, rules_path: PathLike, table: Table) -> RuleError:
    """The error of rules that did not compile. If their declarations do not fit the table, one that says what does."""
    declared = {declaration.name: declaration for declaration in document.declarations}
    uses = name_uses(document)
    for name, use in list(uses.items()):  # in `paid = due`, both may be columns
        uses |= {word: NameUse(use.line) for word in sorted(use.words - uses.keys()) if _is_column(table, word, name)}
    columns = {name: use for name, use in uses.items() if table.find(name)}
    has_outputs = any(each.kind in ("label", "class", "number") for each in document.declarations)
    added = [_declaration(table, name, use, has_outputs) for name, use in columns.items() if name not in declared]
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
        return _with_near_column(error, [name for name in uses if name not in declared], table)
    hints = []
    if added:
        hints.append(_lines("Add this line:" if len(added) == 1 else "Add these lines:", added))
    if changed:
        hints.append(_lines(f"Declare {listing(each.name for each in changed)} like this:", changed))
    return RuleError(f"{rules_path}, {cause}", hint="\n".join(hints))


def _is_column(table: Table, word: str, subject: str) -> bool:
    """Whether a word that is compared with a column is a column too, and none of the first one's values."""
    return bool(table.find(word) and table.find(subject)) and word not in column_values([table], subject)


def _lines(heading: str, declarations: list[Declaration]) -> str:
    return "\n".join([heading, *(f"  {declaration}" for declaration in declarations)])


def _given(table: Table, name: str, use: NameUse) -> Declaration:
    """A value that the rules name and the column lacks is a slip, unless it is near none: then it may come later."""
    given = given_for(table, name, use.as_text)
    if use.as_date:
        return replace(given, type="date", values=())
    words = sorted(word for word in use.words if not table.find(word))
    if given.type == "number" and words and all(word.lower() in ("yes", "no", "y", "n") for word in words):
        given = replace(given, type="category", values=column_values([table], name))
    if given.type != "category":
        return given
    known = [str(value) for value in given.values]
    return replace(given, values=(*given.values, *(word for word in words if not did_you_mean(word, known))))


def _fits_better(new: Declaration, old: Declaration, use: NameUse) -> bool:
    if use.as_text:
        return old.type != "text"
    return old.type == "number" and new.type != "number"


def _declaration(table: Table, name: str, use: NameUse, has_outputs: bool) -> Declaration:
    """A given. But what rules only conclude is an output: any truth or category, and a number if nothing else is."""
    given = _given(table, name, use)
    if not use.concluded or use.as_text or (use.assumed and has_outputs):
        return given
    if given.type == "number" and use.as_truth:
        return Declaration("label", name)
    if given.type == "category" and len(given.values) <= MOST_LISTED and not has_outputs:
        return Declaration("class", name, values=given.values)
    return given


def _with_near_column(error: RuleError, unknown: list[str], table: Table) -> RuleError:
    """For a name that is neither declared nor a column, offer the nearest column."""
    for name in unknown:
        if error.hint is None and (near := did_you_mean(name, table.columns)):
            return RuleError(error.cause, hint=f'{table.source} has no column "{name}".{near}', rules=error.rules)
    return error
