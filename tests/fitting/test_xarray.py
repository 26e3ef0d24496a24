"""Other people's stores and arrays give what the values that xarray reads from them give."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from elor_dask import (
    ElorError,
    ElorWarning,
    OrdinalLogistic,
    evaluate,
    fit,
    ingest,
    load,
    metrics,
    predict,
    synth,
)
from tests.helpers import elor, ordinal_data, plain_store, refusal

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
X, Y = ordinal_data(300)
NAMES = ["a", "b", "c"]
HOLES = np.where((np.arange(300) % 7 == 0)[:, None] & [False, True, False], np.nan, X)
FRAME = pd.DataFrame(HOLES, columns=NAMES)
PACKED = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 2.0, "_FillValue": -32768}


def saved(data, path, **options):
    data.to_zarr(path, consolidated=False, **options)
    return path


def opened(path):
    return xr.open_zarr(path, consolidated=False).load()


def own_names(values=HOLES):
    variables = {"bands": (("pixel", "band"), values), "grade": ("pixel", Y)}
    return xr.Dataset(variables, {"band": NAMES})


def proba(path):
    return zarr.open_array(path / "proba")[:]


def assert_same(found, expected):
    assert found.levels_.tolist() == expected.levels_.tolist()
    np.testing.assert_allclose(found.coef_, expected.coef_, rtol=1e-5)
    np.testing.assert_allclose(found.coef_se_, expected.coef_se_, rtol=1e-5)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "coding",
    [
        PACKED,
        {"_FillValue": -9999.0},
        {"missing_value": -9999.0, "_FillValue": None},
        {
            "dtype": "i1",
            "_Unsigned": "true",
            "scale_factor": 0.04,
            "add_offset": -5,
            "_FillValue": -1,
        },
    ],
)
def test_every_array_is_decoded(tmp_path, zarr_format, coding):
    vectors = {
        "y": np.where(np.arange(300) % 11, Y, np.nan),
        "weight": 1 + np.arange(300) % 3 / 2,
        "group": np.arange(300) // 5 / 2,
    }
    data = xr.Dataset({"X": (("d", "n"), HOLES.T), **{k: ("n", v) for k, v in vectors.items()}})
    halves = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}
    encoding = {"X": coding | {"chunks": (2, 128)}, "weight": halves, "group": halves}
    encoding["y"] = {"dtype": "int8", "_FillValue": -99}
    path = saved(data, tmp_path / "d", zarr_format=zarr_format, encoding=encoding)
    seen = opened(path)
    frame = pd.DataFrame(seen.X.values.T)
    assert frame[1].isna().sum() == 43
    expected = OrdinalLogistic().fit(frame, *(seen[name].values for name in vectors))
    assert_same(fit(path, tmp_path / "m", OrdinalLogistic()), expected)
    predict(tmp_path / "m", path, tmp_path / "p")
    np.testing.assert_allclose(proba(tmp_path / "p"), expected.predict_proba(frame), atol=1e-5)
    group = zarr.open_group(path)
    assert_same(OrdinalLogistic().fit(group["X"], *(group[name] for name in vectors)), expected)


def test_a_bare_array_is_decoded_for_predictions_and_metrics(tmp_path):
    data = own_names().assign(grade=("pixel", np.where(np.arange(300) % 11, Y, np.nan)))
    coding = {"bands": PACKED, "grade": {"dtype": "int8", "_FillValue": -99}}
    path = saved(data, tmp_path / "d", encoding=coding)
    group, seen = zarr.open_group(path), opened(path)
    frame, y = seen.bands.to_pandas(), seen.grade.values
    model = OrdinalLogistic().fit(frame, y)
    expected = model.predict(frame)
    np.testing.assert_array_equal(model.predict(group["bands"]).compute(), expected)
    assert model.score(group["bands"], group["grade"]) == (expected == y).sum() / (y >= 0).sum()
    assert metrics.mae(group["grade"], expected) == pytest.approx(np.nanmean(abs(y - expected)))
    pd.testing.assert_frame_equal(
        model.marginal_effects(group["bands"]), model.marginal_effects(frame)
    )


def test_booleans_stay_booleans(tmp_path):
    data = xr.Dataset({"X": (("n", "d"), X > 0), "y": ("n", Y > 1)})
    found = fit(saved(data, tmp_path / "d"), tmp_path / "m", OrdinalLogistic())
    assert_same(found, OrdinalLogistic().fit(X > 0, Y > 1))
    assert found.levels_.dtype == bool


def test_the_default_fill_value_of_format_2_does_not_hide_class_0(tmp_path):
    path, expected = (
        plain_store(tmp_path / "d", zarr_format=2, X=X, y=Y),
        OrdinalLogistic().fit(X, Y),
    )
    with warnings.catch_warnings(action="error", category=ElorWarning):
        assert_same(fit(path, tmp_path / "plain", OrdinalLogistic()), expected)
    labels = zarr.open_array(path / "y", mode="r+")
    labels.attrs["_ARRAY_DIMENSIONS"] = ["n"]
    with pytest.warns(ElorWarning, match="fill value 0.*missing_value=0"):
        assert_same(fit(path, tmp_path / "named", OrdinalLogistic()), expected)
    labels.attrs["missing_value"] = 0
    assert fit(path, tmp_path / "marked", OrdinalLogistic()).levels_.tolist() == [1, 2, 3]


@pytest.mark.parametrize("missing", ["impute", "drop"])
def test_the_commands_take_a_store_under_its_own_names(tmp_path, missing):
    weights = 1.0 + np.arange(300) % 3
    data = own_names().assign(area=("pixel", weights), level=("level", [850, 500]))
    path, model = saved(data, tmp_path / "d"), tmp_path / "m"
    assert "--x" in (message := refusal("fit", path, model)) and "'bands'" in message
    options = "--x", "bands", "--y", "grade", "--weight", "area", "--missing", missing, "--single"
    elor("fit", path, model, *options)
    expected = OrdinalLogistic(missing=missing).fit(FRAME, Y, weights)
    assert_same(load(model), expected)
    assert load(model).encoded_features_.tolist() == expected.encoded_features_.tolist()
    accuracy = json.loads(elor("evaluate", model, path, "--json").stdout)["accuracy"]
    assert accuracy == pytest.approx(expected.score(FRAME, Y, weights))

    other = data[["bands"]].isel(band=[2, 0, 1]).rename(bands="new", pixel="site").transpose()
    elor("predict", model, saved(other, tmp_path / "new"), tmp_path / "p", "--x", "new")
    np.testing.assert_allclose(proba(tmp_path / "p"), expected.predict_proba(FRAME), atol=1e-5)
    if missing == "drop":
        elor("tune", path, tmp_path / "tuned", *options, "--grid", "C=1,1e-9", "--folds", 2)
        assert_same(load(tmp_path / "tuned"), expected.set_params(C=1).fit(FRAME, Y, weights))
        elor("report", model, tmp_path / "r.html", "--data", path, "--y", "grade")
        assert f"{len(FRAME.dropna())} " in (tmp_path / "r.html").read_text()


def test_missing_values_can_be_refused(tmp_path):
    holes, whole = saved(own_names(), tmp_path / "holes"), saved(own_names(X), tmp_path / "whole")
    options = {"x": "bands", "y": "grade", "missing": "error"}
    with pytest.raises(ElorError, match="NaN in column 'b' at row 0"):
        fit(holes, tmp_path / "m", OrdinalLogistic(), **options)
    model = fit(whole, tmp_path / "m", OrdinalLogistic(), **options)
    with pytest.raises(ElorError, match="NaN in column 'b' at row 0"):
        evaluate(model, holes)
    plain = plain_store(tmp_path / "plain", X=HOLES, y=Y)
    found = fit(plain, tmp_path / "dropped", OrdinalLogistic(), missing="drop")
    assert_same(found, OrdinalLogistic().fit(FRAME.dropna(), Y[FRAME.b.notna()]))


def test_levels_can_be_stated_for_a_store(tmp_path):
    words = np.array(["poor", "fair", "good", "best"])
    path = saved(own_names(X).assign(word=("pixel", words[Y].astype(object))), tmp_path / "d")
    for y, levels, sign in [("word", ",".join(words), 1), ("grade", "3,2,1,0", -1)]:
        elor("fit", path, tmp_path / y, "--x", "bands", "--y", y, "--levels", levels, "--single")
        expected = sign * OrdinalLogistic().fit(X, Y).coef_
        np.testing.assert_allclose(load(tmp_path / y).coef_, expected, rtol=1e-4)


@pytest.mark.parametrize("prepare", [lambda data: data, lambda data: data.transpose().chunk(100)])
def test_a_data_array_goes_by_its_coordinate(prepare):
    data, expected = prepare(own_names()), OrdinalLogistic().fit(FRAME, Y)
    model = OrdinalLogistic().fit(data.bands, data.grade)
    assert_same(model, expected)
    assert model.feature_names_in_.tolist() == NAMES
    turned = data.bands.isel(band=[2, 1, 0])
    np.testing.assert_allclose(model.predict_proba(turned), expected.predict_proba(FRAME))
    assert model.partial_fit(turned, data.grade).score(turned, data.grade) > 0.4
    with pytest.raises(ElorError, match="lacks the feature 'c'"):
        model.predict(data.bands.isel(band=[0, 1]))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ours")
    FRAME.assign(y=Y).to_csv(folder / "t.csv", index=False)
    ingest(folder / "t.csv", folder / "data", target="y")
    fit(folder / "data", folder / "model", OrdinalLogistic())
    return folder


@pytest.fixture(params=["as written", "without the record of axes"])
def rewritten(request, ours, tmp_path):
    def rewrite(name, change):
        data = change(opened(ours / name))
        if request.param != "as written":  # as release 0.2.0 wrote it
            del data.attrs["elor"]["axes"]
        return saved(data, tmp_path / name, mode="w")

    return rewrite


def test_our_dataset_goes_by_its_coordinate_when_rewritten(ours, rewritten, tmp_path):
    model = load(ours / "model")
    path = rewritten("data", lambda data: data.isel(feature=[3, 2, 1, 0]).transpose())
    with pytest.warns(ElorWarning, match="go by their names"):
        assert evaluate(model, path) == evaluate(model, ours / "data")
    turned = fit(path, tmp_path / "m", OrdinalLogistic())
    np.testing.assert_allclose(turned.coef_[::-1], model.coef_, rtol=1e-4)
    assert evaluate(turned, ours / "data")["rps"] == pytest.approx(evaluate(model, path)["rps"])
    with pytest.raises(ElorError, match="lacks the feature 'c'"):
        evaluate(model, rewritten("data", lambda data: data.isel(feature=[0, 1, 2])))
    some = evaluate(model, rewritten("data", lambda data: data.isel(row=slice(100))))
    assert some["accuracy"] == pytest.approx(model.score(FRAME[:100], Y[:100]))
    for levels in ([3, 2, 1, 0], [1, 2, 3], [0, 1, 2]):
        with pytest.raises(ElorError, match=r"levels .* were cut or reordered"):
            evaluate(model, rewritten("data", lambda data, kept=levels: data.isel(level=kept)))


@pytest.mark.parametrize("rewritten", ["as written"], indirect=True)
def test_a_rewritten_model_loads_only_if_nothing_moved(ours, rewritten):
    assert_same(load(rewritten("model", lambda model: model)), load(ours / "model"))
    for change in [
        lambda model: model.isel(feature=[3, 2, 1, 0]),
        lambda model: model.isel(feature=[0, 1]),
        lambda model: model.isel(level=[3, 2, 1, 0]),
        lambda model: model.transpose(),
    ]:
        with pytest.raises(ElorError, match="cut, reordered or transposed"):
            load(rewritten("model", change))


def test_our_own_stores_do_not_import_xarray(ours):
    # Dask's arrays import it where it is installed, so it is made to fail instead.
    code = "import sys, elor_dask; sys.modules['xarray'] = None; elor_dask.evaluate(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", code, ours / "model", ours / "data"], check=True)


def test_a_data_array_that_was_opened_raw_is_decoded(tmp_path):
    X, y = ordinal_data()
    packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -9999}
    data = xr.Dataset({"bands": (("row", "band"), X), "grade": ("row", y)})
    data.to_zarr(tmp_path / "packed", encoding={"bands": packing}, consolidated=False)
    raw = xr.open_zarr(tmp_path / "packed", mask_and_scale=False, consolidated=False)
    model = OrdinalLogistic().fit(raw["bands"], raw["grade"])
    np.testing.assert_allclose(model.coef_, OrdinalLogistic().fit(X, y).coef_, atol=1e-3)


def as_release_0_2_0_wrote_it(model):
    group = zarr.open_group(model)
    header = group.attrs["elor"]
    del header["axes"]
    header["training"].pop("arrays", None)
    group.attrs["elor"] = header
    return model


@pytest.mark.parametrize("levels", [[0, 1, 2, 3, 4], [3, 2, 1, 0]])
def test_an_old_model_may_have_other_levels_than_its_table(ours, tmp_path, levels):
    expected = fit(ours / "data", tmp_path / "m", OrdinalLogistic(levels=levels))
    assert_same(load(as_release_0_2_0_wrote_it(tmp_path / "m")), expected)


def test_an_old_model_reads_a_packed_store_as_it_learned_it(tmp_path):
    data = xr.Dataset({"X": (("n", "d"), X), "y": ("n", np.where(np.arange(300) % 11, Y, np.nan))})
    coding = {"X": PACKED, "y": {"dtype": "int8", "_FillValue": -99}}
    packed = saved(data, tmp_path / "packed", encoding=coding)
    raw = {name: zarr.open_array(packed / name)[:] for name in "Xy"}
    fitted = fit(plain_store(tmp_path / "raw", **raw), tmp_path / "m", OrdinalLogistic())
    model = as_release_0_2_0_wrote_it(tmp_path / "m")
    with pytest.warns(ElorWarning, match="Fit the model again"):
        predict(model, packed, tmp_path / "p")
        assert evaluate(model, packed) == evaluate(fitted, tmp_path / "raw")
    np.testing.assert_allclose(proba(tmp_path / "p"), fitted.predict_proba(raw["X"]), atol=1e-6)
    with pytest.warns(ElorWarning, match="Fit the model again"):
        on_array = load(model).predict_proba(zarr.open_array(packed / "X"))
    np.testing.assert_allclose(on_array, fitted.predict_proba(raw["X"]))


def test_a_new_model_of_synthetic_data_decodes_a_packed_store(tmp_path):
    synth(tmp_path / "d", rows=300, features=3)
    model = fit(tmp_path / "d", tmp_path / "m", OrdinalLogistic())
    packed = saved(xr.Dataset({"X": (("n", "d"), X)}), tmp_path / "x", encoding={"X": PACKED})
    predict(model, packed, tmp_path / "p")
    np.testing.assert_allclose(proba(tmp_path / "p"), model.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize(
    "others",
    [
        {"temp": (("n", "level"), np.ones((300, 4))), "level": [1000, 850, 500, 250]},
        {"temp": (("n", "level"), np.ones((300, 5))), "level": [1, 2, 3, 4, 5]},
        {"level": 850},
        {"level": ("n", Y + 7)},
    ],
)
def test_an_unrelated_level_leaves_the_labels_alone(tmp_path, others):
    path = saved(xr.Dataset({"X": (("n", "d"), X), "y": ("n", Y + 1), **others}), tmp_path / "d")
    assert_same(fit(path, tmp_path / "m", OrdinalLogistic()), OrdinalLogistic().fit(X, Y + 1))


def test_labels_that_may_not_be_indexes_get_a_warning(tmp_path):
    with pytest.warns(ElorWarning, match="read as indexes"):
        fit(plain_store(tmp_path / "a", X=X, y=Y + 1, level=[1, 2, 3, 4, 5]), tmp_path / "m")
    path = plain_store(tmp_path / "b", X=X, y=Y, level=[1, 2, 3, 4])
    with warnings.catch_warnings(action="error", category=ElorWarning):
        assert fit(path, tmp_path / "n", OrdinalLogistic()).levels_.tolist() == [1, 2, 3, 4]


def test_a_coordinate_called_y_is_not_fitted_in_silence(tmp_path):
    data = own_names(X).assign_coords(y=("pixel", np.arange(300) // 100))
    path = saved(data, tmp_path / "d")
    with pytest.warns(ElorWarning, match="coordinate of the rows.*--y"):
        fit(path, tmp_path / "m", OrdinalLogistic(), x="bands")
    with warnings.catch_warnings(action="error", category=ElorWarning):
        fit(path, tmp_path / "n", OrdinalLogistic(), x="bands", y="y")


def test_a_coordinate_that_repeats_a_value_gives_no_names(tmp_path):
    data = xr.Dataset({"X": (("n", "unit"), X), "y": ("n", Y)}, {"unit": ["m", "m", "kg"]})
    model = fit(saved(data, tmp_path / "d"), tmp_path / "m", OrdinalLogistic())
    assert model.encoded_features_.tolist() == ["x0", "x1", "x2"]
