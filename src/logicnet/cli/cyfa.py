"""`logicnet cyfa`: classify nodes or graphs on a frozen backbone."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from logicnet.cli.options import Encoding, FileOut, Json, ModelIn, ModelOut, Seed, Sheet
from logicnet.cli.output import note, print_json, print_table
from logicnet.cli.training import report_on
from logicnet.errors import InputError, Option
from logicnet.io.files import DataFile, data_file, refuse_overwrite

app = typer.Typer(help="Classify nodes or graphs on a frozen backbone.", no_args_is_help=True, rich_markup_mode=None)

Data = Annotated[Path, typer.Argument(metavar="DATA", help="An .npz archive, a TU folder, or a table of nodes.")]
Edges = Annotated[Path | None, typer.Option(metavar="FILE", help="Table of edges, for a table of nodes.")]
EdgesSheet = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of edges, if not that of --sheet.")]
BACKBONES = (
    "Nodes: far, near, contrast, own, role, position, gcn. Graphs: sum+wl, sum, wl, pooled, gcn. "
    "Or several, with commas."
)


class NaMeaning(StrEnum):
    CLASS = "class"
    MISSING = "missing"


def _cyfa_option(text: str) -> Any:
    return typer.Option(help=f"For --method cyfa: {text}.", show_default=False)


def _data_files(
    data: Path, edges: Path | None, encoding: str | None, sheet: str | None, edges_sheet: str | None
) -> tuple[DataFile, DataFile | None]:
    """The two paths, each with how to read it."""
    if edges_sheet is None and edges != data:  # in one workbook, the edges are found by their headings
        edges_sheet = sheet
    return DataFile(data, encoding, sheet), data_file(edges, encoding, edges_sheet)


@app.command()
def fit(
    data: Data,
    out: ModelOut,
    edges: Edges = None,
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help='Column of labels, if not "label".')] = None,
    id_column: Annotated[str | None, typer.Option("--id", metavar="COLUMN", help='Column of ids, if not "id".')] = None,
    na: Annotated[NaMeaning | None, typer.Option(help="What a label such as NA or null means.")] = None,
    fold: Annotated[int | None, typer.Option(help="Test on this fold of a TU folder; validate on the next.")] = None,
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="Rules for the readout.")] = None,
    backbone: Annotated[str, typer.Option(help=BACKBONES)] = "auto",
    method: Annotated[
        str, typer.Option(help="ridge, lda, auto (the better of those), or cyfa (by gradient).")
    ] = "auto",
    rounds: Annotated[int | None, typer.Option(min=0, help="Most rounds of stacking, for nodes (8).")] = None,
    curve: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the energy curve: .png, .svg, .pdf.")] = None,
    period: Annotated[str | None, _cyfa_option("steps between alignments (20), or auto")] = None,
    width: Annotated[int | None, _cyfa_option("columns of the calibration matrix (64)")] = None,
    metric: Annotated[str | None, _cyfa_option("cosine (the default) or mse")] = None,
    temperature: Annotated[float | None, _cyfa_option("soften the choice of prototype (off)")] = None,
    weight: Annotated[float | None, _cyfa_option("weight of the alignment loss; 0 turns it off (0.5)")] = None,
    adaptive: Annotated[bool | None, _cyfa_option("let the projection energy size each alignment (off)")] = None,
    schedule: Annotated[str | None, _cyfa_option("joint (the default) or periodic")] = None,
    epochs: Annotated[int | None, _cyfa_option("epochs (200)")] = None,
    backbone_period: Annotated[int | None, _cyfa_option("steps between updates of the gcn backbone (never)")] = None,
    seed: Seed = 0,
    encoding: Encoding = None,
    sheet: Sheet = None,
    edges_sheet: EdgesSheet = None,
    as_json: Json = False,
) -> None:
    """Choose a backbone on held-out rows, fit its head, and save the model."""
    from logicnet.training.launch import refuse_several

    refuse_several("cyfa fit")
    from logicnet.cyfa import commands
    from logicnet.cyfa.curve import picture_format
    from logicnet.cyfa.graph_model import GraphModel
    from logicnet.cyfa.head import Alignment
    from logicnet.cyfa.node_model import NodeModel
    from logicnet.cyfa.readers.formats import data_format, read_graph
    from logicnet.cyfa.readers.schemas import TuSchema
    from logicnet.io.model_folder import check_destination

    check_destination(out)
    if curve:
        picture_format(curve)
    alignment_options = {
        "period": int(period) if period and period.isdecimal() else period,
        "width": width,
        "metric": metric,
        "temperature": temperature,
        "weight": weight,
        "adaptive": adaptive,
        "schedule": schedule,
        "epochs": epochs,
        "backbone_period": backbone_period,
    }
    settings: dict[str, Any] = {name: value for name, value in alignment_options.items() if value is not None}
    if settings and method.lower() != "cyfa":
        raise InputError(Option(next(iter(settings))), " needs ", Option("method", "cyfa"), ".")
    attached = None
    layout = None
    if rules:
        from logicnet.rules import Rules

        attached = Rules.load(rules)
        layout = attached.layout
    names = backbone.lower().replace(",", " ").split()
    options: dict[str, Any] = {
        "backbone": names[0] if len(names) == 1 else names,
        "method": method.lower(),
        "alignment": Alignment(**settings) if settings else None,
        "rules": attached,
        "seed": seed,
        "progress": True,
    }
    has_graphs = data_format(data) is TuSchema
    if has_graphs and rounds is not None:
        raise InputError(Option("rounds"), f" applies to nodes, and {data} holds whole graphs.")
    model = GraphModel(**options) if has_graphs else NodeModel(rounds=rounds, **options)
    model.check_options()
    nodes_file, edges_file = _data_files(data, edges, encoding, sheet, edges_sheet)
    graph = read_graph(nodes_file, edges_file, layout, label=label, id_column=id_column, na=na, fold=fold)
    for message in graph.notes:
        note(message)
    result = commands.fit(model, graph, data)
    model.save(out)
    report = report_on(out)
    if curve:
        model.plot_energy(curve)
    if as_json:
        print_json({**result, "report": report})
        return
    if result["selection"]:
        print_table(result["selection"])
        print()
    scores = {name.replace("_", " "): value for name, value in result.items() if name.endswith("accuracy")}
    kept: dict[str, Any] = {"backbone": model.backbone_, "method": model.method_}
    if model.rounds_:
        kept["rounds"] = len(model.rounds_)
    if model.fit_.periods:
        kept["period"] = model.fit_.periods[-1]
    print_table([kept | scores])
    note(f"Fitted on {result['training_rows']:,} {result['task']} in {result['seconds']:.2f} s. Saved in {out}.")


@app.command()
def predict(
    model: ModelIn,
    data: Data,
    out: FileOut,
    edges: Edges = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    edges_sheet: EdgesSheet = None,
    as_json: Json = False,
) -> None:
    """Write the label of every node or graph, and its probability."""
    import pandas as pd

    from logicnet.cyfa import commands
    from logicnet.cyfa.graph_model import GraphModel
    from logicnet.cyfa.node_model import NodeModel
    from logicnet.cyfa.readers.formats import data_format, read_graph
    from logicnet.cyfa.readers.schemas import NpzSchema
    from logicnet.cyfa.row_model import RowModel
    from logicnet.cyfa.saved import load_model
    from logicnet.io.model_folder import model_files
    from logicnet.io.table_files import write_table

    sources = [*model_files(model), *data.glob("*.txt*"), *data.glob("raw/*")]
    refuse_overwrite(out, data, edges or data, *sources)
    classifier: Any = load_model(model, (NodeModel, GraphModel, RowModel))
    if classifier.schema_ is None:
        # Nothing says how to turn files into the features of a model that was fitted in Python.
        if not isinstance(classifier, NodeModel):
            raise InputError(
                f"{model}: was fitted in Python, so it cannot read files. Predict with logicnet.cyfa.load."
            )
        if data_format(data) is not NpzSchema:
            raise InputError(f"{data}: the model was fitted on arrays in Python, so it reads .npz archives only.")
    layout = None if classifier.rules is None else classifier.rules.layout
    nodes_file, edges_file = _data_files(data, edges, encoding, sheet, edges_sheet)
    graph = read_graph(nodes_file, edges_file, layout, classifier.schema_)
    columns, notes = commands.predict(classifier, graph, data)
    write_table(pd.DataFrame(columns), out)
    for message in notes:
        note(message)
    if as_json:
        print_json({"rows": len(graph.ids), "out": str(out)})
    else:
        note(f"Wrote {len(graph.ids):,} predictions to {out}.")
