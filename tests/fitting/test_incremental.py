from unittest.mock import Mock, patch

import dask.array as da
import numpy as np
import pytest
from dask_ml.wrappers import Incremental, ParallelPostFit
from sklearn.exceptions import NotFittedError

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalDiscriminant, OrdinalLogistic, metrics
from elor_dask.core.synthetic import Generator
from elor_dask.execution.rows import Rows
from elor_dask.fitting import visit
from tests.helpers import assert_same_members, chunked, ordinal_data


@pytest.fixture(scope="module")
def data():
    generator = Generator.of(8, 5, 0, nonlinear=False)
    (X, y), (X_test, y_test) = generator.block(0, 30_000), generator.block(1, 10_000)
    exact = ELOR().fit(X, y)

    def rps_ratio(model):
        scores = [metrics.rps(y_test, m.predict_proba(X_test)) for m in (model, exact)]
        return scores[0] / scores[1]

    return X, y, exact, rps_ratio


def streamed(model, X, y, batch, **options):
    for start in range(0, len(y), batch):
        model.partial_fit(X[start : start + batch], y[start : start + batch], **options)
    return model


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [200, 5000])
def test_partial_fit_comes_within_one_percent_of_the_exact_rps(data, small_sample, batch):
    X, y, exact, rps_ratio = data
    model = streamed(ELOR(), X, y, batch, classes=range(5))
    assert rps_ratio(model) < 1.01
    assert_same_members(model, exact, share=0.5)


@pytest.mark.filterwarnings("error")
def test_the_incremental_solver_on_a_cluster(data, small_sample, client):
    X, y, exact, rps_ratio = data
    model = ELOR(OrdinalLogistic(solver="incremental")).fit(*chunked(X, y, 1000))
    assert model.n_passes_ == 1
    assert rps_ratio(model) < 1.01
    assert_same_members(model, exact, share=0.5)


def test_after_one_large_block_all_others_are_swept_once_in_one_round(sample_rows, monkeypatch):
    X, y = ordinal_data(200_000)
    exact = OrdinalLogistic().fit(X, y)
    sample_rows(20_000)
    monkeypatch.setattr(visit, "minimise_exactly", block_fits := Mock(wraps=visit.minimise_exactly))
    with patch.object(Rows, "subset", autospec=True, side_effect=Rows.subset) as rounds:
        model = OrdinalLogistic(solver="incremental").fit(*chunked(X, y, 5000))
    assert [len(call.args[1]) for call in rounds.call_args_list] == [1, 39]
    assert not block_fits.called
    assert_same_members(model, exact, share=0.5)


@pytest.mark.parametrize("kind", ["rare dummy", "sorted by a feature", "frequency", "sampling"])
def test_large_blocks_of_awkward_rows(kind, sample_rows):
    (X, y), random = ordinal_data(60_000), np.random.default_rng(2)
    weights, options = None, {"cov_type": "sandwich"}
    if kind == "rare dummy":
        X[:, 2] = random.random(len(y)) < 0.001 * (1 + y)
    elif kind == "sorted by a feature":
        X, y = X[np.argsort(X[:, 2])], y[np.argsort(X[:, 2])]
    else:
        weights, options["weight_type"] = random.integers(1, 4, len(y)), kind
    exact = OrdinalLogistic(**options).fit(X, y, weights)
    sample_rows(20_000)
    model = OrdinalLogistic(solver="incremental", **options).fit(*chunked(X, y, 6000), weights)
    assert_same_members(model, exact, share=0.5)
    np.testing.assert_allclose(model.coef_se_, exact.coef_se_, rtol=0.05)


