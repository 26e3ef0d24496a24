"""Parquet, workbooks, SPSS and Stata files, and tables made of several files."""

import gzip
import zipfile
from datetime import datetime
from decimal import Decimal

import fsspec
import fsspec.implementations.memory
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.tables.readers import parquet
from elor_dask.tables.readers.files import find_files, is_table
from elor_dask.workflows.ingest import ingest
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
    monkeypatch.setattr("elor_dask.tables.ingestion.scratch.BATCH_CELLS", 9)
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


SMALL = pd.DataFrame({"a": [5, 3, 8], "y": [0, 1, 1]})


def test_int96_timestamps_far_from_today(tmp_path):
    table = pa.table({"at": [datetime(9999, 12, 31), datetime(1, 1, 1)], "y": [0, 1]})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert stored(tmp_path / "t.parquet", target="y").X["at"].tolist() == [2_932_896, -719_162]


def test_categories_written_without_their_order(tmp_path):
    levels, path = ["low", "mid", "high"], tmp_path / "t.parquet"
    column = pd.Categorical(["mid", "high", "low"], levels, ordered=True)
    pd.DataFrame({"x": column, "y": column}).to_parquet(path, use_dictionary=False)
    with pytest.raises(ElorError, match="--levels"):
        stored(path, target="y")
    result = stored(path, target="y", levels=levels)
    assert (list(result.X), result.arrays["y"].tolist()) == (["x=low", "x=mid"], [1, 2, 0])


def test_parquet_columns_of_one_name(tmp_path):
    pq.write_table(pa.table([[5, 3], [0, 1], [2, 9]], ["a", "y", "a"]), tmp_path / "t.parquet")
    X = stored(tmp_path / "t.parquet", target="y").X
    assert X.to_dict("list") == {"a (1)": [5, 3], "a (2)": [2, 9]}


@pytest.mark.parametrize("name", ["000000_0", "p.c000", "p.parquet.gz", "p.parquet.gzip"])
def test_parquet_under_other_names(tmp_path, name):
    (folder := tmp_path / "set").mkdir()
    path = write(folder, SMALL.to_parquet(compression="gzip"), name)
    assert is_table(folder)
    for given in (folder, path):
        assert stored(given, target="y").X["a"].tolist() == [5, 3, 8]


def test_parquet_packed_whole(tmp_path):
    path = write(tmp_path, gzip.compress(SMALL.to_parquet(row_group_size=2)), "p.parquet.gz")
    assert stored(path, target="y").X["a"].tolist() == [5, 3, 8]


def test_empty_part_files(tmp_path):
    (folder := tmp_path / "set").mkdir()
    empty = {
        "0.parquet": b"",
        "1.parquet": pd.DataFrame().to_parquet(),
        "2.csv": pd.DataFrame().to_csv(),
        "3.csv.gz": gzip.compress(b""),
    }
    for name, content in empty.items():
        write(folder, content, name)
    with pytest.raises(ElorError, match=r"0\.parquet is empty"):
        stored(folder, target="y")
    SMALL.to_parquet(folder / "4.parquet")
    with pytest.warns(ElorWarning, match=r"Not read, as they are empty.*3\.csv\.gz"):
        assert stored(folder, target="y").X["a"].tolist() == [5, 3, 8]


@pytest.mark.parametrize(
    ("kind", "log", "data"),
    [
        ("Delta Lake", "_delta_log/00000000000000000000.json", "year=2024"),
        ("Iceberg", "metadata/00001-5f2c.metadata.json", "data"),
        ("Hudi", ".hoodie/hoodie.properties", "2024/01"),
        ("Paimon", "manifest/manifest-list-5f2c-0", "bucket-0"),
    ],
)
def test_a_table_format_is_not_read_as_loose_files(tmp_path, kind, log, data):
    table = tmp_path / "lake" / "table"
    parts = [table / data / "old.parquet", table / data / "new.parquet"]
    for path in (table / log, *parts):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(SMALL.to_parquet() if path in parts else b"{}")
    for given in (table, table.parent, table / data, table / data / "*.parquet", parts):
        with pytest.raises(ElorError, match=f"{kind} table.*Export the table's current rows"):
            ingest(given, tmp_path / "data.zarr", target="y")
    assert ingest(parts[1], tmp_path / "data.zarr", target="y").n_rows == 3


@pytest.mark.parametrize(
    ("url", "n_rows"),
    [
        ("zip://d.csv::a.zip", 3),
        ("zip://in/e.xlsx::a.zip", 3),
        ("zip://in/*.parquet::a.zip", 6),
        ("zip://in/::a.zip", 9),
        ("zip://*.csv::a.zip", 3),
        ("zip://::a.zip", 12),
    ],
)
def test_files_in_an_archive(tmp_path, monkeypatch, url, n_rows):
    SMALL.to_excel(tmp_path / "e.xlsx", index=False)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("d.csv", SMALL.to_csv(index=False))
        archive.write(tmp_path / "e.xlsx", "in/e.xlsx")
        for name in ("in/1.parquet", "in/2.parquet"):
            archive.writestr(name, SMALL.to_parquet())
    monkeypatch.chdir(tmp_path)
    assert is_table(url)
    assert ingest(url, "data.zarr", target="y").n_rows == n_rows
    # A worker has another working folder.
    assert find_files(url)[0][0].path.endswith(f"::{tmp_path}/a.zip")


class Hosted(fsspec.implementations.memory.MemoryFileSystem):
    """Like FTP, SFTP and HDFS, it takes its host from the URL and leaves it out of its paths."""

    protocol = "hosted"

    def __init__(self, host, **options):
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(path):
        return {"host": fsspec.utils.infer_storage_options(path)["host"]}


@pytest.mark.parametrize("rest", ["/t.csv", "/*.csv", "", "/"])
def test_a_url_keeps_its_host(tmp_path, rest):
    fsspec.register_implementation("hosted", Hosted)
    folder = f"hosted://me:secret@127.0.0.1:2121/{tmp_path.name}"
    with fsspec.open(f"{folder}/t.csv", "w") as stream:
        SMALL.to_csv(stream, index=False)
    summary = ingest(folder + rest, tmp_path / "data.zarr", target="y")
    assert summary.files == (f"hosted://127.0.0.1:2121/{tmp_path.name}/t.csv",)
    assert summary.n_rows == 3
    Hosted("").rm(folder, recursive=True)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("t.parquet", {"encoding": "cp1251"}),
        ("t.parquet", {"separator": ";"}),
        ("t.xlsx", {"quote": "none"}),
        ("t.xlsx", {"ragged": "skip"}),
        ("t.csv", {"sheet": 2}),
        ("t.por", {"encoding": "cp1251"}),
    ],
)
def test_an_option_that_a_format_has_no_use_for(tmp_path, name, option):
    SMALL.to_parquet(tmp_path / "t.parquet")
    SMALL.to_excel(tmp_path / "t.xlsx", index=False)
    SMALL.to_csv(tmp_path / "t.csv", index=False)
    pyreadstat.write_por(SMALL, tmp_path / "t.por")
    with pytest.warns(ElorWarning, match=f"--{next(iter(option))} has no effect"):
        assert stored(tmp_path / name, target="y", **option).labels == [0, 1, 1]
