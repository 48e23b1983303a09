"""No answer, with its reason: missing facts, other subjects, and parts of a question that a route would leave out."""

import copy
import json

import numpy as np
import pytest

from logicnet.errors import InputError
from logicnet.kbqa import KnowledgeGraph, QuestionAnswerer, read_questions
from logicnet.kbqa.routes import RouteNames, Walker
from logicnet.kbqa.scoring import calibration_error
from logicnet.kbqa.settings import Route

BOOKS = range(24)
FACTS = [
    fact
    for n in BOOKS
    for fact in [
        (f"Book {n}", "author", f"Writer {n // 4}"),
        (f"Book {n}", "year", str(1970 + n % 3)),
        (f"Book {n}", "shelf", ["poetry", "travel"][n % 2]),
    ]
]
FACTS += [(f"Writer {n}", "born_in", f"Town {n % 2}") for n in range(6)]
QUESTIONS = [(f"who wrote [Book {n}]?", f"Writer {n // 4}") for n in BOOKS]
QUESTIONS += [(f"when did [Book {n}] appear?", str(1970 + n % 3)) for n in BOOKS]
QUESTIONS += [(f"where was the author of [Book {n}] born?", f"Town {n // 4 % 2}") for n in BOOKS]
QUESTIONS += [(f"which books did [Writer {n}] write?", [f"Book {4 * n + k}" for k in range(4)]) for n in range(6)]
QUICK = {"steps": 20, "width": 16, "teacher": "none"}


@pytest.fixture(scope="module")
def trained():
    return QuestionAnswerer(**QUICK).fit(FACTS, QUESTIONS)


@pytest.fixture
def model(trained):
    return copy.copy(trained)


@pytest.mark.parametrize(
    ("gone", "question", "detail"),
    [
        (("Book 5", "author", "Writer 1"), "who wrote Book 5?", 'author leads nowhere from "Book 5"'),
        (("Book 5", "author", "Writer 1"), "who is the author of Book 5?", 'author leads nowhere from "Book 5"'),
        (("Book 5", "year", "1972"), "when did Book 5 appear?", 'year leads nowhere from "Book 5"'),
        (("Writer 1", "born_in", "Town 1"), "where was the author of Book 5 born?", 'nowhere from "Writer 1"'),
    ],
)
def test_a_removed_fact_is_missing_until_it_is_added_again(model, gone, question, detail):
    assert model.ask(question).answers == [gone[2]]
    answer = model.remove_facts([gone]).ask(question, top=3)
    assert (answer.answers, answer.path, answer.confidence) == ([], [], 0)
    assert answer.reason.startswith("missing fact") and detail in answer.reason
    answer = model.add_facts([gone]).ask(question)
    assert (answer.answers, answer.reason) == ([gone[2]], None) and answer.confidence > 0.7


def test_a_fact_that_the_graph_lacks_cannot_be_removed(model):
    with pytest.raises(InputError, match=r'1 of the facts .* "Writer 1 \| author \| Book 5"'):
        model.remove_facts([("Book 4", "author", "Writer 1"), ("Writer 1", "author", "Book 5")])
    assert len(model.graph) == len(FACTS)


@pytest.mark.parametrize(
    ("question", "reason", "detail"),
    [
        ("what is the price of [Book 1]?", "out of scope", "price"),
        ("when was the author of [Book 1] born?", "out of scope", "when"),
        ("who bound [Book 1]?", "not understood", "bound"),
        ("which books did [Writer 1] write in 1971?", "not understood", "1971"),
        ("which books did Writer 1 write in 1971?", "not understood", "1971"),
        ("which books did [Writer 1] write in 1850?", "not understood", "1850"),
        ("which books did [Writer 1] write with [Writer 2]?", "not understood", "Writer 2"),
        ("which books did [Writer 1] write with Nobody?", "not understood", "nobody"),
        ("which books didn't [Writer 1] write?", "not understood", "not"),
        ("how many books did [Writer 1] write?", "not understood", "many"),
        ("which poetry books did [Writer 1] write?", "not understood", "poetry"),
        ("who wrote [Book 1] online?", "not understood", "online"),
        ("which books did [Writer 1] write alone?", "not understood", "alone"),
        ("which bestsellers did [Writer 1] write?", "not understood", "bestsellers"),
        ("which books did [Writer 1] first write?", "not understood", "first"),
        ("who wrote the music for [Book 1]?", "out of scope", "music"),
        ("which other books did the author of [Book 1] write?", "not understood", "other"),
    ],
)
def test_a_question_is_refused_with_the_part_at_fault(model, question, reason, detail):
    answer = model.ask(question)
    assert answer.answers == [] and answer.reason.startswith(reason) and detail in answer.reason


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Hi, I'm wondering who wrote Book 5, thanks", "Writer 1"),
        ("who is the original author of Book 5?", "Writer 1"),
        ("when did Book 5 first appear?", "1972"),
    ],
)
def test_words_that_narrow_nothing_are_passed_over(model, question, answer):
    assert model.ask(question).answers == [answer]


