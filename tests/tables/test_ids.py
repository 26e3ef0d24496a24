"""Columns of ids: none is merged, pooled or lost, whichever way the rows come in."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

from elor_dask import ElorError, ElorWarning, OrdinalLogistic, evaluate, fit, ingest, predict
from elor_dask.tables import counts
from elor_dask.tables.frame_training import learn_and_encode
from elor_dask.tables.frames import encode_frame
from elor_dask.tables.options import EncodingOptions

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
AS_IDS = EncodingOptions(coded=True, shrunken=["g"], ids=["g"])


def ratings(n_users=300, n_rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    user, x = rng.integers(n_users, size=n_rows), rng.normal(size=n_rows)
    score = x + np.sin(user) + rng.logistic(size=n_rows)
    names = pd.Series([f"{'uU'[i % 2]}{i // 2}" for i in user]).mask(rng.random(n_rows) < 0.02)
    return pd.DataFrame({"g": names, "x": x, "y": np.digitize(score, [-1, 1])})


def predicted(model, data, folder):
    predict(model, data, folder / "p.zarr", overwrite=True)
    return zarr.open_array(folder / "p.zarr/proba")[:]


def assert_same(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "ids",
    [
        ["7", "07", "007", "10"],
        ["AB", "Ab", "ab", "ab."],
        [2**62, 2**62 + 1, 2**62 + 2, 2**62 + 3],
        [2.0, 2.5, 3.0, 4.0],
        ["false", "true"],
    ],
)
def test_ids_that_look_alike_stay_apart(ids, lazy):
    frame = pd.DataFrame({"g": ids[::-1] * 2})
    X, encoding = learn_and_encode(dd.from_pandas(frame, 3) if lazy else frame, AS_IDS)
    labels = np.asarray(encoding.variables[0].labels)[np.asarray(X)[:, 0].astype(int)]
    assert labels.tolist() == [str(label).removesuffix(".0") for label in frame.g]


def test_an_id_is_found_whatever_type_an_export_gave_it():
    _, encoding = learn_and_encode(pd.DataFrame({"g": [10, 9, 100]}), AS_IDS)
    for cells in ([9.0, 100.0, None], ["9.0", " 100", None], pd.Categorical([9, 100, None])):
        X = encode_frame(pd.DataFrame({"g": cells}), encoding)
        np.testing.assert_array_equal(X[:, 0], [0, 2, np.nan])


@pytest.mark.parametrize("cells", [np.float32([1, 2**24]), np.float64([np.nan, 2**53])])
def test_ids_that_may_have_been_rounded_are_refused(cells):
    with pytest.raises(ElorError, match="different ids may have become one"):
        learn_and_encode(pd.DataFrame({"g": cells}), AS_IDS)


def test_more_ids_than_categories_may_be(monkeypatch):
    frame = pd.DataFrame({"g": np.random.default_rng(0).permutation(120_000) // 2})
    X, encoding = learn_and_encode(dd.from_pandas(frame, 5), AS_IDS)
    np.testing.assert_array_equal(X[:, 0], frame.g)
    assert pickle.loads(pickle.dumps(encoding)) == encoding
    monkeypatch.setattr(counts, "MAX_IDS", 59_999)
    with pytest.raises(ElorError, match="past the limit for ids"):
        learn_and_encode(frame, AS_IDS)


def test_new_ids_draw_one_warning():
    _, encoding = learn_and_encode(pd.DataFrame({"g": ["a", "b"]}), AS_IDS)
    with pytest.warns(ElorWarning, match="ids not seen in training in 3 row.*'A', 'c'") as caught:
        X = encode_frame(pd.DataFrame({"g": ["c", "b", "A", "c"]}), encoding)
    np.testing.assert_array_equal(X[:, 0], [np.nan, 1, np.nan, np.nan])
    assert len(caught) == 1


def test_auto_keeps_text_ids_only_if_they_repeat():
    rows = np.arange(12_000)
    frame = pd.DataFrame({"g": [f"c{i // 3}" for i in rows], "h": [f"r{i}" for i in rows]})
    with pytest.warns(ElorWarning, match="'h'.*like an id"):
        _, encoding = learn_and_encode(frame, EncodingOptions(coded=True, shrunken=["g", "h"]))
    assert [(v.name, len(v.labels)) for v in encoding.variables] == [("g", 4000)]


def test_counting_stops_for_texts_that_do_not_repeat_unless_they_are_named(monkeypatch):
    monkeypatch.setattr(counts, "_ENOUGH_TO_JUDGE", 50_000)
    waves = pd.DataFrame({"g": [f"c{i}" for i in range(51_000)] * 2, "x": 1.5})
    frame = dd.from_pandas(waves, 2)
    with pytest.warns(ElorWarning, match="'g'.*like an id.*astype"):
        learn_and_encode(frame, EncodingOptions(coded=True, shrunken=["g"]))
    assert len(learn_and_encode(frame, AS_IDS)[1].variables[0].labels) == 51_000


@pytest.mark.parametrize("holdout", [0.0, 0.2])
def test_a_store_gives_the_tables_own_model(holdout, tmp_path):
    frame, table, store = ratings(), tmp_path / "d.csv", tmp_path / "d.zarr"
    frame.to_csv(table, index=False)
    ingest(table, store, target="y", holdout=holdout)
    estimator = OrdinalLogistic(formula="y ~ x + re(g)")
    own = fit(table, tmp_path / "a.zarr", estimator, holdout=holdout, seed=0)
    model = fit(store, tmp_path / "b.zarr", estimator)
    assert_same(predicted(tmp_path / "b.zarr", store, tmp_path), own.predict_proba(frame))
    assert_same(predicted(model, table, tmp_path), own.predict_proba(frame))
    assert evaluate(model, store)["rps"] == pytest.approx(evaluate(own, table)["rps"], abs=1e-6)


def test_codes_lie_beside_an_x_of_format_1(tmp_path):
    (frame := ratings()).to_csv(tmp_path / "d.csv", index=False)
    summary = ingest(tmp_path / "d.csv", tmp_path / "d.zarr", target="y", match_case=True)
    data = xarray.open_zarr(tmp_path / "d.zarr", consolidated=False)
    header = data.attrs["elor"]
    assert (header["format_version"], header["encoding"]["version"]) == (1, 1)
    assert data.X.shape[1] == 251  # 249 dummies, (missing) and x
    labels = np.array([*data.code_label.values, "none"])
    codes = data.code.sel(coded_column="g").values.astype(int)
    assert labels[codes].tolist() == frame.g.fillna("none").tolist()
    assert f"all {frame.g.nunique()} held as codes" in summary.columns[0].treatment


@pytest.mark.parametrize("formula", ["x + re(g)", None])
def test_another_store_is_matched_by_its_ids(formula, tmp_path):
    frame, other = ratings().dropna(), ratings(400, seed=1).dropna()
    frame.to_csv(tmp_path / "d.csv", index=False)
    estimator = OrdinalLogistic(formula=formula, C=1.0)
    model = fit(tmp_path / "d.csv", tmp_path / "m.zarr", estimator, target="y", match_case=True)
    other.to_parquet(tmp_path / "other.parquet", index=False)
    ingest(tmp_path / "other.parquet", tmp_path / "other.zarr", target="y")
    assert_same(predicted(model, tmp_path / "other.zarr", tmp_path), model.predict_proba(other))


def test_a_store_of_nothing_but_ids(tmp_path):
    frame = ratings(6000, 20_000).drop(columns="x").dropna()
    frame["g"] = frame.g.str.replace("U", "v")
    frame.to_csv(tmp_path / "d.csv", index=False)
    with pytest.warns(ElorWarning, match="holds their codes"):
        ingest(tmp_path / "d.csv", store := tmp_path / "d.zarr", target="y")
    with pytest.raises(ElorError, match="only ids"):
        fit(store, tmp_path / "m.zarr")
    with pytest.raises(ElorError, match="'g' as ids"):
        fit(store, tmp_path / "m.zarr", OrdinalLogistic(formula="g"))
    estimator = OrdinalLogistic(formula="y ~ re(g)")
    model = fit(store, tmp_path / "m.zarr", estimator)
    assert_same(predicted(model, store, tmp_path), estimator.fit(frame).predict_proba(frame))


def test_ids_that_a_store_holds_as_numbers(tmp_path):
    frame = ratings().assign(g=lambda frame: pd.factorize(frame.g)[0] + 2**30)
    model = OrdinalLogistic(formula="y ~ x + re(g)").fit(frame)
    other = frame.assign(g=frame.g + 5)
    other.to_csv(tmp_path / "d.csv", index=False)
    ingest(tmp_path / "d.csv", tmp_path / "d.zarr", target="y")
    assert_same(predicted(model, tmp_path / "d.zarr", tmp_path), model.predict_proba(other))


@pytest.mark.parametrize("lazy", [False, True])
def test_numbers_that_look_like_ids_are_named(lazy):
    rows = np.random.default_rng(0).permutation(200)
    suspect = {"userId": rows % 50, "customer": rows % 40, "n": np.arange(200)}
    innocent = {"sex_id": rows % 2, "item": rows % 5, "lipid": rows, "grid_id": rows / 7}
    frame = pd.DataFrame(suspect | innocent)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        learn_and_encode(dd.from_pandas(frame, 3) if lazy else frame, EncodingOptions())
    text = " ".join(str(warning.message) for warning in caught)
    assert [name for name in frame if repr(name) in text] == list(suspect)
    assert "re(userId)" in text
