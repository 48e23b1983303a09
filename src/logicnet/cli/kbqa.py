"""`logicnet kbqa`: train on a graph and questions, answer new ones, and score the answers."""

import json
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from logicnet.cli.options import Encoding, Json, ModelIn, ModelOut, Seed, Sheet
from logicnet.cli.output import note, print_json, print_table, printable
from logicnet.cli.training import CheckpointEvery, Device, job_for, report_on
from logicnet.errors import InputError
from logicnet.io.files import DataFile, data_file, file_format, refuse_overwrite, replacing

if TYPE_CHECKING:
    from logicnet.kbqa import Answer, QuestionAnswerer

app = typer.Typer(help="Answer multi-hop questions over a knowledge graph.", no_args_is_help=True)

OtherGraph = Annotated[Path | None, typer.Option("--graph", metavar="KB", help="Use this graph, not the saved one.")]
MoreFacts = Annotated[list[Path] | None, typer.Option("--facts", metavar="KB", help="Add these triples. Repeatable.")]
FewerFacts = Annotated[
    list[Path] | None, typer.Option("--remove", metavar="KB", help="Do without these triples. Repeatable.")
]
GraphSheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of triples, if not that of --sheet.")]
FIGURES = {
    "hits_at_1": "Hits@1",
    "f1": "F1",
    "no_answer": "no answer",
    "declined": "unanswerable, declined",
    "calibration_error": "calibration error",
    "paths": "right path",
    "middle_hops": "right middle hops",
    "middle_probability": "middle probability",
}


class TeacherKind(StrEnum):
    hybrid = "hybrid"
    parallel = "parallel"
    none = "none"


@app.command()
def example(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Folder to write the files in.")]) -> None:
    """Write a small invented graph, with questions to train and test on."""
    from logicnet.kbqa import write_example

    print(*write_example(folder), sep="\n")


@app.command()
def fit(
    graph: Annotated[Path, typer.Option(metavar="KB", help="Triples: tab, |, CSV, Turtle, N-Triples or N-Quads.")],
    out: ModelOut,
    train: Annotated[Path | None, typer.Option(metavar="QA", help="Questions with answers: text, CSV or JSON.")] = None,
    templates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Lines of a relation, a tab, and a question with {} in it.")
    ] = None,
    valid: Annotated[Path | None, typer.Option(metavar="QA", help="[default: a tenth of --train]")] = None,
    teacher: Annotated[TeacherKind, typer.Option(help="What teaches the middle hops.")] = TeacherKind.hybrid,
    hops: Annotated[int | None, typer.Option(help="[default: worked out from --train]")] = None,
    steps: Annotated[int | None, typer.Option(help="Batches for each network. [default: 200 or more]")] = None,
    width: Annotated[int, typer.Option(help="Size of the hidden states.")] = 64,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="Word vectors in GloVe's text form.")] = None,
    encoder: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Hugging Face sentence encoder, which reads other wordings.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    checkpoint_every: CheckpointEvery = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    graph_sheet: GraphSheet = None,
    as_json: Json = False,
) -> None:
    """Train on questions, on templates, or on the names of the relations alone, and save the model with the graph."""
    options = {"teacher": teacher.value, "hops": hops, "steps": steps, "width": width, "seed": seed, "progress": True}
    with job_for(out, device, checkpoint_every) as job:
        from logicnet.kbqa import QuestionAnswerer

        model = QuestionAnswerer(vectors=vectors, encoder=encoder, **options)
        graph_file = DataFile(graph, encoding, graph_sheet or sheet)
        train_file, valid_file, template_file = (data_file(path, encoding, sheet) for path in (train, valid, templates))
        model.fit(graph_file, train_file, valid_file, job, templates=template_file)
        if not job.first:
            return
        model.save(out)
    summary = {**model.summary_, "report": report_on(out)}
    if as_json:
        print_json(summary)
        return
    can = "can" if summary["topic_answers"] else "cannot"
    print(
        f"Trained on {summary['trained_on']:,} questions ({summary['unreachable']['count']:,} unreachable) in "
        f"{summary['seconds']:.0f} s, and saved in {out}.\nHops: {summary['hops']}. Teacher: {summary['teacher']}. "
        f"An answer {can} be the question's own entity."
    )
    if summary["valid"]:
        _print_figures(summary["valid"], "validation questions")


