"""From what people write to the graph's entities: in [brackets], or by matching names in a question."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from logicnet._words import split_words
from logicnet.errors import InputError, listing
from logicnet.kbqa.graph import Graph
from logicnet.kbqa.readers.questions import Question

TOPIC = "[topic]"  # the word that the network reads in place of a name
LONGEST_NAME = 32  # tokens; a longer name needs brackets
_BRACKETS = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])+)\]")
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+|[^\s_]")
_JOINED = re.compile(r"[^\W_][-_][^\W_]")
_JOINED_RUN = re.compile(r"\w+(?:-\w+)*")
_LITTLE = re.compile(r"[ :]*(?:\w{1,3} ){0,2}")
_IRI = re.compile(r"(?:[a-z]+://|urn:)\S*[/#:]([^\s/#]+)/?")


class UnknownEntity(InputError):
    """A question names no entity of the graph, or could mean several. `nearest` holds the likeliest names."""

    def __init__(self, message: str, nearest: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.nearest = list(nearest)


class Missing(Exception):
    """Why a name or a question could not be linked. `explain` searches every name, so it runs only on request."""

    def __init__(self, explain: Callable[[], UnknownEntity]) -> None:
        self.explain = explain


class Mention(NamedTuple):
    """Characters `start:stop` of a question, and the entities that they could name."""

    start: int
    stop: int
    entities: tuple[int, ...]


class Linked(NamedTuple):
    """A question's words, with `TOPIC` for each name, and its topic entities."""

    words: list[str]
    topics: np.ndarray


@dataclass(frozen=True)
class Wording:
    """How the training questions were put: their `words` outside names, and the `most` topics that one had.

    Words are in lower case; one that was written with a capital inside a question stands in that form too.
    """

    words: frozenset[str] = frozenset()
    most: int = 1


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'"))


def _key(text: str) -> str:
    """A name without its letter case, spacing and underscores."""
    return " ".join(_tokens(text))


def short_name(name: str) -> str:
    """The last part of an IRI; any other name as it is."""
    match = _IRI.fullmatch(name)
    return unquote(match[1]) if match else name


def _capitalised(text: str, start: int) -> bool:
    """Whether a capital stands at `start` for a better reason than opening the question."""
    return text[start].isupper() and any(map(str.isalnum, text[:start]))


