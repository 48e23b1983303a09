"""What English questions have in common, whatever they are about. Other languages do without it.

A phrase is a question's words in lower case, without punctuation, and with `TOPIC` for each name.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from logicnet._words import split_words

TOPIC = "[topic]"  # the word that is read in place of a name
Phrase = tuple[str, ...]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


AUXILIARIES = _words("is are was were do does did has have had can could will would should")
PREPOSITIONS = _words("of in on at to for by with from as into under over about behind alongside during near among")
# They say little of what is asked for.
FUNCTION_WORDS = (
    AUXILIARIES
    | PREPOSITIONS
    | _words(
        f"""{TOPIC} a an the be been being that which what who whom whose when where how why 's 'd 're 've and or it its
        this these those there they their them he she him his her me i you we us some any all also else other out up off
        more same make made makes come came comes go goes went get gets got find see belong belongs person people one
        ones use used like want tell name list give show know than apart besides called 'm 'll am may might something
        anything someone anyone somebody thing things"""
    )
)
# People add these to a question without changing what it asks.
FILLERS = _words(
    """now today currently nowadays still again exactly precisely actually really anyway please kindly overall ever
    hey hi hello thanks"""
)
_FILLER_PHRASES = re.compile(
    r"(?<!\S)(?:these days|right now|at the moment|at present|by the way|so far|thank you|any idea|remind me|look up"
    r"|(?:do you )?happen to know|i(?:'m| am| was)? (?:wonder|wondering|curious)|i need to know)(?!\S)"
)
# "first" says nothing in "when was it first sold?"
_IDLE_FIRST = re.compile(
    r"((?:when|year|date) (?:was|were|did) (?!the )\S+) (?:first|originally)(?= \w+(?: out| \[topic\])?\W*$)"
)
# Adjectives that stress a noun, where others would narrow it.
EMPHASES = _words("actual exact official original main primary principal full whole entire complete")
# They negate, compare, order or count, so a plain walk would answer another question.
QUALIFIERS = _words(
    """not never no none neither nor except excluding without but only both either before after since until till between
    prior earlier later older newer younger fewer less first second third last latest earliest oldest newest youngest
    most least fewest best worst top highest lowest largest biggest smallest longest shortest recent recently former
    formerly previous previously next many count total average two three four five six seven eight nine ten twice ago
    yesterday tomorrow twenties thirties forties fifties sixties seventies eighties nineties"""
)
# They lead away from the topic and back to its like, which takes more than one move.
DETOURS = _words("other else same fellow")
DETOUR_HINTS = DETOURS | _words("with co alongside opposite together also more share shares shared sharing common")
_KINDS = {"who": "who", "whom": "who", "when": "when", "where": "where", "why": "why", "how": "how"}
_CLITIC = re.compile(r"(.+?)(n't|'s|'d|'re|'ve|'m|'ll)")
_SUFFIX = re.compile(r"(?<=...)(?:ies|ing|ion|ed|er|or|(?<!s)s|e|y)$")
_SLOT = re.escape(TOPIC)
_CLAUSE = re.compile(r"\b(?:the|other) \w+ (?:that|who|whose|which|where|\w+ by|\w{3,}ing)\b")
_HEAD = re.compile(
    rf"(?:^|(?<= ))(?:(?:who|what|which) (?:is|are|was|were|'s) (?:the|{_SLOT} 's)|what|which"
    rf"|(?:name|list|find|(?:show|tell|give) me)(?: all| some)?(?: the| {_SLOT} 's)?)(?: other| more)? (\S+)"
)


def phrase_of(words: Sequence[str]) -> Phrase:
    """The phrase of a question's words.

    >>> phrase_of(["Who's", TOPIC, "'", "s", "boss", "now", "?"])
    ('who', "'s", '[topic]', "'s", 'boss')
    """
    text = _FILLER_PHRASES.sub("", " ".join(words).lower().replace("' s ", "'s ").replace("cannot", "can not"))
    text = _IDLE_FIRST.sub(r"\1", text)
    phrase = []
    for word in text.split():
        if match := _CLITIC.fullmatch(word):
            phrase += [match[1], match[2].replace("n't", "not")]
        elif word not in FILLERS and any(map(str.isalnum, word)):
            phrase.append(word)
    return tuple(phrase)


def template_phrase(text: str) -> Phrase:
    """The phrase of a wording that has {} for each name."""
    first, *rest = text.split("{}")
    return phrase_of([*split_words(first), *(word for part in rest for word in (TOPIC, *split_words(part)))])


@lru_cache(maxsize=100_000)
def stem(word: str) -> str:
    """A word without its endings, so that its forms agree. It need not be a word itself.

    >>> {stem(word) for word in ("stars", "starred", "starring")}
    {'star'}
    """
    while (shorter := _SUFFIX.sub("", word)) != word:
        word = shorter
    return re.sub(r"(?<=..)([a-z])\1$", r"\1", word)


def singulars(word: str) -> set[str]:
    """A word, and what it would be the plural of."""
    return {word, word.removesuffix("s"), re.sub("ies$", "y", word)}


def content_words(phrase: Iterable[str]) -> list[str]:
    """The words that say what is asked for."""
    return [word for word in phrase if word not in FUNCTION_WORDS]


def is_english(phrases: Iterable[Phrase]) -> bool:
    """Whether some phrases have as many English function words as English does."""
    words = [word for phrase in phrases for word in phrase if word != TOPIC]
    return len(content_words(words)) < 0.8 * len(words)


def question_kind(phrase: Phrase) -> str | None:
    """What sort of answer a phrase asks for: "who", "when", "where", "why", "how" or "whether". None allows any."""
    asking = [word for word in phrase if word in _KINDS or word in ("what", "which", "whose", "name", "list")]
    if asking:
        return _KINDS.get(asking[0])
    if phrase and phrase[0] in AUXILIARIES and "you" not in phrase[:2]:
        return "whether"
    return None


def asks_for_a_thing(phrase: Phrase) -> bool:
    """Whether a phrase opens as "what did" or "what else" do, which rules out people and dates."""
    return len(phrase) > 1 and phrase[0] == "what" and phrase[1] in ("do", "does", "did", "has", "have", "else")


def has_clause(phrase: Phrase) -> bool:
    """Whether a question seems to hold a description of its own: "who wrote the films that ... directed?"."""
    return phrase[0] in (*_KINDS, "what", "which") and _CLAUSE.search(" ".join(phrase[2:])) is not None


def head_word(phrase: Phrase) -> str | None:
    """The word that says what the answers are, if there is one.

    >>> [head_word(template_phrase(text)) for text in ("{} is in which town?", "name {}'s lab", "who owns {}?")]
    ['town', 'lab', None]
    """
    match = _HEAD.search(" ".join(phrase))
    if match is None or match[1] in FUNCTION_WORDS:
        return None
    return match[1]


def qualifiers(phrase: Phrase) -> list[str]:
    """The words of a phrase that narrow its answers in a way that no route can."""
    found = []
    for before, word, after in zip(("", *phrase), phrase, (*phrase[1:], ""), strict=False):
        is_choice = word == "or" and TOPIC in (before, after)
        if word in QUALIFIERS or is_choice or any(map(str.isdigit, word)):
            found.append(word)
    return found
