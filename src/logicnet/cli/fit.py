"""`logicnet fit` and `logicnet demo`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from logicnet.cli.fit_summary import print_summary
from logicnet.cli.options import (
    Encoding,
    Json,
    ModelOut,
    RulesFile,
    Scheme,
    Seed,
    Sheet,
    SinglePath,
    Strength,
    TagColumn,
    Target,
    TokenColumn,
)
from logicnet.cli.output import note, print_json
from logicnet.cli.training import CheckpointEvery, Device, job_for, report_on
from logicnet.cli.weak_summary import print_weak_summary

Names = list[str] | None


def fit(
    train: Annotated[Path, typer.Argument(help="A table, or tagged sentences. An empty target is unknown.")],
    out: ModelOut,
    target: Target = None,
    rules: RulesFile = None,
    single_path: SinglePath = False,
    valid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows to stop and choose on; else some of TRAIN.")
    ] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Rows to report on. They decide nothing.")] = None,
    model: Annotated[
        str, typer.Option(metavar="KIND", help="network, trees, or auto to blend those and others.")
    ] = "auto",
    effort: Annotated[
        float, typer.Option(metavar="TIMES", help="Multiplies the work that a blend may take: from 0.1 to 100.")
    ] = 1.0,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="What to stop and choose on: log_loss, accuracy, balanced_accuracy, f1, auprc, auc, r2, rmse or mae.",
        ),
    ] = None,
    sample_weight: Annotated[str | None, typer.Option(metavar="COLUMN", help="How much each row counts.")] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Hold out whole groups, such as patients or shops.")
    ] = None,
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="Hold out the latest rows.")] = None,
    method: Annotated[
        Names,
        typer.Option(help="Train only this: plain, distill, conditional, crf, semantic, fuzzy or dl2. May repeat."),
    ] = None,
    seed: Seed = 0,
    strength: Strength = 1.0,
    weights: Annotated[
        str,
        typer.Option(
            help="Soft rules' weights: learned (lowered where the labels break a rule), local (by row), or written."
        ),
    ] = "learned",
    imitation: Annotated[
        float | None, typer.Option(min=0, max=1, help="How much distill imitates its teacher, from 0 to 1.")
    ] = None,
    balance: Annotated[
        str | None, typer.Option(metavar="SHARES", help="Each class's share, for learning from rules alone.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="The most epochs to train.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="The rows in one step.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The size of a step: above 0, and 10 at most.")] = None,
    refit: Annotated[bool | None, typer.Option(help="Train the winner again with the validation rows too.")] = None,
    ignore: Annotated[Names, typer.Option(metavar="COLUMN", help="A column that is not a feature.")] = None,
    categorical: Annotated[Names, typer.Option(metavar="COLUMN", help="A column of codes, not amounts.")] = None,
    text: Annotated[Names, typer.Option(metavar="COLUMN", help="A column of text, if it is not found.")] = None,
    keep: Annotated[
        Names, typer.Option(metavar="COLUMN", help="A feature, though it looks like an identifier or a target's copy.")
    ] = None,
    givens_as_features: Annotated[
        bool | None, typer.Option(help="Whether the columns that rules read are features too. [default: they are]")
    ] = None,
    given: Annotated[
        Names, typer.Option(help="A given from the text: NAME=has:WORD or NAME=after:WORD:OUTPUT.")
    ] = None,
    vectors: Annotated[Path | None, typer.Option(metavar="FILE", help="GloVe word vectors.")] = None,
    encoder: Annotated[str | None, typer.Option(metavar="NAME", help="A Hugging Face encoder to fine-tune.")] = None,
    scheme: Scheme = None,
    link_repeats: Annotated[
        float | None,
        typer.Option(min=0, max=1e6, metavar="WEIGHT", help="Repeats of a name in a document share a type."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(min=0, help="The most work to spend on compiling each part of the rules exactly.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="The largest error of an approximate probability, or inf. [default: 0.05]"),
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    token_column: TokenColumn = None,
    tag_column: TagColumn = None,
    device: Device = None,
    checkpoint_every: CheckpointEvery = None,
    json: Json = False,
) -> None:
    """Train a model whose answers never break a hard rule."""
    with job_for(out, device, checkpoint_every) as job:
        # Imported here, so that --help does not wait for torch.
        from logicnet.automl.fit import fit as fit_model
        from logicnet.automl.loading import read_sources
        from logicnet.automl.options import FitOptions
        from logicnet.io.files import data_file
        from logicnet.models.networks import BaseNetwork, InputOptions
        from logicnet.models.row_roles import RowRoles
        from logicnet.models.table_network import TableNetwork
        from logicnet.models.tagger import Tagger

        roles = RowRoles(sample_weight, group, time)
        options = FitOptions(
            methods=method or (),
            seed=seed,
            strength=strength,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            refit=refit,
            weights=weights.lower(),
            model=model.lower(),
            effort=effort,
            metric=metric,
            roles=roles,
            imitation=imitation,
            balance=balance,
            progress=True,
            note=note,
            job=job,
        )
        inputs = InputOptions(
            text=text or (),
            categorical=categorical or (),
            ignore=ignore or (),
            keep=keep or (),
            roles=roles,
            given=given or (),
            givens_as_features=givens_as_features,
            vectors=vectors,
            encoder=encoder,
        )
        asked = {"budget": budget, "tolerance": tolerance}
        limits: dict[str, Any] = {name: value for name, value in asked.items() if value is not None}
        files = [data_file(path, encoding, sheet, token_column, tag_column) for path in (train, valid, test)]
        sources = read_sources(
            files, rules, scheme, link_repeats, note, targets=target or (), single_path=single_path, **limits
        )
        training_rows, valid_rows, test_rows = sources.data
        layout = sources.rules.layout

        def build() -> BaseNetwork:
            if layout.sequence:
                return Tagger.of(training_rows, layout, inputs, sources.scheme)
            network = TableNetwork.of(training_rows, layout, inputs)
            for message in network.features.notes():
                note(message)
            return network

        fitted = fit_model(sources.rules, build, training_rows, valid_rows, test_rows, options)
        if not job.first:
            return
        fitted.save(out)
    report = report_on(out)
    summary = {key: value for key, value in fitted.summary.items() if key not in ("curves", "findings")}
    if json:
        print_json({**summary, "model": str(out), "report": report})
    elif "weak" in summary:
        print_weak_summary(summary, out)
    else:
        print_summary(summary, out)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the data, the rules and the model.")] = Path(
        "logicnet-demo"
    ),
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Learn handwritten digits from 20 labels and three rules. Needs no download."""
    from logicnet.automl.demo import DIGIT_LABELS, EPOCHS, write_demo

    for name in write_demo(out, seed):
        note(f"Keeping your {out / name}.")
    train = out / "train.csv"
    rules = out / "digits.rules"
    test = out / "test.csv"
    model = out / "model"
    note(f"{DIGIT_LABELS} training images have their digit. The others only say whether it is even, big and prime.")
    fit(train, model, rules=rules, test=test, seed=seed, epochs=EPOCHS, json=json)
    words = ["logicnet", "fit", train, "--rules", rules, "--test", test, "--out", model, "--epochs", EPOCHS]
    note(f"Edit the rules or the data, then run:\n  {shlex.join(map(str, words))}")
