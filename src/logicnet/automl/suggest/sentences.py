"""Suggestions for tagged sentences: the order of their tags, and which tags go with a class of the whole sentence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from logicnet.automl.drafts.table_rules import Note
from logicnet.automl.loading import CONLL_FORMATS, rule_request
from logicnet.automl.suggest.combinations import Combinations, one_hot
from logicnet.automl.suggest.evidence import STRONG, RuleEvidence, Split, Suggestion, how_many
from logicnet.automl.suggest.facts import Target, spelled
from logicnet.automl.suggest.proposal import Proposal, SuggestOptions
from logicnet.automl.suggest.propose import propose
from logicnet.automl.suggest.tables import read_targets, with_targets
from logicnet.errors import InputError, Option, did_you_mean
from logicnet.io.cells import fold
from logicnet.io.conll import Corpus, read_conll
from logicnet.io.conll_columns import TOKEN_NAMES
from logicnet.io.files import JSON_FORMATS, DataFile, PathLike, file_format
from logicnet.io.records import read_records
from logicnet.io.table import Table
from logicnet.language.ast import Declaration
from logicnet.language.parser import parse
from logicnet.language.presets import SCHEMES, split_tag, tagging
from logicnet.models.tags import fits_scheme, in_scheme

MAX_TAGS = 1_000


def holds_sentences(path: PathLike) -> bool:
    """Whether a file has tagged sentences, and is no table."""
    if file_format(path) not in JSON_FORMATS:
        return file_format(path) in CONLL_FORMATS
    tokens = [value for key, value in _first_record(path).items() if fold(key) in TOKEN_NAMES]
    return any(isinstance(value, list) for value in tokens)


def _first_record(path: PathLike) -> dict[str, object]:
    return next((record for _, _, record in read_records(DataFile.of(path))), {})


def for_sentences(path: PathLike, targets: Sequence[str], options: SuggestOptions, note: Note) -> Proposal:
    """Rules about the tags, and about those of the `targets` that are other keys of a JSON file's sentences."""
    file = DataFile.of(path)
    name = "tag"
    fields = []
    record = _first_record(file) if file_format(file) in JSON_FORMATS else None
    for target in targets:
        if record is not None and target not in record:
            raise InputError(f'{file}: has no key "{target}".{did_you_mean(target, list(record))}')
        if record is not None and not isinstance(record[target], list):
            fields.append(target)
        elif file.tag_column in (None, target):
            file = replace(file, tag_column=target)
            name = target if record is not None else name
        else:
            raise InputError(Option("target"), f' names two columns of tags, "{file.tag_column}" and "{target}".')
    corpus = _without_repeats(read_conll(file))
    split = Split.draw(len(corpus), options.seed)
    tags = _Tags(corpus, name)
    outputs = [Declaration("class", name, sequence=True, values=tuple(tags.names))]
    found = list(tags.order_rules(split, options.confidence))
    if fields:
        frame = pd.DataFrame({key: [record.get(key) for record in corpus.records] for key in fields}, dtype=object)
        frame.index = pd.Index([sentence.lines[0] for sentence in corpus.sentences])
        table, layout = with_targets(Table(frame, corpus.source, corpus.unit), rule_request(file, None, fields), note)
        outputs[:0] = layout.declared.values()
        row_targets = read_targets(table, layout)
        found += propose(row_targets, [], split, options.confidence)
        for row_target in row_targets:
            found += tags.table_with(row_target, options.confidence, len(row_targets))
    return Proposal.of(tuple(outputs), found, split, options)


def _without_repeats(corpus: Corpus) -> Corpus:
    """A copy of a sentence is no further evidence. One that differs in a label is kept, since it may break a rule."""
    first: dict[str, int] = {}
    for position, sentence in enumerate(corpus.sentences):
        record = corpus.records[position] if corpus.records else None
        first.setdefault(repr((sentence.words, sentence.tags, record)), position)
    records = [corpus.records[position] for position in first.values() if corpus.records]
    return replace(corpus, sentences=[corpus.sentences[position] for position in first.values()], records=records)


