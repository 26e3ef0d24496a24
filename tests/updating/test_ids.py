"""Updates of smooth terms and group effects, in which new ids get effects."""

from itertools import count

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, load, metrics
from elor_dask.core.information import Information
from elor_dask.design.priors import Priors
from elor_dask.design.smooth import Prior
from elor_dask.solvers.smoothing import _Descent
from tests.updating.visits import effects, visits

EVERY = visits(9000)
ROWS = EVERY[::3].reset_index(drop=True)
UNSEEN = EVERY[1::3].loc[lambda rows: rows.customer.isin(ROWS.customer)]
OLD, NEW = ROWS[:1500], ROWS[1500:]
BASE = OrdinalLogistic(formula="rating ~ s(x) + shop + re(customer)")


def assert_same_effects(found, expected, term, share):
    found, expected = effects(found, term), effects(expected, term)
    pd.testing.assert_index_equal(found.index, expected.index)
    assert (np.abs(found.effect - expected.effect) / expected.se).max() < share
    assert np.abs(found.se / expected.se - 1).mean() < 0.05


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", [BASE, ELOR(BASE)], ids=["single", "ensemble"])
def test_new_ids_get_the_effects_of_a_fit_to_all_rows(estimator, tmp_path):
    model, whole = clone(estimator).fit(OLD), clone(estimator).fit(ROWS)
    for number, rows in enumerate([NEW[:700], NEW[700:]]):
        model.save(tmp_path / f"{number}.zarr")
        model = load(tmp_path / f"{number}.zarr").partial_fit(rows)
    assert_same_effects(model, whole, "re(customer)", 0.5)
    assert_same_effects(model, whole, "shop", 0.5)
    found, expected = (each.terms_.set_index("term").sort_index() for each in (model, whole))
    pd.testing.assert_frame_equal(found, expected, rtol=0.15)
    scores = [metrics.rps(UNSEEN.rating, m.predict_level_proba(UNSEEN)) for m in (model, whole)]
    assert scores[0] < 1.005 * scores[1]


@pytest.mark.parametrize("term", ["re(customer)", "re(customer, shop)"])
def test_missing_ids_keep_their_effect_when_their_code_moves(term):
    gap = (np.arange(3000) % 10 == 0) & (ROWS.rating == "high")
    rows = ROWS.assign(customer=ROWS.customer.mask(gap))
    model = OrdinalLogistic(formula=f"rating ~ s(x) + {term}").fit(rows[:1500])
    before, stranger = model.predict_proba(rows[:1500]), rows[-1:].assign(customer="stranger")
    n_groups = len(effects(model, term))
    after = effects(model.partial_fit(stranger), term)
    np.testing.assert_allclose(model.predict_proba(rows[:1500]), before, atol=0.01)
    assert len(after) == n_groups + 1
    assert after.xs("stranger", level="customer").effect.abs().item() > 0.01


@pytest.mark.parametrize("beside", ["re(customer)", "s(customer)"])
def test_a_wide_pair_gets_columns_for_new_ids_unless_a_narrow_factor_has_them_too(beside):
    rows = visits(5000, 600)
    rows["customer"] = rows.customer.astype("category").mask(np.arange(5000) % 50 == 0)
    model = OrdinalLogistic(formula=f"rating ~ {beside} + te(customer, shop)").fit(rows[:2500])
    before = model.predict_proba(rows[:2500])
    late = rows[-2:].assign(customer="late", shop="west", rating=rows.rating.max())
    if beside == "s(customer)":
        with pytest.warns(ElorWarning, match="ids not seen in training"):
            model.partial_fit(late)
    else:
        cells = effects(model.partial_fit(late), "te(customer, shop)").xs("late", level="customer")
        assert cells.effect["all", "west"] > 0 and cells.effect["all", "north"] == 0
    np.testing.assert_allclose(model.predict_proba(rows[:2500]), before, atol=0.01)
    features = set(model.marginal_effects(rows[:20], rows.rating[:20]).feature)
    assert ("customer=late" in features) == (beside == "re(customer)")


def test_groups_that_become_too_many_for_the_block_and_ids_in_an_array():
    rows = visits(5000, 900)
    X, y = rows[["x", "number"]].to_numpy(), rows.rating.cat.codes
    estimator = ELOR(OrdinalLogistic(formula="s(x0) + re(x1)"), fusion="simple")
    model = clone(estimator).fit(X[:2500], y[:2500])
    assert len(effects(model, "re(x1)")) < 3 * 700
    assert_same_effects(model.partial_fit(X[2500:], y[2500:]), estimator.fit(X, y), "re(x1)", 0.5)
    assert len(effects(model, "re(x1)")) > 3 * 700
    with pytest.raises(ElorError, match="too large for float32"):
        model.partial_fit(np.float32([[0, 2**25]]), [1])


def test_a_dask_frame_in_passes_gives_what_pandas_gives(sample_rows):
    found, expected = (clone(BASE).fit(OLD) for _ in "ab")
    expected.partial_fit(NEW)
    sample_rows(600)
    found.partial_fit(dd.from_pandas(NEW, npartitions=2))
    assert found.converged_ and found.n_passes_ > 2
    np.testing.assert_allclose(found.predict_proba(ROWS), expected.predict_proba(ROWS), atol=0.02)


def test_a_new_category_is_reported_and_makes_no_group():
    model = OrdinalLogistic(formula="rating ~ s(shop) + re(customer, shop)").fit(OLD)
    n_groups = len(effects(model, "re(customer, shop)"))
    with pytest.warns(ElorWarning, match="'shop' has a category not seen in training"):
        model.partial_fit(OLD[:5].assign(shop="east"))
    assert len(effects(model, "re(customer, shop)")) == n_groups


def test_a_member_whose_interpolated_loss_is_too_low_still_converges(monkeypatch):
    expected, true_share, calls = clone(BASE).fit(OLD), _Descent._best_share, count()

    def once_too_low(*arguments):
        share, value = true_share(*arguments)
        return (share, value) if next(calls) else (share * 0.999, value - 1000)

    monkeypatch.setattr(_Descent, "_best_share", once_too_low)
    found = clone(BASE).fit(OLD)
    assert found.converged_
    np.testing.assert_allclose(found.predict_proba(OLD), expected.predict_proba(OLD), atol=0.01)


def test_the_past_is_indifferent_to_moving_all_groups_with_the_thresholds():
    """With one wide term and nothing else, that gives the whole Hessian."""
    random = np.random.default_rng(0)
    weights, vector = random.random(5), random.normal(size=(1, 6))
    Z = np.column_stack([np.eye(5), -np.ones(5)])
    hessian = (Z.T * weights) @ Z
    priors = Priors(
        [Prior(None, np.ones((1, 5)), True)], 0, np.zeros((1, 6)), np.ones((1, 6), bool)
    )
    stored = Information.whole(hessian[None]).on(np.array([5]))
    np.testing.assert_allclose(priors.times(stored, vector), vector @ hessian)
