"""An estimator's `rules` and `y`: the outputs that they declare together, and how `y` spells their values."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from logicnet.automl.drafts.column_types import target_kind, truth_words
from logicnet.automl.drafts.name_uses import name_uses
from logicnet.automl.drafts.table_rules import RuleRequest, rules_for_tables
from logicnet.automl.estimators.inputs import Rows, TableLike
from logicnet.automl.label_checks import broken_rules
from logicnet.automl.options import bad_option
from logicnet.errors import InputError, did_you_mean, listing
from logicnet.io.table import Table
from logicnet.io.target_format import TargetFormat
from logicnet.io.typed_tables import from_frame
from logicnet.language.ast import Document
from logicnet.language.layout import Layout, Output
from logicnet.models.declared_columns import entry_names, find_column
from logicnet.models.tabular import read_target, rule_columns, table_examples
from logicnet.rule_files import LoadedRules
from logicnet.rule_text import read_text
from logicnet.rules import Rules

NO_TARGETS = "This estimator requires y to be passed, but the target y is None."  # in scikit-learn's words
UNLABELLED = -1  # as scikit-learn and Snorkel mark it


def completed_rules(rules: object, rows: Rows, y: TableLike) -> Rules:
    """An estimator's `rules` parameter. Text may leave the outputs, and the values of a class, to the data."""
    if isinstance(rules, Rules):
        return rules
    if rules is not None and not isinstance(rules, str):
        raise bad_option("rules", 'a Rules or its text, such as "label bird, animal; bird -> animal"', rules)
    document = read_text(rules) if rules else Document((), ())
    visible = [each for each in document.declarations if not each.hidden]
    outputs = [name for each in visible if each.kind in ("label", "class", "number") for name in entry_names(each)]
    is_open = any(not each.values and (each.kind == "class" or each.type == "category") for each in visible)
    if outputs and not is_open:
        return Rules(document)
    if y is None and not outputs:
        raise InputError(NO_TARGETS, hint='To learn from rules alone, declare the outputs, as in "label spam".')
    frames = [] if y is None else [_named(_as_frame(y), outputs, _undeclared(document))]
    table = rows.table(*frames)
    targets = [] if outputs else [f"{name}:{_kind_of(table, name)}" for name in frames[0].columns]
    request = RuleRequest(LoadedRules(document), targets=targets)
    return rules_for_tables(request, [table], has_targets=False)[0]


@dataclass(frozen=True)
class Labels:
    """An estimator's `y`.

    Attributes:
        frame: A column for each output, with the values that the rules declare. It has none if `y` is None.
        spelled: For the labels and classes that `y` spells otherwise than the rules: its word for each value.
        format: The words for false and true, which a saved model keeps.
    """

    frame: pd.DataFrame
    spelled: dict[str, np.ndarray]
    format: TargetFormat

    @classmethod
    def of(cls, rules: Rules, rows: Rows, y: TableLike, note: Callable[[str], None]) -> "Labels":
        """Read `y`. `note` is told of what scikit-learn or the user may read otherwise."""
        if y is None:
            return cls(pd.DataFrame(index=range(len(rows))), {}, TargetFormat())
        table = _target_table(rules, y)
        frame = table.frame.copy()
        if [find_column(table, name) for name in rules.outputs] != table.columns:
            note(
                "The columns of y are read by name, but answers come in the order of the rules: "
                f"{listing(rules.outputs)}. scikit-learn's metrics and cross_val_predict go by position, so give them "
                "y in that order."
            )
        spelled = {}
        coded = {}
        truths = {}
        for output in rules.layout.outputs:
            column = find_column(table, output.name)
            assert column is not None
            cells = frame[column] = _without_marks(output, frame[column])
            if _holds_codes(output, cells):
                coded[column] = output
                spelled[output.name] = declared_values(output).argsort().argsort()
            elif output.kind != "number" and pd.api.types.infer_dtype(cells.dropna().to_numpy()) == "string":
                if output.kind == "class":
                    spelled[output.name] = _own_words(table, column, output)
                elif words := truth_words(table, column):
                    truths[output.name] = words
                    spelled[output.name] = np.array(words, object)
        if coded:
            frame = _decoded(rules, rows, frame, coded, note)
        return cls(frame, spelled, TargetFormat(truths=truths))

    def table(self, rows: Rows, *more: pd.DataFrame) -> Table:
        """The rows with these targets."""
        return replace(rows.table(self.frame, *more), targets=self.format)


def declared_values(output: Output) -> np.ndarray:
    """What each code of a label or class stands for in the rules."""
    values = output.values or (0, 1)
    if all(isinstance(value, int) for value in values):
        return np.array(values)
    return np.array([str(value) for value in values], object)


def saved_spellings(layout: Layout, saved: TargetFormat) -> dict[str, np.ndarray]:
    """`Labels.spelled` for a model that was loaded. True and false stay 1 and 0, which equal them."""
    truths = {name: words for name, words in saved.truths.items() if words[1].lower() != "true"}
    return {output.name: np.array(truths[output.name], object) for output in layout.outputs if output.name in truths}


