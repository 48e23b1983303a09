"""What every reader shares: lines, cells, JSON objects, features and their limits; and what the writer spells."""

import csv
import gzip
import io
import json
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest

from logicnet.cyfa.readers.tables import read_graph_tables
from logicnet.cyfa.readers.tu import read_tu
from logicnet.errors import InputError
from logicnet.io import blocks, lines, records, separated, typed_tables
from logicnet.io.table_files import read_table, write_table
from logicnet.io.vectors import read_vectors
from logicnet.kbqa.readers.questions import read_questions
from logicnet.models.features import Features
from logicnet.rules import Rules
from logicnet.stl.readers.recordings import read_recordings


@pytest.fixture
def file(tmp_path):
    def file(name, text):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return tmp_path / name

    return file


@pytest.mark.parametrize("separator", ",;|")
def test_cells_and_line_numbers_are_those_of_pythons_csv(file, monkeypatch, separator):
    rng, by_arrow, taken = random.Random(separator), separated._by_arrow, []
    monkeypatch.setattr(lines, "BLOCK_CHARACTERS", 40)
    monkeypatch.setattr(separated, "_by_arrow", lambda *a: taken.append(by_arrow(*a)) or taken[-1])
    pieces = [*"ab1é" * 8, separator, '"', "x y", "\n", "'", "\\", "\ufeff"]
    rows = [["k" * (i % 9 > 0) + "".join(rng.choices(pieces, k=rng.randrange(4))) for _ in "abc"] for i in range(900)]
    rows = [row if any(map(str.strip, row)) else ["k", "", ""] for row in rows]
    text, starts = io.StringIO(separator.join("abc") + "\n"), []
    text.seek(0, io.SEEK_END)
    for row in rows:
        text.write(rng.choice(["", "", "", "", "", " \n", "\n", separator * 2 + "\n"]))
        starts.append(text.getvalue().count("\n") + 1)
        csv.writer(text, delimiter=separator, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerow(row)
    table = read_table(file("t.csv", text.getvalue()), "abc")
    assert table.frame.to_numpy().tolist() == rows and table.frame.index.tolist() == starts
    assert 0.2 < np.mean([found is not None for found in taken]) < 0.9


def test_stray_quotation_marks_swallow_no_rows(file):
    many = "ok\t0\n" * 300
    table = read_table(file("t.tsv", f'text\tn\n{many}"Hello\t1\nbye"\t2\n"Al" Y\t3\n"open\t4\n'))
    assert table.frame["text"].tolist()[300:] == ['"Hello', 'bye"', '"Al" Y', '"open']
    with pytest.raises(InputError, match="line 3: a quotation mark is left open"):
        read_table(file("t.csv", 'n,text\n1,a\n2,"b\n3,c\n4,"d"\n'))


def test_files_joined_end_to_end_may_repeat_their_header(file):
    assert read_table(file("t.csv", "a,b\n1,2\n" * 2), ["a"]).numbers("a").tolist() == [1, 1]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_is_the_same_through_any_window(file, monkeypatch, indent):
    objects = [{"a": 12345.5 * i, "b": ['é"}]' * i, None, True], "c": {"d": -i}} for i in range(20)]
    for size in 1, 7, 1000:
        monkeypatch.setattr(records, "BLOCK_CHARACTERS", size)
        assert [
            found for *_, found in records.read_records(file("t.json", json.dumps(objects, indent=indent)))
        ] == objects
        text = "\n\n".join(json.dumps(one, indent=indent) for one in objects)
        step = json.dumps(objects[0], indent=indent).count("\n") + 2
        assert list(records.read_records(file("t.jsonl", text))) == [
            ("line", 1 + step * i, o) for i, o in enumerate(objects)
        ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.jsonl", '{"b": 1}\n{"b": 1, "b": 2}\n', 'line 2: .*"b" stands twice'),
        ("t.jsonl", '{"b": 1}\n{"b": 2\n{"b": 3}\n', "line 2: is not valid JSON"),
        ("t.json", '[{"b": 1},\n{"b": 2}', 'line 2: .*"]" is missing'),
        ("t.json", '[{"b": 1}]\n[{"b": 2}]', "line 2: .*more follows"),
        ("t.jsonl", '{"b": "\\ud800"}', "half of a surrogate pair"),
        ("t.jsonl", '{"m.a": 1, "m": {"a": 2}}', 'two columns named "m.a"'),
        ("t.jsonl", '{"b":' + "[" * 33 + "1" + "]" * 33 + "}", "nests more than 32 deep"),
        ("t.jsonl", json.dumps({"b": [0] * 101}), "more than 100 columns"),
        ("t.jsonl", "".join(f'{{"k{i}": 1}}\n' for i in range(60)), "Use the same keys"),
        ("t.jsonl.gz", '{"b": "' + "x" * 5000, "line 1: passes 1,000 characters"),
        ("t.csv.gz", "a,b\n1," + "x" * 5000, "line 2: passes 1,000 characters"),
        ("t.csv", "a,b\n1,12²\n", '"12²", which is not a finite number'),
        ("t.arff", "@attribute b real\n@data\n{0 1, oops}\n", "line 3: should be a sparse row"),
    ],
    ids=lambda value: value[:24],
)
def test_faults_and_limits_are_named(file, monkeypatch, name, text, message):
    for module in lines, records:
        monkeypatch.setattr(module, "MAX_LINE", 1000)
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 100)
    for limit, value in {"MAX_COLUMNS": 100, "DENSE_CELLS": 2000, "SPARSEST": 50}.items():
        monkeypatch.setattr(blocks, limit, value)
    with pytest.raises(InputError, match=message):
        read_table(file(name, text)).numbers("b")


