"""Files as survey tools and statistics packages write them."""

import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from elor_dask import OrdinalLogistic, evaluate, fit, predict
from elor_dask.core.errors import ElorError, ElorWarning
from tests.tables.helpers import as_text, one_column, stored, write

pytestmark = pytest.mark.filterwarnings("error::elor_dask.core.errors.ElorWarning")

AGES = [20 + 7 * i % 45 for i in range(30)]
RATINGS = [1 + i * i % 7 % 3 for i in range(30)]


def export(folder, rows, form="csv"):
    if form == "xlsx":
        pd.DataFrame(rows).to_excel(folder / "export.xlsx", header=False, index=False)
        return folder / "export.xlsx"
    if form == "tsv":
        return write(folder, as_text(rows, delimiter="\t").encode("utf-16"), "export.tsv")
    return write(folder, as_text(rows), "export.csv")


def qualtrics(layout):
    names = ["StartDate", "ResponseId", "Q1", "Q2", "Q3"]
    wording = ["Start Date", "Response ID", "1. Your age?", "Where,\nroughly?", "Rate us"]
    ids = [json.dumps({"ImportId": name}) for name in names]
    rows = [
        [f"2024-03-{i + 1:02} 10:00:00", f"R_{i}", age, "NS"[i % 2], rating]
        for i, (age, rating) in enumerate(zip(AGES, RATINGS, strict=True))
    ]
    legacy = [["V8", "V1", *names[2:]], ["StartDate", "ResponseID", *wording[2:]]]
    return {
        "three rows": [names, wording, ids, *rows],
        "two rows": [names, wording, *rows],
        "ids only": [names, ids, *rows],
        "names only": [names, *rows],
        "legacy": [*legacy, *rows],
        "legacy ids": [*legacy, [text.replace('"', "'") for text in ids], *rows],
        "questions only": [row[2:] for row in [names, wording, *rows]],
    }[layout]


QUESTIONS = {"target": "Q3", "features": ["Q1", "Q2"]}


@pytest.mark.parametrize("form", ["csv", "tsv", "xlsx"])
@pytest.mark.parametrize(
    "layout",
    ["three rows", "two rows", "ids only", "names only", "legacy", "legacy ids", "questions only"],
)
def test_qualtrics(tmp_path, layout, form):
    guessed = pytest.warns(ElorWarning, match="2 looks like the wording.*--header-line 1")
    with guessed if layout == "questions only" else nullcontext():
        result = stored(export(tmp_path, qualtrics(layout), form), **QUESTIONS)
    assert result.X.to_dict("list") == {"Q1": AGES, "Q2=S": [0, 1] * 15}
    assert result.labels == RATINGS


def test_qualtrics_with_options_about_its_header(tmp_path):
    path = export(tmp_path, qualtrics("three rows"))
    assert "the header is on lines 1 to 4" in stored(path, **QUESTIONS).summary.notes[0]
    for options in ({"skip_lines": [2, 3, 4]}, {"header_line": 1}):
        assert stored(path, **QUESTIONS, **options).labels == RATINGS
    assert stored(path, target="Rate us", features=["1. Your age?"]).labels == RATINGS


