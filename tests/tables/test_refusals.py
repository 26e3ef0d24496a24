"""Ambiguous and broken files: the message gives the place and the option, and the option works."""

import numpy as np
import pandas as pd
import pytest

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.tables.encoding import MAX_FEATURES
from elor_dask.tables.readers.lines import MAX_LINE_BYTES
from tests.tables.helpers import as_text, one_column, stored, write

HEAD = "Title\n\na,b,y\n" + '1,"two\nlines",0\n\n' + "2,u,1\n3,v,0\n" * 150  # 306 lines


def broken(tmp_path, lines):
    return write(tmp_path, HEAD + lines + "\n4,u,1\n5,v,0\n")


@pytest.mark.parametrize(
    ("lines", "message", "cure", "n_rows"),
    [
        (
            "6,u",
            r"line 307: .*2 cell.* before column 'y'.*--skip-lines 307",
            {"skip_lines": [307]},
            303,
        ),
        ("a,b,y", r"line 307 repeats the header.*--skip-lines 307,", {"skip_lines": [307]}, 303),
        ("6,u,1,9", r"line 307: .*4 cell.*--ragged skip", {"ragged": "skip"}, 303),
        ("about 6,u,1", r"line 307, column 'a': 'about 6'.*--na 'about 6'", {"na": "about 6"}, 304),
        (
            "2024-01-01,u,1",
            r"line 307, column 'a': '2024-01-01' is not a num",
            {"drop": ["a"]},
            304,
        ),
        ("-inf,u,1", r"line 307, column 'a': '-inf' is infinity", {"na": ["-inf"]}, 304),
        ("6,u,unsure", r"line 307, column 'y': 'unsure'.*--na", {"na": ["y=unsure"]}, 304),
        ('6,"u,1', r"line 307, column 'b': a quote .* never closed", {"skip_lines": [307]}, 303),
        ('6,"u,1\n7,"v",0', r"line 307, column 'b': the quote", {"skip_lines": [307]}, 304),
        ('6,"u,1\n7,v",0', r"line 307, column 'b': .* 1 more line", {"quote": '"'}, 304),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped 1 row")
def test_a_fault_late_in_the_file(tmp_path, small_pieces, lines, message, cure, n_rows):
    path = broken(tmp_path, lines)
    with pytest.raises(ElorError, match=r"table\.csv, " + message):
        stored(path, target="y")
    assert list(tmp_path.iterdir()) == [path]
    assert stored(path, target="y", **cure).summary.n_rows == n_rows


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "utf-8-sig", "quoting": 1, "lineterminator": "\r\n"}, None]
)
def test_a_repeated_header_is_not_taken_for_a_row_of_text(tmp_path, options):
    frame = pd.DataFrame({"town": ["town", "Lyon", "Oslo", "Lyon"], "y": ["1", "0", "1", "0"]})
    path = tmp_path / ("joined.xlsx" if options is None else "joined.csv")
    if options is None:
        pytest.importorskip("python_calamine")
        pd.concat([frame, frame.columns.to_frame().T, frame]).to_excel(path, index=False)
    else:
        frame.to_csv(path, index=False, **options)
        path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(ElorError, match=r" 6 repeats the header.*--skip-lines 6,"):
        stored(path, target="y", levels=["0", "1", "y"])
    assert stored(path, target="y", skip_lines=[6]).summary.n_rows == 8


def test_a_row_may_equal_a_header_of_numbers(tmp_path):
    assert stored(write(tmp_path, "0,1\n5,0\n0,1\n7,0\n"), target="1").summary.n_rows == 3


def test_ragged_rows_that_are_skipped_are_counted(tmp_path):
    with pytest.warns(ElorWarning, match="Skipped 2 row"):
        summary = stored(broken(tmp_path, "6,u\n6,u,1,9"), target="y", ragged="skip").summary
    assert summary.skipped == {"empty": 1, "with too many or too few cells": 2}


def test_every_row_longer_than_the_header(tmp_path):
    with pytest.raises(ElorError, match="line 2: the row has 3 cell"):
        stored(write(tmp_path, "a,y\nr1,5,0\nr2,6,1\n"), target="y")


@pytest.mark.filterwarnings("ignore:.*which has no name")
def test_only_r_may_leave_its_row_names_out_of_the_header(tmp_path):
    result = stored(write(tmp_path, '"a"\t"y"\n"1"\t5\t0\n"4"\t7\t1\n'), target="y")
    assert (result.X.to_dict("list"), result.labels) == ({"a": [5, 7]}, [0, 1])
    with pytest.raises(ElorError, match="line 2: the row has 3 cell"):
        stored(write(tmp_path, '"a","y"\n"1","5","0"\n"4","7","1"\n'), target="y")


