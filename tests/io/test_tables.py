"""Tables as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from logicnet.errors import InputError
from logicnet.io.arff import read_hierarchy
from logicnet.io.table_files import read_table, write_table
from logicnet.models.features import Features
from logicnet.rules import Rules

CLEAN = "name,size,ok\nann,1.5,1\nbob,-2000.25,0\ncy,,1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffname;size;ok\r\nann;1,5;yes\r\nbob;-2.000,25;No\r\ncy;n/a;TRUE\r\n",
        "sep=|\nname|size|ok|\nann|1.5|1|\nbob|−2000.25|0|\ncy|?|1|",
        'Birds of 2024,,\nmade by,me,\n\n Name , SIZE ,Ok\nann, 1.5 ,1\n,,\nbob,"-2,000.25",0.0\ncy,NaN,1\n\n',
        "\tname\tsize\tok\n0\tann\t1.5\t1\n1\tbob\t-2 000.25\t0\n2\tcy\t\t1\n",
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    (tmp_path / "T.CSV.gz").write_bytes(gzip.compress(text.encode()))
    table = read_table(tmp_path / "T.CSV.gz")
    assert len(table.columns) == 3 and table.text(table.need("name")).tolist() == ["ann", "bob", "cy"]
    np.testing.assert_equal(table.numbers(table.need("size")), [1.5, -2000.25, np.nan])
    assert table.numbers(table.need("ok")).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n3,4\n5\n", "line 4: has 1 cells"),
        (b'a,b\n"x\ny",2\n3,oops\n', 'line 4: column "b" holds "oops"'),
        (b"a;b\n1;1,234\n2;5,678\n", "decimal comma or a thousands comma"),
        (b"a,b\n1,inf\n", "not a finite number"),
        (b"a,b\nx,1\ny,2\nTotal,3\n", "line 4: looks like a row of totals"),
        (b"a,a\n1,2\n", 'names "a" twice'),
        (b"a,b\n", "no rows"),
        (b"a,bb\n1,2\n", 'no column "b". Did you mean "bb"'),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        table = read_table(tmp_path / "t.csv")
        table.numbers(table.need("b"))


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.xz", "t.jsonl", "t.json", "t.parquet", "t.xlsx"])
def test_formats_round_trip_and_text_stays_text(tmp_path, name):
    write_table(pd.DataFrame({"note": ["=1+1", 'plain, "quoted"'], "x": [-1.5, 0.123456789012345]}), tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.numbers("x").tolist() == pytest.approx([-1.5, 0.123456789012345], abs=1e-15)
    assert table.text("note").tolist() == ["'=1+1" if "sv" in name else "=1+1", 'plain, "quoted"']


def test_lists_in_json_become_array_columns(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"e": [[1, 0], [0, 1]], "m": {"a": 2}}\n\n{"e": null, "m": {"a": 3}}\n')
    table = read_table(tmp_path / "t.jsonl")
    assert table.columns == ["e[0,0]", "e[0,1]", "e[1,0]", "e[1,1]", "m.a"] and table.where(1).endswith("line 3")


def features_of(tmp_path, cells):
    pd.DataFrame({"c": cells, "k": 1}).to_csv(tmp_path / "f.csv", index=False)
    table = read_table(tmp_path / "f.csv")
    return Features.choose(table, Rules("label k").layout), table


def test_dates_read_alike_or_are_refused(tmp_path):
    spellings = [
        ["2024-02-01", "2024-03-13"],
        ["01/02/2024", "13/03/2024"],
        ["2/1/24", "3/13/24"],
        ["1 Feb 2024", "March 13, 2024"],
    ]
    assert len({features_of(tmp_path, cells)[0].numbers[0].centre for cells in spellings}) == 1
    with pytest.raises(InputError, match="day or the month"):
        features_of(tmp_path, ["01/02/2024", "03/04/2024"])


@pytest.mark.parametrize(
    "cells", [[*range(9), "#DIV/0!"], [f"{i} kg" for i in range(20)], [f"{'$€'[i % 2]}{i}" for i in range(20)]]
)
def test_a_spoilt_numeric_column_is_not_taken_for_categories(tmp_path, cells):
    with pytest.raises(InputError, match="looks numeric"):
        features_of(tmp_path, cells)


def test_categories_ignore_case_and_allow_unseen_values(tmp_path):
    features, table = features_of(tmp_path, ["Red", "red ", "blue", "BLUE", "green"])
    assert features.embedding_rows(features.read_raw(table))[:, 0].tolist() == [2, 2, 1, 1, 0]


def test_arff_trees_and_graphs(tmp_path):
    header = "% note\n@relation r\n@attribute 'a b' NUMERIC\n@attribute k {'x y', z}\n@ATTRIBUTE class hierarchical "
    (tmp_path / "t.arff").write_text(header + "1,1/1,1/2,2\n@data\n1.5,'x y',1/2@2\n{1 z, 2 1}\n?,z,?\n")
    table, hierarchy = read_table(tmp_path / "t.arff"), read_hierarchy(tmp_path / "t.arff")
    assert hierarchy.edges == [("1/1", "1"), ("1/2", "1")] and table.text("k").tolist() == ["x y", "z", "z"]
    np.testing.assert_equal(table.frame[hierarchy.labels].to_numpy(), [[1, 0, 1, 1], [1, 0, 0, 0], [np.nan] * 4])
    (tmp_path / "t.arff").write_text(header + "root/A,root/B,A/C,B/C\n@data\n1,z,C\n2,z,D\n")
    with pytest.raises(InputError, match='line 8: "D" is not in the hierarchy'):
        read_table(tmp_path / "t.arff")
