"""Rules for a table: what a rules file leaves open, and the targets that the user names, filled in from its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, cast, get_args

from logicnet.automl.drafts.column_lists import find_list, label_list, labels_in, names_one_leaf, share_named
from logicnet.automl.drafts.column_remarks import column_remarks
from logicnet.automl.drafts.column_types import TargetKind, class_values, column_values, target_kind, truth_words
from logicnet.automl.drafts.declaration_advice import advised, lacks_order, order_advice
from logicnet.automl.drafts.name_uses import name_uses
from logicnet.errors import InputError, Message, Option, RuleError, Unsatisfiable, listing
from logicnet.io.files import PathLike
from logicnet.io.list_cells import list_columns
from logicnet.io.table import Table
from logicnet.io.target_format import LabelList, TargetFormat
from logicnet.language.ast import Declaration, Document, Value
from logicnet.language.taxonomy import Taxonomy
from logicnet.models.declared_columns import entry_names, find_column
from logicnet.models.list_targets import ListReader
from logicnet.rule_files import LoadedRules, in_file, taxonomy_rules
from logicnet.rules import Rules

Note = Callable[[str | Message], None]


@dataclass(frozen=True)
class RuleRequest:
    """What a command was told about its rules.

    Attributes:
        loaded: The rules as they were written, which may be none.
        path: Their file, for messages.
        targets: Columns to predict, each as "name" or "name:kind".
        single_path: Whether the paths in a target column are one for each row, down to a leaf.
    """

    loaded: LoadedRules
    path: PathLike | None = None
    targets: Sequence[str] = ()
    single_path: bool = False

    @property
    def is_about_sequences(self) -> bool:
        """Whether the data is sentences, and no table."""
        return any(declaration.sequence for declaration in self.loaded.document.declarations)

    @property
    def columns(self) -> list[str]:
        """The names that a table for these rules may have."""
        names = [*self.targets, *(target.rpartition(":")[0] for target in self.targets if ":" in target)]
        for declaration in self.loaded.document.declarations:
            for name in entry_names(declaration):
                names.append(name)
                if declaration.kind == "class":
                    names += [f"{name}={value}" for value in declaration.values]
        return [*names, *(f"p_{name}" for name in names)]

    @property
    def width(self) -> int:
        """About how many logits the rules have."""
        outputs = [each for each in self.loaded.document.declarations if each.kind in ("label", "class", "number")]
        return sum(prod(each.shape) * max(len(each.values), 1) for each in outputs)

    def compiled(self, **options: Any) -> Rules:
        """The rules just as they were written. `options` are those of `Rules`."""
        with in_file(self.path):
            return Rules(self.loaded.document, **options)


def rules_for_tables(
    request: RuleRequest,
    tables: Sequence[Table],
    note: Note = lambda message: None,
    *,
    literal: bool = False,
    has_targets: bool = True,
    **options: Any,
) -> tuple[Rules, TargetFormat]:
    """The compiled rules, and how the tables spell their targets.

    Args:
        request: The rules and the targets.
        tables: The training table, which decides what each column holds, and then others that may add values.
        note: Is told what each target was taken for, and of rules that seem to miss their column.
        literal: Whether a list names all its labels. Otherwise a rule `cat -> pet` makes "cat" stand for both, as a
            taxonomy file always does.
        has_targets: Whether the tables hold targets, and not scores.
        options: Those of `Rules`.

    >>> import pandas as pd
    >>> table = Table(pd.DataFrame({"age": [30, 41], "tier": ["gold", "base"]}), "t")
    >>> print(rules_for_tables(RuleRequest(LoadedRules(Document((), ())), targets=["tier"]), [table])[0], end="")
    class tier: base, gold
    """
    draft = _Draft(request, tables, note, literal)
    for target in dict.fromkeys(request.targets):
        draft.add_target(*_name_and_kind(tables[0], target))
    if request.single_path and not request.loaded.is_taxonomy and not draft.has_paths:
        raise InputError(Option("single_path", True), " is for a taxonomy, or for a target column of paths.")
    if has_targets and not draft.lists:
        draft.look_for_list()
    draft.fill_values()
    try:
        with in_file(request.path):
            rules = Rules(draft.document, **options)
    except Unsatisfiable:
        raise
    except RuleError as error:
        if request.path is None or request.loaded.is_taxonomy:
            raise
        raise advised(error, draft.document, request.path, tables[0]) from None
    for remark in column_remarks(draft.document, tables[0]):
        note(remark)
    return rules, TargetFormat(draft.lists, draft.truths)


def _name_and_kind(table: Table, target: str) -> tuple[str, TargetKind | None]:
    name, _, kind = target.rpartition(":")
    if not list_columns(table, target) and name and kind.lower() in get_args(TargetKind):
        return name, cast(TargetKind, kind.lower())
    return target, None


class _Draft:
    """A document, as the tables complete it."""

    def __init__(self, request: RuleRequest, tables: Sequence[Table], note: Note, literal: bool) -> None:
        self.request = request
        self.document = request.loaded.document
        self.tables = tables
        self.table = tables[0]
        self.note = note
        self.literal = literal and not request.loaded.is_taxonomy
        self.lists: list[LabelList] = []
        self.truths: dict[str, tuple[str, str]] = {}
        self.has_paths = False

    def add_target(self, name: str, kind: TargetKind | None) -> None:
        """Declare a column as an output, unless the rules do, or read it as a list of their labels."""
        columns = list_columns(self.table, name) or [self.table.need(name, " to predict")]
        for declaration in self.document.declarations:
            if self.request.loaded.is_taxonomy or find_column(self.table, entry_names(declaration)[0]) not in columns:
                continue
            if declaration.kind in ("given", "link") or kind not in (None, declaration.kind):
                place = f"{self.request.path}, line {declaration.line}: " if declaration.line else ""
                raise InputError(
                    f'{place}"{declaration}" does not agree with ',
                    Option("target", f"{name}:{kind}" if kind else name),
                    ".",
                    hint="Remove one of the two.",
                )
            return
        if kind in (None, "list") and self._lists_labels(name):
            return
        kind = kind or target_kind(self.table, name)
        if kind == "list":
            self._declare_list(name)
        else:
            self._declare(self.table.need(name), kind)

    def _declare(self, column: str, kind: TargetKind) -> None:
        """The output takes the spelling that the rules use, since `Net Price` is a name only in quotes."""
        uses = name_uses(self.document)
        name = next((name for name in uses if self.table.find(name) == column), column)
        if kind == "label" and name in uses and {word.lower() for word in uses[name].words} - {"true", "false"}:
            kind = "class"  # as in `churn = yes`
        values: tuple[Value, ...] = ()
        described = "a number"
        if kind == "class":
            values = class_values(self.tables, column)
            described = f"one of {len(values):,} classes: {listing(values)}"
        elif kind == "label":
            described = "yes or no"
            if words := truth_words(self.table, column):
                self.truths[name] = words
        other_way = Message()
        if kind == "class" and all(isinstance(value, int) for value in values) and len(values) > 2:
            other_way = Message(" For an amount, give ", Option("target", f"{column}:number"), ".")
        self.note(Message(f'Target "{column}": {described}.', other_way))
        self._extend(Document((self._unless_ranked(Declaration(kind, name, values=values)),), ()))

    def _unless_ranked(self, declaration: Declaration) -> Declaration:
        """A declaration whose values came from a column, which cannot say whether Good is more than Fair."""
        if declaration.values and lacks_order(declaration, uses := name_uses(self.document)):
            place = f"{self.request.path}, line {uses[declaration.name].line}"
            raise RuleError(
                f'{place}: {self.table.source} does not show the order of "{declaration.name}".',
                hint=f"{order_advice(declaration)}\n  {declaration}",
            )
        return declaration

    def _declare_list(self, name: str) -> None:
        found, single_path = labels_in([each.whole_columns(list_columns(each, name)) for each in self.tables], name)
        single_path = bool(found.edges) and (single_path or self.request.single_path)
        self.has_paths |= bool(found.edges)
        document = taxonomy_rules(found, single_path)
        labels = {each.name for each in self.document.declarations if each.kind == "label" and not each.shape}
        taken = {each.name for each in self.document.declarations} - labels
        taken.update(label for each in self.lists for label in each.labels)
        if shared := sorted(taken & found.labels.keys()):
            raise InputError(f'{self.table.source}: column "{name}" names "{shared[0]}", and so does something else.')
        self._extend(replace(document, declarations=tuple(d for d in document.declarations if d.name not in labels)))
        self._add_list(name, Taxonomy.of(list(found.labels), found.edges, single_path))

    def _extend(self, more: Document) -> None:
        declarations = (*self.document.declarations, *more.declarations)
        self.document = replace(self.document, declarations=declarations, rules=(*self.document.rules, *more.rules))

    def _unplaced(self) -> Taxonomy | None:
        """The labels that no column holds yet, if there are any. A taxonomy's are in one column, or each in its own."""
        listed = TargetFormat(self.lists).listed
        declared = [each for each in self.request.loaded.document.declarations if each.kind == "label"]
        labels = [name for each in declared if not each.hidden for name in entry_names(each) if name not in listed]
        if self.request.loaded.is_taxonomy:
            if all(find_column(self.table, label) for label in labels):
                return None
        else:
            labels = [label for label in labels if not find_column(self.table, label)]
        if not labels:
            return None
        return Taxonomy.of(labels, []) if self.literal else Taxonomy.in_rules(self.document, labels)

    def _lists_labels(self, name: str) -> bool:
        """Read the column as the labels that lack one, if that is what it names."""
        taxonomy = self._unplaced()
        if taxonomy is None:
            return False
        if not self.request.loaded.is_taxonomy:
            reader = ListReader(LabelList(name, taxonomy.labels))
            if share_named(self.table, name, reader) < 0.5:
                return False
        self._add_list(name, taxonomy)
        return True

    def look_for_list(self) -> None:
        """If labels have no columns, take the column that names them."""
        taxonomy = self._unplaced()
        if taxonomy is None:
            return
        if name := find_list(self.table, taxonomy, self.request.loaded.aliases):
            self._add_list(name, taxonomy)
        elif self.request.loaded.is_taxonomy and not any(find_column(self.table, label) for label in taxonomy.labels):
            raise InputError(
                f"{self.table.source}: no column is named after a label of {self.request.path}, or names such labels.",
                hint=Message("Say which column holds them with ", Option("target", "COLUMN"), "."),
            )

    def _add_list(self, name: str, taxonomy: Taxonomy) -> None:
        self.lists.append(label_list(self.table, name, taxonomy, self.request.loaded.aliases))
        form = "one path through" if taxonomy.single_path else "any of"
        advice = Message()
        if self.request.loaded.is_taxonomy and not taxonomy.single_path and names_one_leaf(self.table, self.lists[-1]):
            advice = Message(
                " Its cells name one leaf each. To make that a rule, give ", Option("single_path", True), "."
            )
        self.note(Message(f'Target "{self.lists[-1].column}": {form} {len(taxonomy.labels):,} labels.', advice))

    def fill_values(self) -> None:
        """Give each class and category that lists no values those of its column."""
        declarations = tuple(map(self._with_values, self.document.declarations))
        self.document = replace(self.document, declarations=declarations)

    def _with_values(self, declaration: Declaration) -> Declaration:
        if (
            declaration.values
            or declaration.hidden
            or not (declaration.kind == "class" or declaration.type == "category")
        ):
            return declaration
        names = entry_names(declaration)
        # A table of scores has the values in its headings.
        prefixes = (f"{names[0]}=", f"p_{names[0]}=")
        values: list[Value] = [column.partition("=")[2] for column in self.table.columns if column.startswith(prefixes)]
        if not values and declaration.kind == "class" and not declaration.shape:
            values += class_values(self.tables, declaration.name)
        elif not values:
            for name in names:
                column = find_column(self.table, name) or self.table.need(name, ", from which it takes its values")
                values += column_values(self.tables, column)
        return self._unless_ranked(replace(declaration, values=tuple(dict.fromkeys(values))))
