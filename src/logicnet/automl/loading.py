"""From the files that a command names to data and rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from logicnet.automl.drafts.respelling import offering_lines
from logicnet.automl.drafts.sentence_rules import rules_for_sentences, tag_test
from logicnet.automl.drafts.table_rules import Note, RuleRequest, rules_for_tables
from logicnet.errors import InputError, Message, Option
from logicnet.io.arff import read_hierarchy
from logicnet.io.cells import fold
from logicnet.io.conll import read_conll
from logicnet.io.files import PathLike, file_format
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.language import presets
from logicnet.language.ast import Document
from logicnet.language.parser import MAX_CHARACTERS
from logicnet.language.presets import scheme_name
from logicnet.models.tabular import expected_columns
from logicnet.models.tags import in_scheme, span_types
from logicnet.rule_files import LoadedRules, in_file, read_rules
from logicnet.rules import Rules

CONLL_FORMATS = (".conll", ".conll03", ".conllu", ".conllup", ".iob", ".iob2", ".bio", ".bmes")


def read_rows(path: PathLike, rules: Rules, features: Sequence[str] = ()) -> Table:
    """A table of any format."""
    return read_table(path, [*expected_columns(rules.layout), *features])


def rule_request(
    path: PathLike,
    rules_path: PathLike | None,
    targets: Sequence[str] = (),
    single_path: bool = False,
    scheme: str | None = None,
) -> RuleRequest:
    """The rules file, or else the hierarchy in an ARFF file's header, or else no rules with `targets` or a `scheme`."""
    if rules_path is not None:
        with offering_lines(rules_path, path):
            loaded = read_rules(rules_path, single_path=single_path, strict=not targets)
        return RuleRequest(loaded, rules_path, targets, single_path)
    if hierarchy := read_hierarchy(path) if file_format(path) == ".arff" else None:
        with in_file(path):
            document = presets.hierarchy(hierarchy.edges, hierarchy.labels, single_path=single_path)
        others = [target for target in targets if fold(target) != fold(hierarchy.attribute)]
        return RuleRequest(LoadedRules(document, is_taxonomy=True), path, others, single_path)
    if targets or scheme:
        return RuleRequest(LoadedRules(Document((), ())), None, targets, single_path)
    advice = Message(Option("target", "COLUMN"), ", or ")
    if file_format(path) in CONLL_FORMATS:
        advice = Message(Option("scheme", "bio"), ", or ")
    raise InputError(
        f"{path}: brings no rules of its own.", hint=Message("Give ", advice, Option("rules", "FILE"), ".")
    )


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
    note: Callable[[str | Message], None],
    convert: bool = True,
    *,
    targets: Sequence[str] = (),
    single_path: bool = False,
    **rule_options: Any,
) -> Sources:
    """Read a fit's files. With a `scheme`, or rules about a sequence, they hold tagged sentences.

    Args:
        paths: The training set, and then the validation and test sets or None.
        rules_path: The rules. With a `scheme`, they add to its own.
        scheme: A tag scheme, whose rules are made for the types in the files.
        repeats: The weight of the rule that repeats of a name share a type, or None for no such rule.
        note: Told of tags that were converted, and of what each target column was taken for.
        convert: Whether gold tags are rewritten to be valid in the scheme.
        targets: Columns of a table to predict, each as "name" or "name:kind", or fields of the sentences. The rules
            need not declare them.
        single_path: Whether a row has exactly one path through the taxonomy, from a root to a leaf.
        rule_options: Those of `Rules`.
    """
    assert paths[0] is not None
    if scheme is None and repeats is not None:
        raise InputError(Option("link_repeats"), " needs ", Option("scheme"), ", to know each tag's type.")
    request = rule_request(paths[0], rules_path, targets, single_path, scheme)
    if scheme is None and not request.is_about_sequences:
        return _read_tables(paths, request, note, rule_options)
    scheme = None if scheme is None else scheme_name(scheme)
    corpora = [None if path is None else read_conll(path, is_tag=tag_test(request, scheme)) for path in paths]
    if scheme is not None:
        corpora = [corpus and in_scheme(corpus, scheme, note, convert) for corpus in corpora]
        if not span_types(filter(None, corpora), scheme):
            raise InputError(
                f"{paths[0]}: no token has a tag other than O, so there is nothing to learn.",
                hint=Message("If the tags are in another column, give ", Option("tag_column"), "."),
            )
    rules = rules_for_sentences(request, list(filter(None, corpora)), scheme, repeats, **rule_options)
    return Sources(rules, corpora, scheme)


def _read_tables(
    paths: Sequence[PathLike | None], request: RuleRequest, note: Note, rule_options: dict[str, Any]
) -> Sources:
    tables = [None if path is None else read_table(path, request.columns) for path in paths]
    rules, targets = rules_for_tables(request, [table for table in tables if table is not None], note, **rule_options)
    if not rules.layout.outputs:
        raise InputError(
            f"{request.path}: declares only givens, so there is nothing to predict.",
            hint=Message('Add a line such as "label approved", or give ', Option("target", "COLUMN"), "."),
        )
    if (targets.lists or request.loaded.is_taxonomy) and len(str(rules)) > MAX_CHARACTERS:
        raise InputError(
            f"{request.path or paths[0]}: the rules of these {len(rules.outputs):,} labels pass {MAX_CHARACTERS:,} "
            "characters, which is the limit for a saved model.",
            hint="Keep only the branches that the data uses, or name the labels by their ids.",
        )
    return Sources(rules, [None if table is None else replace(table, targets=targets) for table in tables], None)
