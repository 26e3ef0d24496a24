"""The learned fusion must never do harm."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from benchmarks.quality import paper_splits
from benchmarks.small_sets import WEIGHTS, weighted_ratio
from elor_dask import ELOR, OrdinalLogistic, load, metrics
from elor_dask.solvers.fusion import Contest
from tests.helpers import PAPER_DATA, elor, emptied_middle, needs_paper_data, ordinal_data

pytestmark = pytest.mark.filterwarnings("ignore::elor_dask.ElorWarning")


def fallback(model):
    return [note.message for note in model._model.record.notes if note.kind == "fallback"]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_heavy_tailed_weights(weights, sample_rows):
    sample_rows(10_000)
    assert weighted_ratio(WEIGHTS[weights], seed=11, n=40_000) < 1.02


@needs_paper_data
def test_a_small_set_with_repeated_rows():
    for X, X_test, y, y_test in list(paper_splits(PAPER_DATA, "tae"))[:10]:
        ensemble, single = (
            metrics.log_loss(y_test, model.fit(X, y).predict_proba(X_test))
            for model in (ELOR(), OrdinalLogistic())
        )
        assert ensemble < 1.15 * single


def test_a_fusion_that_loses_gives_way_to_one_model_and_says_so(tmp_path):
    X, y = ordinal_data(300, d=8, seed=2)
    model, single = ELOR().fit(X, y), OrdinalLogistic(cov_type="sandwich").fit(X, y)
    model.save(tmp_path / "model")
    assert "did not beat one model" in elor("show", tmp_path / "model").stdout
    for each in (model, load(tmp_path / "model")):
        np.testing.assert_allclose(each.predict_proba(X), single.predict_proba(X), atol=1e-9)
        found, expected = each.marginal_effects(X, y), single.marginal_effects(X)
        np.testing.assert_allclose(found[["effect", "se"]], expected[["effect", "se"]], rtol=1e-5)


def test_on_many_rows_it_gives_way_to_the_simple_rule():
    X, y = ordinal_data(3000)
    model = ELOR().fit(X, y)
    assert "did not beat the simple rule" in fallback(model)[0]
    simple = ELOR(fusion="simple").fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), simple.predict_proba(X), atol=1e-9)


def test_a_fusion_that_wins_is_kept_and_its_mixture_is_stored(tmp_path):
    X, y = emptied_middle(600)
    model = ELOR().fit(X, y)
    assert not fallback(model)
    effects = model.marginal_effects(X, y)
    assert effects["ci_high"][1] < -0.2  # of the treatment on the middle level
    assert abs(model.coef_[1, 0]) < 2 * model.coef_se_[1, 0]  # which its member cannot see
    step = np.array([0, 1e-4])
    slope = (model.predict_proba(X + step) - model.predict_proba(X - step)).mean(axis=0) / 2e-4
    np.testing.assert_allclose(effects["effect"][3:], slope, atol=1e-6)
    model.save(tmp_path / "model")
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
    header = xr.open_zarr(tmp_path / "model", consolidated=False).attrs["elor"]
    assert header["format_version"] == 2 and 0 < header["single_share"] < 0.5


def test_the_best_share_is_found_by_a_search_too():
    random = np.random.default_rng(0)
    learned, safe = random.dirichlet([3, 3, 3], 200), random.dirichlet([1, 1, 1], 200)
    y, weights = random.integers(0, 3, 200), random.random(200)
    shares = np.linspace(0, 1, 201)
    rps = [metrics.rps(y, s * learned + (1 - s) * safe, sample_weight=weights) for s in shares]
    contest = Contest.of(learned, safe, y, weights)
    assert contest.best_share == pytest.approx(shares[np.argmin(rps)], abs=0.005)
    assert (contest.safe, contest.learned) == pytest.approx((rps[0], rps[-1]))


def test_an_effect_that_shrinkage_hides_in_part_says_so_and_its_interval_grows(tmp_path):
    """Two arms with the shares 45/10/45 and 25/50/25, so the effect on the middle is -0.4."""
    y = np.repeat([0, 1, 2, 0, 1, 2], [45, 10, 45, 25, 50, 25])
    X = pd.DataFrame(
        {"treated": np.arange(200) < 100, "z": np.random.default_rng(0).normal(size=200)}
    )
    model = ELOR().fit(X, y)
    model.save(tmp_path / "model")
    table = load(tmp_path / "model").marginal_effects(X)
    model._fitted = replace(model._model, missed_effects=None)  # now taken from the rows and labels
    pd.testing.assert_frame_equal(table, model.marginal_effects(X, y))
    middle = table.iloc[1]
    assert middle["note"] == "shrunk"
    assert middle["ci_low"] < -0.4 < middle["effect"] < middle["ci_high"] < 0


def test_the_single_model_of_a_stream_has_its_redundant_columns_aliased():
    X, y = ordinal_data(300)
    X = np.column_stack([X, np.eye(3)[np.arange(300) % 3]])
    model = ELOR().partial_fit(X, y)
    assert model.marginal_effects(X, y)["se"].max() < 1
