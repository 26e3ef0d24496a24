"""What release 0.3.0 stored opens whole, and its functions and flags stay as they were."""

import json
import shutil
import tarfile

import pandas as pd
import pytest
import xarray as xr
import zarr

import elor_dask
from elor_dask import ELOR, OrdinalDiscriminant, OrdinalLogistic, OrdinalSVM
from tests.released import write_0_3_0 as release
from tests.released.program_0_2_0 import arrays
from tests.released.test_release_0_2_0 import READ, REFITTED, assert_as_recorded

with tarfile.open(release.ARCHIVE) as archive:
    THEN = json.load(archive.extractfile("./record.json"))

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(release.ARCHIVE, folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def among_the_stores(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


@pytest.mark.parametrize("name", THEN["models"])
def test_a_model_gives_its_old_answers(name):
    assert_as_recorded(release.model_answers(name), THEN["models"][name], READ)


def test_datasets_and_a_model_give_their_old_fits_and_update():
    assert_as_recorded(release.later_fits(), THEN["later_fits"], REFITTED)


@pytest.mark.parametrize("out", release.PREDICTIONS)
def test_old_predictions_are_replaced_by_the_same(out):
    model, data, options = release.PREDICTIONS[out]
    then = xr.open_zarr(out, consolidated=False).load()
    elor_dask.predict(model, data, out, overwrite=True, **options)
    now = xr.open_zarr(out, consolidated=False)
    xr.testing.assert_allclose(now[list(then.variables)], then, atol=1e-6)


def test_an_old_folder_of_predictions_is_replaced_by_the_same():
    then = pd.read_parquet("folder")
    elor_dask.predict(*release.FOLDER, partition_by=["owner"], overwrite=True)
    pd.testing.assert_frame_equal(pd.read_parquet("folder"), then, atol=1e-6)


def test_every_parameter_and_flag_stays():
    assert_as_recorded(release.interface(), THEN["interface"], 0)


def format_of(path):
    return zarr.open_group(path, mode="r").attrs["elor"]["format_version"]


@pytest.mark.parametrize(
    ("estimator", "version"),
    [
        (ELOR(OrdinalLogistic(C=1), "product"), 1),
        (OrdinalSVM(), 1),
        (OrdinalDiscriminant(C=None), 1),
        (OrdinalLogistic(), 2),
        (OrdinalLogistic(kernel="rbf", n_components=5), 2),
        (OrdinalLogistic(C=1, l1_ratio=0.5), 2),
    ],
)
def test_a_model_is_in_format_1_only_if_release_0_2_0_takes_its_settings(
    estimator, version, tmp_path
):
    estimator.fit(*arrays(60)).save(path := tmp_path / "model.zarr")
    assert format_of(path) == version


def test_a_model_is_in_format_2_while_it_has_a_holdout_by_a_column(tmp_path):
    for name, version in {"calibrated.zarr": 2, "updated.zarr": 1}.items():
        elor_dask.load(name).save(tmp_path / name)
        assert format_of(tmp_path / name) == version