@app.command()
def ask(
    folder: ModelIn,
    question: Annotated[str | None, typer.Argument(help="With the entity in [brackets], or just named.")] = None,
    questions: Annotated[Path | None, typer.Option(metavar="FILE", help="Answer a file of questions.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.jsonl", help="[default: standard output]")] = None,
    top: Annotated[int | None, typer.Option(min=1, help="Rank this many entities, however unlikely.")] = None,
    guess: Annotated[bool, typer.Option("--guess", help="Answer even where the wording is in doubt.")] = False,
    graph: OtherGraph = None,
    facts: MoreFacts = None,
    remove: FewerFacts = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    graph_sheet: GraphSheet = None,
    as_json: Annotated[bool, typer.Option("--json/--text", help="One JSON object a question, or plain text.")] = True,
) -> None:
    """Give ranked answers, a confidence and a path of triples, or the reason why there is no answer."""
    from xopen import xopen

    from logicnet.io.model_folder import model_files

    if (question is None) == (questions is None):
        raise InputError('Give one question in quotes, or a file of them with --questions: ask DIR "who ...?"')
    if out:
        if file_format(out) in (".csv", ".tsv", ".xlsx", ".parquet"):
            raise InputError(f"{out}: ask writes JSON Lines, or text with --text. Name a .jsonl or .txt file.")
        refuse_overwrite(out, *filter(None, [questions, graph, *(facts or ()), *(remove or ())]), *model_files(folder))
    model = _load(folder, graph, facts, remove, encoding, graph_sheet or sheet)
    if questions is None:
        answers = [model.ask(question or "", top, guess=guess)]
    else:
        answers = model.ask_many(DataFile(questions, encoding, sheet), top, guess=guess)
    spell = _as_json if as_json else _as_text
    lines = (f"{spell(answer)}\n" for answer in answers)
    if out:
        with replacing(out) as draft, xopen(draft, "wt", threads=0, encoding="utf-8") as stream:
            stream.writelines(lines)
    else:
        sys.stdout.writelines(lines)
    failed = [(number, answer) for number, answer in enumerate(answers, 1) if not answer.answers]
    if failed and questions:
        number, first = failed[0]
        note(
            f"No answer for {len(failed):,} of {len(answers):,} questions. The first is number {number}: {first.reason}"
        )


@app.command("eval")
def evaluate(
    folder: ModelIn,
    test: Annotated[Path | None, typer.Argument(metavar="[QA]", help="Questions with answers.")] = None,
    questions: Annotated[Path | None, typer.Option("--questions", "--test", metavar="QA", help="The same.")] = None,
    graph: OtherGraph = None,
    facts: MoreFacts = None,
    remove: FewerFacts = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    graph_sheet: GraphSheet = None,
    as_json: Json = False,
) -> None:
    """Give Hits@1, F1 and, where the questions have gold paths, how often the middle hops are right."""
    source = test or questions
    if source is None or (test and questions):
        raise InputError("Give one file of questions with their answers: eval DIR test.txt")
    model = _load(folder, graph, facts, remove, encoding, graph_sheet or sheet)
    figures = model.evaluate(DataFile(source, encoding, sheet))
    if as_json:
        print_json(figures)
    else:
        _print_figures(figures, "questions")


@app.command()
def update(
    folder: ModelIn,
    graph: OtherGraph = None,
    facts: MoreFacts = None,
    remove: FewerFacts = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Change the facts in a saved model, without training."""
    if not (graph or facts or remove):
        raise InputError("Give --facts, --remove or --graph.")
    model = _load(folder, graph, facts, remove, encoding, sheet)
    model.save(folder)
    report_on(folder)
    print(f"{folder} now holds {len(model.graph):,} facts.")


def _load(
    folder: Path,
    graph: Path | None,
    facts: list[Path] | None,
    removed: list[Path] | None,
    encoding: str | None,
    sheet: str | None,
) -> "QuestionAnswerer":
    """A saved model, with `graph` in place of its own with more `facts`, and then without some."""
    from logicnet.kbqa import QuestionAnswerer

    model = QuestionAnswerer.load(folder)

    def add(path: Path, replace: bool) -> None:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            model.add_facts(DataFile(path, encoding, sheet), replace)
        for warning in caught:
            note(f"{path}: {warning.message}")

    if graph is not None:
        add(graph, replace=True)
    for path in facts or ():
        add(path, replace=False)
    for path in removed or ():
        model.remove_facts(DataFile(path, encoding, sheet))
    return model


def _print_figures(figures: dict[str, Any], heading: str) -> None:
    row = {title: figures[name] for name, title in FIGURES.items() if name in figures}
    print_table([{heading: figures["questions"], **row}])
    if figures["unknown_entities"]:
        note(f"Counted as wrong, since their entity is not in the graph: {figures['unknown_entities']:,}")


def _as_json(answer: "Answer") -> str:
    return json.dumps(answer.to_dict(), ensure_ascii=False)


def _as_text(answer: "Answer") -> str:
    from logicnet.kbqa.names import short_name

    def shown(name: str) -> str:
        return answer.labels.get(name, name)

    lines = [answer.question]
    lines += [f"  {score:.3f}  {shown(name)}" for name, score in zip(answer.answers, answer.scores, strict=True)]
    for subject, relation, target in answer.path:
        lines.append(f"  since  {shown(subject)} | {short_name(shown(relation))} | {shown(target)}")
    if answer.answers:
        lines.append(f"  confidence {answer.confidence:.2f}")
    else:
        lines.append(f"  no answer, {answer.reason}")
    return "\n".join(map(printable, lines))