def test_a_preposition_may_be_all_that_says_what_is_asked():
    model = QuestionAnswerer(**QUICK).fit(FACTS, QUESTIONS, templates={"shelf^-1": "which books are about {}?"})
    assert len(model.ask("find me something about [poetry]").answers) == 12
    assert model.ask("find me something without [poetry]").answers == []


def test_a_guess_has_a_low_confidence(model):
    answer = model.ask("which poetry books did [Writer 1] write?", guess=True)
    assert sorted(answer.answers) == [f"Book {n}" for n in range(4, 8)] and answer.confidence < 0.3


def test_a_constraint_that_was_trained_on_is_used():
    dated = [
        (f"which books did [Writer {n // 4}] write in {1970 + n % 3}?", f"Book {n}") for n in BOOKS if n % 4 in (1, 2)
    ]
    model = QuestionAnswerer(**QUICK).fit(FACTS, QUESTIONS + dated)
    answer = model.ask("which books did Writer 1 write in 1971?")
    assert sorted(answer.answers) == ["Book 4", "Book 7"]
    assert {fact[2] for fact in answer.path} == {"Writer 1", "1971"}
    assert "before" in model.ask("which books did Writer 1 write before 1971?").reason
    assert "another kind" in model.ask("which books did Writer 1 write in Town 1?").reason
    model.remove_facts([("Book 5", "year", "1972")])
    assert "every condition" in model.ask("which books did Writer 1 write in 1972?").reason