class Names:
    """Looks entities up by name, by label, or by the last part of their IRI. The index is built on first need."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def _spellings(self) -> tuple[list[str], list[int]]:
        labels = [(label, self.graph.ids[name]) for name, label in self.graph.labels if name in self.graph.ids]
        names = [*map(short_name, self.graph.entities), *(label for label, _ in labels)]
        return names, [*range(len(self.graph.entities)), *(entity for _, entity in labels)]

    @cached_property
    def _index(self) -> dict[str, tuple[int, ...]]:
        index: dict[str, tuple[int, ...]] = {}
        shared = defaultdict(list)
        for position, key in enumerate(map(_key, self._spellings[0])):
            if index.setdefault(key, (position,))[0] != position:
                shared[key].append(position)
        index.update({key: (*index[key], *others) for key, others in shared.items()})
        return index

    def _matching(self, key: str, written: str) -> tuple[tuple[int, ...], bool]:
        """The entities under a key, and whether they are spelled as `written`. If some are, only those."""
        (names, owners), positions = self._spellings, self._index.get(key, ())
        exact = [at for at in positions if names[at].replace("_", " ") == written.replace("_", " ")]
        return tuple(dict.fromkeys(owners[at] for at in exact or positions)), bool(exact)

    def _case_variants(self, key: str) -> tuple[int, ...]:
        """The entities under a key, if letter case is all that tells their names apart."""
        (names, owners), positions = self._spellings, self._index.get(key, ())
        distinct = len({names[at] for at in positions}) == len(positions)
        return tuple(dict.fromkeys(owners[at] for at in positions)) if distinct else ()

    def find(self, name: str) -> tuple[int, ...]:
        """The entities that a name could mean."""
        for spelling in name, name.removeprefix("<").removesuffix(">"):
            if spelling in self.graph.ids:
                return (self.graph.ids[spelling],)
        return self._matching(_key(name), name)[0]

    def nearest(self, name: str, most: int = 3) -> list[str]:
        """The names that are spelled most like `name`."""
        from rapidfuzz import fuzz, process

        wanted, (names, _) = _key(short_name(name)), self._spellings
        # The plain ratio is quick enough for millions of names; the weighted one also sees parts and word order.
        keys = [key for key, *_ in process.extract(wanted, self._index.keys(), scorer=fuzz.ratio, limit=200)]
        likeness = {key: fuzz.WRatio(wanted, key) + fuzz.ratio(wanted, key) for key in keys}
        keys.sort(key=lambda key: -likeness[key])
        keys = [key for key in keys if likeness[key] >= 0.7 * likeness[keys[0]]]
        return list(dict.fromkeys(names[at] for key in keys[:most] for at in self._index[key]))[:most]

    def mentions(self, text: str, ordinary: Collection[str] = ()) -> list[Mention]:
        """The names in a text, in order. Where they overlap, the one with the most unusual words wins.

        A name made only of `ordinary` words counts only when it is spelled exactly, with a capital.
        """
        tokens = list(_TOKEN.finditer(text))
        keys = [_key(token[0]) for token in tokens]
        unusual = [token[0].isalnum() and key not in ordinary for token, key in zip(tokens, keys, strict=True)]
        # "france" is not named by "anne_of_france", nor "Smith" by "Smith-Jones".
        starts = [not _JOINED.match(text, max(t.start() - 2, 0), t.start() + 1) for t in tokens]
        ends = [not _JOINED.match(text, t.end() - 1) for t in tokens]
        found = []
        for first in (first for first, free in enumerate(starts) if free):
            key, start = "", tokens[first].start()
            for last in range(first, min(first + LONGEST_NAME, len(tokens))):
                key = f"{key} {keys[last]}" if key else keys[last]
                if ends[last] and key in self._index:
                    stop, weight = tokens[last].end(), sum(unusual[first : last + 1])
                    entities, exact = self._matching(key, text[start:stop])
                    if text[start:stop].islower():
                        entities, exact = self._case_variants(key) or entities, False
                    if weight or (exact and _capitalised(text, start)):
                        found.append(((weight, exact, stop - start), Mention(start, stop, entities)))
        kept: list[Mention] = []
        for _, mention in sorted(found, reverse=True):
            if all(mention.stop <= other.start or other.stop <= mention.start for other in kept):
                kept.append(mention)
        return sorted(kept)

    def marked(self, question: Question) -> list[Mention]:
        """The topics that a question states, in brackets or beside it. One that is not in its text has no length."""
        text = question.text
        found = [Mention(*match.span(), self.find(match[1].strip())) for match in _BRACKETS.finditer(text)]
        for name in question.topics:
            entities = self.find(name)
            if not entities:
                raise self.missing(name)
            if all(mention.entities != entities for mention in found):
                inside = (mention for mention in self.mentions(text) if set(mention.entities) & set(entities))
                start, stop, _ = next(inside, (0, 0, ()))
                found.append(Mention(start, stop, entities))
        return sorted(found)

    def link(self, question: Question, wording: Wording) -> Linked:
        """Find a question's topic entities, or raise `Missing`: a guess would give a made-up answer."""
        text, words, position = question.text, [], 0
        mentions = self.marked(question) or self._unmarked(text, wording)
        for start, stop, entities in mentions:
            written = text[start:stop].removeprefix("[").removesuffix("]").strip()
            if not entities:
                raise self.missing(written)
            # Someone who types "ginger rogers" may mean the tag or the person. The question's wording will choose.
            if len(entities) > 1 and not (written.islower() and self._case_variants(_key(written))):
                names = [self.graph.entities[entity] for entity in entities]
                message = f'"{written}" could be any of {listing(names)}. Put one in [brackets].'
                raise Missing(partial(UnknownEntity, message, names))
            if stop > start:
                words += [*split_words(text[position:start]), TOPIC]
                position = stop
        return Linked(words + split_words(text[position:]), np.unique([e for m in mentions for e in m.entities]))

    def _unmarked(self, text: str, wording: Wording) -> list[Mention]:
        """The names in a question with no brackets, unless what is left of it looks like a name that we lack."""
        mentions = self.mentions(text, wording.words)
        clear = [m for m in mentions if text[m.start : m.stop] != text[m.start : m.stop].lower() or _long(text, m)]
        if clear and len(mentions) > wording.most:
            mentions = clear
        rest = [
            token for token in _TOKEN.finditer(text) if token[0].isalnum() and not _covered(token.start(), mentions)
        ]
        strange = [token for token in rest if _key(token[0]) not in wording.words]
        # Where capitals mean something, even a familiar word with one may belong to a name: "The Rocky".
        cased = any(token[0].islower() for token in rest)
        odd = [
            t for t in rest if t in strange or (cased and _capitalised(text, t.start()) and t[0] not in wording.words)
        ]
        pieces = [token.span() for token in odd if _looks_named(text, token, mentions)]
        if len(mentions) > wording.most:
            pieces += [mention[:2] for mention in mentions]
        if not pieces and (clear or (mentions and not strange)):
            return mentions
        pieces = pieces or [token.span() for token in strange]
        if not pieces:
            raise Missing(partial(UnknownEntity, "The question names no entity. Put the entity's name in [brackets]."))
        pieces += [m[:2] for m in mentions if any(_runs_into(text, span, m) for span in pieces)]
        pieces += [
            run.span() for run in _JOINED_RUN.finditer(text) if any(run.start() <= a < run.end() for a, _ in pieces)
        ]
        written = text[min(start for start, _ in pieces) : max(stop for _, stop in pieces)]
        raise self.missing(written, " If the entity is another part of the question, put it in [brackets].")

    def missing(self, name: str, advice: str = "") -> Missing:
        """The failure to find `name`."""

        def explain() -> UnknownEntity:
            nearest = self.nearest(name)
            return UnknownEntity(f'"{name}" is not in the graph. Nearest names: {listing(nearest)}.{advice}', nearest)

        return Missing(explain)


