"""`elor update` and `elor_dask.update`."""

import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import elor_dask
from elor_dask import ElorError, ElorWarning, OrdinalLogistic, load
from elor_dask.fitting import first_pass
from tests.helpers import elor, ordinal_data, plain_store, refusal
from tests.released.write_0_2_0 import ARCHIVE
from tests.updating.visits import LEVELS, effects, visits

ROWS = visits(2000)
OLD, NEW = ROWS[:1000], ROWS[1000:]
TABLE = {"target": "rating", "levels": LEVELS}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(formula="s(x) + re(customer) + re(number, shop)", **options):
    OLD.to_csv("old.csv", index=False)
    return elor_dask.fit(
        "old.csv", "old.zarr", OrdinalLogistic(formula=formula), **TABLE, **options
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_command_reads_tables_and_leaves_the_old_model_alone(tmp_path):
    expected, before = fitted().partial_fit(NEW, NEW.rating), contents(tmp_path / "old.zarr")
    NEW[:400].to_csv("a.csv", index=False)
    NEW[400:].to_csv("b.csv", index=False)
    result = elor("update", "old.zarr", "a.csv", "b.csv", "new.zarr")
    assert (
        result.stdout
        == "Learned from 1,000 new row(s), which makes 2,000 in all.\nWrote new.zarr.\n"
    )
    assert "not seen" not in result.stderr
    pd.testing.assert_frame_equal(effects(load("new.zarr")), effects(expected), atol=1e-4)
    assert "never replaced" in refusal("update", "old.zarr", "a.csv", "./old.zarr/", "--overwrite")
    assert "inside the input" in refusal("update", "old.zarr", "a.csv", "old.zarr/next")
    assert "already exists" in refusal("update", "old.zarr", "a.csv", "new.zarr")
    assert "named like a table" in refusal("update", "old.zarr", "a.csv", "c.csv")
    NEW[:3].assign(rating="superb").to_csv("label.csv", index=False)
    assert "'superb'" in refusal("update", "old.zarr", "label.csv", "other.zarr")
    NEW[:3].assign(rating=None).to_csv("none.csv", index=False)
    assert "label" in refusal("update", "old.zarr", "none.csv", "other.zarr")
    assert contents(tmp_path / "old.zarr") == before
    assert {path.name for path in tmp_path.glob("*.zarr*")} == {"old.zarr", "new.zarr"}


@pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")
def test_a_dataset_store_gives_what_its_table_gives():
    """It has the customers as pooled dummies with their codes, and the numbers as numbers."""
    model = fitted()
    NEW.to_parquet("new.parquet")
    elor_dask.ingest("new.parquet", "data.zarr", max_categories=20, **TABLE)
    found = elor_dask.update(model, "data.zarr", "a.zarr")
    expected = elor_dask.update("old.zarr", "new.parquet", "b.zarr")
    assert model._model.level_counts.sum() == 1000
    for term in ("re(customer)", "re(number, shop)"):
        pd.testing.assert_frame_equal(effects(found, term), effects(expected, term), atol=1e-4)


def test_each_of_ten_updates_reads_only_its_own_rows(sample_rows, monkeypatch):
    X, y = ordinal_data(4000)
    days, read, select = np.split(np.arange(1000, 4000), 10), Counter(), first_pass.select_rows
    elor_dask.fit(plain_store("first.zarr", X=X[:1000], y=y[:1000]), "0.zarr", OrdinalLogistic())
    shutil.rmtree("first.zarr")

    def counting(block, *rest):
        read.update(block.X[:, 0].tolist())
        return select(block, *rest)

    sample_rows(200)
    monkeypatch.setattr(first_pass, "select_rows", counting)
    for number, rows in enumerate(days):
        read.clear()
        data = plain_store("day.zarr", {"X": (150, 3)}, X=X[rows], y=y[rows])
        model = elor_dask.update(f"{number}.zarr", data, f"{number + 1}.zarr")
        assert read == dict.fromkeys(X[rows, 0].tolist(), model.n_passes_)
        assert model.n_passes_ <= 4
        shutil.rmtree(data)
    whole = OrdinalLogistic().fit(X, y)
    assert np.abs((model.coef_ - whole.coef_) / whole.coef_se_).max() < 0.2
    first, last = (xr.open_zarr(f"{n}.zarr", consolidated=False) for n in (0, 10))
    assert first.past.size == last.past.size
    assert first.attrs["elor"]["format_version"] == last.attrs["elor"]["format_version"]


@pytest.mark.parametrize("holdout", [{"holdout": 0.3}, {"holdout_after": {"number": 990}}])
def test_the_holdout_and_the_calibration_go_with_a_word(holdout):
    fitted("x + shop", **holdout)
    elor_dask.calibrate("old.zarr", "old.csv")
    NEW.drop(columns="number").to_csv("new.csv", index=False)
    with pytest.warns(ElorWarning) as caught:
        elor_dask.update("old.zarr", "new.csv", "new.zarr")
    held_out, calibration = (str(warning.message) for warning in caught)
    assert "no held-out rows" in held_out and "calibration was dropped" in calibration
    with pytest.raises(ElorError, match="calibrat"):
        load("new.zarr").predict_interval(NEW)
    for data in ("old.csv", "new.csv"):
        result = elor_dask.evaluate("new.zarr", data)
        assert (result["rows"], result["training_data"]) == ("all", True)
    with pytest.raises(ElorError):
        elor_dask.calibrate("new.zarr", "new.csv")
    with pytest.warns(ElorWarning, match="count twice"):
        elor_dask.update("new.zarr", "new.csv", "again.zarr")
    with pytest.warns(ElorWarning) as caught:
        load("old.zarr").partial_fit(NEW, NEW.rating)
    assert [str(warning.message) for warning in caught] == [held_out, calibration]


def test_the_rows_of_both_tables_together_cannot_calibrate():
    fitted("x + shop")
    NEW.to_csv("new.csv", index=False)
    elor_dask.update("old.zarr", "new.csv", "new.zarr")
    with pytest.raises(ElorError, match="rows that the model was fitted on"):
        elor_dask.calibrate("new.zarr", ["old.csv", "new.csv"])


@pytest.mark.filterwarnings("ignore:The formula's C")
def test_the_policy_error_refuses_a_new_value_of_a_factor():
    OLD.assign(number=OLD.number % 3).to_csv("old.csv", index=False)
    NEW.assign(number=NEW.number % 4).to_csv("new.csv", index=False)
    estimator = OrdinalLogistic(formula="x + C(number)", missing="error")
    elor_dask.fit("old.csv", "old.zarr", estimator, **TABLE)
    with pytest.raises(ElorError, match="policy is 'error'"):
        elor_dask.update("old.zarr", "new.csv", "new.zarr")


def test_new_rows_in_clusters_leave_no_errors_that_take_them_as_independent():
    X, y = ordinal_data(600)
    store = plain_store("day.zarr", X=X[300:], y=y[300:], site=np.arange(300) % 30)
    with pytest.warns(ElorWarning, match="come in clusters"):
        model = elor_dask.update(OrdinalLogistic().fit(X[:300], y[:300]), store, "m", group="site")
    assert np.isnan(model.coef_se_).all()


def test_a_model_that_cannot_be_updated_is_refused_with_the_cure():
    shutil.unpack_archive(ARCHIVE, ".", filter="data")
    message = refusal("update", "default.zarr", "survey.csv", "new.zarr")
    assert "0.2.0" in message and "Fit the model again" in message
    OLD.to_csv("old.csv", index=False)
    for arguments, fault in [({"l1_ratio": 1}, "l1_ratio"), ({"nominal": "shop"}, "nominal=")]:
        OrdinalLogistic(formula="rating ~ x", **arguments).fit(OLD).save("m.zarr", overwrite=True)
        with pytest.raises(ElorError, match=f"{fault}.*Pass (them|all the rows) to fit"):
            elor_dask.update("m.zarr", "old.csv", "new.zarr")
