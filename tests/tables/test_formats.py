"""Parquet, workbooks, SPSS and Stata files, and tables made of several files."""

from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.tables import parquet
from elor_dask.workflows.ingest import ingest
from elor_dask.workflows.table_input import is_table
from tests.tables.helpers import LEVELS, RATING, assert_is_survey, stored, survey, write

FRAME = survey()


def test_parquet_gives_the_order_of_its_levels(tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_CELLS", 100)
    frame = FRAME.assign(rating=pd.Categorical(FRAME["rating"], LEVELS, ordered=True))
    frame.set_axis(np.arange(60) ** 2).to_parquet(tmp_path / "t.parquet", row_group_size=11)
    result = stored(tmp_path / "t.parquet", target="rating")
    assert_is_survey(result, FRAME)
    assert result.arrays["level"].tolist() == LEVELS


def test_parquet_types(tmp_path):
    columns = {
        "price": pa.array([Decimal("0.10"), Decimal("19.99")]),
        "at": pa.array([0, 43_200], pa.timestamp("s", "Asia/Tokyo")),
        "on": pa.array([1, 2], pa.date32()),
        "wait": pa.array([1500, 500], pa.duration("ms")),
        "tags": pa.array([[1], [2]]),
        "y": pa.array([0.1, 0.2], pa.float32()),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    with pytest.raises(ElorError, match=r"'tags' holds list.*--drop"):
        stored(tmp_path / "t.parquet", target="y")
    result = stored(tmp_path / "t.parquet", target="y", cuts=[0.1], drop=["tags"])
    assert result.arrays["X"].tolist() == [[0.1, 0, 1, 1.5], [19.99, 0.5, 2, 0.5]]
    assert result.labels == ["<= 0.1", "> 0.1"]
    result = stored(
        tmp_path / "t.parquet",
        target="on",
        levels=["1970-01-02", "1970-01-03"],
        features=["y"],
        na=[0.1],
    )
    assert result.X["y=(missing)"].tolist() == [1, 0]


def test_a_folder_or_pattern_is_read_in_natural_order(tmp_path):
    folder = tmp_path / "parts [new]"
    folder.mkdir()
    FRAME[:20].to_parquet(folder / "part.2.parquet")
    FRAME[20:20].to_parquet(folder / "part.3.parquet")
    FRAME.iloc[20:45, ::-1].rename(columns=str.upper).to_csv(folder / "part.10.csv.gz", index=False)
    FRAME[45:].to_excel(folder / "part.11.xlsx", index=False)
    for litter in ("_SUCCESS", ".part.2.parquet.crc", "~$part.11.xlsx"):
        write(folder, "x", litter)
    assert_is_survey(stored(folder, **RATING), FRAME)
    write(folder, "About these files", "README.txt")
    with pytest.warns(ElorWarning, match=r"Not read.*README\.txt"):
        assert_is_survey(stored(folder, **RATING), FRAME)
    pattern = f"{tmp_path}/parts*/part.*"
    assert ingest(pattern, tmp_path / "all.zarr", **RATING).n_rows == 60
    write(tmp_path, "a,y\n1,0\n2,1\n", "all.csv")
    assert ingest(f"{tmp_path}/all.*", tmp_path / "two.zarr", target="y").n_rows == 2
    assert [is_table(x) for x in (folder, pattern, tmp_path / "all.zarr")] == [True, True, False]


def test_partition_folders_are_columns(tmp_path):
    frame = FRAME.sort_values("region", kind="stable")
    frame.to_parquet(tmp_path / "set", partition_cols=["region"], index=False)
    result = stored(tmp_path / "set", **RATING, features=list(FRAME)[:-1])
    assert_is_survey(result, frame)


def test_files_behind_a_url(tmp_path):
    fs, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    fs.pipe(f"{url}/in/t.csv", FRAME.to_csv(index=False).encode())
    summary = ingest(f"{url}/in", f"{url}/data.zarr", **RATING)
    assert summary.level_counts == FRAME["rating"].value_counts().to_dict()
    assert not [name for name in fs.find(url) if "spool" in name or "partial" in name]
    fs.rm(url, recursive=True)


def test_files_that_do_not_match(tmp_path):
    narrow, wide = (
        write(tmp_path, "a,y\n1,0\n", "1.csv"),
        write(tmp_path, "a,b,y\n2,3,1\n", "2.csv"),
    )
    with pytest.raises(ElorError, match=r"2\.csv has column.* 'b'.*--drop"):
        stored([narrow, wide], target="y")
    with pytest.raises(ElorError, match=r"1\.csv has no column 'b'"):
        stored([wide, narrow], target="y")
    assert stored([narrow, wide], target="y", drop=["b"]).X["a"].tolist() == [1, 2]
    with pytest.raises(ElorError, match="given twice"):
        stored([narrow, narrow], target="y")
    with pytest.raises(ElorError, match=r"no file .*3\.csv"):
        stored([narrow, tmp_path / "3.csv"], target="y")


def test_the_sheet_and_header_of_a_workbook_are_found(tmp_path):
    path = tmp_path / "book.xlsx"
    mixed = FRAME.assign(score=FRAME["score"].astype(object).fillna("n/a"))
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["See the next sheet"]}).to_excel(book, sheet_name="Read me")
        mixed.to_excel(book, sheet_name="2024", index=False, startrow=2, startcol=1)
        book.sheets["2024"]["A1"] = "Survey"
    assert_is_survey(stored(path, **RATING), FRAME)
    with pd.ExcelWriter(path, mode="a") as book:
        FRAME.assign(age=["old", *FRAME["age"][1:]]).to_excel(book, sheet_name="2025", index=False)
    with pytest.raises(ElorError, match=r"sheets '2024', '2025' .*--sheet"):
        stored(path, **RATING)
    assert_is_survey(stored(path, **RATING, sheet=2024), FRAME)
    with pytest.raises(ElorError, match="sheet '2025', row 2, column 'age': 'old'"):
        stored(path, **RATING, sheet=3)
    assert stored(path, **RATING, sheet=3, skip_lines=[2]).summary.n_rows == 59


