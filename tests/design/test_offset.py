"""An offset is added to the score as it is."""

from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from elor_dask import ELOR, OrdinalLogistic, load

DATA = pd.read_csv(Path(__file__).parents[1] / "reference" / "clm.csv")
X, Y = DATA[["age", "noise", "income", "member"]].to_numpy(), DATA["y"].to_numpy()
FORMULA = "x0 + offset(x1) + x2 + x3"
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


def test_an_offset_matches_clm(either_path):
    table = OrdinalLogistic(formula=FORMULA).fit(da.from_array(X, (150, -1)), Y).summary()
    assert table["term"].tolist()[:4] == ["x0", "x2", "x3", "1|2"]
    np.testing.assert_allclose((table["coef"] - CLM) / ERRORS, 0, atol=0.01)
    np.testing.assert_allclose(table["se"], ERRORS, rtol=0.01)


@pytest.mark.parametrize("single", [True, False])
def test_it_is_saved_and_updated(single, tmp_path):
    base = OrdinalLogistic(formula=FORMULA)
    model = (base if single else ELOR(base, fusion="simple")).fit(X, Y)
    model.save(tmp_path / "model")
    again = load(tmp_path / "model")
    np.testing.assert_allclose(again.predict_proba(X), model.predict_proba(X), rtol=1e-12)
    pd.testing.assert_frame_equal(again.summary(), model.summary())
    assert (model.partial_fit(X, Y)._model.coef[:, 3] == 1).all()