class _Tags:
    """The tags of a corpus.

    Attributes:
        scheme: The scheme that every sentence obeys, if there is one.
        names: The distinct tags.
        codes: [tokens]: each one's position among those, or -1 if it is unknown.
        sentences: [tokens]: each one's sentence.
    """

    def __init__(self, corpus: Corpus, output: str) -> None:
        self.output = output
        every = [tag for sentence in corpus.sentences for tag in sentence.tags]
        self.names = sorted({tag for tag in every if tag is not None}, key=lambda tag: (tag != "O", tag[2:], tag))
        if len(self.names) > MAX_TAGS:
            raise InputError(f"{corpus.source}: has {len(self.names):,} distinct tags, and the limit is {MAX_TAGS:,}.")
        self.scheme = next((scheme for scheme in SCHEMES if _obeys(corpus, self.names, scheme)), None)
        self.codes = pd.Index(self.names).get_indexer(pd.Index(every, dtype=object))
        self.sentences = np.repeat(np.arange(len(corpus)), [len(sentence.tags) for sentence in corpus.sentences])

    def order_rules(self, split: Split, confidence: float) -> Iterator[Suggestion]:
        """The scheme's rules, or else the table of tags that follow each other."""
        name = spelled(self.output)
        if self.scheme is None:
            pairs = (np.diff(self.sentences) == 0) & (self.codes[:-1] >= 0) & (self.codes[1:] >= 0)
            following = one_hot(self.codes[1:][pairs], len(self.names))
            table = Combinations.find(self.codes[:-1][pairs], len(self.names), following, confidence, 1)
            if table is not None:
                tuples = table.tuples(self.names, [[tag] for tag in self.names])
                formula = f"forall t: t = last or ({name}[t], {name}[t+1]) in {tuples}"
                yield Suggestion("scheme", formula, table.hard, table.evidence, name="next tag")
            return
        # A scheme is one known law and no search, so its rules stand together.
        rules = parse(tagging(self.names, self.scheme, name=self.output)).rules
        bound = np.isin(self.codes, [self.names.index(str(rule.name)) for rule in rules])
        if how_many(bound) >= STRONG:
            for rule in rules:
                own = self.codes == self.names.index(str(rule.name))
                held_out = how_many(own & split.held_out[self.sentences])
                evidence = RuleEvidence(how_many(own), 0, 1.0, held_out, 0)
                yield Suggestion("scheme", str(rule.body), True, evidence, name=rule.name)

    def table_with(self, target: Target, confidence: float, tables: int) -> Iterator[Suggestion]:
        """The tags that occur with each value of a class. In a scheme, all tags of one type go together."""
        if target.output.kind == "number":
            return
        by_type: dict[str, list[str]] = defaultdict(list)
        for tag in self.names:
            by_type[tag if self.scheme is None else split_tag(tag, self.scheme)[1]].append(tag)
        type_of = {tag: position for position, tags in enumerate(by_type.values()) for tag in tags}
        tagged = self.codes >= 0
        types = np.array([type_of[tag] for tag in self.names])[self.codes[tagged]]
        shape = (len(target.values), len(by_type))
        present = sparse.csr_array((np.ones(len(types), np.int32), (self.sentences[tagged], types)), shape).sign()
        known = np.flatnonzero(target.known)
        table = Combinations.find(target.values[known], target.output.size, present[known], confidence, tables)
        if table is not None:
            tuples = table.tuples(target.output.values or (0, 1), list(by_type.values()))
            formula = f"forall t: ({target.name}, {spelled(self.output)}[t]) in {tuples}"
            name = f"{target.output.name} and {self.output}"
            yield Suggestion("combination", formula, table.hard, table.evidence, name=name)


def _obeys(corpus: Corpus, tags: list[str], scheme: str) -> bool:
    if not all(map(fits_scheme(scheme), tags)):
        return False
    conversions: list[str] = []
    in_scheme(corpus, scheme, conversions.append, convert=True)
    return not conversions
