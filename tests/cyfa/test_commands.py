import json
import lzma
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from logicnet.cyfa import GraphClassifier
from logicnet.cyfa.readers.tables import read_graph_tables
from logicnet.cyfa.readers.tu import read_tu

NAMES = np.array(["ant", "bee", "cat"])
NODES = "id,size,colour,label\na,1,red,x\nb,2,Red,y\nc,,blue,x\nd,6,blue,\n"
EDGES = "source,target\na,b\nc,d\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def archive(network):
    g = network()
    np.savez("g.npz", x=g.x, edge_index=g.edges, y=g.y, train_idx=g.train, val_idx=g.val, test_idx=g.test)
    return g


@pytest.fixture
def tables(network):
    g = network()
    split = np.repeat(["Train", "validation", "test"], [100, 50, 150])
    nodes = pd.DataFrame(g.x).add_prefix("f").assign(ID=[f"n{at}" for at in range(300)], Label=NAMES[g.y], Split=split)
    nodes.to_csv("nodes.csv", index=False)
    pd.DataFrame({"to": nodes.ID[g.edges[1]].values, "from": nodes.ID[g.edges[0]].values}).to_csv("edges.csv", sep=";")
    return nodes


def write_tu(folder, graphs, types):
    folder.mkdir()
    starts = np.cumsum([0, *(graph.num_nodes for graph in graphs)])
    edges = np.hstack([graph.edge_index.numpy() + start + 1 for graph, start in zip(graphs, starts, strict=False)])
    files = {
        "A": edges.T,
        "graph_indicator": np.repeat(np.arange(len(graphs)) + 1, np.diff(starts)),
        "graph_labels": [2 * int(graph.y) - 1 for graph in graphs],
        "node_labels": np.resize(types, starts[-1]),
        "folds": np.arange(len(graphs)) // 2 % 5,
    }
    for name, values in files.items():
        np.savetxt(folder / f"T_{name}.txt", values, "%d", ", ")
    return folder


def fit(run, *arguments):
    status, out, error = run("cyfa", "fit", *arguments, "--out", "model", "--json")
    assert status == 0, error
    return json.loads(out)


def predict(run, *arguments):
    status, _, error = run("cyfa", "predict", "model", *arguments, "--out", "out.csv")
    assert status == 0, error
    return pd.read_csv("out.csv")


def refused(run, *arguments):
    status, out, error = run("cyfa", *arguments)
    assert (status, out) == (2, "")
    return error


@pytest.mark.parametrize("options", [(), ("--method", "cyfa", "--epochs", 30, "--period", 5)])
def test_archive(run, archive, tmp_path, options):
    result = fit(run, "g.npz", "--curve", "energy.png", *options)
    written = predict(run, "g.npz")
    assert list(written) == ["node", "label", "p_label"]
    assert result["test_accuracy"] == (written.label == archive.y)[archive.test].mean() > 0.9
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_loads_neither_torch_nor_scikit_learn(archive):
    code = "import sys; from logicnet.cli.main import app; app(sys.argv[1:], standalone_mode=False); "
    code += "sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "cyfa", "fit", "g.npz", "--out", "m"], capture_output=True)
    assert done.returncode == 0 and b"test accuracy" in done.stdout


def test_tables_with_other_orders_of_rows_and_columns(run, tables):
    result = fit(run, "nodes.csv", "--edges", "edges.csv")
    assert (result["training_rows"], result["classes"]) == (100, NAMES.tolist())
    first = predict(run, "nodes.csv", "--edges", "edges.csv")
    assert result["test_accuracy"] == (first.Label == tables.Label)[150:].mean() > 0.9
    tables.drop(columns=["Label", "Split"]).iloc[::-1, ::-1].to_csv("new.csv", index=False)
    second = predict(run, "new.csv", "--edges", "edges.csv")
    pd.testing.assert_frame_equal(second[::-1].reset_index(drop=True), first, atol=1e-4)


