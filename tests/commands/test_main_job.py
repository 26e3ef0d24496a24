"""From store to store, by command and by function."""

import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import zarr

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic, metrics
from elor_dask.core.hashing import Holdout
from tests.helpers import elor, ordinal_data, plain_store, refusal


def opened(path):
    return xr.open_zarr(path, consolidated=False).load()


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    data, model = folder / "data.zarr", folder / "model.zarr"
    elor("synth", data, "--rows", 5000, "--features", 4, "--levels", 3)
    elor("fit", data, model, "--holdout", 0.25, "--seed", 3)
    return data, model


def test_the_stores_open_in_xarray_and_agree_with_the_estimator(job, tmp_path):
    data, model = job
    elor("predict", model, data, tmp_path / "out", "--members")
    rows, stored, out = opened(data), opened(model), opened(tmp_path / "out")
    X, labels = rows["X"].values, rows["level"].values[rows["y"].values]
    train = Holdout.training(0.25, 3).mask(np.arange(5000))
    direct = ELOR(random_state=3).fit(X[train], labels[train])
    assert stored["coef"].dims == ("member", "feature")
    assert stored["coef"].sel(member=2, feature="x1") == pytest.approx(direct.coef_[1, 1])
    np.testing.assert_allclose(stored["coef_se"], direct.coef_se_)
    np.testing.assert_allclose(stored["thresholds"], direct.thresholds_)
    assert out["member_proba"].dims == ("row", "member", "level")
    np.testing.assert_allclose(out["proba"], direct.predict_level_proba(X), atol=1e-5)
    np.testing.assert_allclose(out["member_proba"], direct.member_proba(X), atol=1e-6)
    np.testing.assert_array_equal(out["level"].values[out["level_index"]], direct.predict(X))


def test_evaluate_scores_the_held_out_rows_of_its_own_data(job, tmp_path):
    data, model = job
    result = elor("evaluate", model, data, "--json")
    assert "held out" in result.stderr
    found, rows = json.loads(result.stdout), opened(data)
    held = Holdout.held_out(0.25, 3).mask(np.arange(5000))
    X, y, fitted = rows["X"].values[held], rows["y"].values[held] + 1, elor_dask.load(model)
    assert (found["rows"], found["n_rows"]) == ("holdout", held.sum())
    assert found["rps"] == pytest.approx(metrics.rps(y, fitted.predict_level_proba(X)))
    assert found["kendall_tau_b"] == pytest.approx(metrics.kendall_tau_b(y, fitted.predict(X)))
    assert elor_dask.evaluate(model, data, rows="train")["n_rows"] == 5000 - held.sum()
    assert "quadratic_kappa" in elor("evaluate", model, data).stdout

    copy = plain_store(tmp_path / "copy", {"X": (700, 4)}, X=rows["X"], y=rows["y"] + 1)
    assert elor_dask.evaluate(model, copy)["rps"] == pytest.approx(found["rps"])
    other = plain_store(tmp_path / "other", X=X, y=y)
    assert elor_dask.evaluate(model, other)["rows"] == "all"
    assert "this is other data" in refusal("evaluate", model, other, "--rows", "holdout")


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_workers_fill_every_row_of_any_store(
    tmp_path, client, zarr_format, monkeypatch, small_sample
):
    monkeypatch.setattr("elor_dask.execution.blocks.BLOCK_BYTES", 20_000)
    X, y = ordinal_data(5003)
    names = ["none", "low", "mid", "high"]
    chunks = {"X": (611, 2), "y": (1000,)}
    data = plain_store(tmp_path / "data", chunks, zarr_format, X=X, y=np.array(names)[y])
    with pytest.raises(ElorError, match="no stated order"):
        elor_dask.fit(data, tmp_path / "model")
    fitted = elor_dask.fit(data, tmp_path / "model", ELOR(levels=names))
    counts = elor_dask.predict(tmp_path / "model", data, tmp_path / "out", members=True)
    out = zarr.open_group(tmp_path / "out")
    assert out["proba"].nchunks > 5
    np.testing.assert_allclose(out["proba"][:], fitted.predict_level_proba(X), atol=1e-6)
    np.testing.assert_allclose(out["member_proba"][:], fitted.member_proba(X), atol=1e-6)
    assert counts == {name: (fitted.predict(X) == name).sum() for name in names}


