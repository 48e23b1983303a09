"""Training questions that the graph itself supplies, from templates or from the names of its relations."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from logicnet.errors import InputError
from logicnet.kbqa import english, phrasing
from logicnet.kbqa.english import Phrase
from logicnet.kbqa.examples import LinkedQuestion
from logicnet.kbqa.graph import KnowledgeGraph, is_forwards, move_of, relation_of, reverse
from logicnet.kbqa.names import class_relations, short_name
from logicnet.kbqa.reader_training import relation_names
from logicnet.kbqa.readers.questions import Question
from logicnet.kbqa.readers.templates import SLOT, Template
from logicnet.kbqa.routes import RouteNames, Walker
from logicnet.kbqa.settings import MOST_HOPS, Chain, Route

DEFAULT_HOPS = 2
STEPS = 200  # enough, since the routes are given and the network need not discover them
WORDINGS_PER_CHAIN = 4
MOST_CHAINS = 400  # of each length
LEAST_FOLLOWING = 0.05  # the share of one move's ends that the next move must lead on from
CLASS_SHARE = 0.9  # of a move's ends
MOST_CLASSES = 20  # of one entity
QUESTIONS = 3000
QUESTIONS_PER_WORDING = range(2, 31)
TRIES = 5  # topics that are drawn for each question wanted
MOST_ANSWERS = 200  # a question with more is slow to train on, and is used only where there is no other

# A wording may have a route for each kind of entity: "where is {}?" differs for a painting and a museum.
Wordings = dict[Phrase, list[Route]]


def each_route(wordings: Wordings) -> Iterator[tuple[Phrase, Route]]:
    """Each wording with each of its routes."""
    return ((phrase, route) for phrase, routes in wordings.items() for route in routes)


def template_wordings(graph: KnowledgeGraph, templates: Sequence[Template]) -> Wordings:
    """The route of each template, checked against the graph."""
    names = RouteNames(graph)
    wordings: Wordings = {}
    for text, spelled, place in templates:
        route = names.parse(spelled, place)
        if text.count(SLOT) != len(route.branches):
            raise InputError(
                f"{place}: the wording has {text.count(SLOT)} {SLOT}, and the route starts from {len(route.branches)}.",
                hint=f'Give a chain of relations for each {SLOT}, in order, with "&" between them.',
            )
        if route.hops > MOST_HOPS:
            raise InputError(f"{place}: the route takes {route.hops} hops, and the limit is {MOST_HOPS}.")
        routes = wordings.setdefault(english.template_phrase(text), [])
        if route in routes:
            continue
        for earlier in routes:
            if _share_topics(graph, earlier, route):
                raise InputError(
                    f"{place}: an earlier template gives this wording the route {names.spell(earlier)}.",
                    hint="Reword one of them. A wording may have two routes only if no entity can start both.",
                )
        routes.append(route)
    return wordings


def _share_topics(graph: KnowledgeGraph, first: Route, second: Route) -> bool:
    """Whether the same entities could start both routes."""
    pairs = zip(first.branches, second.branches, strict=True)
    return all(np.isin(graph.starts_of(one[0]), graph.starts_of(other[0])).any() for one, other in pairs)


def completed(graph: KnowledgeGraph, wordings: Wordings, hops: int, rng: random.Random) -> Wordings:
    """These wordings, with questions for each move that they leave out, and with chains of up to `hops`."""
    wordings = dict(wordings)
    if wordings and not english.is_english(wordings):
        return wordings
    for make_questions in _further_questions, _questions_by_class:
        for phrase, move in list(make_questions(graph, wordings)):
            route = Route.along([move])
            earlier = wordings.get(phrase, [])
            if not any(_share_topics(graph, other, route) for other in earlier):
                wordings[phrase] = [*earlier, route]
    if not wordings:
        raise InputError(
            "The names of the graph's relations hold no words to make questions of.",
            hint="Give training questions or templates.",
        )
    for length in range(2, hops + 1):
        for phrase, routes in _chained(graph, wordings, length, rng).items():
            wordings.setdefault(phrase, routes)
    return wordings


def _by_move(wordings: Wordings) -> dict[int, list[Phrase]]:
    """The wordings that take one move."""
    phrases = defaultdict(list)
    for phrase, route in each_route(wordings):
        if len(route.moves) == 1:
            phrases[route.moves[0]].append(phrase)
    return phrases


def _further_questions(graph: KnowledgeGraph, wordings: Wordings) -> Iterator[tuple[Phrase, int]]:
    """For each move that has no wording: those of its reverse turned round, and questions by its relation's name."""
    asked = _by_move(wordings)
    for move in range(1, graph.moves):
        if asked[move]:
            continue
        for phrase in asked[int(reverse(np.array(move)))]:
            yield from ((question, move) for question in phrasing.inverted(phrase))
        for name in relation_names(graph, relation_of(move)):
            yield from ((question, move) for question in phrasing.name_questions(name, is_forwards(move)))


