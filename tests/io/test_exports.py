"""Tables as other programs export them: encodings, sheets, money, lists in cells, and ARFF."""

import gzip
import io
import sys

import numpy as np
import openpyxl
import pytest

from logicnet.cli.main import main
from logicnet.errors import InputError
from logicnet.io import chunks, encodings
from logicnet.io.chunks import Chunks
from logicnet.io.features import days, kind_of, level_counts
from logicnet.io.files import DataFile
from logicnet.io.table_files import read_table


@pytest.fixture
def file(tmp_path):
    def file(name, text, encoding="utf-8"):
        content = text.encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return file


def column_of(cells):
    return "n;c\r\n" + "".join(f"{number};{cell}\r\n" for number, cell in enumerate(cells))


WESTERN = [["Crème", "plain"], ["été", "Éléonore", "à côté"], ["5 €", "7 €"], ["£5"], ["it’s “so”"], ["Ærø", "20°C"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_common_encodings_need_no_option(file, encoding):
    for cells in WESTERN:
        for repeats in 1, 300:
            table = read_table(file("t.csv.gz", column_of(cells * repeats), encoding))
            assert table.columns == ["n", "c"] and table.frame["c"].tolist() == cells * repeats


@pytest.mark.parametrize(
    ("encoding", "cells"), [("cp1251", ["Москва", "Тверь"]), ("gbk", ["北京", "上海"]), ("cp1253", ["Αθήνα", "Πάτρα"])]
)
def test_other_encodings_are_refused_until_named(file, encoding, cells):
    path = file("t.csv", column_of(cells * 9), encoding)
    with pytest.raises(InputError, match="name its encoding"):
        read_table(path)
    assert read_table(DataFile(path, encoding)).frame["c"].tolist() == cells * 9
    with pytest.raises(InputError, match="not a text encoding"):
        read_table(DataFile(path, "hex"))


def test_one_stray_byte_does_not_garble_utf8(tmp_path):
    (tmp_path / "t.csv").write_bytes(column_of(["Köln", "Zürich"]).encode() + b"2;caf\xe9\r\n")
    with pytest.raises(InputError, match="is not text in UTF-8"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_head_may_end_inside_a_character(file, monkeypatch, encoding):
    cells = ["é😀語\x02Ã©"] * 30
    for size in range(40, 100, 4):
        monkeypatch.setattr(encodings, "HEAD_BYTES", size)
        assert read_table(file("t.csv", column_of(cells), encoding)).frame["c"].tolist() == cells


def test_an_accent_past_the_head_is_not_misread(file, monkeypatch):
    monkeypatch.setattr(encodings, "HEAD_BYTES", 40)
    with pytest.raises(InputError, match="is not utf-8 text .*name its encoding"):
        read_table(file("t.csv", column_of(["a"] * 50 + ["é"]), "cp1252"))


def test_check_takes_an_encoding_and_a_sheet(run, file, tmp_path):
    rules = file("r", 'class c: "да", "нет"\nc = "да"')
    data = file("t.csv", column_of(["да", "нет"]), "cp1251")
    assert "1 of 2" in run("check", data, "--rules", rules, "--encoding", "cp1251")[1]
    book = openpyxl.Workbook()
    for sheet, cell in (book.active, "да"), (book.create_sheet("Late Entries"), "нет"):
        sheet.append(["c"])
        sheet.append([cell])
    book.save(tmp_path / "t.xlsx")
    check = ("check", tmp_path / "t.xlsx", "--rules", rules)
    assert "--sheet Sheet" in run(*check)[2] and '"Late Entries"' in run(*check, "--sheet", "3")[2]
    assert [run(*check, "--sheet", sheet)[0] for sheet in ("1", "2", "late entries")] == [0, 1, 1]


def test_names_print_in_any_code_page(file, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    with pytest.raises(SystemExit) as stop:
        main(["check", str(file("t.csv", "猫,x\n1,1\n")), "--rules", str(file("r", "label 猫\n规则: not 猫"))])
    output.seek(0)
    assert stop.value.code == 1 and r'breaks "\u89c4\u5219"' in output.read()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("$1,234.50|$7|-$2|$-3|($4.25)|$ (5)|12", [1234.5, 7, -2, -3, -4.25, -5, 12]),
        ("$1,200|US$ 15,000|USD 3", [1200, 15000, 3]),
        ("1.234,50 €|7\xa0€|-2 EUR|1.000 €", [1234.5, 7, -2, 1000]),
        ("1.200.000 €|3.000 €", [1_200_000, 3000]),
        ("₹12,34,567|₹5|n/a", [1_234_567, 5, np.nan]),
        ("77%|57.7 %|-5%|0|１００％", [0.77, 0.577, -0.05, 0, 1]),
        ("7,5%|12%", [0.075, 0.12]),
    ],
)
def test_money_and_percentages_are_numbers(file, monkeypatch, cells, values):
    path = file("t.csv", column_of(cells.split("|")))
    np.testing.assert_equal(read_table(path).numbers("c"), values)
    assert kind_of(read_table(path), "c") == "number"
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 0)
    monkeypatch.setattr(chunks, "WIDE_ROWS", 1)
    np.testing.assert_equal([table.numbers("c").item() for table in Chunks.read(path)], values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("$5|€6", 'mixes "\\$" and "€"'),
        ("5%|50", "mixes percentages and plain numbers"),
        ("1.200 €|15 €", "decimal point or a thousands point"),
        ("1,200 €|15 €", "decimal comma or a thousands comma"),
        ("$5%", "not a finite number"),
        ("($5", "not a finite number"),
        ("-$-5", "not a finite number"),
        ("CAD001", "not a finite number"),
    ],
)
def test_amounts_that_are_unclear_are_refused(file, cells, message):
    with pytest.raises(InputError, match=message):
        read_table(file("t.csv", column_of(cells.split("|")))).numbers("c")


