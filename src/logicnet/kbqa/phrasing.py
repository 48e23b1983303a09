"""Making English questions: from other questions, from the names of relations, and on everyday subjects."""

import random
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from logicnet.kbqa.english import PREPOSITIONS, TOPIC, Phrase, template_phrase

_SLOT = re.escape(TOPIC)
# Patterns of a question, and other ways to put it. The results need not be good English.
_REPHRASINGS = (
    (r"(?:who|what) (?:is|are|was|were) (the .*)", (r"name \1", r"list \1", r"tell me \1", r"give me \1", r"show \1")),
    (
        r"(?:what|which) (\w+) (?:is|are|was|were|did|does|do|has|have) (.*)",
        (r"name the \1 that \2", r"list the \1 \2", r"\2 which \1", r"in which \1 has \2"),
    ),
    (
        r"who (?!is |are |was |were |does |did |do |'s )(.*)",
        (r"name the person who \1", r"which people have \1", r"tell me who \1", r"who has \1"),
    ),
    (r"((?:who|what|which|when|where|how) .*)", (r"do you know \1", r"tell me \1")),
    (rf"(.*)the (\w+) (?:of|for) ({_SLOT})(.*)", 3 * (r"\1\3 's \2\4",)),
)
# Patterns of a question, and a description of its answers. The first that matches counts.
_DESCRIPTIONS = (
    (r"(?:who|what|which) (?:is|are|was|were|'s) (the .*)", r"\1"),
    (rf"(?:who|what|which) (?:is|are|was|were|'s) ({_SLOT} 's .*)", r"\1"),
    (r"(\w+ )?(?:what|which) (\w+) (?:is|are|was|were|did|does|do|has|have) (" + _SLOT + ".*)", r"the \2 that \3"),
    (r"(?:what|which) (?!is |are |was |were |does |did |do |has )(\w+) (.*)", r"the \1 that \2"),
    (r"what (?:did|does|do|has) (.*)", r"the things that \1"),
    (r"what (.*)", r"the things that \1"),
    (r"who (?:does|did|do) (.*)", r"the people that \1"),
    (r"who (.*)", r"the person who \1"),
    (r"where (?:is|are|was|were|does|did|do) (.*)", r"the place where \1"),
)


# Patterns of a question, and ways to ask for the other end of its relation. The first that matches counts.
_INVERSIONS = (
    (rf"(?:where|when) (is|was|does|did) ({_SLOT}) (\w+)", (r"who \1 \3 in \2", r"what \1 \3 in \2")),
    (rf"(?:who|what|which) (?:is|are|was|were) the (\w+) of ({_SLOT})", (r"what is \2 the \1 of", r"whose \1 is \2")),
    (rf"(?:who|what|which) (?:\w+ )?(?:does|did) ({_SLOT}) (.+)", (r"who \2 \1", r"what \2 \1")),
    (rf"(?:who|what|which) (?:\w+ )?(is|was) ({_SLOT}) (\w+ \w+)", (r"who \1 \3 \2", r"what \1 \3 \2")),
    (rf"(?:who|what|which \w+) (?!is |are |was |were )(\w+) ({_SLOT})", (r"what does \2 \1",)),
)


def inverted(phrase: Phrase) -> list[Phrase]:
    """Questions that walk a phrase's relation the other way. There are none if no pattern fits.

    >>> " ".join(inverted(template_phrase("where was {} born?"))[0])
    'who was born in [topic]'
    """
    for pattern, forms in _INVERSIONS:
        if match := re.fullmatch(pattern, " ".join(phrase)):
            return [tuple(match.expand(form).split()) for form in forms]
    return []


def rephrased(phrase: Phrase, rng: random.Random) -> Phrase:
    """The same question in another manner, such as an order. It is the phrase itself if no pattern fits."""
    text = " ".join(phrase)
    others = [match.expand(form) for old, new in _REPHRASINGS if (match := re.fullmatch(old, text)) for form in new]
    return tuple(rng.choice(others or [text]).split())


def description(phrase: Phrase) -> Phrase | None:
    """A noun phrase for a question's answers, which can stand in another question.

    >>> " ".join(description(template_phrase("who mentors {}?")))
    'the person who mentors [topic]'
    """
    for pattern, form in _DESCRIPTIONS:
        if match := re.fullmatch(pattern, " ".join(phrase)):
            return tuple(match.expand(form).split())
    return None


def nested(outer: Phrase, inner: Phrase) -> Phrase:
    """A question with a description in place of its name."""
    position = outer.index(TOPIC)
    return (*outer[:position], *inner, *outer[position + 1 :])


def name_words(name: str) -> Phrase:
    """The words of a relation's name.

    >>> name_words("hasBirthPlace"), name_words("works_at")
    (('birth', 'place'), ('works', 'at'))
    """
    spaced = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).lower()
    return tuple(re.sub(r"^ *(?:has|is|was|in) (?=\w)", "", spaced).split())


def name_questions(name: Phrase, forwards: bool) -> list[Phrase]:
    """Ways to ask for a relation by its own name: a verb, as in "works at" and "owns", or else a noun."""
    said = " ".join(name)
    if name[-1] in PREPOSITIONS:
        texts = ["what is {} %s", "who is {} %s"] if forwards else ["what is %s {}", "who is %s {}"]
    elif len(name) == 1 and re.search("[^s]s$", said):  # a plural noun looks the same
        texts = ["what does {} %s", "what are the %s of {}"] if forwards else ["what %s {}", "who %s {}"]
    else:
        texts = ["what is the %s of {}", "what is {} 's %s"] if forwards else ["what has %s {}", "whose %s is {}"]
    return [template_phrase(text % said) for text in texts]


class Subject(NamedTuple):
    """Something that people often ask about: its noun, and questions."""

    noun: Phrase
    questions: list[Phrase]


@cache
def common_subjects() -> list[Subject]:
    """Subjects from many fields. Those that a graph cannot answer show a model what "out of scope" looks like."""
    subjects = []
    for line in files("logicnet.kbqa").joinpath("common_questions.txt").read_text("utf-8").splitlines():
        if not line.startswith("#"):
            noun, *questions = line.split("|")
            texts = [f"what is the {noun} of {{}}", *questions]
            subjects.append(Subject(template_phrase(noun), [template_phrase(text) for text in texts]))
    return subjects
