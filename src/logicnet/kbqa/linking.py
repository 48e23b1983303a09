"""Finding a question's topic entities, or refusing where a guess would give a made-up answer."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logicnet._words import split_words
from logicnet.errors import listing
from logicnet.kbqa.english import FILLERS, FUNCTION_WORDS, TOPIC
from logicnet.kbqa.names import EntityIndex, LinkFailure, Mention, UnknownEntity, is_mentioned, stands_out
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.tokens import NameToken, TextSpan, is_capitalised, joined_after, joined_runs, name_key, tokenise
from logicnet.kbqa.wording import Wording

_LITTLE_WORDS = re.compile(r"[ :]*(?:\w{1,3} ){0,2}")
_TITLE_WORDS = re.compile(r"(?:\W+(?:of|the|a|in|by|for))*\W+")  # between two names in "Kiss of the Dragon"

Splitter = Callable[[str], list[str]]


class LinkedText(NamedTuple):
    """A question's words, with `TOPIC` for each name, and the entities that each name could mean, in order."""

    words: list[str]
    named: list[np.ndarray]

    @property
    def topics(self) -> np.ndarray:
        return np.unique(np.concatenate(self.named))


def link(names: EntityIndex, question: Question, wording: Wording, split: Splitter = split_words) -> LinkedText:
    """Find a question's topic entities, or raise `LinkFailure`. `split` cuts the rest of it into words."""
    text = question.text
    mentions = names.marked(question)
    if not mentions:
        mentions = _unmarked_mentions(names, text, wording)
    elif wording.finds_further_names:
        mentions = sorted(mentions + names.further(text, mentions, wording.knows))
    words = []
    position = 0
    for mention in mentions:
        _require_one_meaning(names, text, mention)
        if mention.stop > mention.start:
            words += [*split(text[position : mention.start]), TOPIC]
            position = mention.stop
    words += split(text[position:])
    return LinkedText(words, [np.unique(mention.entities) for mention in mentions])


def _require_one_meaning(names: EntityIndex, text: str, mention: Mention) -> None:
    written = text[mention.start : mention.stop].removeprefix("[").removesuffix("]").strip()
    if not mention.entities:
        raise names.failure(written)
    if len(mention.entities) == 1:
        return
    # Someone who types "ginger rogers" may mean the tag or the person. The question's wording will choose.
    if written.islower() and names.case_variants(name_key(written)):
        return
    meanings = [names.graph.entities[entity] for entity in mention.entities]
    message = f'"{written}" could be any of {listing(meanings)}.'
    raise LinkFailure(partial(UnknownEntity, message, meanings, "Put one in [brackets]."))


def _unmarked_mentions(names: EntityIndex, text: str, wording: Wording) -> list[Mention]:
    """The names in a question with no brackets, unless what is left of it looks like a name that the graph lacks."""
    mentions = names.mentions(text, wording.knows)
    if wording.finds_further_names:
        # In "which city is Vell in?", the graph's class City only says what the answers are.
        nouns = [m for m in mentions if text[m.start : m.stop].islower() and names.classes.issuperset(m.entities)]
        mentions = [mention for mention in mentions if mention not in nouns] or mentions
    clear = [mention for mention in mentions if _is_clearly_a_name(text[mention.start : mention.stop])]
    if len(mentions) > wording.most:
        mentions = clear or mentions
    is_too_many = len(mentions) > wording.most
    if wording.finds_further_names and len(mentions) > 1:
        mentions = _likely_names(text, mentions, is_too_many)
        # Names that stand apart are several entities, which the reader uses or refuses. Others may be one unknown name.
        is_too_many = len(mentions) > wording.most and not _stand_apart(text, mentions)

    rest = [token for token in tokenise(text) if token.is_word and not is_mentioned(token.start, mentions)]
    unfamiliar = [token for token in rest if not wording.knows(name_key(token.text)) and token.text not in FILLERS]
    suspects = list(unfamiliar)
    if any(token.text.islower() for token in rest):
        # Where capitals mean something, even a familiar word with one may belong to a name: "The Rocky".
        suspects += [token for token in rest if is_capitalised(text, token.start) and not wording.knows(token.text)]
    pieces = [token.span for token in suspects if _looks_named(names, text, token, mentions)]
    if is_too_many:
        pieces += [mention.span for mention in mentions]

    # One lower-case word may match a name by accident, while an unfamiliar word is the name that was meant.
    if not pieces and (clear or (mentions and not unfamiliar)):
        return mentions
    pieces = pieces or [token.span for token in unfamiliar]
    if not pieces:
        hint = "Put the entity's name in [brackets]."
        raise LinkFailure(partial(UnknownEntity, "The question names no entity.", (), hint))
    hint = "If the entity is another part of the question, put it in [brackets]."
    raise names.failure(_unknown_name(text, pieces, mentions), hint)


