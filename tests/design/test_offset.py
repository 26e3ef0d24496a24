"""The offset is one file and one entry in the table of terms. Nothing else knows of it."""

from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from elor_dask import ELOR, OrdinalLogistic, load
from elor_dask.design.design import TermSpec
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.training import train
from elor_dask.store.model import Provenance
from tests.helpers import as_rows

DATA = pd.read_csv(Path(__file__).parents[1] / "reference" / "clm.csv")
X, Y = DATA[["age", "noise", "income", "member"]].to_numpy(), DATA["y"].to_numpy()
TERMS = [TermSpec("linear", [0, 2, 3], {"standardize": True}), TermSpec("offset", [1], {})]
# From reference/offset.R: age, income, member and the thresholds, and then their errors.
CLM = [
    5.269028246e-2,
    -4.038905299e-5,
    0.8801694327,
    0.3371694479,
    1.446008749,
    2.420276402,
    3.743044196,
]
ERRORS = [
    8.238077253e-3,
    7.221369122e-6,
    0.220194584,
    0.4475884285,
    0.4518609779,
    0.461289069,
    0.483493534,
]


def fitted(estimator, rows):
    parts = replace(Parts.of(estimator._settings()), terms=TERMS)
    model, stream = train(rows, np.arange(1, 6), parts)
    return estimator._adopt(model, Provenance(), stream)


def test_an_offset_matches_clm(either_path):
    table = fitted(OrdinalLogistic(), as_rows(da.from_array(X, (150, -1)), Y)).summary()
    offset, rest = table.iloc[3], table.drop(index=3)
    assert (offset["term"], offset["coef"]) == ("x1", 1) and np.isnan(offset["se"])
    assert rest["term"].tolist()[:3] == ["x0", "x2", "x3"]
    np.testing.assert_allclose((rest["coef"] - CLM) / ERRORS, 0, atol=0.01)
    np.testing.assert_allclose(rest["se"], ERRORS, rtol=0.01)


@pytest.mark.parametrize("estimator", [OrdinalLogistic(), ELOR(fusion="simple")])
def test_it_is_saved_explained_and_updated(estimator, tmp_path):
    model = fitted(estimator, as_rows(X, Y))
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    np.testing.assert_allclose(again.predict_proba(X), model.predict_proba(X), rtol=1e-12)
    pd.testing.assert_frame_equal(again.summary(), model.summary())
    with pytest.warns(UserWarning, match="no standard errors"):
        effects = again.marginal_effects(X, Y).set_index(["feature", "level"])["effect"]
    assert effects["x1", 5] > 0.1 and effects["x1", 1] < -0.1
    assert (np.atleast_2d(model.partial_fit(X, Y).coef_)[:, 3] == 1).all()