def test_an_export_is_scored_row_for_row(tmp_path):
    path = export(tmp_path, qualtrics("three rows"))
    model = fit(path, tmp_path / "m", OrdinalLogistic(), **QUESTIONS)
    expected = model.predict_proba(pd.DataFrame({"Q1": AGES, "Q2": list("NS") * 15}))
    path = export(tmp_path, qualtrics("two rows"), "xlsx")
    predict(model, path, tmp_path / "out.csv", keep=["ResponseId"])
    answers = pd.read_csv(tmp_path / "out.csv")
    assert answers["ResponseId"].tolist() == [f"R_{i}" for i in range(30)]
    np.testing.assert_allclose(answers.iloc[:, 2:], expected, rtol=1e-6)
    assert evaluate(model, path)["n_rows"] == 30


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize("first", [0, 1], ids=["whole", "without ids"])
def test_surveymonkey(tmp_path, form, first):
    rows = [
        ["Respondent ID", "y", "Area", "", "Drinks", "", ""],
        ["", "Response", "Response", "Other", "Tea", "Milk", "Other"],
        [101, 1, "N", "", "Tea", "Milk", "gin"],
        [102, 2, "S", "far", "", "Milk", ""],
        [103, 1, "N", "", "Tea", "", ""],
    ]
    path = export(tmp_path, [row[first:] for row in rows], form)
    with pytest.warns(ElorWarning, match="row of choices") if first else nullcontext():
        result = stored(path, target="y", drop=["Respondent ID"][first:])
        assert stored(path, target="y", features=["Tea", "Milk"]).labels == [1, 2, 1]
    assert result.X.to_dict("list") == {
        "Area=S": [0, 1, 0],
        "Area - Other=(missing)": [1, 0, 1],
        "Tea=(missing)": [0, 1, 0],
        "Milk=(missing)": [0, 0, 1],
        "Drinks - Other=(missing)": [0, 1, 1],
    }


@pytest.mark.parametrize("units", [["-", "-", ""], ["kg", "-", ""], ["cm", "cm", "(code)"]])
@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_a_row_of_units(tmp_path, units, form):
    path = export(tmp_path, [["a", "b", "y"], units, [5, 2, "u"], [3, 4, "v"]], form)
    with pytest.warns(ElorWarning, match="(line|row) 2 looks like units.*--header-line 1"):
        result = stored(path, target="y", levels=["u", "v"])
    assert result.X.to_dict("list") == {"a": [5, 3], "b": [2, 4]}


@pytest.mark.parametrize(
    ("first", "options"),
    [
        ("-,-,", {"header_line": 1}),
        ("-,-,u", {}),
        ("NA,NA,", {}),
        ("Refused,Unsure,", {"na": ["Refused", "b=Unsure"]}),
    ],
)
def test_a_first_row_without_answers_is_a_row(tmp_path, first, options):
    path = write(tmp_path, f"a,b,y\n{first}\n5,2,u\n3,4,v\n")
    assert stored(path, target="y", levels=["u", "v"], **options).summary.n_rows == 3


@pytest.mark.parametrize("options", [{}, {"na": ["?"]}, {"header_line": 1}])
def test_question_marks_are_not_questions(tmp_path, options):
    path = write(tmp_path, "q1,q2,q3,y\n?,?,1,0\n5,2,7,1\n3,4,2,0\n")
    assert stored(path, target="y", **options).labels == [0, 1, 0]


@pytest.mark.parametrize(
    "text", ["q1,q2,y\nwhy?,who?,0\na,b,1\nb,a,0\n", "Respondent ID,q1,y\n,a,0\n7,a,1\n8,b,0\n"]
)
def test_a_guess_about_the_first_row_is_told_and_can_be_undone(tmp_path, text):
    path, options = write(tmp_path, text), {"target": "y", "features": ["q1"]}
    with pytest.warns(ElorWarning, match="line 2 looks like.*--header-line 1"):
        assert stored(path, **options).labels == [1, 0]
    assert stored(path, **options, header_line=1).labels == [0, 1, 0]


@pytest.mark.parametrize("na", ["98,99", "98, 99", "98 99", "a=98;99", "aa=99", "b=99", "Refuse"])
def test_an_na_that_matches_nothing(tmp_path, na):
    path = write(tmp_path, "a,b,y\n98,1,0\n99,NA,1\n5,2,1\n")
    with pytest.warns(ElorWarning) as caught:
        stored(path, target="y", na=[na])
    assert f"--na {na!r} matches no cell" in str(caught[-1].message)