def _long(text: str, mention: Mention) -> bool:
    return len(_TOKEN.findall(text, mention.start, mention.stop)) > 1


def _covered(position: int, mentions: Sequence[Mention]) -> bool:
    return any(mention.start <= position < mention.stop for mention in mentions)


def _runs_into(text: str, span: tuple[int, int], mention: Mention) -> bool:
    """Whether a span and a mention could be parts of one name.

    With no capitals or underscores to mark its end, a name may run on past little words: "the man in the moon".
    """
    gap = text[min(span[1], mention.stop) : max(span[0], mention.start)]
    loose = text[1:].islower() and "_" not in text[mention.start : mention.stop]
    return not gap.strip(" :") or (loose and bool(_LITTLE.fullmatch(gap)))


def _looks_named(text: str, token: re.Match[str], mentions: Sequence[Mention]) -> bool:
    """Whether an unfamiliar word seems to be part of a name: "Nwe" in "Nwe York", or "9" in "Rocky 9"."""
    beside = any(_runs_into(text, token.span(), mention) for mention in mentions)
    if _JOINED.match(text, token.end() - 1) and text[token.end()] == "_":
        return True
    if token[0][0].isupper() and token[0] != "I":
        return beside or _capitalised(text, token.start())
    return beside and (token[0][0].isdigit() or text[1:].islower())


def learn_wording(names: Names, questions: Sequence[Question], near: Callable[[Question, int], bool]) -> Wording:
    """Tell the words of the training questions from the names in them.

    A big graph has entities called "movies" and "director". Such a match is an ordinary word if it recurs in lower
    case, seldom stands alone, and is not `near` the answers of its questions.
    """
    found: list[list[Mention]] = []
    uses: dict[str, list[tuple[int, Mention]]] = defaultdict(list)
    for number, question in enumerate(questions):
        try:
            marked = names.marked(question)
        except Missing:
            found.append([])
            continue
        found.append(marked or names.mentions(question.text))
        for mention in () if marked else found[-1]:
            uses[_key(question.text[mention.start : mention.stop])].append((number, mention))
    for places in sorted(uses.values(), key=len, reverse=True):
        plain = [
            (number, mention) for number, mention in places if not _capitalised(questions[number].text, mention[0])
        ]
        if len(plain) < 3 or np.mean([len(found[number]) == 1 for number, _ in plain]) > 0.2:
            continue
        if np.mean([near(questions[number], mention.entities[0]) for number, mention in plain[:20]]) < 0.9:
            for number, mention in plain:
                found[number].remove(mention)
    counts: Counter[str] = Counter()
    capitals: set[str] = set()
    for question, mentions in zip(questions, found, strict=True):
        for token in _TOKEN.finditer(question.text) if mentions else ():
            # A capital inside a question may be a misspelt name, so it must recur.
            if not _covered(token.start(), mentions):
                capital = _capitalised(question.text, token.start())
                counts[token[0]] += 1 if capital else 3
                capitals.update([token[0]] * capital)
    most = int(np.quantile([len(mentions) for mentions in found], 0.99, method="higher"))
    words = [word for word, count in counts.items() if count >= 3]
    return Wording(frozenset(map(_key, words)) | capitals.intersection(words), max(most, 1))
