"""Files that could be read without an error, and wrongly."""

import pandas as pd
import pytest

from logicnet.errors import InputError
from logicnet.io.features import days
from logicnet.io.files import DataFile
from logicnet.io.table import Table
from logicnet.io.table_files import read_table
from logicnet.models.row_roles import RowRoles


def cities(tmp_path, names, encoding):
    (tmp_path / "t.csv").write_text("city,n\n" + "".join(f"{name},1\n" for name in names.split()), encoding)
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("Łódź Kraków", "cp1250"),
        ("Plzeň Praha Třebíč", "cp1250"),
        ("Győr Pécs Gödöllő", "cp1250"),
        ("Brăila Iaşi Piteşti", "cp1250"),
        ("Poreč Đakovo Šibenik", "cp1250"),
        ("İzmir Muğla Çankırı", "cp1254"),
    ],
)
def test_another_latin_code_page_is_refused_with_its_name(tmp_path, names, encoding):
    path = cities(tmp_path, names, encoding)
    with pytest.raises(InputError, match=f'encoding="{encoding}"'):
        read_table(path)
    assert read_table(DataFile(path, encoding)).raw_text("city") == names.split()


@pytest.mark.parametrize(
    "names", ["Köln Besançon Málaga Tromsø Logroño", "Forlì Cefalù", "São Camões", "Ísafjörður", "m³ £5"]
)
def test_western_names_need_no_option(tmp_path, names):
    assert read_table(cities(tmp_path, names, "cp1252")).raw_text("city") == names.split()


def test_where_a_date_is_expected_a_serial_number_is_one():
    table = Table(pd.DataFrame({"day": ["2024-03-11", "45362", "45362.0", "20240311"], "r": ["19793"] * 4}), "t")
    assert days(table, "day", None).tolist() == [19793] * 4
    with pytest.raises(InputError, match="is not a date"):  # it may count from 1970
        days(table, "r", None)


def test_the_weights_of_an_arff_file(tmp_path):
    (tmp_path / "t.arff").write_text("@relation r\n@attribute x numeric\n@data\n1,{2.5}\n2\n{0 3}, {4}\n")
    assert RowRoles().weights(read_table(tmp_path / "t.arff")).tolist() == [2.5, 1, 4]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n;m\n950;1\n1.250;2\n", None),
        ("n;m\n2.125;39,90\n1.255;2\n", None),
        ("n;m\n950;1\n1.255;2\n", [950, 1.255]),
        ("n;m\n2.000;1\n1.250;2\n", [2, 1.25]),
        ("n;m;k\n2.125;3,17;0.5\n1.255;2;1\n", [2.125, 1.255]),
    ],
)
def test_a_point_that_may_well_group_thousands_is_refused(tmp_path, text, expected):
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv")
    if expected:
        assert table.numbers("n").tolist() == expected
    else:
        with pytest.raises(InputError, match="could have a decimal point or a thousands point"):
            table.numbers("n")


@pytest.mark.parametrize("row", ['$9,"Pots, Pans"', "9e+00,Kites", "red,Kites"])
def test_a_row_that_names_a_label_is_no_header(tmp_path, row):
    (tmp_path / "t.csv").write_text("price,category\n" + f"{row}\n" * 3)
    assert read_table(tmp_path / "t.csv", ["Pots, Pans", "Kites"]).columns == ["price", "category"]


def test_where_a_date_is_expected_unix_time_is_one():
    table = Table(pd.DataFrame({"day": ["1728000000", "1728043200000"], "digits": ["2024020109"] * 2}), "t")
    assert days(table, "day", None).tolist() == [20000, 20000.5]
    with pytest.raises(InputError, match="is not a date"):
        days(table, "digits", None)