def _as_frame(y: TableLike) -> pd.DataFrame:
    if hasattr(y, "to_pandas"):
        y = y.to_pandas()
    if issparse(y):
        y = y.toarray()
    elif hasattr(y, "__array__") and not isinstance(y, pd.DataFrame | pd.Series | pd.api.extensions.ExtensionArray):
        y = np.asarray(y)
    try:
        return pd.DataFrame(y).infer_objects()
    except ValueError:
        raise InputError(f"y should be [rows] or [rows, outputs]; got {y!r:.80}.") from None


def _undeclared(document: Document) -> str:
    """The name for a lone target that has none: the one name that the rules use and do not declare, or else "y"."""
    names = set(name_uses(document)) - {declaration.name for declaration in document.declarations}
    return names.pop() if len(names) == 1 else "y"


def _named(targets: pd.DataFrame, outputs: list[str], lone: str = "y") -> pd.DataFrame:
    """Named columns go by their names. Only those of an array, or a single one, go by position."""
    has_names = any(isinstance(name, str) for name in targets.columns)
    if has_names and (len(outputs) != 1 or targets.shape[1] > 1):
        return targets
    if not outputs:
        outputs = [lone] if targets.shape[1] == 1 else [f"y{position}" for position in range(targets.shape[1])]
    if targets.shape[1] != len(outputs):
        raise InputError(f"y should have {len(outputs)} column(s), one for each output; got {targets.shape[1]}.")
    return targets.set_axis(outputs, axis=1)


def _kind_of(table: Table, name: str) -> str:
    """Whether a target that the rules do not declare is a label or a class."""
    values, unreadable = table.parse(name.strip())
    known = values[~np.isnan(values)]
    if not unreadable.any() and (np.isinf(known).any() or (known != np.floor(known)).any()):
        hint = f'To predict an amount, declare it in the rules: "number {name}".'
        raise InputError(f'Unknown label type: continuous. The target "{name}" is no class.', hint=hint)
    if len(known) and not unreadable.any() and target_kind(table, name) == "label":
        return "label"
    return "class"


def _target_table(rules: Rules, y: TableLike) -> Table:
    table = from_frame(_named(_as_frame(y), rules.outputs), "y")
    own = rule_columns(table, rules.layout)
    others = [name for name in table.columns if name not in own]
    if missing := [name for name in rules.outputs if find_column(table, name) is None]:
        advice = did_you_mean(missing[0], others).strip()
        hint = advice or "Name its columns after the outputs, or pass an array whose columns are in their order."
        raise InputError(f"y has no column for {listing(missing)}.", hint=hint)
    if others:  # which would be taken for features that no later X could supply
        raise InputError(f"y holds {listing(others)}, which the rules do not declare.", hint="Drop it from y.")
    return table


def _without_marks(output: Output, cells: pd.Series) -> pd.Series:
    """With a gap for each -1, unless that could be a value. Labels of only -1 and 1 are left to be refused."""
    if output.kind == "number" or UNLABELLED in output.values:
        return cells
    marked = cells.isin([UNLABELLED])
    if not marked.any() or (output.kind == "label" and set(cells.dropna()) == {UNLABELLED, 1}):
        return cells
    return cells.mask(marked)


def _holds_codes(output: Output, cells: pd.Series) -> bool:
    """Whether a class comes numbered from 0 in place of its values, as `cross_val_predict` and ensembles pass it.

    The highest code must be there: if a value were absent from the data, the codes after it would have moved.
    """
    if output.kind != "class" or cells.dtype.kind not in "iuf":
        return False
    found = set(cells.dropna().unique())
    return output.size - 1 in found and found <= set(range(output.size)) and not found <= set(output.values)


def _decoded(
    rules: Rules, rows: Rows, frame: pd.DataFrame, coded: dict[str, Output], note: Callable[[str], None]
) -> pd.DataFrame:
    """Codes count the values in sorted order, as `LabelEncoder` does.

    A user may have meant the order of the declaration. Where that differs, the rules have to bear the reading out.
    """

    def read_in(order: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
        values = {column: dict(enumerate(order(declared_values(output)))) for column, output in coded.items()}
        return frame.assign(**{column: frame[column].map(values[column]) for column in coded})

    def breaks(targets: pd.DataFrame) -> int:
        return int(broken_rules(rules, table_examples(rows.table(targets), rules.layout, "required")).sum())

    as_sorted = read_in(np.sort)
    as_declared = read_in(np.asarray)
    if as_sorted.equals(as_declared) or not rules.names:
        return as_sorted
    cause = f"y has codes in place of the values of {listing(list(coded))}. Codes count the values in sorted order"
    hint = "Pass the values themselves, or declare them in sorted order."
    excess = breaks(as_sorted) - breaks(as_declared)
    if excess > 0:
        raise InputError(f"{cause}, but these fit the rules better in the declared order.", hint=hint)
    if excess == 0:
        note(f"{cause}, and not as they are declared. {hint}")
    return as_sorted


def _own_words(table: Table, column: str, output: Output) -> np.ndarray:
    """For each value of a class, how the column first spells it."""
    words = np.array([str(value) for value in output.values], object)
    codes, first_rows = np.unique(read_target(table, column, output), return_index=True)
    words[codes[codes >= 0]] = table.frame[column].to_numpy()[first_rows[codes >= 0]]
    return words
