"""However the rows come in, a formula gives the model that it gives on a pandas frame."""

import tarfile
from functools import cache
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from elor_dask import ElorError, OrdinalLogistic, evaluate, fit, ingest, load, predict
from tests.cluster.support import slow
from tests.formulas.survey import survey, with_holes
from tests.helpers import elor, plain_store

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
FRAME = with_holes(survey(600))
NUMBERS = FRAME[["a", "b", "k"]].set_axis(["x0", "x1", "x2"], axis=1)
on_tables = pytest.mark.parametrize(
    "formula",
    ["a * g + log(b) + C(k) + flag + weekday(t)", "s(a) + te(b, g) + flag + s(hour(t))", "auto"],
)
on_numbers = pytest.mark.parametrize(
    "formula", ["x0 * C(x2)", "s(x0) + x1", pytest.param("auto", marks=slow)]
)


@cache
def expected(formula, numbers=False, missing="impute"):
    X = NUMBERS if numbers else FRAME.drop(columns="y")
    return OrdinalLogistic(formula=formula, missing=missing).fit(X, FRAME.y).predict_proba(X)


def assert_same(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def predicted(model, data, folder):
    predict(model, data, folder / "p.zarr", overwrite=True)
    return zarr.open_array(folder / "p.zarr/proba")[:]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    FRAME.to_csv(folder / "d.csv", index=False)
    FRAME.to_parquet(folder / "d.parquet")
    (folder / "parts").mkdir()
    for part in range(3):
        FRAME[200 * part : 200 * part + 200].to_parquet(folder / f"parts/{part}.parquet")
    ingest(folder / "d.csv", folder / "d.zarr", target="y")
    return folder


@on_tables
def test_polars(formula):
    frame = pytest.importorskip("polars").from_pandas(FRAME)
    model = OrdinalLogistic(formula=f"y ~ {formula}").fit(frame)
    assert_same(model.predict_proba(frame), expected(formula))


@on_tables
def test_a_dask_frame(formula, files):
    frame = dd.read_parquet(files / "parts")
    model = OrdinalLogistic(formula=f"y ~ {formula}").fit(frame)
    assert_same(model.predict_proba(frame).compute(), expected(formula))


@on_tables
@pytest.mark.parametrize("name", ["d.csv", pytest.param("d.parquet", marks=slow)])
def test_the_command_on_a_table(formula, name, files, tmp_path):
    elor("fit", files / name, tmp_path / "m.zarr", "--single", "--formula", f"y ~ {formula}")
    elor("predict", tmp_path / "m.zarr", files / name, tmp_path / "p.csv")
    assert_same(pd.read_csv(tmp_path / "p.csv").filter(like="proba"), expected(formula))
    assert_same(load(tmp_path / "m.zarr").predict_proba(FRAME), expected(formula))


@on_tables
def test_an_ingested_store_of_dummies(formula, files, tmp_path):
    model = fit(files / "d.zarr", tmp_path / "m.zarr", OrdinalLogistic(formula=formula))
    assert_same(model.predict_proba(FRAME), expected(formula))
    assert_same(predicted(tmp_path / "m.zarr", files / "d.zarr", tmp_path), expected(formula))
    log_loss = -np.log(expected(formula)[FRAME.index, FRAME.y]).mean()
    assert evaluate(model, files / "d.zarr")["log_loss"] == pytest.approx(log_loss, abs=1e-5)


def test_a_store_with_other_categories_is_matched_by_label(tmp_path):
    model = OrdinalLogistic(formula="y ~ s(a) + g * b + s(h)").fit(FRAME)
    other = FRAME.assign(g=FRAME.g.replace({"p": "z"}), a=FRAME.a.fillna(0))
    other[other.columns[::-1]].to_csv(tmp_path / "other.csv", index=False)
    ingest(tmp_path / "other.csv", tmp_path / "other.zarr", target="y", reference={"h": "v"})
    assert_same(predicted(model, tmp_path / "other.zarr", tmp_path), model.predict_proba(other))


@pytest.mark.parametrize("way", ["frame", "table", "store"])
def test_only_the_formulas_columns_decide_which_rows_are_dropped(way, files, tmp_path):
    estimator = OrdinalLogistic(formula="y ~ a + h", missing="drop")
    if way == "frame":
        model = estimator.fit(FRAME)
    else:
        if way == "store":
            ingest(files / "d.csv", tmp_path / "d.zarr", target="y", missing="drop")
        data = tmp_path / "d.zarr" if way == "store" else files / "d.csv"
        model = fit(data, tmp_path / "m.zarr", estimator)
    complete = FRAME.dropna(subset="a")
    assert_same(model.coef_, OrdinalLogistic().fit(complete[["a", "h"]], complete.y).coef_)


@pytest.mark.parametrize(
    ("formula", "cap", "n_categories"),
    [("s(g)", None, 300), ("auto", None, 300), ("s(g)", 20, 20), ("g", None, 250)],
)
def test_a_shrunken_factor_is_pooled_only_on_request(formula, cap, n_categories, tmp_path):
    frame = survey(900)[["y"]].assign(g=[f"g{row % 300}" for row in range(900)])
    frame.to_csv(tmp_path / "d.csv", index=False)
    estimator = OrdinalLogistic(formula=f"y ~ {formula}", max_categories=cap)
    for model in (fit(tmp_path / "d.csv", tmp_path / "m.zarr", estimator), estimator.fit(frame)):
        assert len(model.term_effects("g")) == n_categories


def test_a_dataset_that_a_release_wrote(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    estimator = OrdinalLogistic(formula="rating ~ s(age) + region")
    model = fit(tmp_path / "data.zarr", tmp_path / "m.zarr", estimator, holdout=0)
    table = pd.read_csv(tmp_path / "table.csv")
    estimator.set_params(levels=model.levels_, weight_type=model._model.settings.weight_type)
    wanted = estimator.fit(table, sample_weight=table.weight).predict_level_proba(table)
    assert_same(predicted(model, tmp_path / "data.zarr", tmp_path), wanted)


@on_numbers
@pytest.mark.parametrize("kind", ["numpy", "dask", "zarr", "xarray"])
def test_arrays_with_nan(formula, kind):
    X = {
        "numpy": np.asarray,
        "dask": lambda X: da.from_array(X, (250, 2)),
        "zarr": lambda X: zarr.array(X, chunks=(250, 2)),
        "xarray": lambda X: xarray.DataArray(X, dims=("row", "v"), coords={"v": list(NUMBERS)}),
    }[kind](NUMBERS.to_numpy())
    model = OrdinalLogistic(formula=formula).fit(X, FRAME.y.to_numpy())
    assert model.n_features_in_ == 3
    assert_same(model.predict_proba(X), expected(formula, True))
    assert_same(model.predict_proba(NUMBERS), expected(formula, True))


@on_numbers
@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_somebody_elses_store(formula, missing, tmp_path):
    store = plain_store(tmp_path / "d.zarr", X=NUMBERS, y=FRAME.y)
    model = fit(store, tmp_path / "m.zarr", OrdinalLogistic(formula=formula, missing=missing))
    assert_same(predicted(tmp_path / "m.zarr", store, tmp_path), expected(formula, True, missing))
    assert_same(model.predict_proba(NUMBERS.to_numpy()), expected(formula, True, missing))


def test_an_array_keeps_its_width_though_the_formula_reads_part_of_it():
    X = NUMBERS.to_numpy()
    model = OrdinalLogistic(formula="x2 + x1", missing="drop").fit(X, FRAME.y)  # x0 has NaN
    assert_same(model.coef_, OrdinalLogistic().fit(X[:, [2, 1]], FRAME.y).coef_)
    with pytest.raises(ElorError, match="2 features, but the model was fitted on 3"):
        model.predict(X[:, [2, 1]])


def test_nan_in_an_array_is_refused_on_request():
    with pytest.raises(ElorError, match="NaN in column 'x0'"):
        OrdinalLogistic(formula="x0", missing="error").fit(NUMBERS.to_numpy(), FRAME.y)


def test_an_array_is_never_taken_for_the_codes_of_categories():
    model = OrdinalLogistic(formula="y ~ b + C(k) + h").fit(FRAME)
    with pytest.raises(ElorError, match="DataFrame"):
        model.predict(np.ones((2, 3)))
