"""Finding topics in questions, and what is worked out from the training data."""

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

from logicnet.errors import InputError
from logicnet.kbqa import AnswererOptions, KnowledgeGraph, Question, read_questions
from logicnet.kbqa.infer_settings import Distances
from logicnet.kbqa.linking import TOPIC, link
from logicnet.kbqa.names import EntityIndex, LinkFailure
from logicnet.kbqa.preparation import prepare
from logicnet.kbqa.readers.triples import from_tuples
from logicnet.kbqa.wording import Wording

ENTITIES = "New York", "York", "Rocky", "Her", "director", "[REC] 2", "C", "anne_of_france", "france", "Al Bo", "al bo"
WORDING = Wording(frozenset(["who", "is", "the", "director", "of", "her", "in", "and", "s"]), most=2)


@pytest.fixture(scope="module")
def names():
    triples = from_tuples((name, "r", "東京") for name in [*ENTITIES, "http://x.org/Old_Town", "http://x.org/Q1"])
    triples.labels.append(("http://x.org/Q1", "Big Hill"))
    return EntityIndex(KnowledgeGraph(triples))


@pytest.mark.parametrize(
    ("text", "topics"),
    [
        ("who is in [New York] and [rocky]?", {"New York", "Rocky"}),
        ("who is the director of [[REC] 2]", {"[REC] 2"}),
        ("who is the director of new york?", {"New York"}),
        ("Who is Rocky's director in York?", {"Rocky", "York"}),
        ("who is the director of Her", {"Her"}),
        ("who helmed Rocky", {"Rocky"}),
        ("who is Anne of France", {"anne_of_france"}),
        ("who is Al Bo", {"Al Bo"}),
        ("who is [al bo]", {"al bo"}),
        ("who is al bo", {"Al Bo", "al bo"}),
        ("who is in Old Town and [http://x.org/Q1]", {"http://x.org/Old_Town", "http://x.org/Q1"}),
        ("who is in Old Town and Big Hill", {"http://x.org/Old_Town", "http://x.org/Q1"}),
        ("誰が東京にいる", {"東京"}),
    ],
)
def test_topics_are_found(names, text, topics):
    assert {names.graph.entities[topic] for topic in link(names, Question(text), WORDING).topics} == topics


def test_the_network_reads_a_placeholder(names):
    for question in (
        Question("who is in [York]?"),
        Question("who is in York?"),
        Question("who is in york?", (), ("York",)),
    ):
        assert link(names, question, WORDING).words == ["who", "is", "in", TOPIC, "?"]


@pytest.mark.parametrize(
    ("text", "written", "nearest"),
    [
        ("who is in [New Yrok]", "New Yrok", "New York"),
        ("who is in Nwe York", "Nwe York", "New York"),
        ("who is the director of Rocky 9", "Rocky 9", "Rocky"),
        ("who is the director of rockey", "rockey", "Rocky"),
        ("who is York's director in Roky", "Roky", "Rocky"),
        ("who is anna_of_france", "anna_of_france", "anne_of_france"),
        ("who is the director of The Rocky", "The Rocky", "Rocky"),
        ("who is the director of rocky in space", "rocky in space", "Rocky"),
        ("who is in York Rocky France", "York Rocky France", "france"),
        ("who is in [C#]", "C#", "C"),
        ("who is [AL BO]", "AL BO", "Al Bo"),
    ],
)
def test_an_unknown_name_gets_the_nearest_and_no_guess(names, text, written, nearest):
    with pytest.raises(LinkFailure) as missing:
        link(names, Question(text), WORDING)
    error = missing.value.explain()
    assert str(error).startswith(f'"{written}"') and error.nearest[0] == nearest


def test_an_ordinary_word_is_not_a_topic(names):
    with pytest.raises(LinkFailure) as missing:
        link(names, Question("who is her director"), WORDING)
    assert "names no entity" in str(missing.value.explain())


def films():
    """Director d made films 3d to 3d + 2. Every entity is two hops from every other, through a hub."""
    facts = [(f"Film {n}", "by", f"Director {n // 3}") for n in range(60)]
    facts += [(f"Film {n}", "stars", f"Actor {n}") for n in range(60)]
    facts += [(name, "is", "Thing") for name in sorted({name for fact in facts for name in fact[::2]})]
    return [*facts, ("Island", "tag", "movie")]


def task(questions, **options):
    return prepare(EntityIndex(KnowledgeGraph.of(films())), read_questions(questions), [], AnswererOptions(**options))


def siblings(n, itself):
    return [other for other in range(n - n % 3, n - n % 3 + 3) if itself or other != n]


@pytest.mark.parametrize(
    ("answers", "hops", "through", "returns"),
    [
        (lambda n: [f"Director {n // 3}"], 1, False, False),
        (lambda n: [f"Film {m}" for m in siblings(n, False)], 2, False, False),
        (lambda n: [f"Film {m}" for m in siblings(n, True)], 2, True, True),
        (lambda n: [f"Actor {m}" for m in siblings(n, False)], 3, False, False),
        (lambda n: [f"Actor {m}" for m in siblings(n, True)], 3, True, False),
    ],
)
def test_hops_and_returns_to_the_topic_come_from_the_answers(answers, hops, through, returns):
    shape = task([(f"what of [Film {n}]", answers(n)) for n in range(60)]).shape
    assert (shape.hops, shape.through_topic, shape.topic_answers) == (hops, through, returns)


def test_an_entity_named_like_a_word_of_every_question_is_not_a_topic():
    found = task([(f"who made the movie Film {n}", f"Director {n // 3}") for n in range(30)])
    assert [len(example.topics) for example in found.train] == [1] * 30
    assert "movie" in found.wording.words


def test_unreachable_questions_are_counted_and_shown():
    bad = [("who made [Flim 1]", "Director 0"), ("who made [Film 1]", "Nobody"), ("who made [Film 1]", "Island")]
    lost = task(bad + [(f"who made [Film {n}]", f"Director {n // 3}") for n in range(30)]).summary["unreachable"]
    assert [lost[kind] for kind in ("count", "unknown_topic", "unknown_answers", "out_of_reach")] == [3, 1, 1, 1]
    assert [line.split(":")[0] for line in lost["examples"]] == ["Question 1", "Question 2", "Question 3"]
    with pytest.raises(InputError, match='None of the 3 training questions .* "Film 1"'):
        task(bad)


def test_distances_match_scipy():
    random = np.random.default_rng(0)
    graph = KnowledgeGraph.of((a, "r", b) for a, b in random.integers(60, size=(65, 2)))
    adjacent = np.zeros((len(graph.entities),) * 2)
    adjacent[*graph.triples().ids[:, ::2].T] = 1
    table, distance = shortest_path(adjacent, directed=False), Distances(graph)
    for starts, goals in random.integers(len(table), size=(300, 2, 2)):
        expected = table[np.ix_(starts, goals)].min()
        assert distance(starts, goals, 4) == (expected if expected <= 4 else None)