def test_features_of_a_store_are_matched_by_name(job, tmp_path):
    data, model = job
    X = opened(data)["X"].values
    swapped = plain_store(tmp_path / "swapped", X=X[:, ::-1], feature=["x3", "x2", "x1", "x0"])
    elor("predict", model, swapped, tmp_path / "out")
    expected = elor_dask.load(model).predict_level_proba(X)
    np.testing.assert_allclose(opened(tmp_path / "out")["proba"], expected, atol=1e-6)
    short = plain_store(tmp_path / "short", X=X[:, :3], feature=["x0", "x1", "x2"])
    assert "lacks the feature 'x3'" in refusal("predict", model, short, tmp_path / "none")


@pytest.mark.parametrize(
    "estimator",
    [
        OrdinalLogistic(np.inf, "cloglog", cov_type=None, class_weight={0: 2.0}, decision="median"),
        ELOR(fusion="mean", distribution="inverse", min_gap=3, levels=[3, 2, 1, 0, -1]),
        ELOR(OrdinalLogistic(solver="incremental"), decision=np.triu(np.ones((4, 4)), 1)),
    ],
)
@pytest.mark.filterwarnings("ignore:No training row")
def test_a_saved_model_loads_as_it_was(estimator, tmp_path):
    X, y = ordinal_data()
    estimator.fit(X, y).save(tmp_path / "model")
    json.loads((tmp_path / "model" / "zarr.json").read_text(), parse_constant=pytest.fail)
    loaded = elor_dask.load(tmp_path / "model")
    for method in ("predict", "predict_proba", "predict_level_proba"):
        np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(estimator, method)(X))
    assert loaded.summary().equals(estimator.summary())
    assert loaded.history_ == estimator.history_
    np.testing.assert_array_equal(loaded.fit(X, y).predict(X), estimator.predict(X))


def test_options_reach_the_model(job, tmp_path):
    options = "-C inf --link probit --solver incremental --cov none --fusion mean"
    elor("fit", job[0], tmp_path / "a", *options.split(), "--decision", "0,1,1;1,0,1;9,9,0")
    model = elor_dask.load(tmp_path / "a")
    base = model.estimator
    assert (base.C, base.link, base.solver, base.cov_type) == (
        np.inf,
        "probit",
        "incremental",
        None,
    )
    assert (model.fusion, model.decision[2, 0]) == ("mean", 9)
    elor("fit", job[0], tmp_path / "b", "--single")
    assert elor_dask.load(tmp_path / "b").coef_.shape == (4,)
    assert "no members" in refusal("predict", tmp_path / "b", job[0], tmp_path / "c", "--members")


def test_bad_input_gets_one_message_and_leaves_nothing(job, tmp_path):
    data, model = job
    X, y = ordinal_data()
    X[599, 2] = np.nan
    inputs = tmp_path / "inputs"
    holed = plain_store(inputs / "holed", {"X": (100, 3)}, X=X, y=y)
    out = tmp_path / "out"
    for arguments, message in [
        (["fit", holed, out], "NaN in column 'x2' at row 599"),
        (["fit", inputs / "absent", out], "does not exist"),
        (["fit", model, out], "not a dataset store"),
        (["fit", plain_store(inputs / "unlabelled", X=X), out], "no array 'y'"),
        (["fit", plain_store(inputs / "flat", X=y, y=y), out], "shape is (600,)"),
        (
            ["fit", plain_store(inputs / "coded", X=X[:, :2], y=y, level=[1, 2]), out],
            "must index it",
        ),
        (["fit", data, out, "--holdout", 1], "holdout must be"),
        (["fit", data, out, "-C", -1], "C must be"),
        (["fit", data, out, "--single", "--fusion", "mean"], "--fusion cannot apply"),
        (["fit", data, out, "--base", "svm", "--link", "probit"], "--link cannot apply"),
        (["fit", data, out, "--gamma", 1], "needs --kernel rbf"),
        (["fit", data, out, "--cov", "cluster"], "--group"),
        (["fit", data, out, "--target", "y"], "not a table file"),
        (["predict", data, model, out], "not a model store"),
        (["predict", model, holed, out], "has 3 features"),
        (["show", data], "not a model store"),
    ]:
        assert message in refusal(*arguments)
        assert [path.name for path in tmp_path.iterdir()] == ["inputs"]


def test_help_imports_nothing_heavy():
    code = "import sys, elor_dask.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "click" in loaded.stdout.split()
    assert not {"numpy", "dask", "zarr", "pandas", "sklearn", "rich"} & set(loaded.stdout.split())


def test_every_public_name_resolves():
    assert all(getattr(elor_dask, name) is not None for name in elor_dask.__all__)
