"""Teaching a reader: from wordings with routes, the relations' own names, and subjects that the graph lacks."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, islice, zip_longest

import msgspec
import numpy as np

from logicnet.kbqa import english, phrasing
from logicnet.kbqa.english import TOPIC, Phrase, content_words, stem
from logicnet.kbqa.graph import KnowledgeGraph, is_forwards, relation_of
from logicnet.kbqa.lexicon import Lexicon, comparable, learn_meanings, word_vectors
from logicnet.kbqa.names import short_name
from logicnet.kbqa.phrasing import Subject
from logicnet.kbqa.reader import QuestionReader
from logicnet.kbqa.route_regression import RouteTargets, radial_kernel, ridge, spelled_vectors
from logicnet.kbqa.sentence_encoder import SentenceEncoder
from logicnet.kbqa.settings import ReaderSettings, Route, RouteRecord
from logicnet.models.word_encoders import WordTable

MOST_EXAMPLES = 6000  # the regressions take time cubic in this
ENOUGH_EXAMPLES = 600  # fewer wordings are rephrased several times each
MOST_REPHRASINGS = 6
MOST_SCOPE_EXAMPLES = 1500  # of each side
MOST_UNASKED = 400  # routes from the names of relations alone
SPELLED_PENALTY = 0.3
ENCODED_PENALTY = 1.5
SAME_SUBJECT = 0.85  # a cosine between sentences
SLOT_MARKS = ("the", "what", "which")  # a noun follows

Example = tuple[Phrase, Route]


def relation_names(graph: KnowledgeGraph, relation: int) -> list[Phrase]:
    """The words of a relation's label, if it has one, and of its name, unless that is a code such as "P57"."""
    name = graph.relations[relation]
    names = [phrasing.name_words(text) for text in (graph.first_labels.get(name, ""), short_name(name))]
    return [words for words in dict.fromkeys(names) if words and all(word.isalpha() for word in words)]


def teach_reader(
    graph: KnowledgeGraph, taught: ReaderSettings, encoder: SentenceEncoder | None, table: WordTable | None, seed: int
) -> QuestionReader:
    """A reader for the routes, the wordings and the refused wordings in `taught`."""
    rng = random.Random(seed)
    routes = [record.route for record in taught.routes]
    wordings = [(tuple(text.split()), routes[at]) for text, uses in taught.wordings.items() for at in _commonest(uses)]
    if not wordings:
        return QuestionReader(taught, {}, None, table)
    if english.is_english(phrase for phrase, _ in wordings):
        unasked = _unasked_moves(graph, routes)
        records = taught.routes + [RouteRecord(route, is_asked=False) for route in unasked]
        taught = msgspec.structs.replace(taught, routes=records)
        routes += unasked
    names = [(name, relation) for relation in range(len(graph.relations)) for name in relation_names(graph, relation)]
    used = set().union(*(route.relations for route in routes))
    needs, choices = learn_meanings(
        [(phrase, route.relations) for phrase, route in wordings]
        + [(name, frozenset([relation])) for name, relation in names if relation in used]
    )
    lexicon = Lexicon(needs)
    refused = [tuple(text.split()) for text in taught.refused]
    subjects = _foreign_subjects(wordings, lexicon, encoder)
    foreign_phrases = refused + [question for subject in subjects for question in subject.questions]
    foreign = {word for phrase in foreign_phrases for word in content_words(phrase) if not lexicon.familiar_form(word)}

    examples = _examples(graph, wordings, routes, rng)
    positions = {route: position for position, route in enumerate(routes)}
    settings = msgspec.structs.replace(
        taught,
        encoder=None if encoder is None else encoder.network.settings,
        needs=needs,
        choices=choices,
        foreign=sorted(foreign),
        examples=[(" ".join(phrase), positions[route]) for phrase, route in examples],
    )
    phrases = [phrase for phrase, _ in examples]
    parts = RouteTargets(routes).of([route for _, route in examples])
    mean = parts.mean(0)
    spelled = spelled_vectors(phrases)
    coefficients = ridge((spelled @ spelled.T).toarray(), parts - mean, SPELLED_PENALTY)
    arrays = {"mean_parts": mean, "spelled_coefficients": coefficients}
    if encoder is not None:
        negatives = refused[:MOST_SCOPE_EXAMPLES]
        if english.is_english(phrases):  # or the regression would learn to tell the languages apart
            negatives += _out_of_scope(subjects, wordings, rng)
        arrays |= _encoded_regressions(encoder, phrases, parts - mean, negatives)
        familiar = word_vectors(encoder, list(needs), phrases)
        vectors = np.concatenate([familiar, word_vectors(encoder, settings.foreign, foreign_phrases)])
        centre = vectors.sum(0) / max(len(vectors), 1)
        arrays |= {"word_centre": centre, "word_vectors": comparable(vectors, centre)}
        encoder.forget()
    return QuestionReader(settings, arrays, encoder, table)


def _commonest(uses: Sequence[tuple[int, int]]) -> list[int]:
    """The route that most of a wording's questions took, or each of several that tie, as a template's do."""
    return [position for position, count in uses if count == uses[0][1]]


def _unasked_moves(graph: KnowledgeGraph, routes: Sequence[Route]) -> list[Route]:
    """The single moves that no route is, and whose relations have names. Those within longer routes come first."""
    used = {move for route in routes for move in route.moves}
    moves = sorted(range(1, graph.moves), key=lambda move: move not in used)
    known = set(routes)
    unasked = (Route.along([move]) for move in moves if relation_names(graph, relation_of(move)))
    return list(islice((route for route in unasked if route not in known), MOST_UNASKED))


