import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from elor_dask import ELOR, ElorError, OrdinalDiscriminant, OrdinalLogistic, fit, load, synth, tune
from elor_dask.core.hashing import Holdout
from tests.helpers import elor, ordinal_data, plain_store, refusal


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tune") / "data.zarr"
    synth(path, rows=9000, features=3, levels=4, nonlinear=True)
    return path


def test_the_race_finds_a_sensible_winner_and_refits_it(curved, tmp_path, client):
    grid = {"gamma": [1e-5, 0.2, 0.4, 300], "C": [1e-4, 10], "fusion": ["product", "learned"]}
    base = ELOR(OrdinalLogistic(kernel="rbf", n_components=25))
    tuned = tune(curved, tmp_path / "tuned", base, grid=grid, folds=3, holdout=0.2)
    table = tuned.candidates_
    assert len(table) == 16
    assert table["rows"].nunique() > 1
    assert (tuned.estimator.C, tuned.fusion) == (10, "learned")
    assert tuned.estimator.gamma == table["gamma"][0] in (0.2, 0.4)
    pd.testing.assert_frame_equal(load(tmp_path / "tuned").candidates_, table)
    plain = fit(curved, tmp_path / "plain", tuned, holdout=0.2)
    np.testing.assert_allclose(plain.landmark_coef_, tuned.landmark_coef_)


def test_scores_equal_cross_validation_by_hand(tmp_path):
    X, y = ordinal_data(300)
    group = np.arange(300) % 3  # three groups make the three folds
    data = plain_store(tmp_path / "data", X=X, y=y, group=group)
    grid = {"C": [0.001, np.inf], "fusion": ["mean", "simple"]}
    table = tune(data, tmp_path / "model", grid=grid, scoring="mae", folds=3).candidates_
    assert table["mae"].is_monotonic_increasing
    for row in table.itertuples():
        model = ELOR(OrdinalLogistic(row.C), fusion=row.fusion)
        predicted = cross_val_predict(model, X, y, cv=PredefinedSplit(group))
        assert row.mae == pytest.approx(np.abs(predicted - y).mean())


def test_held_out_rows_take_no_part(tmp_path):
    X, y = ordinal_data(400)
    held = Holdout.held_out(0.3, 0).mask(np.arange(400))
    tables = []
    for name, labels in {"true": y, "spoiled": np.where(held, 3 - y, y)}.items():
        data = plain_store(
            tmp_path / name, X=X * np.where(held & (name == "spoiled"), 9, 1)[:, None], y=labels
        )
        tuned = tune(
            data,
            tmp_path / f"{name}.model",
            OrdinalDiscriminant(kernel="rbf", n_components=20),
            holdout=0.3,
        )
        tables.append(tuned.candidates_)
    assert set(tables[0]) == {"rank", "C", "u", "gamma", "rows", "rps", "mae"}
    pd.testing.assert_frame_equal(*tables)


def test_the_command(curved, tmp_path):
    model = tmp_path / "model"
    options = ["--base", "svm", "--fusion", "product", "--folds", 2, "--scoring", "mae"]
    assert "of 2 candidates" in elor("tune", curved, model, *options, "--grid", "C=0.1,1").stdout
    assert load(model).fusion == "product"
    assert "Wrote" in elor("predict", model, curved, tmp_path / "out").stdout
    assert zarr.open_group(tmp_path / "out")["proba"].shape == (9000, 4)
    other = tmp_path / "other"
    assert "but not 'gamma'" in refusal("tune", curved, other, "--grid", "gamma=1,2")
    assert "C must be" in refusal("tune", curved, other, "--grid", "C=1,big")
    assert "both fixed" in refusal("tune", curved, other, "-C", 1, "--grid", "C=1,2")


def test_arrays_in_place_of_a_path_get_a_clear_error(tmp_path):
    X, y = ordinal_data()
    for call in (
        lambda: tune(X, y),
        lambda: tune((X, y), tmp_path / "m"),
        lambda: fit(X, tmp_path / "m"),
    ):
        with pytest.raises(ElorError, match="path"):
            call()
