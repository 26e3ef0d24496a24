"""A fitted model needs no Dask."""

import subprocess
import sys

import numpy as np
import pandas as pd

from elor_dask import ELOR, OrdinalSVM
from tests.helpers import ordinal_data

PROGRAM = """
import sys, numpy as np, pandas as pd, elor_dask
frame, X = pd.read_csv("rows.csv", parse_dates=["day"]), np.load("X.npy")
on_frame, on_array = elor_dask.load("frame.zarr"), elor_dask.load("array.zarr")
on_frame.predict(frame), on_frame.member_proba(frame), on_frame.summary()
np.save("proba.npy", np.hstack([on_frame.predict_proba(frame), on_array.predict_proba(X)]))
print(*{"dask", "distributed", "numba", "matplotlib"} & sys.modules.keys())
"""


def test_loading_and_predicting_import_nothing_heavy(tmp_path):
    X, y = ordinal_data()
    frame = pd.DataFrame(
        {"a": np.where(X[:, 1] > 2, np.nan, X[:, 0]), "b": np.where(X[:, 2] > 0, "p", "q")}
    )
    frame["day"] = pd.date_range("2020-01-01", periods=len(y))
    models = ELOR().fit(frame, y), OrdinalSVM(kernel="rbf", n_components=20).fit(X, y)
    for model, name in zip(models, ["frame.zarr", "array.zarr"], strict=True):
        model.save(tmp_path / name)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "X.npy", X)
    heavy = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert heavy.split() == []
    expected = np.hstack([models[0].predict_proba(frame), models[1].predict_proba(X)])
    np.testing.assert_allclose(np.load(tmp_path / "proba.npy"), expected)