@pytest.mark.filterwarnings("ignore:.*which has no name")
@pytest.mark.parametrize(("header", "name"), [(",pet,Happy", "pet"), (",2024,Happy", "2024")])
def test_a_row_that_holds_a_columns_name_is_not_the_header(tmp_path, header, name):
    path = write(tmp_path, f"{header}\nAl,cat,Happy\nBo,dog,Sad\nCy,dog,Happy\n")
    result = stored(path, target="Happy", levels=["Sad", "Happy"])
    assert result.X.to_dict("list") == {f"{name}=dog": [0, 1, 1]}


def test_a_count_with_an_open_end(tmp_path, small_pieces):
    X = one_column(tmp_path, ["0", "1", "2"] * 30 + ["3+"] * 5).X
    assert X.sum().to_dict() == {"x=1": 30, "x=2": 30, "x=3+": 5}
    with pytest.raises(ElorError, match=r"line 92, column 'x': '90\+' is not a number"):
        one_column(tmp_path, [*range(90), "90+"])


def test_rows_above_the_header_are_not_lost(tmp_path):
    path = write(tmp_path, "1,u,0\na,b,y\n2,u,1\n3,v,0\n")
    with pytest.raises(ElorError, match=r"line 2 looks like the header, .*--header-line"):
        stored(path, target="y")
    assert stored(path, target="y", header_line=2).X["a"].tolist() == [2, 3]


@pytest.mark.parametrize(("na", "message"), [("8,9", "repeat --na"), ("ex=9", "no column 'ex'")])
def test_a_missing_code_that_cannot_be_what_was_meant(tmp_path, na, message):
    with pytest.warns(ElorWarning, match=message):
        one_column(tmp_path, [8, 9], na=[na])


def test_duplicate_headers(tmp_path):
    path = write(tmp_path, "a,b,a,A,y\n1,2,3,4,0\n5,6,7,8,1\n")
    X = stored(path, target="y").X
    assert X.to_dict("list") == {"a (1)": [1, 5], "b": [2, 6], "a (2)": [3, 7], "A": [4, 8]}
    assert stored(path, target="y", features=["a (2)"]).X.to_dict("list") == {"a (2)": [3, 7]}
    for option in ({"features": ["a"]}, {"weight": "a"}, {"categorical": ["a"]}, {"na": ["a=1"]}):
        with pytest.raises(ElorError, match=r"columns 1, 3 are all named 'a'.*'a \(2\)'"):
            stored(path, target="y", **option)
    assert stored(path, target="y", drop=["a"]).X.to_dict("list") == {"b": [2, 6], "A": [4, 8]}


@pytest.mark.parametrize(
    ("cells", "separator", "option", "values"),
    [
        (["1.234", "56"], ";", {"decimal": ","}, [1234, 56]),
        (["1.234", "56"], ";", {"decimal": "."}, [1.234, 56]),
        (["1,234", "56"], ",", {"decimal": "."}, [1234, 56]),
        (["1,234", "56"], "\t", {"decimal": ","}, [1.234, 56]),
        (["02/01/1970", "03/01/1970"], ",", {"date_order": "dmy"}, [1, 2]),
        (["02/01/1970", "03/01/1970"], ",", {"date_order": "mdy"}, [31, 59]),
    ],
)
def test_ambiguous_cells_need_an_option(tmp_path, cells, separator, option, values):
    flag = next(iter(option)).replace("_", "-")
    with pytest.raises(ElorError, match=f"line 2, column 'x': '{cells[0]}' could have .*--{flag}"):
        one_column(tmp_path, cells, separator)
    assert one_column(tmp_path, cells, separator, **option).X["x"].tolist() == values


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [
        ("1.234", "5,5", [1234, 5.5]),
        ("1.234", "5.5", [1.234, 5.5]),
        ("7", "2.5", [7, 2.5]),
        ("02/01/1970", "01/13/1970", [31, 12]),
        ("12.5%", "50 %", [0.125, 0.5]),
    ],
)
def test_the_last_row_can_settle_the_first(tmp_path, small_pieces, early, late, values):
    found = one_column(tmp_path, [early] * 200 + [late], ";").X["x"]
    assert found.tolist() == [values[0]] * 200 + [values[1]]


def test_another_column_can_settle_the_decimal_mark(tmp_path):
    X = stored(write(tmp_path, "a;b;y\n1.234;0,5;0\n56;2;1\n"), target="y").X
    assert X.to_dict("list") == {"a": [1234, 56], "b": [0.5, 2]}


