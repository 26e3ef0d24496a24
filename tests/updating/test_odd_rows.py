"""New rows that an update must warn of, or refuse."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import elor_dask
from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic
from tests.helpers import ordinal_data

X, Y = ordinal_data(2400, 2)
ROWS = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
OLD, NEW, FEATURES = ROWS[:2000], ROWS[2000:], ["a", "b"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(call, *arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments)
    return " ".join(str(warning.message) for warning in caught)


def with_outlier(value):
    """In a row whose level speaks against it."""
    rows = NEW.copy()
    rows.loc[rows.y.idxmin() if value > 0 else rows.y.idxmax(), "a"] = value
    return rows


@pytest.mark.parametrize(
    "model", [ELOR(fusion="product"), OrdinalLogistic(), OrdinalLogistic(formula="a + s(b)")]
)
@pytest.mark.parametrize("value", [5, 40, -999, 999_999])
def test_an_outlier_ends_near_the_refit_or_is_named(model, value):
    new = with_outlier(value)
    updated = clone(model).fit(OLD[FEATURES], OLD.y)
    text = said(updated.partial_fit, new[FEATURES], new.y)
    assert "smaller C" not in text
    if abs(value) > 100:
        assert f"extreme values of 'a', such as {value}," in text
        assert (
            said(updated.partial_fit, NEW[FEATURES][:5], NEW.y[:5]).count("extreme values of") == 0
        )
        assert updated._model.record.of_kind("long step")
    else:
        both = pd.concat([OLD, new])
        refit = clone(model).fit(both[FEATURES], both.y)
        assert not text
        gap = updated.predict_proba(OLD[FEATURES]) - refit.predict_proba(OLD[FEATURES])
        assert np.abs(gap).mean() < 0.002


def test_a_long_step_without_an_outlier_warns():
    model = OrdinalLogistic().fit(OLD[FEATURES], OLD.y)
    with pytest.warns(ElorWarning, match="unlike the earlier ones"):
        model.partial_fit(-OLD[FEATURES], OLD.y)


def test_a_store_that_was_cut_elsewhere_is_refused():
    options = {"target": "a", "bins": 3, "levels": ["low", "mid", "high"]}
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    model = elor_dask.fit("old.csv", "m.zarr", OrdinalLogistic(), **options)
    for name in ("old", "new"):
        elor_dask.ingest(f"{name}.csv", f"{name}.zarr", **options)
    for use, *rest in [(elor_dask.evaluate,), (elor_dask.calibrate,), (elor_dask.update, "n.zarr")]:
        with pytest.raises(ElorError, match=r"was cut at .* Give the table"):
            use(model, "new.zarr", *rest)
    assert elor_dask.evaluate(model, "old.zarr")["n_rows"] == 2000
    assert sum(elor_dask.predict(model, "new.zarr", "out.zarr").values()) == 400


@pytest.mark.parametrize("formula", [None, "a + b + shop"])
def test_messages_are_true_of_an_update(formula):
    shops = np.resize(["p", "q", "r"], 2000)
    OLD.assign(shop=shops).to_csv("old.csv", index=False)
    new = NEW.assign(a=NEW.a.mask(NEW.index < 2003), shop=[*shops[:398], "new", "new"])
    new.to_csv("new.csv", index=False)
    model = OrdinalLogistic(formula=formula)
    elor_dask.fit("old.csv", "m.zarr", model, target="y", missing="drop", holdout=0.2)
    text = said(elor_dask.update, "m.zarr", "new.csv", "n.zarr")
    assert "Such rows are left out" in text
    assert "Left out 5 of" in text
    assert "They are left out" in text
    assert "training mean" not in text
    for rows in ("holdout", "train"):
        with pytest.raises(ElorError, match="updated model"):
            elor_dask.evaluate("n.zarr", "old.csv", rows=rows)
