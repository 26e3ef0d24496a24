"""Stores as each format version wrote them must still open, and still mean the same."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import elor_dask
from elor_dask.store.schema import FORMAT_VERSION


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name(f"format-{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["ensemble", "single", "kernel", "discriminant", "tuned"])
def test_an_old_model_gives_its_old_answers(folder, name, tmp_path):
    model, data = folder / f"{name}.model.zarr", folder / "data.zarr"
    then = xr.open_zarr(folder / f"{name}.predictions.zarr", consolidated=False)
    elor_dask.predict(model, data, tmp_path / "now", members="member_proba" in then)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "now", consolidated=False), then, atol=1e-6)
    from_table = elor_dask.load(model).predict_level_proba(pd.read_csv(folder / "table.csv"))
    np.testing.assert_allclose(from_table, then["proba"], atol=1e-6)
    expected = json.loads((folder / f"{name}.json").read_text())
    for source in (data, folder / "table.csv"):
        found = elor_dask.evaluate(model, source)
        assert (found["rows"], found["n_rows"]) == ("holdout", expected["n_rows"])
        assert found["rps"] == pytest.approx(expected["rps"])


def test_an_old_dataset_gives_its_old_fit(folder, tmp_path):
    then = elor_dask.load(folder / "single.model.zarr")
    now = elor_dask.fit(folder / "data.zarr", tmp_path / "model", then)
    pd.testing.assert_frame_equal(now.summary(), then.summary(), rtol=1e-5)
    assert len(elor_dask.load(folder / "tuned.model.zarr").candidates_) == 2
