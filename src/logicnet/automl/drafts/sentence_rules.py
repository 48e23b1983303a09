"""Rules for sentences: those of a file, with a tag scheme's, and with what they leave open filled in from the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from logicnet.automl.drafts.column_types import class_values
from logicnet.automl.drafts.table_rules import RuleRequest
from logicnet.errors import InputError, Option
from logicnet.io.conll import Corpus
from logicnet.io.conll_columns import looks_like_span_tag
from logicnet.language.ast import Declaration, Document
from logicnet.language.parser import parse
from logicnet.models.sentence_fields import field_table, no_such_field
from logicnet.models.tags import fits_scheme, scheme_tags, tag_rules
from logicnet.rules import Rules


def _declared_tags(document: Document) -> Declaration | None:
    tags = (one for one in document.declarations if one.kind == "class" and one.sequence and not one.hidden)
    return next(tags, None)


def tag_test(request: RuleRequest, scheme: str | None) -> Callable[[str], bool]:
    """A test of whether a cell is a tag, by which a reader finds the column of tags."""
    if scheme is not None:
        return fits_scheme(scheme)
    declared = _declared_tags(request.loaded.document)
    if declared is None or not declared.values:
        return looks_like_span_tag
    return set(map(str, declared.values)).__contains__


def open_classes(request: RuleRequest) -> list[str]:
    """The names of the classes that take their values from the sentences."""
    declarations = request.loaded.document.declarations
    declared = {one.name for one in declarations}
    names = [one.name for one in declarations if one.kind == "class" and not one.values]
    return names + [name for name in dict.fromkeys(request.targets) if name not in declared]


def rules_for_sentences(
    request: RuleRequest, corpora: Sequence[Corpus], scheme: str | None, repeats: float | None = None, **options: Any
) -> Rules:
    """The compiled rules.

    Args:
        request: The rules as written. Each of its targets is a field of the sentences, to be predicted as a class.
        corpora: The sentences, from which a class with no values takes them.
        scheme: A tag scheme, whose rules are added. They are about `tag`, unless the rules declare another sequence.
        repeats: The weight of the rule that repeats of a name share a type, or None for no such rule.
        options: Those of `Rules`.
    """
    if request.single_path:
        raise InputError(Option("single_path", True), " is for tables.")
    document = request.loaded.document
    declared = {one.name for one in document.declarations}
    more = [Declaration("class", name) for name in open_classes(request) if name not in declared]
    if scheme is not None and _declared_tags(document) is None:
        more.append(Declaration("class", "tag", sequence=True))
    declarations = tuple(_with_values(one, corpora, scheme) for one in (*document.declarations, *more))
    document = replace(document, declarations=declarations)
    if scheme is not None and (tags := _declared_tags(document)):
        added = parse(tag_rules([str(value) for value in tags.values], scheme, repeats, tags.name))
        links = [one for one in added.declarations if one.kind == "link"]
        document = replace(document, declarations=(*declarations, *links), rules=(*document.rules, *added.rules))
    return replace(request, loaded=replace(request.loaded, document=document)).compiled(**options)


def _with_values(declaration: Declaration, corpora: Sequence[Corpus], scheme: str | None) -> Declaration:
    if declaration.kind != "class" or declaration.values or declaration.hidden:
        return declaration
    if not declaration.sequence:
        tables = [field_table(corpus) for corpus in corpora]
        if not tables[0].find(declaration.name):
            raise no_such_field(tables[0], declaration.name)
        return replace(declaration, values=class_values(tables, declaration.name))
    if scheme is not None:
        return replace(declaration, values=tuple(scheme_tags(corpora, scheme)))
    tags = set(chain.from_iterable(sentence.tags for corpus in corpora for sentence in corpus.sentences))
    return replace(declaration, values=tuple(sorted(filter(None, tags))))
