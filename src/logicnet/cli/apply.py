"""`logicnet predict`, `check` and `repair`."""

from pathlib import Path
from typing import Annotated

import typer

from logicnet.cli.fit import RulesFile, Scheme, Strength
from logicnet.cli.output import FileOut, Json, ModelIn, note, print_json
from logicnet.errors import InputError

Data = Annotated[Path, typer.Argument(help="A table or a CoNLL file.")]
SHOWN = 200  # broken rules that `check` prints, unless asked for JSON


def _report(rows: int, out: Path, exact: bool, json: bool, **more: int) -> None:
    if not exact:
        note("Some rules are linked or too large to compile, so their probabilities are approximate.")
    if json:
        print_json({"rows": rows, **more, "out": str(out), "exact_inference": exact})
    else:
        print(f"Wrote {rows:,} rows to {out}" + "".join(f"; {count:,} {what}" for what, count in more.items()))


def predict(
    model: ModelIn,
    data: Data,
    out: FileOut,
    bare: Annotated[
        bool, typer.Option("--bare", help="Give the network's own answers, which may break rules.")
    ] = False,
    json: Json = False,
) -> None:
    """Answer for new rows with a saved model."""
    from logicnet.io.conll import read_conll, write_conll
    from logicnet.io.files import refuse_overwrite
    from logicnet.io.table_files import write_table
    from logicnet.training.columns import answer_frame, with_answers
    from logicnet.training.model import Model
    from logicnet.training.networks import TableNetwork
    from logicnet.training.sources import read_rows

    refuse_overwrite(out, data)
    saved = Model.load(model)
    network, layout = saved.network, saved.rules.layout
    if bare and saved.method == "conditional":
        raise InputError(
            f"{model}: was trained through the rules, so its bare answers mean nothing. Fit --method distill."
        )
    if isinstance(network, TableNetwork):
        table = read_rows(data, saved.rules, network.features.names)
        answers = saved.answer(network.examples(table, None), not bare)
        write_table(with_answers(table, answer_frame(layout, answers.assignments, answers.probabilities)), out)
        _report(len(table), out, answers.exact, json)
    else:
        corpus = read_conll(data, tagged=False)
        answers = saved.answer(network.examples(corpus, None), not bare, parts=("assignments",))
        write_conll(corpus, [str(layout.outputs[0].values[i]) for i in answers.assignments[:, 0].tolist()], out)
        _report(len(corpus), out, answers.exact, json)


def check(data: Data, rules: RulesFile = None, scheme: Scheme = None, json: Json = False) -> None:
    """Say which rows break which rule. Exits 1 if any does."""
    from logicnet.training.auditing import broken_rules
    from logicnet.training.sources import read_labelled

    book, examples = read_labelled(data, rules, scheme)
    broken, names, hard = broken_rules(book, examples), book.names, book.hard
    lines = examples.lines.tolist()
    found = [{"row": r + 1, "line": lines[r], "rule": names[i], "hard": hard[i]} for r, i in broken.nonzero().tolist()]
    rows = int(broken.any(1).sum())
    if json:
        print_json({"rows": len(examples), "broken_rows": rows, "violations": found})
    else:
        for item in found[:SHOWN]:
            print(f'{examples.place} {item["line"]}: breaks {"" if item["hard"] else "the soft rule "}"{item["rule"]}"')
        if len(found) > SHOWN:
            print(f"... and {len(found) - SHOWN:,} more, which --json lists.")
        print(f"{rows:,} of {len(examples):,} rows break a rule.")
    raise typer.Exit(1 if rows else 0)


def repair(
    scores: Annotated[
        Path, typer.Argument(help="A table with a probability for each label and class value, and each number.")
    ],
    rules: Annotated[Path, typer.Option(metavar="FILE", help="The rules, or a DIMACS file.")],
    out: FileOut,
    logits: Annotated[bool, typer.Option("--logits", help="The scores are logits, not probabilities.")] = False,
    strength: Strength = 1.0,
    json: Json = False,
) -> None:
    """Turn any model's probabilities into the likeliest answers that obey the rules, and numbers into the nearest."""
    from logicnet.io.files import refuse_overwrite
    from logicnet.io.table_files import write_table
    from logicnet.losses.supervised import columns_of
    from logicnet.rules import Rules
    from logicnet.training.amounts import amounts_of
    from logicnet.training.columns import answer_frame, read_scores, table_examples, with_answers
    from logicnet.training.model import answer
    from logicnet.training.sources import read_rows

    refuse_overwrite(out, scores, rules)
    book = Rules.load(rules)
    if amounts := amounts_of(book):
        amounts.require_linear()
    table = read_rows(scores, book)
    examples = table_examples(table, book.layout, None)
    values, used = read_scores(table, book.layout, logits)
    examples.inputs["logits"] = values
    answers = answer(book, examples, lambda batch: (batch.inputs["logits"], batch.padded_given(book.layout)), strength)  # type: ignore[arg-type, return-value]
    write_table(with_answers(table, answer_frame(book.layout, answers.assignments, answers.probabilities), used), out)
    before = amounts.bare(values)[0] if amounts else columns_of(book.layout).argmax(values, 0)
    changed = (answers.assignments != before).any(1)
    _report(len(table), out, answers.exact, json, changed=int(changed.sum()))