def _likely_names(text: str, mentions: list[Mention], is_too_many: bool) -> list[Mention]:
    """The mentions, less those that a new wording matched by accident: "Name" as it opens, or "box office"."""
    likely = [mention for mention in mentions if stands_out(text, mention)]
    if not (likely and is_too_many):
        likely += [m for m in mentions if m not in likely and text[m.start : m.stop].lower() not in FUNCTION_WORDS]
    return sorted(likely) or mentions


def _stand_apart(text: str, mentions: Sequence[Mention]) -> bool:
    """Whether each mention is plainly a name, with words between it and the next."""
    if not all(_is_clearly_a_name(text[m.start : m.stop]) or stands_out(text, m) for m in mentions):
        return False
    for first, second in pairwise(mentions):
        is_title = _TITLE_WORDS.fullmatch(text, first.stop, second.start) and not text[second.start].isdigit()
        if is_title or _runs_into(text, first.span, second):
            return False
    return True


def _is_clearly_a_name(written: str) -> bool:
    return written != written.lower() or len(tokenise(written)) > 1


def _unknown_name(text: str, pieces: list[TextSpan], mentions: Sequence[Mention]) -> str:
    """The stretch of a question that holds `pieces`, with the known names and the words that they are tied to."""
    spans = pieces + [mention.span for mention in mentions if any(_runs_into(text, span, mention) for span in pieces)]
    starts = [span.start for span in spans]
    spans += [run for run in joined_runs(text) if any(run.start <= start < run.stop for start in starts)]
    return text[min(span.start for span in spans) : max(span.stop for span in spans)]


def _is_lower_case(text: str) -> bool:
    """Whether a question has no capital, but perhaps the one that opens it."""
    return text[1:].islower()


def _runs_into(text: str, span: TextSpan, mention: Mention) -> bool:
    """Whether a span and a mention stand close enough to be parts of one name.

    With no capitals or underscores to mark its end, a name may run on past little words: "the man in the moon".
    """
    gap = text[min(span.stop, mention.stop) : max(span.start, mention.start)]
    if not gap.strip(" :"):
        return True
    has_no_marked_end = _is_lower_case(text) and "_" not in text[mention.start : mention.stop]
    return has_no_marked_end and _LITTLE_WORDS.fullmatch(gap) is not None


def _looks_named(names: EntityIndex, text: str, token: NameToken, mentions: Sequence[Mention]) -> bool:
    """Whether an unfamiliar word seems to be part of a name: "Nwe" in "Nwe York", or "9" in "Rocky 9"."""
    if joined_after(text, token) and text[token.stop] == "_":
        return True
    neighbours = [mention for mention in mentions if _runs_into(text, token.span, mention)]
    if token.text[0].isupper() and token.text != "I":
        return bool(neighbours) or is_capitalised(text, token.start)
    if token.text[0].isdigit():
        return bool(neighbours)
    if not _is_lower_case(text):
        return False
    return any(_could_extend(names, text, token, m) and not _is_the_verb(text, token, m) for m in neighbours)


def _is_the_verb(text: str, token: NameToken, mention: Mention) -> bool:
    """Whether a word beside a name stands where an English question needs its verb."""
    if token.start < mention.start:
        return text[: token.start].lower().split() == ["who"]
    if text[mention.stop : token.start].strip() or text[token.stop :].strip(" ?."):
        return False
    before = text[: mention.start].lower().split()[-1:]
    return before in (["do"], ["does"], ["did"]) or (before in (["was"], ["were"]) and token.text.endswith("ed"))


def _could_extend(names: EntityIndex, text: str, token: NameToken, mention: Mention) -> bool:
    """Whether a known name and a word beside it together resemble the graph's names.

    They do if the word is part of other names, or if like entities have names that long. Where every service is
    named by one word, "tax-api overall" is no service.
    """
    if names.is_part_of_a_name(token.text):
        return True
    together = text[min(token.start, mention.start) : max(token.stop, mention.stop)]
    # Someone who joins no words with an underscore or a hyphen may be typing spaces where the graph has underscores.
    split_underscores = "_" not in together and "-" not in together
    longest = max(names.most_words_like(entity, split_underscores) for entity in mention.entities)
    return len(together.split()) <= longest