def test_test_rows_never_train_when_only_they_are_marked(run, tables):
    tables.assign(Split=tables.Split.where(tables.Split == "test")).to_csv("nodes.csv", index=False)
    assert fit(run, "nodes.csv", "--edges", "edges.csv")["training_rows"] == 150


@pytest.mark.parametrize(
    "edges", [EDGES, "a,b\nc,d\n", "\ufeffMy graph\r\n\r\nSource;Target\r\n a ; b\r\n\r\nc;d", "u\tv\na\tb\nc\td"]
)
def test_cells_become_features_and_edges(tmp_path, edges):
    (tmp_path / "n.csv").write_text(NODES)
    (tmp_path / "e.csv").write_text(edges)
    data = read_graph_tables("n.csv", "e.csv")
    assert data.x.toarray().tolist() == [[1, 0, 1], [2, 0, 1], [3, 1, 0], [6, 1, 0]]
    assert data.edge_index.tolist() == [[0, 2], [1, 3]]
    assert data.y.ravel().tolist() == ["x", "y", "x", ""]


@pytest.mark.parametrize(
    "nodes, edges, message",
    [
        (NODES, EDGES + "\nd,zed\n", 'e.csv, line 5: column "target" holds "zed", which is not the id of a node'),
        (NODES, "a,zed\nc,d\n", 'e.csv, line 1: "zed" is not the id of a node'),
        (NODES, "source,target,weight\na,b,-1\n", "e.csv, line 2"),
        (NODES + "a,1,red,x\n", EDGES, 'n.csv, line 6: column "id" holds "a"'),
        (NODES + "e,1,red,X\n", EDGES, "n.csv, line 6"),
        (NODES + "e,1,red,x\nf,1o,red,x\n", EDGES, 'n.csv, line 7: column "size" holds "1o"'),
        (NODES.replace("label", "kind"), EDGES, "--label"),
        (NODES.replace("colour", "split"), EDGES, 'n.csv, line 2: column "split" holds "red"'),
        (NODES.replace(",y\n", ",x\n"), EDGES, "n.csv: Training needs 2 to 2000 classes"),
    ],
)
def test_bad_tables(run, tmp_path, nodes, edges, message):
    (tmp_path / "n.csv").write_text(nodes)
    (tmp_path / "e.csv").write_text(edges)
    assert message in refused(run, "fit", "n.csv", "--edges", "e.csv", "--out", "model")
    assert not (tmp_path / "model").exists()


def test_the_tu_reader_agrees_with_torch_geometric(trees, tmp_path):
    from torch_geometric.io import read_tu_data

    folder = write_tu(tmp_path / "tu", trees, [1, 2, 3])
    ours, (theirs, slices, _) = read_tu(folder), read_tu_data(str(folder), "T")
    assert np.array_equal(ours.x.toarray(), theirs.x) and np.array_equal(ours.starts, slices["x"])
    edges = theirs.edge_index + slices["x"][:-1].repeat_interleave(slices["edge_index"].diff())
    assert sorted(ours.edge_index.T.tolist()) == edges.T.tolist()
    assert np.array_equal(ours.y > 0, theirs.y)


def test_a_tu_file_as_numpy_saves_it_by_default(trees, tmp_path):
    folder = write_tu(tmp_path / "tu", trees, [1])
    before = read_tu(folder)
    np.savetxt(folder / "T_A.txt", before.edge_index.T + 1, header="edges")
    np.savetxt(folder / "T_graph_labels.txt", before.y)
    assert np.array_equal(read_tu(folder).edge_index, before.edge_index) and np.array_equal(read_tu(folder).y, before.y)


def test_a_torch_geometric_data_set_is_accepted(trees, tmp_path):
    from torch_geometric.datasets import TUDataset

    (tmp_path / "T").mkdir()
    (write_tu(tmp_path / "T" / "raw", trees, [1]) / "T_node_labels.txt").unlink()
    graphs = TUDataset(tmp_path, "T")
    assert (GraphClassifier().fit(graphs[:40]).predict(graphs) == graphs.y).float().mean() > 0.9
    assert len(read_tu(tmp_path / "T").ids) == 60