def _examples(
    graph: KnowledgeGraph, wordings: Sequence[Example], routes: Sequence[Route], rng: random.Random
) -> list[Example]:
    """The wordings, with a turn for each route in case there are too many, then questions by name, then rephrasings."""
    by_route = defaultdict(list)
    for phrase, route in wordings:
        by_route[route].append((phrase, route))
    examples = dict(filter(None, chain.from_iterable(zip_longest(*by_route.values()))))
    if english.is_english(examples):
        for route in routes:
            if len(route.moves) == 1:
                (move,) = route.moves
                for name in relation_names(graph, relation_of(move)):
                    examples.setdefault(phrasing.name_questions(name, is_forwards(move))[0], route)
        originals = list(examples.items())
        for _ in range(min(max(round(ENOUGH_EXAMPLES / len(originals)), 1), MOST_REPHRASINGS)):
            for phrase, route in originals:
                examples.setdefault(phrasing.rephrased(phrase, rng), route)
    return list(examples.items())[:MOST_EXAMPLES]


def _foreign_subjects(wordings: Sequence[Example], lexicon: Lexicon, encoder: SentenceEncoder | None) -> list[Subject]:
    """The common subjects, less those that the training questions seem to ask about."""
    phrases = [phrase for phrase, _ in wordings[:MOST_EXAMPLES]]
    asked = {(stem(word), english.question_kind(phrase)) for phrase in phrases for word in content_words(phrase)}

    def is_asked(question: Phrase) -> bool:
        kind = english.question_kind(question)
        words = content_words(question)
        if kind is None:
            return bool(words) and all(map(lexicon.familiar_form, words))
        return bool(words) and all((stem(word), kind) in asked for word in words)

    subjects = [subject for subject in phrasing.common_subjects() if not any(map(is_asked, subject.questions))]
    if encoder is None:
        return subjects
    encoder.in_context([question for subject in subjects for question in subject.questions])  # in batches
    trained = encoder.sentences(phrases)
    kept = []
    for noun, questions in subjects:
        is_far = (encoder.sentences(questions) @ trained.T).max(1) < SAME_SUBJECT
        if is_far[0]:  # which asks for the noun itself
            kept.append(Subject(noun, [question for question, far in zip(questions, is_far, strict=True) if far]))
    return kept


def _out_of_scope(subjects: Sequence[Subject], wordings: Sequence[Example], rng: random.Random) -> list[Phrase]:
    """Questions on foreign subjects, dressed in the training questions' own words so that only the subject differs."""
    descriptions = [
        found for phrase, _ in wordings if phrase.count(TOPIC) == 1 and (found := phrasing.description(phrase))
    ]
    shortest = min(map(len, descriptions), default=0)
    descriptions = [found for found in descriptions if len(found) <= shortest + 3]
    slots = _noun_slots(wordings)
    negatives = []
    for subject in subjects:
        for question in subject.questions:
            negatives += [question, phrasing.rephrased(question, rng)]
            if descriptions:
                negatives.append(phrasing.nested(question, rng.choice(descriptions)))
        for phrase, position in rng.sample(slots, min(len(slots), 2)):
            negatives.append((*phrase[:position], *subject.noun, *phrase[position + 1 :]))
    return list(dict.fromkeys(negatives))


def _noun_slots(wordings: Sequence[Example]) -> list[tuple[Phrase, int]]:
    """Wordings, each with the position of the noun that best tells its last move."""
    last_moves: dict[str, Counter[int]] = defaultdict(Counter)
    for phrase, route in wordings:
        for word in set(content_words(phrase)):
            last_moves[word][route.moves[-1]] += 1
    slots = []
    for phrase, route in wordings:
        shares = {
            position: last_moves[word][route.moves[-1]] / (1 + last_moves[word].total())
            for position, word in enumerate(phrase)
            if position and phrase[position - 1] in SLOT_MARKS and word in last_moves
        }
        if max(shares.values(), default=0) > 0.45:
            slots.append((phrase, max(shares, key=shares.__getitem__)))
    return slots


def _encoded_regressions(
    encoder: SentenceEncoder, phrases: list[Phrase], parts: np.ndarray, negatives: list[Phrase]
) -> dict[str, np.ndarray]:
    """The arrays that predict a route's centred `parts` from the encoder's vectors, and whether there is a route."""
    sentences = encoder.sentences(phrases + negatives).astype(np.float16)
    views = encoder.views(phrases + negatives)
    centre = views[: len(phrases)].mean(0)
    views -= centre
    # A floor, since one or two wordings have hardly any spread.
    scale = np.float32(max((views[: len(phrases)] ** 2).sum(1).mean(), 0.3) ** -0.5)
    positive, negative = np.split(views * scale, [len(phrases)])
    weights = positive.T @ ridge(positive @ positive.T, parts, ENCODED_PENALTY)

    positive = positive[:MOST_SCOPE_EXAMPLES]
    examples = np.concatenate([positive, negative])
    sizes = [len(positive), len(negative)]
    # Each side weighs the same, however many examples it has.
    penalties = np.repeat(sizes, sizes) / (len(examples) / 2)
    coefficients = ridge(radial_kernel(examples, examples), np.repeat([1.0, -1.0], sizes), penalties)
    return {
        "sentences": sentences[: len(phrases)],
        "foreign_sentences": sentences[len(phrases) :],
        "view_centre": centre,
        "view_scale": np.array([scale]),
        "encoded_weights": weights,
        "scope_examples": examples.astype(np.float16),
        "scope_coefficients": coefficients * bool(negatives),
    }