@pytest.mark.parametrize("name", ["t.xlsx", "t.sav", "t.dta"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    with pytest.raises(ElorError, match="cannot be read"):
        stored(write(tmp_path, "a,y\n1,0\n", name), target="y")


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    refused = 9 if request.param == "sav" else "a"
    frame = pd.DataFrame(
        {
            "age": [30, 99, 50, 60, 70, 80],
            "sex": [2, 1, 2, refused, 1, 2],
            "y": [3, 1, 2, 1, refused, 8],
        }
    )
    labels = {
        "age": {99: "Not stated"},
        "sex": {1: "male", 2: "female", refused: "Refused"},
        "y": {1: "poor", 2: "fair", 3: "good", 8: "Don't know", refused: "Refused"},
    }
    declared = {"sex": [refused], "y": [refused]}
    path = tmp_path / f"t.{request.param}"
    if request.param == "sav":
        pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=declared)
    else:
        pyreadstat.write_dta(
            frame, path, variable_value_labels=labels, missing_user_values=declared
        )
    return path


def test_value_labels_and_declared_missing_values(labelled, monkeypatch):
    monkeypatch.setattr("elor_dask.tables.spool.BATCH_CELLS", 9)
    result = stored(labelled, target="y", na=["Don't know", "Not stated"])
    assert result.arrays["level"].tolist() == ["poor", "fair", "good"]
    assert result.labels == ["good", "poor", "fair", "poor", None, None]
    assert result.X.fillna(-1).to_dict("list") == {
        "age": [30, -1, 50, 60, 70, 80],
        "age=(missing)": [0, 1, 0, 0, 0, 0],
        "sex=female": [1, 0, 1, 0, 0, 1],
        "sex=(missing)": [0, 0, 0, 1, 0, 0],
    }
    assert "99 is 'Not stated'" in result.summary.notes[0]


def test_a_labelled_target_can_be_given_by_its_codes(labelled):
    result = stored(labelled, target="y", levels=[1, 2, 3], na=["y=8"])
    assert result.labels == [3, 1, 2, 1, None, None]
