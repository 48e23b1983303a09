"""Tag schemes: the rules for a corpus, gold tags brought into the scheme, and scores over spans."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from torch import Tensor

from logicnet.errors import InputError, Message, Option, RuleError
from logicnet.io.conll import Corpus
from logicnet.language.ast import RESERVED
from logicnet.language.lark_utils import quote
from logicnet.language.layout import Layout
from logicnet.language.presets import SCHEMES, split_tag, tagging
from logicnet.models.targets import Targets

REPEATS = "repeats"
OUTSIDE = "O"
# The prefixes of IOBES, into which those of every scheme translate by their position.
BEGIN, INSIDE, END, SINGLE = ROLES = "BIES"
SplitTag = tuple[str, str]  # the prefix and the type
Span = tuple[int, int, int, str]  # the sentence, the first and the last position, and the type


def _prefixes(scheme: str) -> list[str]:
    return [prefix for prefix in SCHEMES[scheme] if prefix]


def _name(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix


def fits_scheme(scheme: str) -> Callable[[str], bool]:
    """A test of whether a cell is a tag of the scheme, by which a reader finds the column of tags.

    >>> fits_scheme("bio")("B-PER"), fits_scheme("bio")("NOUN")
    (True, False)
    """

    def is_tag(tag: str) -> bool:
        try:
            split_tag(tag, scheme)
        except RuleError:
            return False
        return True

    return is_tag


def fits_rules(layout: Layout) -> Callable[[str], bool]:
    """Like `fits_scheme`, for the tags that rules declare."""
    return set(tag_names(layout)).__contains__


def tag_position(layout: Layout) -> int:
    """Where the tags are among the outputs of rules for tagged sentences. The others are about whole sentences."""
    along = [position for position, output in enumerate(layout.outputs) if output.sequence]
    if len(along) != 1 or layout.outputs[along[0]].kind != "class" or layout.of_kind("number"):
        raise InputError(
            'Rules for tagged sentences declare one sequence, such as "class tag[*]: O, B, I".',
            hint='Beside it they may have labels and classes for the whole sentence, such as "class intent".',
        )
    return along[0]


def tag_names(layout: Layout) -> list[str]:
    """The tags, in the order of their codes."""
    return [str(value) for value in layout.outputs[tag_position(layout)].values]


def _split_tags(corpus: Corpus, scheme: str) -> dict[str, SplitTag]:
    """Each distinct tag in the corpus, split."""
    found = {}
    for tag in filter(None, dict.fromkeys(chain.from_iterable(sentence.tags for sentence in corpus.sentences))):
        try:
            found[tag] = split_tag(tag, scheme)
        except RuleError as error:
            sentence = next(sentence for sentence in corpus.sentences if tag in sentence.tags)
            raise InputError(
                f"{corpus.place} {sentence.lines[sentence.tags.index(tag)]}: ",
                error.cause,
                hint=Message("Correct it, or choose another ", Option("scheme"), " or ", Option("tag_column"), "."),
            ) from None
    return found


def span_types(corpora: Iterable[Corpus], scheme: str) -> list[str]:
    """The types of the spans in some files, in alphabetical order. That of a bare tag, such as B, is ""."""
    tags = chain.from_iterable(_split_tags(corpus, scheme).values() for corpus in corpora)
    return sorted({kind for prefix, kind in tags if prefix != OUTSIDE})


def scheme_tags(corpora: Iterable[Corpus], scheme: str) -> list[str]:
    """Every tag of the scheme for the types in some files."""
    # A file in which every tag is O is valid, and a class needs more values than that one.
    types = span_types(corpora, scheme) or [""]
    return [OUTSIDE, *(_name(prefix, kind) for kind in types for prefix in _prefixes(scheme))]


def tag_rules(tags: Sequence[str], scheme: str, repeats: float | None, name: str) -> str:
    """The text of the scheme's rules for the output `name`. With a weight, repeated names share a type."""
    text = tagging(tags, scheme, name=name)
    if repeats is not None:
        text += same_type_rule(tags, scheme, repeats, name)
    return text