def test_an_na_that_matches_by_value_draws_no_warning(tmp_path):
    text = "a;b;c;d;y\n-99,00;1900-01-01;NO IDEA;7;0\n1,5;2020-01-01;u;7;1\nNA;2020-01-02;v;7;1\n"
    na = ["-99", "b=1.1.1900", "no idea", "d=8", "NULL"]
    result = stored(write(tmp_path, text), target="y", na=na, drop=["d"])
    assert result.X.filter(like="(missing)").iloc[0].tolist() == [1, 1, 1]


@pytest.mark.parametrize("kind", ["sav", "dta"])
def test_a_labelled_code_among_numbers(tmp_path, kind):
    path = tmp_path / f"t.{kind}"
    frame = pd.DataFrame({"a": [99, 20, 150, 31], "scale": [1, 2, 3, 4], "y": [0, 1, 0, 1]})
    labels = {"a": {99: "Refused"}, "scale": {1: "Never", 4: "Always"}}
    getattr(pyreadstat, f"write_{kind}")(frame, path, variable_value_labels=labels)
    with pytest.warns(ElorWarning, match=r"'a' .* 99 \('Refused'\).*--na 'a=99'"):
        stored(path, target="y")
    for na in ("a=99", "refused"):
        assert stored(path, target="y", na=[na]).X["a=(missing)"].tolist() == [1, 0, 0, 0]
    for option in ("drop", "categorical"):
        assert "a" not in stored(path, target="y", **{option: ["a"]}).X


@pytest.mark.parametrize("texts", [["2", "3", "1"], ["0", "10", "20"]])
@pytest.mark.parametrize("levels", [None, [1, 2, 3]], ids=["by label", "by code"])
def test_labels_that_are_other_numbers_than_their_codes(tmp_path, texts, levels):
    path, frame = tmp_path / "t.sav", pd.DataFrame({"x": AGES, "y": [1, 2, 2, 3, 3, 3] * 5})
    pyreadstat.write_sav(frame, path, variable_value_labels={"y": dict(enumerate(texts, 1))})
    fit(path, tmp_path / "m", OrdinalLogistic(), target="y", levels=levels)
    assert np.sum(evaluate(tmp_path / "m", path)["confusion"], axis=1).tolist() == [5, 10, 15]


def test_text_that_starts_as_bzip2_does(tmp_path):
    assert list(stored(write(tmp_path, "BZh9,y\n5,0\n3,1\n"), target="y").X) == ["BZh9"]


def test_first_rows_that_only_resemble_surveymonkeys(tmp_path):
    path = write(tmp_path, "y,dose\nResponse,\nNone,2\nResponse,4\n")
    assert stored(path, target="y", levels=["None", "Response"]).summary.n_rows == 3
    path = write(tmp_path, "Respondent ID,a,y\n,5,0\n,3,1\n")
    assert stored(path, target="y", features=["a"]).labels == [0, 1]


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("1970/01/02 12:00:00 PM GMT+5:30", 6.5),
        ("1970/01/02 12:00:00 PM GMT-8", 20),
        ("1970-01-02 12:00 UTC+01:00", 11),
        ("1970-01-02 12:00:00 GMT", 12),
        ("1970/01/02 12:00:00 AM EST", 5),
        ("1970-01-02 12:00:00 CEST", 10),
        ("Fri, 02 Jan 1970 12:00:00 +0530", 6.5),
        ("Fri Jan 02 1970 12:00:00 GMT+0530 (India Standard Time)", 6.5),
        ("1970-01-02T12:00:00+01:00[Europe/Paris]", 11),
    ],
)
def test_time_zones(tmp_path, text, hours):
    assert one_column(tmp_path, [text] * 2).X["x"][0] == pytest.approx(1 + hours / 24)


@pytest.mark.parametrize("zone", ["IST", "Asia/Kolkata"])
def test_a_zone_without_a_known_offset(tmp_path, zone):
    with pytest.warns(ElorWarning, match=f"{zone}' names a time zone.*taken as UTC"):
        assert one_column(tmp_path, [f"1970/01/02 12:00:00 PM {zone}"] * 2).X["x"][0] == 1.5


