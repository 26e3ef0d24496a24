"""`partial_fit` with a formula, whose terms the first batch fixes."""

import pickle

import numpy as np
import pytest

from elor_dask import ELOR, ElorWarning, OrdinalLogistic, load, metrics
from tests.cluster.support import slow
from tests.formulas.survey import survey, with_holes
from tests.helpers import assert_same_members

FRAME, NEW = (with_holes(survey(2400, seed), seed) for seed in (0, 1))
BATCHES = [FRAME[start : start + 400] for start in range(0, len(FRAME), 400)]
FORMULAS = [
    "y ~ poly(a, 3) + b * g + offset(k / 9)",
    "y ~ s(a) + te(b, g) + h",
    pytest.param("y ~ auto", marks=slow),
]


def streamed(model, batches=BATCHES):
    for batch in batches:
        model.partial_fit(batch, classes=range(4))
    return model


def rps(model):
    return metrics.rps(NEW.y, model.predict_level_proba(NEW))


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("start", ["partial_fit", "fit"])
def test_a_stream_comes_close_to_one_fit_of_its_terms(formula, start, either_path, tmp_path):
    model = OrdinalLogistic(formula=formula, levels=range(4))
    first = getattr(model, start)(BATCHES[0]).formula_, rps(model)
    model = streamed(pickle.loads(pickle.dumps(model)), BATCHES[1:])
    assert model.formula_ == first[0]
    assert rps(model) < first[1]
    assert rps(model) < 1.01 * rps(OrdinalLogistic(formula=model.formula_).fit(FRAME))
    model.save(tmp_path / "m.zarr")
    assert rps(load(tmp_path / "m.zarr")) == rps(model)


@pytest.mark.parametrize("formula", FORMULAS[:2])
def test_an_ensemble_streams(formula):
    model = ELOR(OrdinalLogistic(formula=formula))
    assert rps(streamed(model)) < 1.01 * rps(model.fit(FRAME))


def test_estimates_are_those_of_a_stream_of_the_same_columns():
    found = streamed(OrdinalLogistic(formula="y ~ b + h + b:k"))
    expected = OrdinalLogistic(levels=range(4))
    for batch in BATCHES:
        expected.partial_fit(batch[["b", "h"]].assign(bk=batch.b * batch.k), batch.y)
    assert_same_members(found, expected)


@pytest.mark.parametrize("formula", ["x0 + C(x2)", "s(x0) + x2"])
def test_arrays_stream(formula):
    found = OrdinalLogistic(formula=formula, levels=range(4))
    for batch in BATCHES:
        found.partial_fit(batch[["a", "b", "k"]].to_numpy(), batch.y)
    expected = streamed(
        OrdinalLogistic(formula="y ~" + formula.replace("x0", "a").replace("x2", "k"))
    )
    np.testing.assert_allclose(found.coef_, expected.coef_)


@pytest.mark.filterwarnings("ignore:The rows seem to be sorted")
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_first_batch_may_have_one_level(formula):
    model = OrdinalLogistic(formula=formula)
    streamed(model, [FRAME[FRAME.y == 2][:150], *BATCHES])
    assert rps(model) < 1.05 * rps(streamed(OrdinalLogistic(formula=formula)))


@pytest.mark.parametrize(("term", "column", "value"), [("g", "g", "q"), ("C(k)", "k", 2)])
def test_a_category_that_the_first_batch_lacked_is_reported(term, column, value):
    model = streamed(OrdinalLogistic(formula=f"y ~ b + {term}"), [FRAME[FRAME[column] != value]])
    with pytest.warns(ElorWarning, match="not seen in training"):
        model.partial_fit(BATCHES[1])