def same_type_rule(tags: Sequence[str], scheme: str, weight: float, name: str = "tag") -> str:
    """Declares the link of repeated names, whose two ends pay `weight` unless both have one type or both none."""
    by_type: dict[str, list[str]] = defaultdict(list)
    for tag in tags:
        prefix, kind = split_tag(tag, scheme)
        if prefix != OUTSIDE:
            by_type[kind].append(quote(tag, RESERVED))
    sets = ["{" + ", ".join(group) + "}" for group in by_type.values()]
    output = quote(name, RESERVED)
    same = " and ".join(f"({output}[i] in {members} <-> {output}[j] in {members})" for members in sets)
    return f"link {REPEATS}\nsame_type @ {weight}: forall (i, j) in {REPEATS}: {same}\n"


def _with_roles(tags: Iterable[SplitTag], scheme: str) -> list[SplitTag]:
    """The tags with the prefixes of IOBES."""
    roles = dict(zip(_prefixes(scheme), ROLES, strict=False)) | {OUTSIDE: OUTSIDE}
    return [(roles[prefix], kind) for prefix, kind in tags]


def _follows_own_type(tags: Sequence[SplitTag], at: int) -> bool:
    return at > 0 and tags[at - 1][0] != OUTSIDE and tags[at - 1][1] == tags[at][1]


def _continuations(tags: Sequence[SplitTag]) -> list[bool]:
    """Whether each position, and the one past the end, goes on with the span before it."""
    continues = [
        role in (INSIDE, END) and _follows_own_type(tags, at) and tags[at - 1][0] in (BEGIN, INSIDE)
        for at, (role, _) in enumerate(tags)
    ]
    return [*continues, False]


def _valid_tags(tags: Sequence[SplitTag], scheme: str) -> list[str]:
    """The same spans in `scheme`. A span starts wherever it cannot be going on, as the CoNLL scorer reads it."""
    tags = _with_roles(tags, scheme)
    prefixes = dict(zip(ROLES, _prefixes(scheme), strict=False))
    continues = _continuations(tags)
    names = []
    for at, (role, kind) in enumerate(tags):
        if role == OUTSIDE:
            names.append(OUTSIDE)
            continue
        if scheme == "iob1":  # where B only parts two spans of one type
            role = BEGIN if not continues[at] and _follows_own_type(tags, at) else INSIDE
        elif END in prefixes and not continues[at + 1]:
            role = END if continues[at] else SINGLE
        else:
            role = INSIDE if continues[at] else BEGIN
        names.append(_name(prefixes[role], kind))
    return names


def in_scheme(corpus: Corpus, scheme: str, note: Callable[[str], None], convert: bool) -> Corpus:
    """The corpus with its tags spelled alike, such as b_PER as B-PER.

    Args:
        corpus: Its tags must have the scheme's prefixes.
        scheme: One of `SCHEMES`.
        note: Told how many tags were converted, if any were.
        convert: Also rewrite spans that are not valid, lest IOB1 be learned as broken BIO.
    """
    split = _split_tags(corpus, scheme)
    spellings = {tag: _name(*parts) for tag, parts in split.items()}
    if not convert and all(tag == spelling for tag, spelling in spellings.items()):
        return corpus
    sentences = []
    changes = []
    for sentence in corpus.sentences:
        tags = [None if tag is None else spellings[tag] for tag in sentence.tags]
        if convert and None not in tags:
            valid = _valid_tags([split[tag] for tag in sentence.tags if tag], scheme)
            changes += [
                (line, old, new) for line, old, new in zip(sentence.lines, tags, valid, strict=True) if old != new
            ]
            tags = list(valid)
        sentences.append(replace(sentence, tags=tags))
    if changes:
        line, old, new = changes[0]
        note(
            f"{corpus.source}: its tags are not valid {scheme} (IOB1, perhaps), so {len(changes):,} were converted and "
            f"the spans kept. The first is on {corpus.unit} {line}: {old} became {new}."
        )
    return replace(corpus, sentences=sentences)