def _questions_by_class(graph: KnowledgeGraph, wordings: Wordings) -> Iterator[tuple[Phrase, int]]:
    """For each move whose ends are of one class, a question that names it: "which city was {} born"."""
    to_class = [move_of(relation, backwards=False) for relation in class_relations(graph)]
    if not to_class:
        return
    for move, phrases in _by_move(wordings).items():
        ends = graph.starts_of(int(reverse(np.array(move))))
        moves, targets = graph.neighbours(ends, most=MOST_CLASSES)
        counts = np.bincount(targets[np.isin(moves, to_class)], minlength=1)
        plain = [phrase for phrase in phrases if phrase[0] in ("who", "where", "what")]
        if plain and counts.max() >= CLASS_SHARE * len(ends) > 0:
            name = graph.entities[int(counts.argmax())]
            noun = phrasing.name_words(graph.first_labels.get(name, short_name(name)))
            yield ("which", *noun, *plain[0][1:]), move


def _chained(graph: KnowledgeGraph, wordings: Wordings, length: int, rng: random.Random) -> Wordings:
    """Questions of `length` moves, each a one-move question about the answers to another."""
    questions = _by_move(wordings)
    descriptions: dict[Chain, list[Phrase]] = defaultdict(list)
    for phrase, route in each_route(wordings):
        if len(route.branches) == 1 and len(route.moves) == length - 1 and (found := phrasing.description(phrase)):
            descriptions[route.moves].append(found)
    following = {move: _following(graph, move) for move in {chain[-1] for chain in descriptions}}
    chains = [(*chain, move) for chain in descriptions for move in following[chain[-1]] if move in questions]
    if len(chains) > MOST_CHAINS:
        chains = rng.sample(chains, MOST_CHAINS)
    chained = {}
    for chain in chains:
        for _ in range(WORDINGS_PER_CHAIN):
            phrase = phrasing.nested(rng.choice(questions[chain[-1]]), rng.choice(descriptions[chain[:-1]]))
            chained[phrase] = [Route.along(chain)]
    return chained


def _following(graph: KnowledgeGraph, move: int) -> list[int]:
    """The moves that often lead on from where a move ends. The way back counts only if it can lead elsewhere."""
    _, moves, edges, *_ = graph.adjacency
    back = int(reverse(np.array(move)))
    ends = graph.starts_of(back)
    groups = graph.groups_of(ends)
    groups = groups[(moves[groups] != back) | (edges[groups + 1] - edges[groups] > 1)]
    return np.flatnonzero(np.bincount(moves[groups]) >= max(LEAST_FOLLOWING * len(ends), 1)).tolist()


def generate_questions(walker: Walker, wordings: Wordings, rng: random.Random) -> list[LinkedQuestion]:
    """For each wording, questions about random topics for which the graph has answers."""
    wanted = min(max(QUESTIONS // len(wordings), QUESTIONS_PER_WORDING[0]), QUESTIONS_PER_WORDING[-1])
    starts = {move: walker.graph.starts_of(move) for move in {route.moves[0] for _, route in each_route(wordings)}}
    generated = []
    for phrase, route in each_route(wordings):
        found: dict[tuple[int, ...], np.ndarray] = {}
        for _ in range(TRIES * max(wanted, 10)):
            topics = _draw_topics(walker.graph, route, starts[route.moves[0]], rng)
            if topics and len(ends := walker.walk(route, [np.array([topic]) for topic in topics]).ends):
                found[topics] = ends
            if len(found) == wanted:
                break
        small = [topics for topics, ends in found.items() if len(ends) <= MOST_ANSWERS]
        generated += [_linked(phrase, topics, found[topics]) for topics in small or list(found)[:1]]
    return generated


def _linked(phrase: Phrase, topics: tuple[int, ...], ends: np.ndarray) -> LinkedQuestion:
    named = [np.array([topic]) for topic in topics]
    answers = ends[:MOST_ANSWERS].astype(np.int64)
    return LinkedQuestion(Question(" ".join(phrase)), [*phrase, "?"], np.unique(topics), named, answers, absent=0)


def _draw_topics(graph: KnowledgeGraph, route: Route, starts: np.ndarray, rng: random.Random) -> tuple[int, ...]:
    """A topic for each branch such that the branches meet, by a random walk out and back. Empty at a dead end."""

    def wander(entity: int, moves: Sequence[int]) -> int | None:
        for move in moves:
            reached = graph.follow(np.array([entity]), move)
            if not len(reached):
                return None
            entity = int(reached[rng.randrange(len(reached))])
        return entity

    if not len(starts):
        return ()
    topics = [int(starts[rng.randrange(len(starts))])]
    meeting = wander(topics[0], route.branches[0])
    if meeting is None:
        return ()
    for branch in route.branches[1:]:
        topic = wander(meeting, reverse(np.array(branch[::-1])).tolist())
        if topic is None or topic in topics:
            return ()
        topics.append(topic)
    return tuple(topics)
