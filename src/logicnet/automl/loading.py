"""From the files that a command names to data, rules and an untrained network."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from logicnet.errors import InputError, RuleError
from logicnet.io.arff import read_hierarchy
from logicnet.io.conll import Corpus, read_conll
from logicnet.io.files import PathLike, file_format, open_text
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language.parser import MAX_CHARACTERS
from logicnet.language.presets import scheme_name
from logicnet.models.tabular import expected_columns
from logicnet.models.tags import in_scheme, scheme_rules
from logicnet.rules import Rules

CONLL_FORMATS = (".conll", ".conll03", ".iob", ".iob2", ".bio")


def read_rows(path: PathLike, rules: Rules, features: Sequence[str] = ()) -> Table:
    """A table of any format."""
    return read_table(path, [*expected_columns(rules.layout), *features])


def rules_for(path: PathLike, rules: PathLike | None) -> Rules:
    """The rules file, or else the hierarchy in an ARFF file's header."""
    if rules is not None:
        return Rules.load(rules)
    hierarchy = read_hierarchy(path) if file_format(path) == ".arff" else None
    if hierarchy is None:
        advice = "--scheme bio, or --rules FILE" if file_format(path) in CONLL_FORMATS else "--rules FILE"
        raise InputError(f"{path}: brings no rules of its own. Give {advice}.")
    try:
        return Rules.hierarchy(hierarchy.edges, hierarchy.labels)
    except RuleError as error:
        raise InputError(f"{path}: {error}") from None


def rules_with_scheme(corpora: Iterable[Corpus], scheme: str, repeats: float | None, more: PathLike | None) -> Rules:
    """The scheme's rules for the tags in the corpora, after those of the file `more`."""
    text = scheme_rules(corpora, scheme, repeats)
    if more is None:
        return Rules(text)
    with open_text(more) as stream:
        text = f"{stream.read(MAX_CHARACTERS)}\n{text}"
    try:
        return Rules(text)
    except RuleError as error:
        raise InputError(f"{more}: {error}") from None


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
) -> Sources:
    """With a `scheme`, or rules about a sequence, the files are CoNLL. A rules file adds to a scheme's rules.

    With `convert`, gold tags are rewritten in the scheme.
    """
    assert paths[0] is not None
    if scheme is None:
        if repeats is not None:
            raise InputError("--link-repeats needs --scheme, to know each tag's type.")
        rules = rules_for(paths[0], rules_path)
        read = read_conll if rules.layout.sequence else lambda path: read_rows(path, rules)
        return Sources(rules, [path and read(path) for path in paths], None)
    scheme = scheme_name(scheme)
    corpora = [None if path is None else in_scheme(read_conll(path), scheme, note, convert) for path in paths]
    return Sources(rules_with_scheme(filter(None, corpora), scheme, repeats, rules_path), corpora, scheme)
