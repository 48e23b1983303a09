"""From the files that a command names to data, rules and an untrained network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from logicnet.errors import InputError, RuleError
from logicnet.io.arff import read_arff
from logicnet.io.conll import read_conll
from logicnet.io.files import PathLike, file_format, open_text
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language.builders import scheme_name
from logicnet.rules import Rules
from logicnet.training.columns import expected_columns, table_examples
from logicnet.training.examples import Examples
from logicnet.training.tagger import corpus_examples
from logicnet.training.tags import in_scheme, scheme_rules

CONLL_FORMATS = (".conll", ".conll03", ".iob", ".iob2", ".bio")


def read_rows(path: PathLike, rules: Rules, features: Sequence[str] = ()) -> Table:
    """A table of any format."""
    if file_format(path) == ".arff":
        return read_arff(path)[0]
    return read_table(path, [*expected_columns(rules.layout), *features])


def rules_for(path: PathLike, rules: PathLike | None) -> tuple[Rules, Table | None]:
    """The rules file, or else the hierarchy in an ARFF file's header, with that file's table."""
    if rules is not None:
        return Rules.load(rules), None
    table, hierarchy = read_arff(path) if file_format(path) == ".arff" else (None, None)
    if hierarchy is None:
        advice = "--scheme bio, or --rules FILE" if file_format(path) in CONLL_FORMATS else "--rules FILE"
        raise InputError(f"{path}: brings no rules of its own. Give {advice}.")
    try:
        return Rules.hierarchy(hierarchy.edges, hierarchy.labels), table
    except RuleError as error:
        raise InputError(f"{path}: {error}") from None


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
        rules, table = rules_for(paths[0], rules_path)
        read = read_conll if rules.layout.sequence else lambda path: read_rows(path, rules)
        return Sources(rules, [table or read(paths[0]), *(path and read(path) for path in paths[1:])], None)
    scheme = scheme_name(scheme)
    corpora = [None if path is None else in_scheme(read_conll(path), scheme, note, convert) for path in paths]
    text = scheme_rules([corpus for corpus in corpora if corpus], scheme, repeats)
    if rules_path is None:
        return Sources(Rules(text), corpora, scheme)
    with open_text(rules_path) as stream:
        text = f"{stream.read()}\n{text}"
    try:
        return Sources(Rules(text), corpora, scheme)
    except RuleError as error:
        raise InputError(f"{rules_path}: {error}") from None


def read_labelled(path: PathLike, rules_path: PathLike | None, scheme: str | None) -> tuple[Rules, Examples]:
    """The rules, and a file's targets and givens just as they stand."""
    sources = read_sources([path], rules_path, scheme, None, print, convert=False)
    read = corpus_examples if sources.rules.layout.sequence else table_examples
    return sources.rules, read(sources.data[0], sources.rules.layout, True)
