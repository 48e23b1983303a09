"""Tag schemes: the rules for a corpus, and gold tags brought into the scheme."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

from logicnet.errors import InputError, RuleError
from logicnet.io.conll import Corpus
from logicnet.language.ast import RESERVED
from logicnet.language.lark_utils import quote
from logicnet.language.presets import SCHEMES, split_tag, tagging

REPEATS = "repeats"


def _parsed(corpus: Corpus, scheme: str) -> dict[str | None, tuple[str, str] | None]:
    """The prefix and the type of each tag in the corpus."""
    found: dict[str | None, tuple[str, str] | None] = {None: None}
    for tag in filter(None, dict.fromkeys(chain.from_iterable(sentence.tags for sentence in corpus.sentences))):
        try:
            found[tag] = split_tag(tag, scheme)
        except RuleError as error:
            line = next(s.lines[s.tags.index(tag)] for s in corpus.sentences if tag in s.tags)
            raise InputError(f"{corpus.source}, line {line}: {error} Correct it, or choose another --scheme.") from None
    return found


def _name(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}" if kind else prefix


def scheme_rules(corpora: Iterable[Corpus], scheme: str, repeats: float | None) -> str:
    """The scheme's rules for every type in the files, and with a weight, the rule that repeated names share a type."""
    found: dict[str, set[str]] = defaultdict(set)
    for corpus in corpora:
        found[corpus.source].update(tag[1] for tag in _parsed(corpus, scheme).values() if tag and tag[0] != "O")
    if not (kinds := sorted(set().union(*found.values()))):
        raise InputError(f"{next(iter(found))}: no token has a tag other than O, so there is nothing to learn.")
    names = ["O", *(_name(prefix, kind) for kind in kinds for prefix in SCHEMES[scheme])]
    return tagging(names, scheme) + ("" if repeats is None else same_type_rule(names, scheme, repeats))


def same_type_rule(tags: Sequence[str], scheme: str, weight: float) -> str:
    """Declares the link of repeated names, whose two ends pay `weight` unless both have one type or both none."""
    groups: dict[str, list[str]] = defaultdict(list)
    for tag in tags:
        prefix, kind = split_tag(tag, scheme)
        groups[kind] += [] if prefix == "O" else [quote(tag, RESERVED)]
    sets = ["{" + ", ".join(group) + "}" for group in groups.values() if group]
    same = " and ".join(f"(tag[i] in {members} <-> tag[j] in {members})" for members in sets)
    return f"link {REPEATS}\nsame_type @ {weight}: forall (i, j) in {REPEATS}: {same}\n"


def _lowered_groundings(tags: Sequence[tuple[str, str]], scheme: str) -> list[str]:
    """The same spans in `scheme`. A span starts wherever it cannot be going on, as the CoNLL scorer reads it."""
    joined = [
        i > 0 and prefix in "IEL" and tags[i - 1][0] in "BI" and tags[i - 1][1] == kind
        for i, (prefix, kind) in enumerate(tags)
    ] + [False]
    result = []
    for i, (prefix, kind) in enumerate(tags):
        if prefix == "O":
            result.append("O")
        elif scheme == "iob1":
            result.append(
                _name("B" if not joined[i] and i and tags[i - 1][0] != "O" and tags[i - 1][1] == kind else "I", kind)
            )
        else:
            closes = len(SCHEMES[scheme]) == 4 and not joined[i + 1]
            result.append(_name(SCHEMES[scheme][(3 - joined[i]) if closes else joined[i]], kind))
    return result


def in_scheme(corpus: Corpus, scheme: str, note: Callable[[str], None], convert: bool) -> Corpus:
    """The corpus with its tags spelled alike. `convert` rewrites spans, lest IOB1 be learned as broken BIO."""
    parsed = _parsed(corpus, scheme)
    spellings = {tag: parts and _name(*parts) for tag, parts in parsed.items()}
    if not convert and all(tag == spelling for tag, spelling in spellings.items()):
        return corpus
    sentences, changes = [], []
    for sentence in corpus.sentences:
        tags, before = [parsed[tag] for tag in sentence.tags], [spellings[tag] for tag in sentence.tags]
        after = before if None in tags or not convert else _lowered_groundings(tags, scheme)  # type: ignore[arg-type]
        changes += [change for change in zip(sentence.lines, before, after, strict=True) if change[1] != change[2]]
        sentences.append(replace(sentence, tags=list(after)))
    if changes:
        line, old, new = changes[0]
        note(
            f"{corpus.source}: its tags are not valid {scheme} (IOB1, perhaps), so {len(changes):,} were converted and "
            f"the spans kept. The first is on line {line}: {old} became {new}."
        )
    return replace(corpus, sentences=sentences)


def span_f1(gold: list[list[str]], predicted: list[list[str]], scheme: str) -> dict[str, float]:
    """Micro F1 over spans, by seqeval. Strict counts no span with an invalid tag; lenient repairs it, as CoNLL does."""
    from seqeval.metrics import f1_score
    from seqeval.scheme import IOB2, IOBES

    def spelled(tags: list[str]) -> list[str]:
        """As IOB2 or IOBES, with a type on every tag, and invalid just where the original is."""
        parts = [split_tag(tag, scheme) for tag in tags]
        result = []
        for (prefix, kind), before in zip(parts, [("O", ""), *parts], strict=False):
            fresh = scheme == "iob1" and (before[0] == "O" or before[1] != kind)
            prefix = prefix.translate(str.maketrans("LUBI", "ESIB" if fresh else "ESBI"))
            result.append("O" if prefix == "O" else f"{prefix}-{kind or 'span'}")
        return result

    gold, predicted = list(map(spelled, gold)), list(map(spelled, predicted))
    strict = f1_score(
        gold, predicted, mode="strict", scheme=IOBES if len(SCHEMES[scheme]) == 4 else IOB2, zero_division=0
    )
    return {"strict_f1": float(strict), "lenient_f1": float(f1_score(gold, predicted, zero_division=0))}
