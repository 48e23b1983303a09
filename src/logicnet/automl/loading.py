"""From the files that a command names to data and rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from logicnet.errors import InputError, Message, Option, RuleError
from logicnet.io.arff import read_hierarchy
from logicnet.io.conll import read_conll
from logicnet.io.files import PathLike, file_format, open_text
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language.parser import MAX_CHARACTERS
from logicnet.language.presets import scheme_name
from logicnet.models.tabular import expected_columns
from logicnet.models.tags import fits_rules, fits_scheme, in_scheme, scheme_rules, span_types
from logicnet.rules import Rules

CONLL_FORMATS = (".conll", ".conll03", ".conllu", ".conllup", ".iob", ".iob2", ".bio", ".bmes")


def read_rows(path: PathLike, rules: Rules, features: Sequence[str] = ()) -> Table:
    """A table of any format."""
    return read_table(path, [*expected_columns(rules.layout), *features])


def rules_for(path: PathLike, rules: PathLike | None, **options: Any) -> Rules:
    """The rules file, or else the hierarchy in an ARFF file's header. `options` are those of `Rules`."""
    if rules is not None:
        return Rules.load(rules, **options)
    hierarchy = read_hierarchy(path) if file_format(path) == ".arff" else None
    if hierarchy is None:
        advice = Message(Option("rules", "FILE"))
        if file_format(path) in CONLL_FORMATS:
            advice = Message(Option("scheme", "bio"), ", or ", advice)
        raise InputError(f"{path}: brings no rules of its own.", hint=Message("Give ", advice, "."))
    try:
        return Rules.hierarchy(hierarchy.edges, hierarchy.labels, **options)
    except RuleError as error:
        raise error.prefixed(f"{path}: ") from None


def rules_with_scheme(
    types: Sequence[str], scheme: str, repeats: float | None, more: PathLike | None, **options: Any
) -> Rules:
    """The scheme's rules for spans of these types, after those of the file `more`."""
    text = scheme_rules(types, scheme, repeats)
    if more is None:
        return Rules(text, **options)
    with open_text(more) as stream:
        text = f"{stream.read(MAX_CHARACTERS)}\n{text}"
    try:
        return Rules(text, **options)
    except RuleError as error:
        raise error.prefixed(f"{more}: ") from None


@dataclass(frozen=True)
class Sources:
    """`data` holds the training, validation and test sets, or None for one that was not given."""

    rules: Rules
    data: list[Any]
    scheme: str | None


def read_sources(
    paths: Sequence[PathLike | None],
    rules_path: PathLike | None,
    scheme: str | None,
    repeats: float | None,
    note: Callable[[str], None],
    convert: bool = True,
    **rule_options: Any,
) -> Sources:
    """Read a fit's files. With a `scheme`, or rules about a sequence, they hold tagged sentences.

    Args:
        paths: The training set, and then the validation and test sets or None.
        rules_path: The rules. With a `scheme`, they add to its own.
        scheme: A tag scheme, whose rules are made for the types in the files.
        repeats: The weight of the rule that repeats of a name share a type, or None for no such rule.
        note: Told of tags that were converted.
        convert: Whether gold tags are rewritten to be valid in the scheme.
        rule_options: Those of `Rules`.
    """
    assert paths[0] is not None
    if scheme is None:
        if repeats is not None:
            raise InputError(Option("link_repeats"), " needs ", Option("scheme"), ", to know each tag's type.")
        rules = rules_for(paths[0], rules_path, **rule_options)
        if rules.layout.sequence:
            return Sources(rules, [path and read_conll(path, is_tag=fits_rules(rules.layout)) for path in paths], None)
        return Sources(rules, [path and read_rows(path, rules) for path in paths], None)
    scheme = scheme_name(scheme)
    corpora = [
        None if path is None else in_scheme(read_conll(path, is_tag=fits_scheme(scheme)), scheme, note, convert)
        for path in paths
    ]
    types = span_types(filter(None, corpora), scheme)
    if not types:
        raise InputError(
            f"{paths[0]}: no token has a tag other than O, so there is nothing to learn.",
            hint=Message("If the tags are in another column, give ", Option("tag_column"), "."),
        )
    return Sources(rules_with_scheme(types, scheme, repeats, rules_path, **rule_options), corpora, scheme)
