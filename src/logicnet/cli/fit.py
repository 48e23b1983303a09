"""`logicnet fit` and `logicnet demo`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from logicnet.cli.options import Json, ModelOut, RulesFile, Scheme, Seed, Strength
from logicnet.cli.output import note, print_json, print_table
from logicnet.cli.training import CheckpointEvery, Device, job_for, report_on

Names = list[str] | None


def fit(
    train: Annotated[Path, typer.Argument(help="A table or a CoNLL file. An empty target is unknown.")],
    out: ModelOut,
    rules: RulesFile = None,
    valid: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rows to stop and choose on; else 15% of TRAIN.")
    ] = None,
    test: Annotated[Path | None, typer.Option(metavar="FILE", help="Rows to report on. They decide nothing.")] = None,
    method: Annotated[
        Names, typer.Option(help="Train only this: plain, distill, conditional, semantic, fuzzy or dl2. May repeat.")
    ] = None,
    seed: Seed = 0,
    strength: Strength = 1.0,
    weights: Annotated[
        str,
        typer.Option(
            help="Soft rules' weights: learned (lowered where the labels break a rule), local (by row), or written."
        ),
    ] = "learned",
    epochs: Annotated[int | None, typer.Option(min=1, help="The most epochs to train.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1)] = None,
    learning_rate: Annotated[float | None, typer.Option(min=0, max=10)] = None,
    refit: Annotated[bool | None, typer.Option(help="Train the winner again with the validation rows too.")] = None,
    ignore: Annotated[Names, typer.Option(metavar="COLUMN", help="A column that is not a feature.")] = None,
    categorical: Annotated[Names, typer.Option(metavar="COLUMN", help="A column of codes, not amounts.")] = None,
    text: Annotated[Names, typer.Option(metavar="COLUMN", help="A column of text, if it is not found.")] = None,
    givens_as_features: Annotated[
        bool, typer.Option("--givens-as-features", help="Show the network the givens too.")
    ] = False,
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
    device: Device = None,
    checkpoint_every: CheckpointEvery = None,
    json: Json = False,
) -> None:
    """Train a model whose answers never break a hard rule."""
    with job_for(out, device, checkpoint_every) as job:
        from logicnet.automl import fit as fitting
        from logicnet.automl.loading import read_sources
        from logicnet.models.networks import BaseNetwork, InputOptions, TableNetwork
        from logicnet.models.tagger import Tagger

        sources = read_sources([train, valid, test], rules, scheme, link_repeats, note)
        layout = sources.rules.layout
        inputs = InputOptions(
            text or (), categorical or (), ignore or (), given or (), givens_as_features, vectors, encoder
        )

        def build() -> BaseNetwork:
            if layout.sequence:
                return Tagger.of(sources.data[0], layout, inputs, sources.scheme)
            network = TableNetwork.of(sources.data[0], layout, inputs)
            note(f"Features: {network.features}.")
            return network

        options = fitting.FitOptions(
            method or (), seed, strength, epochs, batch_size, learning_rate, refit, True, note, weights.lower(), job
        )
        model = fitting.fit(sources.rules, build, *sources.data, options=options)  # type: ignore[misc]
        if not job.first:
            return
        model.save(out)
    report = report_on(out)
    summary = {key: value for key, value in model.summary.items() if key not in ("curves", "findings")}
    if json:
        print_json({**summary, "model": str(out), "report": report})
    else:
        _print_summary(summary, out)


def _print_summary(summary: dict[str, Any], out: Path) -> None:
    saved, part = summary["saved"], "test" if "test" in summary["rows"] else "valid"
    rows = [{"variant": row["variant"], "validation": row["score"], **row[part]} for row in summary["variants"]]
    if saved["refitted"] and part == "test":
        rows.append({"variant": f"{saved['variant']}, refitted", **saved["test"]})
    count, name = summary["rows"][part], "test" if part == "test" else "validation"
    print(f"Scores on {count:,} {name} rows. broken: the share that breaks a hard rule.")
    print_table(rows)
    print(f"Saved {saved['variant']}{', refitted with the validation rows,' * saved['refitted']} in {out}")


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
    paths = {"train": out / "train.csv", "rules": out / "digits.rules", "test": out / "test.csv", "out": out / "model"}
    note(f"{DIGIT_LABELS} training images have their digit. The others only say whether it is even, big and prime.")
    fit(**paths, seed=seed, epochs=EPOCHS, json=json)  # type: ignore[arg-type]
    options = [word for name, path in paths.items() for word in (f"--{name}", str(path))][1:]
    note(f"Edit the rules or the data, then run:\n  logicnet fit {shlex.join(options)} --epochs {EPOCHS}")
