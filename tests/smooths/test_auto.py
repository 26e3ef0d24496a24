"""What `formula="auto"` chooses."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from elor_dask import ELOR, OrdinalLogistic
from tests.smooths.tables import draw

CURVES = "s(a) + s(b) + s(c) + s(z) + s(g)"
KINDS = {"one model": lambda base: base, "ensemble": ELOR}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("pair", "formula"), [(0, CURVES), (0.4, CURVES + " + te(a, c)")])
def test_it_finds_the_pair_that_there_is_and_its_formula_refits(kind, pair, formula):
    X, y = draw(3000, pair)
    model = KINDS[kind](OrdinalLogistic(formula="auto")).fit(X, y)
    assert model.formula_ == formula
    again = KINDS[kind](OrdinalLogistic(formula=model.formula_)).fit(X, y)
    np.testing.assert_allclose(again.predict_proba(X), model.predict_proba(X), atol=1e-10)


def test_it_finds_the_hour_of_a_date_and_the_effect_of_each_day():
    random = np.random.default_rng(0)
    days = random.uniform(0, 300, 12_000)
    score = np.sin(2 * np.pi * days) + random.normal(size=300)[days.astype(int)]
    X = pd.DataFrame({"t": pd.to_datetime(days, unit="D", origin="2020-01-01")})
    y = np.searchsorted([-1, 1], score + random.logistic(size=len(X)))
    model = OrdinalLogistic(formula="auto").fit(X, y)
    assert "s(hour(t))" in model.formula_ and "k=400" in model.formula_
    assert np.corrcoef(model.predict_proba(X) @ np.arange(3), score)[0, 1] > 0.9


def test_its_choice_does_not_depend_on_the_chunks(sample_rows):
    X, y = draw(8000, pair=0.6)
    X = X.drop(columns="g").to_numpy()
    sample_rows(2000)
    first, second = (
        OrdinalLogistic(formula="auto").fit(da.from_array(X, (rows, -1)), y) for rows in (900, 8000)
    )
    assert first.formula_ == second.formula_ and first.formula_.endswith("s(x3) + te(x0, x2)")
    np.testing.assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-8)
