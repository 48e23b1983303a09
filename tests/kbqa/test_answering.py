"""Training, answering and scoring, through Python and the command line, on the example graph."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from logicnet.cli.main import main
from logicnet.errors import InputError
from logicnet.kbqa import AnswererOptions, Question, QuestionAnswerer, UnknownEntity, read_questions

PAIRS = [(f"who made [Film {n}]?", f"Director {n // 2}") for n in range(12)]
FILMS = [(f"Film {n}", "by", f"Director {n // 2}") for n in range(12)] + [
    (f"Film {n}", "in", "1999") for n in range(12)
]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kbqa")
    files = [f"--{part.split('.')[0]}={folder / part}" for part in ("graph.tsv", "train.txt", "valid.txt")]
    for arguments in ["example", str(folder)], ["fit", *files, f"--out={folder / 'model'}", "--steps=150"]:
        with pytest.raises(SystemExit) as stop:
            main(["kbqa", *arguments])
        assert not stop.value.code
    facts = {tuple(line.split("\t")) for line in (folder / "graph.tsv").read_text().splitlines()}
    return SimpleNamespace(folder=folder, saved=folder / "model", test=folder / "test.txt", facts=facts)


@pytest.fixture
def model(example):
    return QuestionAnswerer.load(example.saved)


def test_eval_agrees_with_the_answers_that_ask_gives(run, example, tmp_path):
    figures = json.loads(run("kbqa", "eval", example.saved, example.test, "--json")[1])
    assert run("kbqa", "ask", example.saved, "--questions", example.test, "--out", tmp_path / "a.jsonl")[0] == 0
    answers = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    pairs = [(a["answers"], set(q.answers)) for a, q in zip(answers, read_questions(example.test), strict=True)]
    assert figures["hits_at_1"] == pytest.approx(np.mean([given[0] in gold for given, gold in pairs]))
    assert figures["f1"] == pytest.approx(np.mean([2 * len(g & set(a)) / (len(a) + len(g)) for a, g in pairs]))
    assert min(figures["hits_at_1"], figures["f1"]) > 0.9 and min(figures["paths"], figures["middle_hops"]) > 0.7
    assert "right middle hops" in run("kbqa", "eval", example.saved, "--questions", example.test)[1]


def test_paths_are_real_triples_from_the_topics_to_the_best_answer(model, example):
    for answer in model.ask_many(example.test):
        assert set(answer.path) <= example.facts
        assert answer.scores == sorted(answer.scores, reverse=True) and sum(answer.scores) < 1.001
        joined = {answer.answers[0]}
        for _ in answer.path:
            joined |= {end for fact in answer.path if joined & set(fact[::2]) for end in fact[::2]}
        assert joined == {end for fact in answer.path for end in fact[::2]} and joined & set(answer.topics)


@pytest.mark.parametrize("scrambled", [False, True])
def test_two_topics_are_both_in_the_path(model, example, scrambled):
    """The path is the route's, so it does not hang on which edges the network happened to learn to weigh."""
    if scrambled:
        for weights in model.network_.parameters():
            weights.data = weights.data.flip(0)
    both = [question for question in read_questions(example.test) if question.text.startswith("who at")]
    assert len(both) > 10
    for answer, question in zip(model.ask_many(both), both, strict=True):
        assert set(answer.answers) == set(question.answers)
        assert set(answer.topics) == {fact[2] for fact in answer.path}


def test_wrong_gold_paths_score_badly_and_unknown_ones_are_named(model):
    def figures(*path):
        return model.evaluate([Question("in which town does [Ada Quill] work?", ("Vell",), path=path)])

    right, wrong = figures("works_at", "based_in"), figures("mentored_by", "born_in")
    assert (right["paths"], right["middle_hops"], wrong["paths"], wrong["middle_hops"]) == (1, 1, 0, 0)
    with pytest.raises(InputError, match='Did you mean "works_at"'):
        figures("work_at")


def test_brackets_and_batching_change_nothing(model, example):
    texts = [question.text for question in read_questions(example.test)[:40]]
    for text, together in zip(texts, model.ask_many(texts), strict=True):
        alone = model.ask(text.replace("[", "").replace("]", ""))
        assert dict(zip(alone.answers, alone.scores, strict=True)) == pytest.approx(
            dict(zip(together.answers, together.scores, strict=True)), abs=1e-3
        )
    assert len(model.ask(texts[0], top=4).answers) == 4


def test_new_facts_are_used_without_training(run, example, model, tmp_path):
    facts = [
        ("Nia Bell", "works_at", "Onyx Lab"),
        ("Onyx Lab", "based_in", "Newtown"),
        ("Newtown", "part_of", "Faraway"),
    ]
    others = [("Nia Bell", "born_in", "Vell"), ("Nia Bell", "plays", "chess")]
    (tmp_path / "new.csv").write_text("".join(",".join(fact) + "\n" for fact in facts + others))
    question = "in which country does Nia Bell work?"
    for option in "--facts", "--graph":
        status, out, err = run("kbqa", "ask", example.saved, question, option, tmp_path / "new.csv")
        assert (status, json.loads(out)["answers"], json.loads(out)["path"]) == (0, ["Faraway"], [*map(list, facts)])
        assert '"plays" were left out' in err
    model.add_facts(facts).save(tmp_path / "grown")
    assert QuestionAnswerer.load(tmp_path / "grown").ask(question).answers == ["Faraway"]
    with pytest.raises(InputError, match='Did you mean "works_at"'):
        model.add_facts([("Nia Bell", "works at", "Onyx Lab")])