def test_unanswerable_training_questions_are_learned_and_scored():
    # The first is in familiar words, and the second only lacks its fact.
    unanswerable = [("who wrote about [Book 2]?", []), ("who wrote [Book 99]?", []), ("who stole [Book 3]?", [])]
    model = QuestionAnswerer(**QUICK).fit([*FACTS, ("Book 99", "year", "1970")], QUESTIONS + unanswerable)
    assert model.summary_["unanswerable"] == 3
    asked = ["who wrote about [Book 7]?", "who wrote [Book 99]?", "tell me who stole [Book 7]", "who wrote [Book 7]?"]
    reasons = [(answer.reason or "").partition(":")[0] for answer in model.ask_many(asked)]
    assert reasons == ["out of scope", "missing fact", "out of scope", ""]
    figures = model.evaluate([*QUESTIONS[:3], ("who bound [Book 1]?", "Writer 0"), *unanswerable, (asked[3], [])])
    assert [figures[name] for name in ("hits_at_1", "no_answer", "unanswerable", "declined")] == [0.75, 0.25, 4, 0.75]
    with pytest.raises(InputError, match="nor has any other"):
        QuestionAnswerer().fit(FACTS, unanswerable)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qa.txt", "who?\ta\nwhy?\t\n"),
        ("qa.txt", "who?\ta\nwhy?\t[]\n"),
        ("qa.csv", "question,answers\nwho?,a\nwhy?,\n"),
        ("qa.jsonl", '{"question": "who?", "answers": ["a"]}\n{"question": "why?", "answers": []}\n'),
    ],
)
def test_a_file_can_state_that_there_is_no_answer(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert [question.answers for question in read_questions(tmp_path / name, answered=True)] == [("a",), ()]


def test_the_confidence_follows_how_often_the_answers_are_right():
    """Each item has two makers in the graph, and the questions accept only one of them, chosen at random."""
    chosen = np.random.default_rng(0).integers(2, size=600)
    facts = [(f"Item {n}", "maker", f"Firm {n} {k}") for n in range(600) for k in range(2)]
    facts += [(f"Item {n}", "colour", f"Colour {n % 7}") for n in range(600)]
    questions = [(f"who built [Item {n}]?", f"Firm {n} {chosen[n]}") for n in range(600)]
    questions += [(f"what colour is [Item {n}]?", f"Colour {n % 7}") for n in range(600)]
    model = QuestionAnswerer(**QUICK).fit(facts, questions[::2])
    assert model.ask("who built [Item 1]?").confidence == pytest.approx(0.5, abs=0.1)
    assert model.ask("what colour is [Item 1]?").confidence > 0.95
    assert model.evaluate(questions[1::2])["calibration_error"] < 0.05


def test_calibration_error_weighs_each_bin_by_its_size():
    assert calibration_error([1.0, 0.9, 0.9, 0.2], [1, 1, 0, 1]) == pytest.approx((0.8 + 0.8) / 4)


def test_the_commands_remove_facts_for_one_call_or_for_good(run, model, tmp_path):
    saved = tmp_path / "model"
    model.save(saved)
    (tmp_path / "gone.csv").write_text("Book 5,author,Writer 1\n")
    ask = "kbqa", "ask", saved, "who wrote Book 5?"
    status, out, _ = run(*ask, "--remove", tmp_path / "gone.csv", "--text")
    assert status == 0 and "no answer, missing fact" in out
    assert json.loads(run(*ask)[1])["answers"] == ["Writer 1"]
    assert run("kbqa", "update", saved, "--remove", tmp_path / "gone.csv")[0] == 0
    assert json.loads(run(*ask)[1])["reason"].startswith("missing fact")


@pytest.mark.parametrize("damage", ["move", "route", "example"])
def test_a_damaged_reader_is_refused(model, tmp_path, damage):
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    reader = manifest["config"]["reader"]
    if damage == "move":
        reader["routes"][0]["route"] = [[[99]], []]
    elif damage == "route":
        reader["wordings"]["who wrote [topic]"] = [[99, 1]]
    else:
        reader["examples"].pop()
    (tmp_path / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="damaged"):
        QuestionAnswerer.load(tmp_path)


@pytest.mark.parametrize("returns", [False, True])
def test_walks_match_a_search_over_sets(returns):
    random = np.random.default_rng(0)
    facts = {(f"e{a}", f"r{r}", f"e{b}") for a, r, b in random.integers([12, 3, 12], size=(70, 3))}
    graph = KnowledgeGraph.of(sorted(facts))
    names = RouteNames(graph)
    walker = Walker(graph, returns, returns)

    def follow(entities, moves, barred):
        for step in map(names.step, moves):
            if step.endswith("^-1"):
                entities = {a for a, r, b in facts if r + "^-1" == step and b in entities} - barred
            else:
                entities = {b for a, r, b in facts if r == step and a in entities} - barred
        return entities

    with_ends = 0
    for _ in range(200):
        topics = random.choice(len(graph.entities), random.integers(1, 3), replace=False)
        chains = [tuple(random.integers(1, 7, random.integers(1, 3)).tolist()) for _ in range(len(topics) + 1)]
        route = Route(tuple(chains[1:]), chains[0]) if len(topics) > 1 else Route.along(chains[0])
        assert names.parse(names.spell(route), "") == route
        starts = [graph.entities[topic] for topic in topics]
        barred = set() if returns else set(starts)
        met = set.intersection(*(follow({s}, chain, barred) for s, chain in zip(starts, route.branches, strict=True)))
        walk = walker.walk(route, list(topics[:, None]))
        assert {graph.entities[end] for end in walk.ends} == follow(met, route.tail, barred)
        if len(walk.ends):
            with_ends += 1
            edges = walker.edges_to(walk, walk.ends[0])
            assert {graph.fact(*edge) for edge in edges} <= facts
            assert tuple(move for _, move, _ in edges) == route.moves and edges[-1][2] == walk.ends[0]
    assert with_ends > 80