@pytest.mark.parametrize(
    "text",
    [
        "size,kinds\n1,owl\n2,owl;bird;pet\n3,pet\n",
        "size,kinds\n1,owl;bird\n2,owl;pet\n3,pet;bird\n",
        "name;kinds\nAnn;owl\nBo;owl,bird,pet\nCy;pet\n",
        "kinds\nowl\nowl;bird\npet\nbird\n",
    ],
)
def test_a_cell_that_lists_labels_is_no_header(file, text):
    table = read_table(file("t.csv", text), ["owl", "bird", "pet"])
    assert table.columns[-1] == "kinds" and table.frame.index[0] == 2 and len(table) == text.count("\n") - 1


ARFF = """% about birds
@relation 'birds: -C 1'%no space
@attribute size numeric % in cm
@attribute call {'?', "50% louder", O'Dea}
@attribute seen date "dd/MM/yyyy"
@data
1,'?',01/02/1970,{2}
?, "50% louder", ?, {0.5}%why
3\tO'Dea\t'02/01/1970' % it's tabs
{1 ?, 2 03/01/1970}, {4}
"""


def test_arff_follows_its_specification(file):
    table = read_table(file("t.arff", ARFF))
    np.testing.assert_equal(table.numbers("size"), [1, np.nan, 3, 0])
    assert table.names("call").fillna("gap").tolist() == ["?", "50% louder", "O'Dea", "gap"]
    assert set(level_counts(table, "call").index) == {"?", "50% louder", "o'dea", ""}
    np.testing.assert_equal(days(table, "seen", None), [31, np.nan, 1, 2])


def test_a_quoted_question_mark_is_a_class_and_a_bare_one_is_unknown(run, file):
    data = file("t.arff", "@attribute c {'?', a}\n@attribute x real\n@data\n'?',1\n?,2\na,3\n")
    status, out, _ = run("check", data, "--rules", file("r", 'class c: "?", a\nc = a'))
    assert status == 1 and "line 4" in out and "1 of 3" in out
