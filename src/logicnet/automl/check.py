"""`logicnet check`: which rules the targets of a file break, just as they stand. A chunk is in memory at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from logicnet.automl.drafts.sentence_rules import open_classes, rules_for_sentences, tag_test
from logicnet.automl.drafts.table_rules import Note, RuleRequest, rules_for_tables
from logicnet.automl.label_checks import broken_rules, undecided_rules
from logicnet.automl.loading import rule_request
from logicnet.automl.streaming import sentences_together
from logicnet.errors import InputError, Message, Option
from logicnet.io.cells import fold
from logicnet.io.chunks import Chunks
from logicnet.io.conll import Corpus, conll_chunks
from logicnet.io.files import PathLike, Spool
from logicnet.io.table import Table
from logicnet.language.ir import CONTINUOUS, DISCRETE
from logicnet.language.presets import scheme_name
from logicnet.models.tabular import link_columns, table_examples
from logicnet.models.tagger import DOCUMENT, corpus_examples
from logicnet.models.tags import in_scheme
from logicnet.rules import Rules

SAMPLED = 3  # sentences with one value


@dataclass(frozen=True)
class CheckedRows:
    """Some rows of a file, or some sentences.

    Attributes:
        place: What comes before a line number in a message, as in "data.csv, line".
        lines: [rows], the number of each.
        broken: [rows, rules], True where a row breaks a rule.
        undecided: [rows, rules], True where a missing value leaves it undecided.
        meaningful: Whether any of their targets is known, or some rule needs none.
    """

    place: str
    lines: np.ndarray
    broken: np.ndarray
    undecided: np.ndarray
    meaningful: bool


def check_file(
    path: PathLike,
    rules_path: PathLike | None,
    scheme: str | None,
    targets: Sequence[str] = (),
    single_path: bool = False,
    *,
    note: Note = lambda message: None,
) -> tuple[Rules, Iterator[CheckedRows]]:
    """The rules, and the file's rows checked against them.

    Args:
        path: A table, or tagged sentences.
        rules_path: The rules; with None, those of the scheme or of an ARFF file's header.
        scheme: A tag scheme, whose rules are added.
        targets: Columns of a table that the rules need not declare, as for `fit`.
        single_path: Whether a row has exactly one path through the taxonomy, from a root to a leaf.
        note: Is told what a target column was taken for, and of rules that seem to miss their column.

    Raises:
        InputError: While iterating, also if the file passes only because it has no target at all.
    """
    request = rule_request(path, rules_path, targets, single_path, scheme)
    if scheme is None and not request.is_about_sequences:
        return _check_table(path, request, note)
    if scheme is not None or open_classes(request):
        rules, corpora = _from_whole_file(path, request, None if scheme is None else scheme_name(scheme))
    else:
        rules = rules_for_sentences(request, [], None)
        corpora = conll_chunks(path, True, tag_test(request, None), sentences_together(rules))
    nothing = InputError(
        f"{path}: no token has a tag, so there is nothing to check.",
        hint=Message("If the tags are in another column, give ", Option("tag_column"), "."),
    )
    return rules, _unless_vacuous(_check_corpora(corpora, rules), nothing)


def _from_whole_file(path: PathLike, request: RuleRequest, scheme: str | None) -> tuple[Rules, Iterator[Corpus]]:
    """The rules depend on the values in the whole file, which may be a pipe, so its sentences wait on disk."""
    spool = Spool()
    wanted = set(map(fold, open_classes(request)))
    seen: Counter[object] = Counter()
    sample = []  # a few sentences for each value, to show that it recurs
    for corpus in conll_chunks(path, True, tag_test(request, scheme), together=DOCUMENT):
        if scheme is not None:
            corpus = in_scheme(corpus, scheme, print, convert=False)
        for sentence in corpus.sentences:
            values = {*sentence.tags, *(pair for pair in sentence.fields.items() if fold(pair[0]) in wanted)}
            if any(seen[value] < SAMPLED for value in values):
                seen.update(values)
                sample.append(sentence)
        spool.put(msgspec.msgpack.encode(Corpus("", corpus.sentences, [], unit=corpus.unit)))
    rules = rules_for_sentences(request, [Corpus(str(path), sample, [], unit=corpus.unit)], scheme)
    chunks = (msgspec.msgpack.decode(piece, type=Corpus) for piece in spool)
    return rules, (Corpus(str(path), chunk.sentences, [], unit=chunk.unit) for chunk in chunks)


def _unless_vacuous(checked: Iterable[CheckedRows], error: InputError) -> Iterator[CheckedRows]:
    """An unknown target breaks no rule, so a file with nothing else would pass without having been checked."""
    meaningful = False
    for rows in checked:
        meaningful = meaningful or rows.meaningful or bool(rows.broken.any())
        yield rows
    if not meaningful:
        raise error


def _check_table(path: PathLike, request: RuleRequest, note: Note) -> tuple[Rules, Iterator[CheckedRows]]:
    chunks = Chunks.read(path, request.columns, request.width + len(request.loaded.document.rules) // 8)
    rules, spelling = rules_for_tables(request, [next(iter(chunks))], note, literal=True)
    reads_inputs_alone = any(not grounding.node.uses & (DISCRETE | CONTINUOUS) for grounding in rules.groundings)

    def work(table: Table) -> list[np.ndarray]:
        examples = table_examples(replace(table, targets=spelling), rules.layout, "required")
        found = broken_rules(rules, examples), undecided_rules(rules, examples), examples.targets.count_known()
        return [part.numpy() for part in found]

    def checked() -> Iterator[CheckedRows]:
        for table, (broken, undecided, targets) in chunks.map(work, link_columns(chunks.header, rules.layout)):
            meaningful = reads_inputs_alone or bool(targets.any())
            lines = table.frame.index.to_numpy()
            yield CheckedRows(f"{table.source}, {table.unit}", lines, broken, undecided, meaningful)

    nothing = InputError(f"{path}: every target is empty, so there is nothing to check.")
    return rules, _unless_vacuous(checked(), nothing)


def _check_corpora(corpora: Iterable[Corpus], rules: Rules) -> Iterator[CheckedRows]:
    for corpus in corpora:
        examples = corpus_examples(corpus, rules.layout, "required")
        has_tags = bool(examples.targets.count_known().any())
        broken = broken_rules(rules, examples).numpy()
        undecided = undecided_rules(rules, examples).numpy()
        yield CheckedRows(corpus.place, examples.lines.numpy(), broken, undecided, has_tags)
