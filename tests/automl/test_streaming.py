"""predict, check and repair give the same bytes wherever a file is cut into blocks and chunks."""

import gzip
import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from logicnet.automl import check, streaming
from logicnet.cli.main import main
from logicnet.io import arff, chunks, conll, lines, records, typed_tables, workbooks
from logicnet.io.chunks import Chunks
from logicnet.io.features import days
from logicnet.io.table_files import read_table, write_table
from logicnet.models import tagger

RULES = "label bird, animal\nclass size: small, large\ngiven caged\nbird -> animal\n@ 1: caged -> size = small\n"
ROWS = 260  # more than the rows in which the header is looked for


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zoo.rules").write_text(RULES)


@pytest.fixture
def cut(monkeypatch):
    """From this call on, blocks and chunks are tiny."""

    def cut(rows=37):
        for module in lines, records:
            monkeypatch.setattr(module, "BLOCK_CHARACTERS", 9 * rows)
        for module in arff, typed_tables, workbooks:
            monkeypatch.setattr(module, "BLOCK_CELLS", 3 * rows)
        monkeypatch.setattr(arff, "FEWEST_ROWS", 7)
        monkeypatch.setattr(chunks, "CHUNK_CELLS", 0)
        monkeypatch.setattr(chunks, "WIDE_ROWS", rows)
        monkeypatch.setattr(conll, "CHUNK_LINES", rows)

    return cut


def zoo():
    rng = np.random.default_rng(0)
    late = np.arange(ROWS) > ROWS - 5
    return pd.DataFrame(
        {
            "x": rng.normal(size=ROWS).round(3),
            "count": pd.array(np.where(late, None, rng.integers(9, size=ROWS)), "Int64"),
            "note": np.where(late, 'two\nlines, "quoted"', None),
            "colour": pd.Categorical(np.where(late, "green", rng.choice(["red", "blue"], ROWS))),
            "caged": rng.integers(2, size=ROWS),
            "bird": rng.integers(2, size=ROWS),
            "animal": rng.integers(2, size=ROWS),
            "size": rng.choice(["small", "large"], ROWS),
            "p_bird": rng.random(ROWS),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    (folder / "zoo.rules").write_text(RULES)
    zoo().drop(columns="note").to_csv(folder / "zoo.csv")
    arguments = f"fit {folder}/zoo.csv --rules {folder}/zoo.rules --out {folder}/model --method plain --epochs 1"
    with pytest.raises(SystemExit, match="0"):
        main(arguments.split())
    return folder / "model"


def save(frame, name):
    if name.endswith(".arff"):
        frame = frame.drop(columns="note")
        kinds = [f"@attribute {column} {'{red, blue, green}' if column == 'colour' else 'string'}" for column in frame]
        Path(name).write_text("\n".join([*kinds, "@data", frame.to_csv(header=False, index=False, na_rep="?")]))
    else:
        write_table(frame, name)


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("a.csv", "b.csv"),
        ("a.tsv.gz", "b.json"),
        ("a.jsonl", "b.parquet"),
        ("a.json", "b.tsv"),
        ("a.parquet", "b.parquet"),
        ("a.parquet.xz", "b.jsonl"),
        ("a.xlsx", "b.xlsx"),
        ("a.arff", "b.parquet"),
    ],
)
def test_chunks_change_nothing(run, cut, model, source, out):
    def results():
        found = [run("check", source, "--rules", "zoo.rules", *more) for more in ((), ("--json",))]
        tables = []
        for command in ("predict", model, source), ("repair", source, "--rules", "zoo.rules"):
            found.append(run(*command, "--out", out))
            tables.append(read_table(out).frame)
        return found, tables

    save(zoo(), source)
    whole, (predicted, repaired) = results()
    cut()
    assert len(list(Chunks.read(source))) == 8
    chunked, tables = results()
    assert chunked == whole and [status for status, *_ in whole] == [1, 1, 0, 0]
    pd.testing.assert_frame_equal(tables[1], repaired, check_exact=True, check_categorical=False)
    # A product of matrices may round its last bit by the size of the batch.
    chances = dict.fromkeys(["p_bird", "p_animal", "p_size"], float)
    pd.testing.assert_frame_equal(tables[0].astype(chances), predicted.astype(chances), check_categorical=False)
    frame, listed = zoo(), json.loads(whole[1][1])["violations"]
    assert [v["row"] - 1 for v in listed if v["hard"]] == np.flatnonzero(frame["bird"] > frame["animal"]).tolist()


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [("1.234", "0,5", [1234, 0.5]), ("1,234", "0,5", [1.234, 0.5]), ("1,234", "0.5", [1234, 0.5])],
)
def test_the_last_row_settles_how_the_first_is_spelled(cut, early, late, values):
    Path("t.csv").write_text("n;day\n" + f"{early};01/02/1970\n" * ROWS + f"{late};13/01/1970\n")
    cut()
    first, *_, last = Chunks.read("t.csv")
    assert [first.numbers("n")[0], last.numbers("n")[-1]] == values
    assert [days(first, "day", False)[0], days(last, "day", False)[-1]] == [31, 12]


