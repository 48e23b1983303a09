"""Real values that are spelled like missing ones, and what a model must be given again when it predicts."""

import json

import numpy as np
import pandas as pd
import pytest

import logicnet as ln
from logicnet.cyfa import NodeClassifier, load
from logicnet.io.table_files import write_table


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_graph(labels, ids=None, **options):
    """Thirty nodes, whose one feature and whose edges both follow the labels."""
    kind = np.arange(30) % len(labels)
    ids = ids or [f"n{number}" for number in range(30)]
    nodes = pd.DataFrame({"id": ids, "x": 5 * kind + np.arange(30) / 100, "label": np.array(labels)[kind]})
    nodes.to_csv("nodes.csv", index=False, **options)
    edges = pd.DataFrame({"source": ids[: -len(labels)], "target": ids[len(labels) :]})
    edges.to_csv("edges.csv", index=False, **options)
    return nodes, edges


def fit(run, *options, files=("nodes.csv", "--edges", "edges.csv")):
    status, out, err = run("cyfa", "fit", *files, "--out", "model", "--json", *options)
    return json.loads(out)["classes"] if status == 0 else None, err


@pytest.mark.parametrize(
    "labels", [["NA", "EU", "AS"], ["null", "wild", "mutant"], ["Nan", "Loei", "Tak"], ["N/A", "yes", "no", ""]]
)
def test_a_label_that_could_be_a_class_is_not_dropped(run, labels):
    write_graph(labels)
    classes, err = fit(run)
    assert classes is None and f'line 2: column "label" holds "{labels[0]}"' in err and "--na class" in err
    assert fit(run, "--na", "class")[0] == sorted(filter(None, labels))
    assert run("cyfa", "predict", "model", "nodes.csv", "--edges", "edges.csv", "--out", "p.csv")[0] == 0
    assert pd.read_csv("p.csv", keep_default_na=False).label[0] == labels[0]
    assert fit(run, "--na", "missing")[0] == sorted(labels[1:3])


@pytest.mark.parametrize(("labels", "noted"), [(["NA", "0", "1"], False), (["NA", "cat", "dog"], True)])
def test_a_gap_as_r_writes_it_is_unlabelled(run, labels, noted):
    write_graph(labels)
    classes, err = fit(run)
    assert classes == labels[1:] and ('label is "NA": 10' in err) == noted


@pytest.mark.parametrize(("declared", "rows"), [("NA, EU, AS", 30), ("EU, AS", 20)])
def test_rules_say_whether_it_is_a_class(run, tmp_path, declared, rows):
    write_graph(["NA", "EU", "AS"])
    (tmp_path / "r.rules").write_text(f"class label_: {declared}")
    status, out, err = run(
        *[
            "cyfa",
            "fit",
            "nodes.csv",
            "--edges",
            "edges.csv",
            "--out",
            "m",
            "--json",
            "--rules",
            "r.rules",
            "--label",
            "label",
        ]
    )
    assert status == 0 and json.loads(out)["training_rows"] == rows, err


@pytest.mark.parametrize("extension", ["csv", "xlsx", "jsonl", "parquet"])
def test_a_node_may_be_named_like_a_gap(run, extension):
    ids = ["NA", "null", "nan", "None", "N/A", "?", *(f"n{number}" for number in range(24))]
    for name, table in zip(("nodes", "edges"), write_graph(["a", "b"], ids), strict=True):
        write_table(table, f"{name}.{extension}")
    files = (f"nodes.{extension}", "--edges", f"edges.{extension}")
    assert fit(run, files=files)[0] == ["a", "b"]
    assert run("cyfa", "predict", "model", *files, "--out", "p.csv")[0] == 0
    assert pd.read_csv("p.csv", keep_default_na=False).id.tolist() == ids


