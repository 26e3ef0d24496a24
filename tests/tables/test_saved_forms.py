"""A table gives the same store however it was saved."""

import bz2
import csv
import gzip
import io
import lzma
import unicodedata
import zipfile

import pyarrow as pa
import pytest

from elor_dask.core.errors import ElorError, ElorWarning
from tests.tables.helpers import RATING, as_text, assert_is_survey, cells_of, stored, survey, write

FRAME = survey(40)
ROWS = cells_of(FRAME)
CLEAN = as_text(ROWS)


def respelled(**changes):
    change = [changes.get(name, str) for name in ROWS[0]]
    return [ROWS[0], *([f(cell) for f, cell in zip(change, row, strict=True)] for row in ROWS[1:])]


def grouped(thousands, point):
    marks = str.maketrans({",": thousands, ".": point})
    number = lambda cell: cell and f"{float(cell):,.2f}".translate(marks)  # noqa: E731
    return respelled(income=number, score=number)


def dated(pattern):
    return as_text(cells_of(FRAME.assign(joined=FRAME["joined"].dt.strftime(pattern))))


def zipped(*names):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return data.getvalue()


LINES = CLEAN.splitlines(keepends=True)
FORMS = {
    "clean": CLEAN,
    "tabs": as_text(ROWS, delimiter="\t"),
    "bars": as_text(ROWS, delimiter="|"),
    "sep line": "sep=;\n" + as_text(ROWS, delimiter=";"),
    "all quoted, BOM": as_text(ROWS, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "padded quotes": "".join(
        " , ".join('"' + cell.replace('"', '""') + '"' for cell in row) + " \n" for row in ROWS
    ),
    "bare quotes inside cells": CLEAN.replace('"The ""West"""', 'The "West"'),
    "padded cells": as_text([[f" {cell}\u00a0" for cell in row] for row in ROWS]),
    "German": as_text(grouped(".", ","), delimiter=";"),
    "French": as_text(grouped("\u202f", ","), delimiter=";"),
    "Swiss": as_text(grouped("'", ".")),
    "American": as_text(grouped(",", ".")),
    "accounting": as_text(respelled(income=lambda c: f"(${c[1:]})" if "-" in c else f"${c}")),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR, none at the end": CLEAN.replace("\n", "\r")[:-1],
    "titles": "Survey of 2024\nTarget,rating\n\n,,,,,,\n" + CLEAN,
    "group names above": "About you,,,,,Answers,\n" + CLEAN,
    "empty rows": "".join([*LINES[:9], "\n", "  \n", ",,,,,,\n", *LINES[9:], ",,\n\n"]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "quoted newlines": as_text(respelled(region=lambda cell: cell.replace(" ", "\r\n"))),
    **{
        f"missing as {word}": as_text(respelled(score=lambda cell, word=word: cell or word))
        for word in ["NA", "n/a", "NULL", "#DIV/0!", ".", "None"]
    },
    "day first": dated("%d.%m.%Y"),
    "month first": dated("%m/%d/%Y 12:00 AM"),
    "month names": dated("%B %d, %Y"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz of UTF-16": lzma.compress(CLEAN.encode("utf-16")),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "DOS end mark": CLEAN + "\x1a",
    "zip": zipped("table.csv", "__MACOSX/._table.csv"),
}


@pytest.mark.filterwarnings("error::elor_dask.core.errors.ElorWarning")
@pytest.mark.parametrize("form", FORMS)
def test_same_store(tmp_path, small_pieces, form):
    assert_is_survey(stored(write(tmp_path, FORMS[form]), **RATING), FRAME)


def test_windows_text_is_read_and_said_to_be(tmp_path, small_pieces):
    with pytest.warns(ElorWarning, match="read as Windows-1252"):
        assert_is_survey(stored(write(tmp_path, CLEAN.encode("cp1252")), **RATING), FRAME)


@pytest.mark.filterwarnings("ignore:.*read as Windows-1252")
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("label", ["ÉTÉ", "§2 €5"])
def test_the_only_accents_may_come_late(tmp_path, small_pieces, encoding, label):
    text = "x,y\n" + "a,0\na,1\n" * 600 + f"{label},1\n"
    assert list(stored(write(tmp_path, text.encode(encoding)), target="y").X) == [f"x={label}"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_that_starts_in_another_script(tmp_path, encoding):
    path = write(tmp_path, "中,y\n5,0\n3,1\n".encode(encoding))
    assert stored(path, target="y").X.to_dict("list") == {"中": [5, 3]}


def test_text_that_is_not_in_its_stated_or_marked_encoding(tmp_path):
    with pytest.raises(ElorError, match="line 3: the text is not valid utf-8"):
        stored(write(tmp_path, b"x,y\na,0\n\xe9,1\n"), target="y", encoding="utf-8")
    with pytest.raises(ElorError, match="the text is not valid utf-16"):
        stored(write(tmp_path, CLEAN.encode("utf-16")[:-1]), **RATING)


def test_other_code_pages_must_be_named(tmp_path):
    path = write(tmp_path, "\n".join(["x,y", "Южный,0", "Западный,1"]).encode("cp1251"))
    with pytest.raises(ElorError, match=r"line 2: .*--encoding"):
        stored(path, target="y")
    assert list(stored(path, target="y", encoding="cp1251").X) == ["x=" + "Южный"]


def test_skipped_lines_are_counted(tmp_path, small_pieces):
    assert stored(write(tmp_path, FORMS["empty rows"]), **RATING).summary.skipped == {"empty": 5}


def test_an_archive_of_several_tables_is_refused(tmp_path):
    with pytest.raises(ElorError, match=r"archive of 'a\.csv', 'b\.csv'"):
        stored(write(tmp_path, zipped("a.csv", "b.csv"), "tables.zip"), **RATING)


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz of UTF-16", "zstd", "zip"])
def test_a_cut_download_is_refused(tmp_path, form):
    with pytest.raises(ElorError, match="damaged or cut short"):
        stored(write(tmp_path, FORMS[form][:-30]), **RATING)