@pytest.mark.parametrize("name", ["userId", "ID", "school_id", "Respondent ID", "CASEID"])
def test_an_id_used_as_a_number(tmp_path, name):
    path = write(tmp_path, f"{name},paid,COVID,has_id,y\n7,1,0,1,0\n3,2,1,0,1\n9,3,1,0,1\n")
    with pytest.warns(ElorWarning, match=f"'{name}' looks like an id.*--categorical.*--drop"):
        stored(path, target="y")
    for option in ({"categorical": [name]}, {"drop": [name]}, {"group": name}):
        assert name not in stored(path, target="y", **option).X


@pytest.mark.parametrize("kind", ["sav", "dta"])
@pytest.mark.parametrize("middle", ["..", "", " "])
def test_codes_that_share_a_label_stay_apart(tmp_path, kind, middle):
    codes, path = np.tile([3, 1, 7, 2, 6, 4, 5], 2), tmp_path / f"t.{kind}"
    labels = {1: "Disagree", **dict.fromkeys(range(2, 7), middle), 7: "Agree"}
    getattr(pyreadstat, f"write_{kind}")(
        pd.DataFrame({"x": codes[::-1], "y": codes}),
        path,
        variable_value_labels={"x": labels, "y": labels},
    )
    result = stored(path, target="y")
    inner = [f"{code}: .." if middle == ".." else str(code) for code in range(2, 7)]
    assert list(result.summary.level_counts) == ["Disagree", *inner, "Agree"]
    assert (result.arrays["y"] + 1).tolist() == codes.tolist()
    np.testing.assert_array_equal(result.X, pd.get_dummies(codes[::-1], drop_first=True))
    with pytest.warns(ElorWarning):  # So few rows are separated.
        model = fit(path, tmp_path / "m", OrdinalLogistic(C=1), target="y")
    assert np.sum(evaluate(model, path)["confusion"], axis=1).tolist() == [2] * 7
    if middle == "..":
        merged = stored(path, target="y", levels=["Disagree", "..", "Agree"])
        assert list(merged.summary.level_counts.values()) == [2, 10, 2]


WRITERS = {
    "t.sav": pyreadstat.write_sav,
    "t.dta": pyreadstat.write_dta,
    "t.xpt": pyreadstat.write_xport,
    "t.sas7bdat": pyreadstat.write_sas7bdat,
    "t.por": pyreadstat.write_por,
}


@pytest.mark.parametrize("name", ["t.xpt", "t.sas7bdat", "t.por"])
def test_sas_and_portable_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr("elor_dask.tables.ingestion.scratch.BATCH_CELLS", 21)
    frame = pd.DataFrame({"AGE": [np.nan, *AGES[1:]], "AREA": list("NS") * 15, "Y": RATINGS})
    WRITERS[name](frame, tmp_path / name)
    result = stored(tmp_path / name, target="y")
    np.testing.assert_array_equal(result.X["AGE"], frame["AGE"])
    assert (result.X["AREA=S"].tolist(), result.labels) == ([0, 1] * 15, RATINGS)


@pytest.mark.parametrize("name", ["t.sav", "t.dta", "t.xpt", "t.sas7bdat"])
@pytest.mark.parametrize(("word", "encoding"), [("север", "cp1251"), ("Genève", "latin-1")])
def test_the_encoding_of_statistics_files(tmp_path, name, word, encoding):
    path, blank = tmp_path / name, "Q" * len(word)
    WRITERS[name](pd.DataFrame({"x": ["A", blank], "y": [0, 1]}), path)
    path.write_bytes(path.read_bytes().replace(blank.encode(), word.encode(encoding)))
    assert list(stored(path, target="y", encoding=encoding).X) == [f"x={word}"]
    with pytest.raises(ElorError, match="--encoding"):
        stored(path, target="y")