def test_tu_folder(run, trees, tmp_path):
    folder = write_tu(tmp_path / "tu", trees, [1, 2, 3])
    (folder / "T_A.txt.xz").write_bytes(lzma.compress((folder / "T_A.txt").read_bytes()))
    (folder / "T_A.txt").unlink()
    result = fit(run, "tu", "--fold", 4)
    assert (result["training_rows"], result["classes"]) == (36, [-1, 1])
    assert (
        result["test_accuracy"]
        == (predict(run, "tu").label == np.resize([-1, 1], 60))[np.arange(60) // 2 % 5 == 4].mean()
    )
    assert result["test_accuracy"] > 0.9
    other = write_tu(tmp_path / "other", trees[:1], [3, 9])
    assert read_tu(other, read_tu(folder).schema).x.toarray()[:2].tolist() == [[0, 0, 1], [0, 0, 0]]
    (other / "T_graph_labels.txt").unlink()
    assert len(predict(run, "other")) == 1
    assert "is also an input" in refused(run, "predict", "model", "other", "--out", "other/T_A.txt")
    (other / "T_node_labels.txt").unlink()
    assert "0 columns of node labels" in refused(run, "predict", "model", "other", "--out", "out.csv")


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("A", "1, 2\n\n2, 9999\n", "T_A.txt, line 3: there is no node 9999"),
        ("A", "", "T_A.txt: has no edges"),
        ("A", "1, 2\n0, 1\n", "T_A.txt, line 2: there is no node 0"),
        ("A", "1, 2\n1, 11\n", "T_A.txt, line 2: the edge joins two graphs, 1 and 2"),
        ("A", "1, 2\n1; two\n", "T_A.txt, line 2: should hold 2 whole numbers"),
        ("A", "1, 2\n2, 3\n1.5, 2\n2, 1\n3\n", "T_A.txt, line 3: should hold 2 whole numbers"),
        ("graph_labels", "1\n", "has 1 lines, and needs one for each of the 60 graphs"),
    ],
)
def test_bad_tu_folders(run, trees, tmp_path, name, text, message):
    (write_tu(tmp_path / "tu", trees, [1]) / f"T_{name}.txt").write_text(text)
    assert message in refused(run, "fit", "tu", "--out", "model")


def test_bad_archives_and_options(run, archive, tables, tmp_path):
    graph = {"x": archive.x, "edge_index": archive.edges, "y": archive.y}
    np.savez("pickled.npz", **graph | {"y": archive.y.astype(object)})
    np.savez("partial.npz", x=archive.x)
    np.savez("leaky.npz", **graph, train_idx=[0, 1, 2], test_idx=[2, 3])
    (tmp_path / "text.npz").write_text("text")
    for arguments, message in [
        (["pickled.npz"], "not a readable .npz"),
        (["text.npz"], "not a readable .npz"),
        (["partial.npz"], 'no array "edge_index"'),
        (["leaky.npz"], "row 2 is in both the train split and the test split"),
        (["absent.npz"], "no such file"),
        (["."], "not a TU folder"),
        (["nodes.csv"], "--edges"),
        (["g.npz", "--fold", 1], "--fold applies to a TU folder"),
        (["g.npz", "--period", 5], "--period needs --method cyfa"),
        (["g.npz", "--curve", "g.npz"], "name of a picture"),
    ]:
        assert message in refused(run, "fit", *arguments, "--out", "model")
    fit(run, "g.npz")
    assert "is also an input" in refused(run, "predict", "model", "g.npz", "--out", "g.npz")
    assert "fitted on an .npz" in refused(
        run, "predict", "model", "nodes.csv", "--edges", "edges.csv", "--out", "o.csv"
    )