def test_columns_and_types_come_from_the_whole_file(cut):
    early, late = {"n": 1, "m": 2, "e": [[1]], "o": None}, {"new": True, "e": [[1, 2], [3]], "n": 0.5, "m": "x"}
    Path("t.jsonl").write_text(f"{json.dumps(early)}\n" * 50 + json.dumps(late | {"o": {"k": 2**60}}))
    pq.write_table(pa.table({"e": [[[1]] * 2] * 50 + [[[1, 2], [3]]], "i": [2**60 + 1] * 50 + [None]}), "t.parquet")
    cut(5)
    first = next(iter(Chunks.read("t.jsonl"))).frame
    assert list(first) == ["n", "m", "e[0,0]", "e[0,1]", "e[1,0]", "o.k", "new"]
    assert first["n"].dtype == float and first["m"].iloc[0] == "2"
    *_, last = Chunks.read("t.parquet")
    assert last.columns == ["e[0,0]", "e[0,1]", "e[1,0]", "i"]
    assert read_table("t.parquet").text("i").iloc[[0, -1]].tolist() == [str(2**60 + 1), ""]


@pytest.mark.parametrize("links", [["nest"], ["nest", "flock"]])
def test_linked_rows_meet_however_far_apart(run, cut, links):
    rules = "".join(f"link {link}\nforall (i, j) in {link}: bird[i] <-> bird[j]\n" for link in links)
    Path("linked.rules").write_text(f"label bird\n{rules}")
    rng, frame = np.random.default_rng(1), pd.DataFrame({"nest": None, "flock": None}, range(60))
    frame.loc[[0, 59, 20, 21], "nest"], frame.loc[[59, 30], "flock"] = ["a", "a", "b", "b"], "a"
    frame.assign(p_bird=rng.random(60), bird=np.arange(60) > 25).to_csv("t.csv")

    def results():
        run("repair", "t.csv", "--rules", "linked.rules", "--out", "out.csv")
        return json.loads(run("check", "t.csv", "--rules", "linked.rules", "--json")[1]), Path("out.csv").read_text()

    whole = results()
    cut(7)
    assert results() == whole and [found["line"] for found in whole[0]["violations"]] == [2, 61]
    assert pd.read_csv("out.csv")["p_bird"][[0, 59, 30]].round(6).nunique() == 3 - len(links)


@pytest.mark.parametrize("last", ["1,1,1,lagre,1\n", "1,1\n", '1,1,1,"small\n', "Total,1,1,small,1\n"])
def test_a_late_fault_leaves_nothing_half_written(run, cut, last):
    Path("t.csv").write_text("id,bird,animal,size,caged\n" + "1,1,0,small,1\n" * ROWS + last)
    Path("out.csv").write_text("earlier")
    cut()
    for command in ("check", "--json"), ("check",), ("repair", "--out", "out.csv"), ("repair", "--out", "new.xlsx"):
        status, out, error = run(*command, "t.csv", "--rules", "zoo.rules")
        assert (status, out) == (2, "") and f"t.csv, line {ROWS + 2}:" in error
    assert Path("out.csv").read_text() == "earlier" and sorted(os.listdir()) == ["out.csv", "t.csv", "zoo.rules"]


def test_conll_in_chunks(run, cut, monkeypatch):
    for module in check, streaming, tagger:
        monkeypatch.setattr(module, "DOCUMENT", 4)
    sentences = ["see O\nAnn B-PER\n", "# a long comment\nto O\nAnn B-LOC\nLee I-LOC\n", "so O\nBo I-PER\n"] * 5
    text = "\n".join([*sentences, "-DOCSTART- O\n", *sentences, "at O\nAcme I-ORG\n\n"])
    Path("t.conll.gz").write_bytes(gzip.compress(text.encode()))
    fit = "fit t.conll.gz --scheme bio --link-repeats 2 --out tagger --method plain --epochs 1"
    assert run(*fit.split())[0] == 0

    def results():
        run("predict", "tagger", "t.conll.gz", "--out", "out.conll")
        return run("check", "t.conll.gz", "--scheme", "bio", "--json"), Path("out.conll").read_text()

    whole = results()
    cut(5)
    sizes = [len(corpus) for corpus in conll.conll_chunks("t.conll.gz", together=4)]
    assert sizes == [4, 4, 4, 3, 4, 4, 4, 4] and results() == whole
    assert json.loads(whole[0][1])["broken_rows"] == 11 and whole[1].count("\n") == text.count("\n")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipes_are_read_once_and_stay_pipes(run):
    os.mkfifo("in.csv")
    os.mkfifo("out.csv")
    got = []
    ends = [
        threading.Thread(target=Path("in.csv").write_text, args=["bird,animal,size,caged\n0.9,0.4,small,1\n"]),
        threading.Thread(target=lambda: got.append(Path("out.csv").read_text())),
    ]
    for end in ends:
        end.daemon = True
        end.start()
    assert run("repair", "in.csv", "--rules", "zoo.rules", "--out", "out.csv")[0] == 0
    ends[1].join(10)
    assert Path("out.csv").is_fifo() and got[0].splitlines()[1].startswith("small,1,1,1,small,")
