"""Telling the ordinary words of the training questions from the names in them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from logicnet._words import split_at_marks
from logicnet.kbqa.names import EntityIndex, LinkFailure, Mention, is_mentioned
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.tokens import is_capitalised, name_key, tokenise

RECURRING = 3  # uses, from which a word is no accident
MOST_ALONE = 0.2  # the share of its questions in which an ordinary word may be the only name
LEAST_NEAR = 0.9  # the share of its questions in which a true topic is near the answers
NEARNESS_SAMPLE = 20

IsNear = Callable[[Question, int], bool]


@dataclass(frozen=True)
class Wording:
    """How the training questions were put.

    Attributes:
        words: Their tokens outside names, in lower case. One that was written with a capital inside a question stands
            in that form too.
        most: The most topics that one had.
        cut_at_marks: Whether `words` were cut at vowel signs, as in a model of format version 1.
        finds_further_names: Whether names beside the bracketed ones, or more than `most`, become topics too. A model
            of format version 1 could not tell whether it understood them.
    """

    words: frozenset[str] = frozenset()
    most: int = 1
    cut_at_marks: bool = False
    finds_further_names: bool = True

    def knows(self, token: str) -> bool:
        """Whether the training questions used this token as an ordinary word."""
        if token in self.words:
            return True
        return self.cut_at_marks and self.words.issuperset(split_at_marks(token))


def learn_wording(names: EntityIndex, questions: Sequence[Question], near: IsNear) -> Wording:
    """The wording of some questions. `near(question, entity)` says whether the entity is close to the answers."""
    topics = _topic_mentions(names, questions, near)
    plain: set[str] = set()
    capitals: Counter[str] = Counter()
    for question, mentions in zip(questions, topics, strict=True):
        if not mentions:  # its topic is misspelt or unknown, and must not pass for a word
            continue
        for token in tokenise(question.text):
            if is_mentioned(token.start, mentions):
                continue
            if is_capitalised(question.text, token.start):
                capitals[token.text] += 1
            else:
                plain.add(token.text)
    # A capital inside a question may be a misspelt name, so it must recur.
    capitalised = {word for word, count in capitals.items() if count >= RECURRING or word in plain}
    words = frozenset(map(name_key, plain | capitalised)) | capitalised
    most = int(np.quantile([len(mentions) for mentions in topics] or [1], 0.99, method="higher"))
    return Wording(words, max(most, 1))


def _topic_mentions(names: EntityIndex, questions: Sequence[Question], near: IsNear) -> list[list[Mention]]:
    """For each question, the mentions that are its topics.

    A big graph has entities called "movies" and "director". Such a match is an ordinary word if it recurs in lower
    case, seldom stands alone, and is not near the answers of its questions.
    """
    topics: list[list[Mention]] = []
    uses_by_key: dict[str, list[tuple[int, Mention]]] = defaultdict(list)
    for number, question in enumerate(questions):
        try:
            mentions = names.marked(question)
        except LinkFailure:
            topics.append([])
            continue
        if mentions:
            further = names.further(question.text, mentions, lambda key: False)
            mentions += [mention for mention in further if question.answers and near(question, mention.entities[0])]
        else:
            mentions = names.mentions(question.text)
            for mention in mentions:
                uses_by_key[name_key(question.text[mention.start : mention.stop])].append((number, mention))
        topics.append(mentions)

    # The commonest go first, since dropping them leaves the true topics standing alone.
    for uses in sorted(uses_by_key.values(), key=len, reverse=True):
        plain = [(number, use) for number, use in uses if not is_capitalised(questions[number].text, use.start)]
        if len(plain) < RECURRING:
            continue
        if np.mean([len(topics[number]) == 1 for number, _ in plain]) > MOST_ALONE:
            continue
        if np.mean([near(questions[number], use.entities[0]) for number, use in plain[:NEARNESS_SAMPLE]]) < LEAST_NEAR:
            for number, use in plain:
                topics[number].remove(use)
    return topics
