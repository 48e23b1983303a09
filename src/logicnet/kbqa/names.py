"""Looking a graph's entities up by the names that people write."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import regex

from logicnet.errors import InputError, listing
from logicnet.kbqa.graph import KnowledgeGraph, move_of
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.tokens import TextSpan, is_capitalised, joined_after, joined_before, name_key, tokenise

LONGEST_NAME = 32  # tokens; a longer name needs brackets
_BRACKETS = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])+)\]")  # a name may hold brackets of its own
_CAPITAL_OR_DIGIT = regex.compile(r"[\p{Lu}\d]")
_INSTANCE_OF = re.compile(r"\S*(?:rdf-syntax-ns#type|rdf:type|/P31)|instance.?of|is.?a", re.IGNORECASE)
_IRI = re.compile(r"(?:[a-z]+://|urn:)\S*[/#:]([^\s/#]+)/?")


class UnknownEntity(InputError):
    """A question names no entity of the graph, or could mean several.

    Attributes:
        nearest: The likeliest names, best first.

    >>> UnknownEntity('"Vel" is not in the graph.', ["Vell"]).nearest
    ['Vell']
    """

    def __init__(self, message: str, nearest: Sequence[str] = (), hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.nearest = list(nearest)


class LinkFailure(Exception):
    """Why a name or a question could not be linked. `explain` searches every name, so it runs only on request."""

    def __init__(self, explain: Callable[[], UnknownEntity]) -> None:
        self.explain = explain


class Mention(NamedTuple):
    """Characters `start:stop` of a question, and the entities that they could name."""

    start: int
    stop: int
    entities: tuple[int, ...]

    @property
    def span(self) -> TextSpan:
        return TextSpan(self.start, self.stop)


def is_mentioned(position: int, mentions: Sequence[Mention]) -> bool:
    """Whether a character of a question is part of any of its mentions."""
    return any(mention.start <= position < mention.stop for mention in mentions)


def stands_out(text: str, mention: Mention) -> bool:
    """Whether a mention has a digit, or a capital that does not merely open the question."""
    return _CAPITAL_OR_DIGIT.search(text, max(mention.start, 1), mention.stop) is not None


def short_name(name: str) -> str:
    """The last part of an IRI; any other name as it is."""
    match = _IRI.fullmatch(name)
    return unquote(match[1]) if match else name


def class_relations(graph: KnowledgeGraph) -> list[int]:
    """The relations that lead from an instance to its class, such as rdf:type."""
    return [relation for relation, name in enumerate(graph.relations) if _INSTANCE_OF.fullmatch(name)]


class EntityIndex:
    """Looks entities up by name, by label, or by the last part of their IRI. Each table is built on first need."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self.graph = graph
        self._word_counts: dict[tuple[int, bool], int] = {}

    @cached_property
    def _labels(self) -> list[tuple[str, int]]:
        ids = self.graph.ids
        return [(label, ids[name]) for name, label in self.graph.labels if name in ids]

    @cached_property
    def _spellings(self) -> list[str]:
        """Every name that an entity goes by: first one for each entity, and then the labels."""
        return [*map(short_name, self.graph.entities), *(label for label, _ in self._labels)]

    @cached_property
    def _owners(self) -> list[int]:
        """The entity of each of the spellings."""
        return [*range(len(self.graph.entities)), *(entity for _, entity in self._labels)]

    @cached_property
    def _positions(self) -> dict[str, tuple[int, ...]]:
        """The positions among the spellings of those with each key."""
        positions: dict[str, tuple[int, ...]] = {}
        # Nearly every key has one spelling. Only the others get a list, which saves much memory on a large graph.
        further = defaultdict(list)
        for position, key in enumerate(map(name_key, self._spellings)):
            if key in positions:
                further[key].append(position)
            else:
                positions[key] = (position,)
        for key, others in further.items():
            positions[key] += tuple(others)
        return positions

    @cached_property
    def _tokens_of_long_names(self) -> frozenset[str]:
        """The tokens of the names that have several."""
        return frozenset(token for key in self._positions if " " in key for token in key.split())

    @cached_property
    def classes(self) -> frozenset[int]:
        """The entities that others are instances of."""
        moves = [move_of(relation, backwards=True) for relation in class_relations(self.graph)]
        return frozenset(entity for move in moves for entity in self.graph.starts_of(move).tolist())

    def _entities_at(self, positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(self._owners[position] for position in positions))

    def _matching(self, key: str, written: str) -> tuple[tuple[int, ...], bool]:
        """The entities under a key, and whether they are spelled as `written`. If some are, only those."""
        positions = self._positions.get(key, ())
        written = written.replace("_", " ")
        exact = [position for position in positions if self._spellings[position].replace("_", " ") == written]
        return self._entities_at(exact or positions), bool(exact)

    def case_variants(self, key: str) -> tuple[int, ...]:
        """The entities under a key, if letter case is all that tells their names apart."""
        positions = self._positions.get(key, ())
        if len({self._spellings[position] for position in positions}) < len(positions):
            return ()
        return self._entities_at(positions)

    def find(self, name: str) -> tuple[int, ...]:
        """The entities that a name could mean."""
        for spelling in (name, name.removeprefix("<").removesuffix(">")):
            if spelling in self.graph.ids:
                return (self.graph.ids[spelling],)
        entities, _ = self._matching(name_key(name), name)
        return entities

    def nearest(self, name: str, most: int = 3) -> list[str]:
        """The names that are spelled most like `name`."""
        from rapidfuzz import fuzz, process

        wanted = name_key(short_name(name))
        # The plain ratio is quick enough for millions of names; the weighted one also sees parts and word order.
        keys = [key for key, *_ in process.extract(wanted, self._positions.keys(), scorer=fuzz.ratio, limit=200)]
        likeness = {key: fuzz.WRatio(wanted, key) + fuzz.ratio(wanted, key) for key in keys}
        keys.sort(key=lambda key: -likeness[key])
        keys = [key for key in keys[:most] if likeness[key] >= 0.7 * likeness[keys[0]]]
        spellings = [self._spellings[position] for key in keys for position in self._positions[key]]
        return list(dict.fromkeys(spellings))[:most]

    def is_part_of_a_name(self, word: str) -> bool:
        """Whether some name of several tokens holds this one."""
        return name_key(word) in self._tokens_of_long_names

    def most_words_like(self, entity: int, split_underscores: bool) -> int:
        """The most words in the name of any entity that has one of this entity's relations, in the same direction."""
        groups, moves, *_ = self.graph.adjacency
        own_moves = moves[groups[entity] : groups[entity + 1]].tolist()
        return max((self._most_words(move, split_underscores) for move in own_moves), default=LONGEST_NAME)

    def _most_words(self, move: int, split_underscores: bool) -> int:
        if (move, split_underscores) not in self._word_counts:
            positions = np.flatnonzero(np.isin(self._owners, self.graph.starts_of(move)))
            names = (self._spellings[position] for position in positions)
            if split_underscores:
                names = (name.replace("_", " ") for name in names)
            self._word_counts[move, split_underscores] = max(len(name.split()) for name in names)
        return self._word_counts[move, split_underscores]

    def mentions(self, text: str, is_ordinary: Callable[[str], bool] = lambda key: False) -> list[Mention]:
        """The names in a text, in order. Where they overlap, the one with the most unusual words wins.

        A name made only of ordinary words counts only when it is spelled exactly, with a capital.
        """
        tokens = tokenise(text)
        keys = [name_key(token.text) for token in tokens]
        unusual = [token.is_word and not is_ordinary(key) for token, key in zip(tokens, keys, strict=True)]
        candidates = []
        for first, opening in enumerate(tokens):
            # "france" is not named by "anne_of_france", nor "Smith" by "Smith-Jones".
            if joined_before(text, opening):
                continue
            key = ""
            for last in range(first, min(first + LONGEST_NAME, len(tokens))):
                key = f"{key} {keys[last]}" if key else keys[last]
                if key not in self._positions or joined_after(text, tokens[last]):
                    continue
                written = text[opening.start : tokens[last].stop]
                entities, exact = self._matching(key, written)
                if written.islower():  # which says nothing of the name's own letter case
                    entities = self.case_variants(key) or entities
                    exact = False
                unusual_words = sum(unusual[first : last + 1])
                if unusual_words or (exact and is_capitalised(text, opening.start)):
                    merit = (unusual_words, exact, len(written))
                    candidates.append((merit, Mention(opening.start, tokens[last].stop, entities)))
        kept: list[Mention] = []
        for _, mention in sorted(candidates, reverse=True):
            if all(mention.stop <= other.start or other.stop <= mention.start for other in kept):
                kept.append(mention)
        return sorted(kept)

    def marked(self, question: Question) -> list[Mention]:
        """The topics that a question states, in brackets or beside it. One that is not in its text has no length."""
        text = question.text
        found = [Mention(match.start(), match.end(), self.find(match[1].strip())) for match in _BRACKETS.finditer(text)]
        for name in question.topics:
            entities = self.find(name)
            if not entities:
                raise self.failure(name)
            if any(mention.entities == entities for mention in found):
                continue
            spans = (mention.span for mention in self.mentions(text) if set(mention.entities) & set(entities))
            start, stop = next(spans, TextSpan(0, 0))
            found.append(Mention(start, stop, entities))
        return sorted(found)

    def further(self, text: str, marked: Sequence[Mention], is_ordinary: Callable[[str], bool]) -> list[Mention]:
        """The names beside the marked ones that a capital or a digit gives away, as in "[Ada] in 1974"."""
        if not _CAPITAL_OR_DIGIT.search(_BRACKETS.sub("_", text), 1):
            return []
        return [
            mention
            for mention in self.mentions(text, is_ordinary)
            if stands_out(text, mention) and all(mention.stop <= m.start or m.stop <= mention.start for m in marked)
        ]

    def failure(self, name: str, hint: str | None = None) -> LinkFailure:
        """The failure to find `name`."""

        def explain() -> UnknownEntity:
            nearest = self.nearest(name)
            return UnknownEntity(f'"{name}" is not in the graph. Nearest names: {listing(nearest)}.', nearest, hint)

        return LinkFailure(explain)