def test_minus_one_is_a_class_beside_other_negative_ones():
    y = np.arange(40) % 5 - 2
    assert NodeClassifier().fit(y + 0.0, [], y).classes_.tolist() == [-2, -1, 0, 1, 2]
    assert NodeClassifier().fit(y + 0.0, [], y + 1).classes_.tolist() == [0, 1, 2, 3]


def test_encodings_and_sheets(run):
    nodes, edges = write_graph(["кот", "пёс"], [f"узел{number}" for number in range(30)], encoding="cp1251")
    assert fit(run, "--encoding", "cp1251")[0] == ["кот", "пёс"]
    with pd.ExcelWriter("book.xlsx") as book:
        nodes.assign(label=["x", "y"] * 15).to_excel(book, sheet_name="old", index=False)
        nodes.to_excel(book, sheet_name="new", index=False)
        edges.to_excel(book, sheet_name="links", index=False)
    for options in (), ("--edges-sheet", "links"):
        assert fit(run, "--sheet", "new", *options, files=("book.xlsx", "--edges", "book.xlsx"))[0] == ["кот", "пёс"]


def ring():
    y = np.arange(30) % 2
    return y[:, None] + np.arange(30)[:, None] / 50, np.stack([np.arange(28), np.arange(2, 30)]), y


def test_weights_are_needed_again_after_saving():
    (x, edges, y), weights = ring(), np.linspace(1, 2, 28)
    NodeClassifier("near").fit(x, edges, y, edge_weight=weights).save("model")
    model = load("model")
    assert (model.predict(x, edges, edge_weight=weights) == y).all()
    with pytest.raises(ln.InputError, match="fitted on weighted edges"):
        model.predict(x, edges)
    with pytest.raises(ln.InputError, match="fitted on edges without weights"):
        NodeClassifier("near").fit(x, edges, y).predict(x, edges, edge_weight=weights)


def test_weights_that_change_nothing_are_not_needed():
    x, edges, y = ring()
    for backbone, weights in ("own", np.linspace(1, 2, 28)), ("near", np.full(28, 3.0)), ("contrast", np.ones(28)):
        model = NodeClassifier(backbone).fit(x, edges, y, edge_weight=weights)
        np.testing.assert_allclose(
            model.predict_proba(x, edges), model.predict_proba(x, edges, edge_weight=weights), atol=1e-5
        )


def test_the_command_needs_the_weights_again(run):
    _, edges = write_graph(["a", "b"])
    edges.assign(weight=np.linspace(1, 2, len(edges))).to_csv("weighted.csv", index=False)
    assert fit(run, "--backbone", "near", files=("nodes.csv", "--edges", "weighted.csv"))[0] == ["a", "b"]
    status, _, err = run("cyfa", "predict", "model", "nodes.csv", "--edges", "edges.csv", "--out", "p.csv")
    assert status == 2 and 'column "weight"' in err


@pytest.mark.parametrize("tolerance", [0.2, float("inf")])
def test_rules_keep_their_options(tolerance):
    rules = ln.Rules("class c: a, b", budget=10**8, backend="torch", tolerance=tolerance)
    NodeClassifier("own", rules=rules).fit(*ring()).save("model")
    assert load("model").rules.options == rules.options


def test_rules_of_format_version_1_keep_their_meaning(tmp_path):
    x, edges, y = ring()
    labels = np.stack([y, 0 * y], 1)
    model = NodeClassifier("own", rules=ln.Rules("label a[2]\nforall i: a[i] -> not a[i+1]?")).fit(x, edges, labels)
    model.save("model")
    manifest = json.loads((tmp_path / "model" / "model.json").read_text())
    manifest["version"] = 1
    manifest["config"]["rules"] = "label a[2]\nforall i: a[i] -> not a[i+1]"
    del manifest["config"]["rule_options"], manifest["config"]["edge_weights"]
    (tmp_path / "model" / "model.json").write_text(json.dumps(manifest))
    np.testing.assert_allclose(load("model").predict_proba(x, edges), model.predict_proba(x, edges))
