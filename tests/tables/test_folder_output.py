"""Predictions as a folder of Parquet files, as four other libraries read it."""

import shutil
import warnings
from functools import partial
from uuid import uuid4

import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray

from elor_dask import ElorError, ElorWarning, OrdinalLogistic, fit, ingest, predict
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.tables import folder_output, partitions
from tests.cluster.support import At, contents, names_in
from tests.helpers import elor, refusal
from tests.tables.helpers import LEVELS, RATING, survey

PROBA = [f"proba_{level}" for level in LEVELS]
NEW = survey(70, seed=1).assign(id=[f"{i:03}" for i in range(69)] + ["NA"])
READERS = {
    "pandas": pd.read_parquet,
    "pyarrow": lambda path: pa.dataset.dataset(path, partitioning="hive").to_table().to_pandas(),
    "polars": lambda path: pl.read_parquet(path).to_pandas(),
    "dask": lambda path: dd.read_parquet(path).compute(),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    survey(400).to_csv(folder / "t.csv", index=False)
    return fit(folder / "t.csv", folder / "model.zarr", OrdinalLogistic(), **RATING)


@pytest.fixture
def table(tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "new.csv"


def cells(column):
    return [None if pd.isna(value) else value for value in column.astype(object)]


def assert_answers(found, model, frame=NEW):
    found = found.sort_values("row")
    assert found["row"].tolist() == list(range(len(frame)))
    np.testing.assert_allclose(found[PROBA], model.predict_level_proba(frame), rtol=1e-6)
    assert cells(found["predicted"]) == model.predict(frame).tolist()
    return found


class Stages(Listener):
    def __init__(self):
        self.tasks = {}

    def started(self, stage, n_tasks, n_rows):
        self.tasks[stage] = n_tasks


def stopping(n_tasks):
    """A job that is interrupted when it has written that many stretches of rows."""

    class Stop(Listener):
        left = None

        def started(self, stage, *_):
            self.left = n_tasks if stage == "predict" else None

        def advanced(self):
            if self.left is not None:
                self.left -= 1
                if not self.left:
                    raise KeyboardInterrupt

    return Job(Stop())


def test_every_reader_gets_the_rows_in_order(model, tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr(folder_output, "_ENOUGH_TASKS", 3)
    frame = pd.concat([NEW, NEW], ignore_index=True)
    frame = frame.assign(row=frame.index[::-1], note=['"a",\nb' * 9, None] * 70)
    frame.to_csv(tmp_path / "new.csv", index=False)
    out = tmp_path / "out.parquet"
    counts = predict(model, tmp_path / "new.csv", out, folder=True, keep=["id", "row", "note"])
    assert len(list(out.glob("*.parquet"))) == 4  # of two blocks each
    for read in READERS.values():
        found = read(out)
        assert list(found) == ["row", "id", "input_row", "note", "predicted", *PROBA]
        assert found["row"].is_monotonic_increasing
        assert_answers(found, model, frame)
        assert cells(found["id"]) == cells(frame["id"])
        assert cells(found["note"]) == cells(frame["note"])
        assert cells(found["input_row"]) == cells(frame["row"].astype(str))
    assert counts == {level: (found["predicted"] == level).sum() for level in LEVELS}
    assert names_in(tmp_path) == ["new.csv", "out.parquet"]


def test_files_of_different_types_give_one_schema(model, tmp_path):
    (data := tmp_path / "data").mkdir()
    one, other = NEW[:30], NEW[30:]
    first = one.assign(n=range(30), code=1, late=None, tags=[[1, 2]] * 30, month=9)
    pq.write_table(pa.Table.from_pandas(first), data / "a.parquet")
    second = other.assign(n=range(40), code="x", late=2.5, tags=[[3]] * 40, month=10)
    pq.write_table(pa.Table.from_pandas(second), data / "b.parquet")
    out, keep = tmp_path / "out", ["n", "code", "late", "tags", "joined"]
    predict(model, data, out, keep=keep, partition_by=["month", "predicted"])
    (schema,) = {pq.read_schema(file) for file in out.rglob("*.parquet")}
    assert schema.types[1:4] == [pa.int64(), pa.string(), pa.float64()]
    assert names_in(out) == ["_SUCCESS", "month=10", "month=9"]
    expected = pd.concat([first.assign(code="1"), second])
    for name, read in READERS.items():
        found = assert_answers(read(out), model)
        for column in ("n", "code", "late", "joined", "month"):
            assert cells(found[column]) == cells(expected[column]), (name, column)
    assert pl.read_parquet(out).sort("row")["tags"].to_list() == expected["tags"].tolist()


TEXT = ["a/b", "../../up", "..", ".", "a=b", "50%", "%2F", " x ", "Zü", "*[a]?", "a\nb", "_x"]
TEXT += ["a\\b", "s3://b::c", "NA", "(missing)", "18-24", "2024-01", "7"]
GUESSED = [None, "", "007", "1.10", "1.1", "0x10", "1e3", "TRUE", "01/02/2024", "9" * 25, "-0"]
GUESSED += ["__HIVE_DEFAULT_PARTITION__", "é" * 300, "\u0661", "nan", "10:00", "ZÜ", "+7"]


def partitioned(model, tmp_path, values, name="key"):
    frame = NEW[: len(values)].assign(**{name: values})
    frame.to_parquet(data := tmp_path / "new.parquet")
    predict(model, data, out := tmp_path / "out", partition_by=name, overwrite=True)
    assert names_in(tmp_path) == ["new.parquet", "out"]
    for reader, read in READERS.items():
        assert cells(assert_answers(read(out), model, frame)[name]) == values, reader
    return [folder for folder in names_in(out) if folder != "_SUCCESS"]


def test_text_in_the_names_of_folders_stays_text(model, tmp_path):
    folders = partitioned(model, tmp_path, TEXT)
    assert len(folders) == len(TEXT) and "key=a%2Fb" in folders


@pytest.mark.parametrize(
    ("values", "name", "folder"),
    [
        (TEXT + GUESSED, "key", "key_partition=(007)"),
        (["North", None], "key", "key_partition=North"),
        ([None, None], "key", "key_partition=(missing)"),
        ([True, False], "key", "key_partition=(true)"),
        (["a", "b"], "_my/key=", "my_key_partition=a"),
    ],
)
def test_a_column_that_folders_would_change_stays_in_the_files(
    model, tmp_path, values, name, folder
):
    with pytest.warns(ElorWarning, match=f"column '{name}' stays in the files"):
        assert folder in partitioned(model, tmp_path, values, name)


def test_no_reader_changes_the_values_of_a_partition(tmp_path):
    """Readers guess a type from all of a column's values, so try those alone and in pairs."""
    random = np.random.default_rng(0)
    pool = [*GUESSED, "7", "-3", "2024-01-31", "2024-13-45", "20240131", "2024-01", "a", "1,5"]
    pairs = [[pool[i] for i in random.choice(len(pool), 2, replace=False)] for _ in range(15)]
    for values in [*([value] for value in pool), ["7", "2024-01-31"], ["7", "007"], *pairs]:
        out, rows = tmp_path / uuid4().hex, pa.table({"row": range(len(values)), "key": values})
        with warnings.catch_warnings(action="ignore", category=ElorWarning):
            column = partitions.PartitionColumn.of("key", values, ())
        for path, part in partitions.split(rows, [column]):
            (out / path).mkdir(parents=True)
            pq.write_table(part, out / path / "part.parquet")
        for name, read in READERS.items():
            found = cells(read(out).sort_values("row")["key"])
            as_written = [x if x is None else str(x).removesuffix(" 00:00:00") for x in found]
            assert as_written == values, name


def test_columns_are_kept_from_a_store(model, tmp_path, table, small_pieces):
    ingest(table, data := tmp_path / "data.zarr", drop=["id"], **RATING)
    predict(model, data, tmp_path / "out", keep=["age", "joined"], partition_by="region")
    found = assert_answers(pd.read_parquet(tmp_path / "out"), model)
    for name in ("age", "joined", "region"):
        assert cells(found[name]) == cells(NEW[name])
    with pytest.raises(ElorError, match="does not hold the column 'id' for --keep"):
        predict(model, data, tmp_path / "other", keep=["id"], folder=True)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_coordinates_are_kept_from_an_xarray_store(tmp_path):
    X, days = NEW[["age"]].to_numpy(float), pd.date_range("2024-01-01", periods=2).repeat(35)
    coordinates = {"site": ("n", NEW["id"].to_numpy(object)), "day": ("n", days)}
    data, out = tmp_path / "data.zarr", tmp_path / "out"
    xarray.Dataset({"X": (("n", "band"), X)}, coordinates).to_zarr(data)
    fitted = OrdinalLogistic().fit(X, np.arange(70) % 3)
    predict(fitted, data, out, keep=["site"], partition_by=["day"])
    assert names_in(out) == ["_SUCCESS", "day=2024-01-01", "day=2024-01-02"]
    predict(fitted, data, tmp_path / "out.parquet", keep=["site"])
    for path in (out, tmp_path / "out.parquet"):
        assert cells(pd.read_parquet(path)["site"]) == cells(NEW["id"])


def test_too_many_partitions_are_refused_before_any_row_is_encoded(
    model, tmp_path, table, small_pieces, monkeypatch
):
    def refused(message, *names):
        with pytest.raises(ElorError, match=message):
            predict(model, table, tmp_path / "out", partition_by=names, _job=Job(run := Stages()))
        assert names_in(tmp_path) == ["new.csv"]
        return list(run.tasks)

    pd.concat([NEW] * 15).assign(id=range(1050), day=np.arange(1050) // 4).to_csv(
        table, index=False
    )
    assert refused("'id' would make over 1,000 folders", "id") == ["check partitions"]
    assert "write dataset" not in refused("over 1,000 folders", "day", "predicted")
    monkeypatch.setattr(folder_output, "_MOST_FILES", 3)
    assert refused("up to 4 small files", "region")[-1] == "find partitions"
    assert refused("a number of its own", "proba_low") == []
    assert refused(r"no column 'nowhere' \(given as --partition-by\)", "nowhere") == []


def test_an_interrupted_run_leaves_the_old_output_and_resumes(model, tmp_path, table, small_pieces):
    out = tmp_path / "out"
    run = partial(predict, model, table, out, keep=["id"], partition_by=["region"], overwrite=True)
    predict(model, table, out, folder=True)
    before = contents(out)
    with pytest.raises(KeyboardInterrupt):
        run(_job=stopping(3))
    assert contents(out) == before
    (draft,) = tmp_path.glob("out.partial-*/store")
    for read in READERS.values():
        with pytest.raises(Exception, match=r"(?i)parquet"):
            read(draft)
    with pytest.raises(ElorError, match=r"since its checkpoint: keep\."):
        run(keep=[], resume=True)

    stretches = sorted({file.name for file in draft.glob("*/rows-*")})
    damaged, lost, whole = (next(draft.glob(f"*/{name}")) for name in stretches)
    content = bytearray(damaged.read_bytes())
    content[30] ^= 1
    damaged.write_bytes(content)
    lost.rename(f"{lost}.0123.partial")
    shutil.copy(whole, whole.with_name(f"rows-00-68{whole.name[10:]}"))  # from other blocks
    counts = run(resume=True, _job=Job(stages := Stages()))
    assert stages.tasks["predict"] == 3
    assert cells(assert_answers(pd.read_parquet(out), model)["id"]) == cells(NEW["id"])
    assert names_in(tmp_path) == ["new.csv", "out"]

    assert run(resume=True, overwrite=False, _job=Job(stages := Stages())) == counts
    assert list(stages.tasks) == ["check finished files"]
    with pytest.raises(ElorError, match=r"it is finished, and this has changed since: keep\."):
        run(keep=[], resume=True, overwrite=False)
    next(out.glob("*/rows-*")).unlink()
    assert run(resume=True) == counts
    assert_answers(pd.read_parquet(out), model)


def test_data_that_change_meanwhile_give_no_folder(model, tmp_path, table):
    edit = At("predict", lambda: NEW[::-1].to_csv(table, index=False))
    with pytest.raises(ElorError, match="changed while it was being read"):
        predict(model, table, tmp_path / "out", keep=["id"], folder=True, _job=Job(edit))
    assert names_in(tmp_path) == ["new.csv"]


def test_only_a_folder_of_ours_is_replaced(model, tmp_path, table):
    predict(model, table, ours := tmp_path / "ours", partition_by=["region"])
    predict(model, table, other := tmp_path / "other", folder=True)
    NEW.to_parquet(spark := tmp_path / "spark", partition_cols=["member"])
    (spark / "_SUCCESS").touch()
    (added := shutil.copytree(ours, tmp_path / "added")).joinpath("region=South/a.txt").touch()
    merged = shutil.copytree(other, shutil.copytree(ours, tmp_path / "merged"), dirs_exist_ok=True)
    days = shutil.copytree(other, tmp_path / "days/day=1").parent
    predict(model, table, file := tmp_path / "file.parquet")
    predict(model, table, store := tmp_path / "store")
    before = contents(tmp_path)
    for out in (spark, merged, days, file, store, ours / "region=South"):
        with pytest.raises(ElorError, match="never replaced"):
            predict(model, table, out, folder=True, overwrite=True)
    for data, out, message in [
        (table, added, "also holds 'region=South/a.txt'"),
        (table, tmp_path, "is inside the output"),
        (ours, ours, "would be one of the tables"),
        (f"{tmp_path}/oth*/*.parquet", tmp_path / "others", "would be one of the tables"),
        (table, tmp_path / "new.zarr", "named like something else"),
    ]:
        with pytest.raises(ElorError, match=message):
            predict(model, data, out, folder=True, overwrite=True)
    with pytest.raises(ElorError, match="already exists"):
        predict(model, table, ours, folder=True)
    with pytest.raises(ElorError, match="never replaced"):
        predict(model, table, ours, overwrite=True)
    assert contents(tmp_path) == before
    (ours / ".DS_Store").touch()
    predict(model, table, ours, folder=True, overwrite=True)
    assert names_in(ours) == names_in(other)


def test_an_exchange_that_fails_on_an_object_store_is_undone(model, table, monkeypatch):
    fs, home = fsspec.filesystem("memory"), f"/{uuid4().hex}"
    run = partial(predict, model, table, out := f"memory://{home}/out", overwrite=True)
    run(partition_by=["region"])
    before, copy, failed = fs.cat(fs.find(home)), type(fs).cp_file, []

    def fail_once(self, source, target, **options):
        copy(self, source, target, **options)
        if target.startswith(f"{home}/out/") and not failed:
            with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
                pd.read_parquet(out)
            failed.append(fs.exists(f"{home}/out/_SUCCESS"))
            raise ConnectionError

    monkeypatch.setattr(type(fs), "cp_file", fail_once)
    with pytest.raises(ElorError, match="Cannot reach"):
        run(folder=True, keep=["id"])
    assert failed == [False] and fs.cat(fs.find(f"{home}/out")) == before
    run(folder=True, keep=["id"], resume=True)
    assert cells(assert_answers(pd.read_parquet(out), model)["id"]) == cells(NEW["id"])
    assert len(fs.find(home)) == 2
    fs.rm(home, recursive=True)


def test_the_command(model, tmp_path, table):
    model.save(path := tmp_path / "model.zarr")
    command = "predict", path, table
    result = elor(*command, tmp_path / "a", "--keep", "id", "--partition-by", "region,predicted")
    assert "70 rows" in result.stdout
    assert cells(assert_answers(pd.read_parquet(tmp_path / "a"), model)["id"]) == cells(NEW["id"])
    elor(*command, tmp_path / "b", "--folder")
    assert_answers(pd.read_parquet(tmp_path / "b"), model)
    assert "--folder" in refusal(*command, f"{tmp_path}/c.parquet/")
    assert "--folder" in refusal(*command, tmp_path / "c", "--keep", "id")