def span_f1(gold: list[list[str]], predicted: list[list[str]], scheme: str) -> dict[str, float]:
    """Micro F1 over spans. Strict counts no span with an invalid tag; lenient repairs it, as the CoNLL scorer does.

    >>> span_f1([["B-PER", "I-PER"]], [["I-PER", "I-PER"]], "bio")
    {'strict_f1': 0.0, 'lenient_f1': 1.0}
    """
    true_spans = _spans(gold, scheme)
    found_spans = _spans(predicted, scheme)
    return {
        "strict_f1": _f1(_only_valid(true_spans), _only_valid(found_spans)),
        "lenient_f1": _f1(set(true_spans), set(found_spans)),
    }


def span_counts(gold: list[list[str]], predicted: list[list[str]], scheme: str) -> dict[str, tuple[int, int, int]]:
    """By type, how many valid spans there are, how many were predicted, and how many of those are right.

    >>> span_counts([["B-PER", "I-PER", "B-PER"]], [["B-PER", "O", "B-PER"]], "bio")
    {'PER': (2, 2, 1)}
    """
    true_spans = _only_valid(_spans(gold, scheme))
    found_spans = _only_valid(_spans(predicted, scheme))
    actual, named, right = (
        Counter(kind for *_, kind in spans) for spans in (true_spans, found_spans, true_spans & found_spans)
    )
    return {kind: (actual[kind], named[kind], right[kind]) for kind in sorted(actual | named)}


def tagged_sentences(layout: Layout, targets: Targets, assignments: Tensor) -> tuple[list[list[str]], list[list[str]]]:
    """The true tags and those of `assignments` [tokens, outputs], for the sentences that have every tag."""
    names = tag_names(layout)
    at = tag_position(layout)
    lengths = [len(sentence) for sentence in targets.codes]
    gold = []
    predicted = []
    for wanted, found in zip(targets.codes, assignments.split(lengths), strict=True):
        if (wanted[:, at] >= 0).all():
            gold.append([names[code] for code in wanted[:, at].tolist()])
            predicted.append([names[code] for code in found[:, at].tolist()])
    return gold, predicted


def _spans(sentences: list[list[str]], scheme: str) -> dict[Span, bool]:
    """Every span that the CoNLL scorer would read, and whether its tags are valid in the scheme."""
    names = list(dict.fromkeys(chain.from_iterable(sentences)))
    with_role = dict(zip(names, _with_roles((split_tag(name, scheme) for name in names), scheme), strict=True))
    spans = {}
    for number, sentence in enumerate(sentences):
        tags = [with_role[name] for name in sentence]
        continues = _continuations(tags)
        first = 0
        for at, (role, kind) in enumerate(tags):
            if not continues[at]:
                first = at
            if role != OUTSIDE and not continues[at + 1]:
                spans[number, first, at, kind] = _is_valid_span(tags, first, at, scheme)
    return spans


def _is_valid_span(tags: Sequence[SplitTag], first: int, last: int, scheme: str) -> bool:
    opening = tags[first][0]
    if scheme == "iob1":  # where B only parts two spans of one type
        return opening == INSIDE or _follows_own_type(tags, first)
    marks_ends = len(_prefixes(scheme)) == len(ROLES)
    if marks_ends:
        return opening == SINGLE or (opening == BEGIN and tags[last][0] == END)
    return opening == BEGIN


def _only_valid(spans: dict[Span, bool]) -> set[Span]:
    return {span for span, valid in spans.items() if valid}


def _f1(true_spans: set[Span], found_spans: set[Span]) -> float:
    return 2 * len(true_spans & found_spans) / max(len(true_spans) + len(found_spans), 1)
