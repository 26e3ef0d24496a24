"""Ranges and reasons in each kind of output, against the estimator's own methods."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray

from elor_dask import ELOR, ElorError, OrdinalLogistic, OrdinalSVM, load, predict
from elor_dask.execution.jobs import Job
from tests.cluster.support import At, names_in
from tests.helpers import elor, refusal
from tests.tables.helpers import LEVELS, survey

ENDS, TERMS = ["predicted_low", "predicted_high"], ["reason_1", "reason_2", "reason_3"]
VALUES = [f"{name}_value" for name in TERMS]


def rows(n_rows, seed):
    frame = survey(n_rows, seed).rename(columns={"age": "=age"})
    return frame.drop(columns="rating"), frame["rating"]


NEW = rows(50, 2)[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.zarr"
    ELOR(levels=LEVELS, fusion="product").fit(*rows(400, 0)).calibrate(*rows(200, 1)).save(path)
    return path


@pytest.fixture
def table(tmp_path):
    NEW.to_parquet(tmp_path / "new.parquet")
    return tmp_path / "new.parquet"


def from_store(path):
    store = xarray.open_zarr(path, consolidated=False).load()
    assert store.attrs["elor"]["coverage"] == 0.8
    ends = store.level.values[store.range_index.sel(end=["low", "high"])]
    terms = store.term.values[store.reason_index]
    parts = zip((ends, terms, store.reason_value.values), (ENDS, TERMS, VALUES), strict=True)
    return pd.concat(
        [pd.DataFrame(values.tolist(), columns=names) for values, names in parts], axis=1
    )


@pytest.mark.parametrize(
    ("name", "options", "read"),
    [
        ("out.zarr", ["--members"], from_store),
        ("out.csv", [], lambda path: pd.read_csv(path, keep_default_na=False)),
        ("out.parquet", [], pd.read_parquet),
        (
            "out",
            ["--partition-by", "predicted_low"],
            lambda p: pd.read_parquet(p).sort_values("row"),
        ),
    ],
)
def test_each_output_has_the_range_and_the_strongest_reasons(
    model, table, tmp_path, small_pieces, name, options, read
):
    command = "predict", model, table, tmp_path / name, "--overwrite", *options
    elor(*command, "--coverage", 0.8, "--explain", 3)
    found, fitted = read(tmp_path / name), load(model)
    assert found[ENDS].to_numpy().tolist() == fitted.predict_interval(NEW, 0.8).tolist()
    parts = fitted.explain(NEW).drop(columns="(baseline)")
    strongest = [row[row.abs().nlargest(3).index] for _, row in parts.iterrows()]
    np.testing.assert_allclose(found[VALUES], strongest, rtol=1e-6)
    shown = {"=age": "'=age"} if name == "out.csv" else {}
    assert "=age" in strongest[0]
    expected = [[shown.get(term, term) for term in own.index] for own in strongest]
    assert found[TERMS].to_numpy().tolist() == expected
    elor(*command[:5], *(["--folder"] if name == "out" else []))  # it is still known to be ours


def test_a_table_that_somebody_added_to_is_not_replaced(model, table, tmp_path):
    predict(model, table, out := tmp_path / "out.parquet", explain=99)
    ours = pd.read_parquet(out)
    assert ours.columns[-1] == f"reason_{NEW.shape[1]}_value"
    for theirs in (ours.assign(reason_7="late"), ours.iloc[:, :5].assign(predicted_high=1)):
        theirs.to_parquet(out)
        with pytest.raises(ElorError, match="never replaced"):
            predict(model, table, out, overwrite=True)


def test_what_a_model_cannot_give_is_refused_before_any_work(model, table, tmp_path):
    job = Job(At("read table", lambda: pytest.fail("The table was read.")))
    plain = OrdinalLogistic(levels=LEVELS).fit(*rows(100, 0))
    kernel = OrdinalSVM(kernel="rbf", n_components=5, levels=LEVELS).fit(*rows(100, 0))
    for fitted, options, message in [
        (plain, {"coverage": 0.9}, "not calibrated"),
        (model, {"coverage": 90}, "coverage must be a share"),
        (model, {"coverage": 0.999}, "needs 999 calibration rows"),
        (model, {"explain": 0}, "explain must be a number of reasons"),
        (model, {"explain": True}, "explain must be a number of reasons"),
        (kernel, {"explain": 3}, "not a sum of terms"),
        (model, {"members": True}, "Name a zarr store"),
    ]:
        with pytest.raises(ElorError, match=message):
            predict(fitted, table, tmp_path / "out", folder=True, _job=job, **options)
    assert names_in(tmp_path) == ["new.parquet"]
    predict(model, table, out := tmp_path / "out.zarr", coverage=0.8)
    assert "since: coverage." in refusal(
        "predict", model, table, out, "--resume", "--coverage", 0.9
    )


@pytest.mark.parametrize(
    ("cells", "out", "option", "message"),
    [
        (pa.array([[1]] * 50), "out.csv", "keep", "Write a .parquet file"),
        (pa.array(pd.Series(pd.Period("2024-01"), range(50))), "out.csv", "keep", "a .parquet"),
        (pa.array([60] * 50, pa.duration("s")), "out", "partition_by", "cannot name a folder"),
        (pa.array([b"\xff"] * 50), "out", "partition_by", "cannot name a folder"),
    ],
    ids=["list", "period", "duration", "bytes"],
)
def test_a_column_that_the_output_cannot_hold_is_refused_before_any_work(
    model, tmp_path, cells, out, option, message
):
    pq.write_table(pa.table(NEW).append_column("odd", cells), data := tmp_path / "new.parquet")
    job = Job(At("read table", lambda: pytest.fail("The table was read.")))
    with pytest.raises(ElorError, match=message):
        predict(model, data, tmp_path / out, _job=job, **{option: ["odd"]})
    assert names_in(tmp_path) == ["new.parquet"]


def test_bytes_in_a_csv_file_stay_text(model, tmp_path):
    kinds = {"large": pa.large_binary(), "fixed": pa.binary(3)}
    columns = {name: pa.array([b"=A1"] * 50, kind) for name, kind in kinds.items()}
    pq.write_table(pa.table(dict(NEW) | columns), data := tmp_path / "new.parquet")
    predict(model, data, tmp_path / "out.csv", keep=list(kinds))
    assert set(pd.read_csv(tmp_path / "out.csv")[list(kinds)].to_numpy().ravel()) == {"'=A1"}