def test_an_unknown_entity_is_never_answered(run, example, model, tmp_path):
    status, out, err = run("kbqa", "ask", example.saved, "where does Ada Quil work?")
    assert (status, out) == (2, "") and 'Nearest names: "Ada Quill"' in err
    with pytest.raises(UnknownEntity):
        model.ask("where does [Ada Quil] work?")
    (tmp_path / "q.txt").write_text("where does [Ada Quil] work?\tx\nwhere does [Ada Quill] work?\tx\n")
    status, out, err = run("kbqa", "ask", example.saved, "--questions", tmp_path / "q.txt")
    unknown, known = map(json.loads, out.splitlines())
    assert (unknown["answers"], unknown["nearest"][0], len(known["answers"])) == ([], "Ada Quill", 1)
    assert "1 of 2" in err
    figures = model.evaluate([(unknown["question"], known["answers"]), (known["question"], known["answers"])])
    assert (figures["hits_at_1"], figures["unknown_entities"]) == (0.5, 1)


def test_an_entity_that_leads_nowhere_has_no_answers(model):
    model.add_facts([("Hermit", "mentored_by", "Hermit")])
    lone, other = model.ask_many(["who mentors [Hermit]?", "who mentors [Ada Quill]?"])
    assert (lone.answers, lone.path, len(other.answers)) == ([], [], 1)
    assert model.ask("who mentors [Hermit]?").answers == []


def test_commands_keep_the_users_files(run, example, tmp_path):
    before = example.test.read_text()
    assert run("kbqa", "ask", example.saved, "--questions", example.test, "--out", example.test)[0] == 2
    assert run("kbqa", "fit", "--graph", example.test, "--train", example.test, "--out", example.folder)[0] == 2
    (tmp_path / "train.txt").write_text("mine")
    assert run("kbqa", "example", tmp_path)[0] == 2
    assert (example.test.read_text(), [path.read_text() for path in tmp_path.iterdir()]) == (before, ["mine"])


def test_a_damaged_model_is_refused(example, tmp_path):
    copy = shutil.copytree(example.saved, tmp_path / "model")
    names = json.loads((copy / "names.json").read_text())
    (copy / "names.json").write_text(json.dumps(names | {"entities": names["entities"][:5]}))
    with pytest.raises(InputError, match="damaged"):
        QuestionAnswerer.load(copy)


@pytest.mark.parametrize("teacher", ["none", "parallel", "hybrid"])
def test_a_seed_repeats_a_run_and_leaves_torchs_state_alone(teacher):
    def weights(seed):
        return QuestionAnswerer(teacher=teacher, hops=2, steps=3, width=8, seed=seed).fit(FILMS, PAIRS).network_

    state = torch.get_rng_state()
    first, again, other = (torch.nn.utils.parameters_to_vector(weights(seed).parameters()) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_fit_shows_unreachable_questions_and_takes_word_vectors(run, tmp_path):
    (tmp_path / "kb.txt").write_text("".join("|".join(fact) + "\n" for fact in FILMS))
    (tmp_path / "qa.txt").write_text("".join(f"{q}\t{a}\n" for q, a in [*PAIRS, ("who made [Film 1]?", "Nobody")]))
    (tmp_path / "glove.txt").write_text("who 1 0 0\nmade 0 1 0\ndirected 0 1 0.1\n")
    files = "--graph", tmp_path / "kb.txt", "--train", tmp_path / "qa.txt", "--vectors", tmp_path / "glove.txt"
    status, out, err = run("kbqa", "fit", *files, "--out", tmp_path / "model", "--steps", 30, "--json")
    assert (status, json.loads(out)["hops"], json.loads(out)["unreachable"]["count"]) == (0, 1, 1)
    assert 'qa.txt, line 13: "Nobody" is not in the graph' in err
    assert (
        "since  Film 5 | by | Director 2" in run("kbqa", "ask", tmp_path / "model", "who directed Film 5?", "--text")[1]
    )


@pytest.mark.parametrize("options", [{"teacher": "both"}, {"hops": 0}, {"hops": 9}, {"learning_rate": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        AnswererOptions(**options)


def test_n_triples_are_asked_about_by_label(tmp_path):
    def iri(name):
        return f"http://x.org/{name.replace(' ', '_')}"

    lines = ["<{}> <{}> <{}> .".format(*map(iri, fact)) for fact in FILMS]
    lines.append(f'<{iri("Film 4")}> <http://www.w3.org/2000/01/rdf-schema#label> "Low Tide"@en .')
    (tmp_path / "kb.nt").write_text("\n".join(lines))
    QuestionAnswerer(steps=30).fit(tmp_path / "kb.nt", PAIRS).save(tmp_path / "model")
    model = QuestionAnswerer.load(tmp_path / "model")
    assert model.ask("who made Low Tide?").path == [(iri("Film 4"), iri("by"), iri("Director 2"))]
    assert model.evaluate([Question("who made Low Tide?", ("Director 2",), path=("by",))])["paths"] == 1


def test_fit_works_in_inference_mode():
    wanted = QuestionAnswerer(steps=3).fit(FILMS, PAIRS).ask("who made [Film 1]?")
    with torch.inference_mode():
        assert QuestionAnswerer(steps=3).fit(FILMS, PAIRS).ask("who made [Film 1]?") == wanted