@pytest.mark.parametrize(
    "cells", [["1.5", "1,5"], ["13/01/2024", "01/13/2024"], ["$5", "€5"], ["5%", "5"]]
)
def test_a_column_written_in_two_ways(tmp_path, cells):
    with pytest.raises(ElorError, match=r"line 3, column 'x': .* has another .*line 2"):
        one_column(tmp_path, cells)


def test_codes_keep_their_spelling_when_words_come_late(tmp_path, small_pieces):
    X = one_column(tmp_path, ["007", "7"] * 70 + ["A7"] * 150).X
    assert X.sum().to_dict() == {"x=7": 70, "x=A7": 150}


def test_amounts_that_most_rows_lack_are_not_categories(tmp_path):
    cells = ["refused"] * 60 + [str(100 + 7 * i) for i in range(40)]
    with pytest.raises(ElorError, match="line 2, column 'x': 'refused' is not a number"):
        one_column(tmp_path, cells)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["02134", "90210"], ",", "'02134' was read as a number.*--categorical"),
        (["1,3", "2"], ",", "'1,3' was read with a decimal comma.*list of choices"),
        (["a", "b", "a", "Total"], ",", "line 5, column 'x': 'Total'.*--skip-lines"),
        (["1.234", "56"], "\t", "If the point marks thousands"),
        (["25/12/55", "26/12/99"], ",", "two-digit year"),
        ([str(i) for i in range(30)], ",", "just count the rows"),
    ],
)
def test_a_likely_reading_is_pointed_out(tmp_path, cells, separator, message):
    with pytest.warns(ElorWarning, match=message):
        one_column(tmp_path, cells, separator)


def test_two_encodings_in_one_file(tmp_path, small_pieces):
    text = "x,y\né,0\n".encode() + b"a,1\n" * 600 + "é,1\n".encode("cp1252")
    with pytest.raises(ElorError, match="line 2 looks like UTF-8 but line 603 does not"):
        stored(write(tmp_path, text), target="y")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n \n", "has no header"),
        (b"a,y\n", "a header but no rows"),
        (b"a,why\n1,2\n", r"no column 'y' \(given as --target\).*columns are 'a', 'why'"),
        (b"a y\n1 2\n", "columns are 'a y'. .*--separator"),
        (b"y\n1\n2\n", "No column is left"),
        (b"a,y\n1,\n2,NA\n", "missing in all 2 rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (b"\0" * 100, "not a table"),
        (b"PAR1\x15 and no more", "damaged or cut short"),
    ],
)
def test_files_that_hold_no_usable_table(tmp_path, content, message):
    with pytest.raises(ElorError, match=message):
        stored(write(tmp_path, content), target="y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cuts": [2, 1]}, "increasing order"),
        ({"cuts": [0, np.inf]}, "open ends are added"),
        ({"cuts": [1], "bins": 2}, "Give one of them"),
        ({"cuts": [1], "levels": ["a", "b", "c"]}, "2 intervals, but --levels names 3"),
        ({"bins": 1}, "from 2 to 200"),
        ({"levels": range(300)}, "the limit is 200"),
        ({"levels": "a,b"}, "list of labels"),
        ({"drop": ["aa"]}, "no column 'aa'.*Did you mean 'a'"),
        ({"drop": ["y"]}, "both --target and --drop"),
        ({"weight": "Y"}, "both --target and --weight"),
        ({"weight_type": "sampling"}, "Name it with --weight"),
        ({"reference": {"a": "9"}}, "Choose one of '1', '2'"),
        ({"holdout": 1}, "--holdout must be"),
        ({"missing": "zero"}, "missing must be one of"),
        ({"encoding": "klingon"}, "not known"),
        ({"separator": "::"}, "one character"),
        ({"delimiter": ";"}, "no option 'delimiter'"),
    ],
)
def test_settings_that_cannot_work(tmp_path, options, message):
    with pytest.raises(ElorError, match=message):
        stored(write(tmp_path, "a,y\n1,0\n2,1\n"), target="y", **options)


def test_limits(tmp_path):
    with pytest.raises(ElorError, match=r"line 3: .*limit of 16 MiB"):
        stored(write(tmp_path, b"a,y\n1,0\n" + b"x" * (MAX_LINE_BYTES + 2**20)), target="y")
    names = [f"c{i}" for i in range(MAX_FEATURES + 1)]
    with pytest.raises(ElorError, match="10,001 features, and the limit is 10,000"):
        stored(write(tmp_path, as_text([[*names, "y"], [*names, 1]])), target="y")
    with pytest.raises(ElorError, match=r"limit is 10,000.* 'x' \(10,001\).*--max-categories"):
        one_column(tmp_path, [*names, "z"], categorical=["x"], max_categories=20_000)
