"""`elor calibrate`, and what it does to a model store."""

import shutil

import numpy as np
import pytest

import elor_dask
from elor_dask import ElorError, ElorWarning, OrdinalLogistic
from elor_dask.core.hashing import Holdout
from elor_dask.execution.progress import Listener
from elor_dask.store import calibration, locks
from tests.formulas.survey import survey
from tests.helpers import elor, refusal

FRAME = survey()[["a", "b", "g", "y"]]
HELD = Holdout.held_out(0.3, 0).mask(np.arange(len(FRAME)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    FRAME.to_csv(folder / "own.csv", index=False)
    survey(400, seed=1).to_csv(folder / "new.csv", index=False)
    for name, holdout in (("held", 0.3), ("whole", 0.0)):
        elor_dask.fit(
            folder / "own.csv", folder / name, OrdinalLogistic(), target="y", holdout=holdout
        )
    return folder


@pytest.fixture
def store(folder, tmp_path):
    return shutil.copytree(folder / "held", tmp_path / "model")


def contents(store):
    return {path: path.read_bytes() for path in store.parent.rglob("*") if path.is_file()}


def test_the_models_own_data_gives_its_held_out_rows_and_only_the_header_changes(folder, store):
    before = contents(store)
    said = elor("calibrate", store, folder / "own.csv", "--by-level").stdout
    assert f"each level on {HELD.sum()} rows that were held out" in said
    after = contents(store)
    assert after.keys() == before.keys()
    assert [path for path in after if after[path] != before[path]] == [store / "zarr.json"]
    assert len(after[store / "zarr.json"]) - len(before[store / "zarr.json"]) < 8000
    expected = elor_dask.load(folder / "held").calibrate(FRAME[HELD], FRAME.y[HELD], by_level=True)
    found = elor_dask.load(store).predict_interval(FRAME)
    assert (found == expected.predict_interval(FRAME)).mean() > 0.999  # a store has float32


def test_whoever_could_read_the_model_still_can(folder, store):
    (store / "zarr.json").chmod(0o640)
    elor_dask.calibrate(store, folder / "new.csv")
    assert (store / "zarr.json").stat().st_mode & 0o777 == 0o640


def test_other_data_is_used_whole_and_an_estimator_is_calibrated_in_place(folder):
    model = elor_dask.load(folder / "whole")
    result = elor_dask.calibrate(model, folder / "new.csv")
    assert result == {"rows": "all", "n_rows": 400, "by_level": False, "highest_coverage": 0.997}
    assert model.predict_interval(FRAME, 0.997).shape == (len(FRAME), 2)


def test_training_rows_are_refused(folder, store, tmp_path):
    assert "fit with some held out" in refusal("calibrate", folder / "whole", folder / "own.csv")
    FRAME[::-1].to_csv(tmp_path / "reversed.csv", index=False)
    with pytest.raises(ElorError, match="rows that the model was fitted on"):
        elor_dask.calibrate(folder / "whole", tmp_path / "reversed.csv")
    with pytest.warns(ElorWarning, match="exactly as many"):
        elor_dask.calibrate(store, tmp_path / "reversed.csv")
    with pytest.raises(ElorError, match=r"elor_dask\.calibrate\(model, data\) finds them"):
        elor_dask.load(store).calibrate(FRAME, FRAME.y)


def test_a_failure_leaves_the_store_as_it_was(folder, store, monkeypatch, tmp_path_factory):
    elor_dask.calibrate(store, folder / "own.csv")
    before, unknown = contents(store), tmp_path_factory.mktemp("data") / "unknown.csv"
    FRAME.assign(y=FRAME.y + 1).to_csv(unknown, index=False)
    with pytest.raises(ElorError, match="4"):
        elor_dask.calibrate(store, unknown)
    with pytest.raises(ElorError, match="does not exist"):
        elor_dask.calibrate(store.parent / "no/such", folder / "new.csv")

    def fill_the_disk(file):
        file.truncate(100)
        raise OSError(28, "No space left on device")

    with calibration.calibrating(store, Listener()) as save, monkeypatch.context() as patch:
        patch.setattr("os.fsync", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            save({})
    assert contents(store) == before


def test_a_model_cannot_be_replaced_while_it_is_calibrated(store, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    with calibration.calibrating(store, Listener()), pytest.raises(ElorError, match="Another run"):
        elor_dask.load(store).save(store, overwrite=True)