def test_a_formula_that_was_never_computed_is_no_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in ("a", "b"), (1, 2), (3, "=A3+1"):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="cell B3: holds a formula that was never computed"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("cells", ["1.5 kg|2 kg|3.25 kg|4 kg", "1.5|(2.25)|3", "1.5|-|-|2|3|4|unknown|5|6|7.5"])
def test_spoilt_numbers_are_refused_alike_in_tables_and_graphs(file, cells):
    path = file("t.csv", "id,label,c\n" + "".join(f"{i},a,{cell}\n" for i, cell in enumerate(cells.split("|"))))
    with pytest.raises(InputError, match="looks numeric"):
        Features.choose(read_table(path), Rules("label other").layout)
    with pytest.raises(InputError, match="looks numeric"):
        read_graph_tables(path, file("e.csv", "source,target\n0,1\n"))


def test_a_graphs_features_are_read_as_a_tables_are(file):
    nodes = file("n.csv", "id,label,day,c\n1.0,a,13/01/1970,Red.\n2.0,b,01/02/1970,red\n3.0,a,,blue\n")
    graph = read_graph_tables(nodes, file("e.csv", "source,target\n1,3\n"))
    assert graph.x.toarray().tolist() == [[12, 1], [31, 1], [21.5, 0]] and graph.edge_index.tolist() == [[0], [2]]


def test_other_spellings_of_other_files(file, tmp_path):
    assert len(read_recordings(file("s.csv", "x,label\n1,ok.\n2,OK\n"))) == 1
    assert read_questions(file("q.csv", 'question,answers\nwho?,"[\'a\', ""b\'s""]"\n'))[0].answers == ("a", "b's")
    for name, text in {"A": "1, 2", "graph_indicator": "1\n1", "node_attributes": "0,5;1,5\n2,5;3,5"}.items():
        file(f"D_{name}.txt", text)
    assert read_tu(tmp_path).x.toarray().tolist() == [[0.5, 1.5], [2.5, 3.5]]
    with pytest.raises(InputError, match="line 2: should be a word and 1 numbers"):
        read_vectors(file("v.txt", "cut 0.5\nwhole 0.5 0.25\n"), ())


RUNS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "-cmd|x"]
STAYS = ["-1.5", "+3", "-1e-05", "-1,5", "-2 000.25", "-5%", "-", "a=b", "#N/A", "007"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_text_stays_text_and_numbers_stay_numbers(tmp_path, name):
    texts, path = RUNS + STAYS, tmp_path / name
    write_table(pd.DataFrame({"=head": texts, "kind": pd.Categorical(texts), "x": -1.5, "id": -(2**60)}), path)
    if name == "t.xlsx":
        cells = list(openpyxl.load_workbook(path).active.iter_rows())
        assert {cell.data_type for row in cells for cell in row[:2]} == {"s"}
        assert [[cell.value for cell in row] for row in cells[1:]] == [[t, t, -1.5, str(-(2**60))] for t in texts]
    else:
        header, *rows = csv.reader(path.read_text().splitlines(), delimiter="\t" if "tsv" in name else ",")
        expected = [f"'{text}" for text in RUNS] + STAYS
        assert header[0] == "'=head" and rows == [[text, text, "-1.5", str(-(2**60))] for text in expected]


@pytest.mark.parametrize("name", ["t.csv", "t.json", "t.parquet"])
def test_written_numbers_lose_no_digit(tmp_path, name):
    values = [1.2345678901234567e-10, 0.1 + 0.2, 123456789012.0, 1e300, np.nan]
    write_table(pd.DataFrame({"x": values, "k": 1}), tmp_path / name)
    np.testing.assert_equal(read_table(tmp_path / name).numbers("x"), values)


def test_a_private_file_stays_private(file):
    (path := file("t.csv", "earlier")).chmod(0o600)
    write_table(pd.DataFrame({"x": [1]}), path)
    assert path.read_text() == "x\n1\n" and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["t.json", "t.jsonl"])
def test_arrow_and_python_read_json_alike(file, monkeypatch, name):
    rng, by_arrow, taken = random.Random(name), typed_tables._by_arrow, []
    usual = {"n": [1, -7], "x": [0.1, 2.5e-7], "t": ["2024-01-01", "é"], "b": [True, False]}
    odd = [None, 2, 2**70, 0.5, float("nan"), "1", "}, {", "a\nb", True, [1], {"k": 1}]
    monkeypatch.setattr(records, "BLOCK_CHARACTERS", 300)
    for _ in range(25):
        objects = [{key: rng.choice(values) for key, values in usual.items()} for _ in range(30)]
        for one in rng.sample(objects, 2):
            one[rng.choice([*usual, "late"])] = rng.choice(odd)
        path = file(name, json.dumps(objects, indent=1) if name == "t.json" else "\n".join(map(json.dumps, objects)))
        monkeypatch.setattr(typed_tables, "_by_arrow", lambda *a: taken.append(by_arrow(*a)) or taken[-1])
        quick = read_table(path).frame
        monkeypatch.setattr(typed_tables, "_by_arrow", None)
        pd.testing.assert_frame_equal(quick, read_table(path).frame, check_exact=True)
    assert 0.3 < np.mean([found is not None for found in taken]) < 0.95