@pytest.mark.parametrize(("rate", "every", "seed"), [(0.001, 1, 1), (0.01, 4, 2)])
def test_a_strong_dummy_that_the_first_block_hardly_has(rate, every, seed, sample_rows):
    """Its ones lie in all blocks, or in every fourth."""
    n, random = 200_000, np.random.default_rng(seed)
    X = random.normal(size=(n, 4))
    X[:, 3] = (random.random(n) < rate) & (np.arange(n) // 5000 % every == seed % every)
    y = np.digitize(X @ [1, -0.5, 0.3, 2.5] + random.logistic(size=n), [-1.5, 0, 1.5])
    exact = OrdinalLogistic().fit(X, y)
    sample_rows(20_000)
    model = OrdinalLogistic(solver="incremental").fit(*chunked(X, y, 5000))
    assert_same_members(model, exact, share=0.5)


def test_a_dummy_that_first_appears_in_a_late_batch(sample_rows):
    n, random = 60_000, np.random.default_rng(0)
    X = random.normal(size=(n, 3))
    X[:, 2] = (np.arange(n) >= 40_000) & (random.random(n) < 0.002)
    y = np.digitize(X @ [1, -0.5, 2.5] + random.logistic(size=n), [-1.5, 0, 1.5])
    exact = OrdinalLogistic().fit(X, y)
    sample_rows(20_000)
    assert_same_members(streamed(OrdinalLogistic(), X, y, 20_000), exact, share=0.2)


def test_dask_ml_wrappers(data, client):
    X, y, exact, rps_ratio = data
    lazy, labels = chunked(X, y, 6000)
    wrapped = Incremental(ELOR()).fit(lazy, labels, classes=np.arange(5))
    assert rps_ratio(wrapped) < 1.01
    assert wrapped.score(lazy, labels) == pytest.approx(exact.score(X, y), abs=0.01)
    parallel = ParallelPostFit(exact)
    assert isinstance(parallel.predict(lazy), da.Array)
    np.testing.assert_allclose(parallel.predict_proba(lazy).compute(), exact.predict_proba(X))
    np.testing.assert_array_equal(parallel.predict(lazy).compute(), exact.predict(X))


@pytest.mark.parametrize("batch", [30, 400])
def test_a_sorted_stream_draws_one_warning(batch):
    X, y = ordinal_data(800)
    order = np.argsort(y)
    with pytest.warns(ElorWarning, match="sorted by label") as caught:
        streamed(OrdinalLogistic(levels=range(4)), X[order], y[order], batch)
    assert len(caught) == 1


def test_the_incremental_solver_warns_of_sorted_blocks():
    X, y = ordinal_data(2000)
    order = np.argsort(y)
    with pytest.warns(ElorWarning, match="sorted by label"):
        OrdinalLogistic(solver="incremental").fit(*chunked(X[order], y[order], 250))


def test_rows_one_at_a_time():
    X, y = ordinal_data(300)
    model = OrdinalLogistic().partial_fit(X[:1], y[:1], classes=[0, 1, 2, 3])
    with pytest.raises(NotFittedError, match="two levels"):
        model.predict(X)
    assert_same_members(streamed(model, X[1:], y[1:], 1), OrdinalLogistic().fit(X, y), share=0.5)


def test_a_level_that_first_appears_late(small_sample):
    X, y = ordinal_data(30_000, levels=3)
    y += y == 2
    y[3000::3000] = 2  # so rare that the reservoir is full before the first one
    model = streamed(ELOR(levels=range(4)), X, y, 1000)
    assert model.predict_proba(X)[:, 2].mean() == pytest.approx(np.mean(y == 2), rel=0.2)


def test_partial_fit_carries_on_from_fit_and_a_refused_batch_changes_nothing():
    X, y = ordinal_data(4000)
    model = ELOR().fit(X[:2000], y[:2000])
    with pytest.raises(ElorError, match="NaN"):
        model.partial_fit(X[:5] * np.nan, y[:5])
    assert_same_members(model.partial_fit(X[2000:], y[2000:]), ELOR().fit(X, y), share=0.2)


def test_classes_do_not_state_an_order_for_text():
    X, y = ordinal_data(levels=3)
    text = np.array(["low", "medium", "high"])[y]
    with pytest.raises(ElorError, match="no stated order"):
        ELOR().partial_fit(X, text, classes=np.unique(text))
    model = ELOR(levels=["low", "medium", "high"]).partial_fit(X, text, classes=np.unique(text))
    assert model.score(X, text) > 0.5


@pytest.mark.parametrize("base", [OrdinalLogistic, OrdinalDiscriminant])
def test_a_small_column_that_is_constant_at_first(small_sample, base):
    X, y = ordinal_data(8000)
    X[:, 0] *= 1e-4 * (np.arange(8000) >= 3000)
    model = streamed(base(levels=range(4)), X, y, 500)
    assert model.coef_[0] == pytest.approx(base().fit(X, y).coef_[0], rel=0.05)


def test_landmarks_do_not_come_from_one_block_or_one_row():
    X, y = ordinal_data(3000)
    order, options = np.argsort(X[:, 1]), {"kernel": "rbf", "n_components": 40}
    model = OrdinalLogistic(solver="incremental", **options).fit(*chunked(X[order], y[order], 300))
    np.testing.assert_allclose(
        model.landmarks_, OrdinalLogistic(**options).fit(X[order], y[order]).landmarks_
    )
    assert (
        len(streamed(OrdinalLogistic(levels=range(4), **options), X[:100], y[:100], 1).landmarks_)
        == 40
    )


def test_carrying_on_from_a_clustered_fit_says_that_the_errors_are_lost():
    X, y = ordinal_data()
    model = OrdinalLogistic().fit(X, y, groups=np.arange(600) % 30)
    with pytest.warns(ElorWarning, match="cluster-robust"):
        model.partial_fit(X, y)


def test_partial_fit_carries_on_from_the_incremental_solver():
    X, y = ordinal_data(4000)
    model = OrdinalLogistic(solver="incremental").fit(X[:2000], y[:2000])
    found = model.partial_fit(X[2000:], y[2000:]).summary()
    np.testing.assert_allclose(
        found["coef"], OrdinalLogistic().fit(X, y).summary()["coef"], atol=0.01
    )
