"""Telling the three formats of graph files apart, and reading any of them."""

from dataclasses import replace
from pathlib import Path

from logicnet.cyfa.readers.graphs import GraphData, read_npz
from logicnet.cyfa.readers.schemas import FileSchema, NodeTableSchema, NpzSchema, TuSchema
from logicnet.cyfa.readers.tu import read_tu
from logicnet.errors import InputError, Message, Option
from logicnet.io.files import PathLike, file_format
from logicnet.language.layout import Layout

FORMAT_NAMES = {TuSchema: "a TU folder", NpzSchema: "an .npz archive", NodeTableSchema: "node and edge tables"}


def data_format(path: PathLike) -> type[FileSchema]:
    """The format of a file or folder, as the type of its schema."""
    if not Path(path).exists():
        raise InputError(f"{path}: there is no such file or folder.")
    if Path(path).is_dir():
        return TuSchema
    if file_format(path) == ".npz":
        return NpzSchema
    return NodeTableSchema


def read_graph(
    path: PathLike,
    edges: PathLike | None,
    layout: Layout | None,
    schema: FileSchema | None = None,
    *,
    label: str | None = None,
    id_column: str | None = None,
    na: str | None = None,
    fold: int | None = None,
) -> GraphData:
    """Read a graph, or a folder of graphs.

    Args:
        path: An .npz archive, a TU folder or a table of nodes.
        edges: The table of edges, for a table of nodes.
        layout: What the rules on the readout declare, if there are any.
        schema: That of a fitted model, to read for prediction. None reads for training.
        label: The table's column of labels.
        id_column: Its column of ids.
        na: What a label such as NA means in it: "class" or "missing".
        fold: The fold of a TU folder to test on.
    """
    kind = data_format(path)
    for name, value, home in (
        ("edges", edges, NodeTableSchema),
        ("label", label, NodeTableSchema),
        ("id", id_column, NodeTableSchema),
        ("na", na, NodeTableSchema),
        ("fold", fold, TuSchema),
    ):
        if value is not None and kind is not home:
            raise InputError(Option(name), f" applies to {FORMAT_NAMES[home]}, and {path} is not that.")
    if schema is not None and not isinstance(schema, kind):
        raise InputError(
            f"{path}: is read as {FORMAT_NAMES[kind]}, but the model was fitted on {FORMAT_NAMES[type(schema)]}."
        )
    givens = [] if layout is None else layout.of_kind("given")
    if kind is NpzSchema:
        return read_npz(path, tuple(given.name for given in givens))
    if kind is TuSchema:
        if givens:
            raise InputError(f'{path}: a TU folder has no place for "{givens[0].name}", which the rules read.')
        assert schema is None or isinstance(schema, TuSchema)
        data = read_tu(path, schema, fold)
        if layout is not None and data.y is not None:
            return replace(data, y=data.y.astype(str))  # the file's labels are values, not positions
        return data

    from logicnet.cyfa.readers.tables import read_graph_tables  # loads pandas

    if edges is None:
        raise InputError(
            f"{path}: is read as a table of nodes, so it needs a table of edges.",
            hint=Message("Add ", Option("edges", "FILE"), "."),
        )
    assert schema is None or isinstance(schema, NodeTableSchema)
    return read_graph_tables(path, edges, schema, id_column=id_column, label=label, layout=layout, na=na)
