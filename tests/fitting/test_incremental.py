from unittest.mock import Mock, patch

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from dask_ml.wrappers import Incremental, ParallelPostFit
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import elor_dask
from elor_dask import (
    ELOR,
    ElorError,
    ElorWarning,
    OrdinalDiscriminant,
    OrdinalLogistic,
    load,
    metrics,
)
from elor_dask.core.synthetic import Generator
from elor_dask.execution.rows import Rows
from elor_dask.fitting import influence, visit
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


def simple_rows(n=30_000):
    """X, and a function from scores to labels."""
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(n, 3)), random.logistic(size=n)
    return X, lambda score: np.searchsorted([-1, 0, 1], score + noise)


@pytest.fixture
def both_solvers(sample_rows):
    """A function that gives the incremental fit, on a third as large a sample, and the exact."""

    def fit(X, y, weights=None, **options):
        sample_rows(len(y))
        exact = OrdinalLogistic(**options).fit(X, y, weights)
        sample_rows(len(y) // 3)
        model = OrdinalLogistic(solver="incremental", **options)
        return model.fit(*chunked(X, y, len(y) // 12), weights), exact

    return fit


def assert_like_exact(model, exact, se_rtol=0.05):
    assert model.converged_
    assert model.n_passes_ == 1
    assert (np.abs(model.coef_ - exact.coef_) <= 0.5 * np.nan_to_num(exact.coef_se_)).all()
    np.testing.assert_allclose(model.coef_se_, exact.coef_se_, rtol=se_rtol)
    assert model.summary()["note"].tolist() == exact.summary()["note"].tolist()


@pytest.mark.parametrize("batch", [30, 400])
def test_a_sorted_stream_draws_one_warning(batch, sample_rows):
    X, y = ordinal_data(800)
    order = np.argsort(y)
    sample_rows(100)
    with pytest.warns(ElorWarning, match="sorted by label") as caught:
        model = streamed(OrdinalLogistic(levels=range(4)), X[order], y[order], batch)
    assert len(caught) == 1
    assert not model.converged_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("base", [OrdinalLogistic, OrdinalDiscriminant])
def test_a_sorted_stream_that_comes_to_no_harm_draws_no_warning(base):
    """The sample holds all of these rows."""
    X, y = ordinal_data(800)
    order = np.argsort(y)
    model = streamed(base(levels=range(4)), X[order], y[order], 100)
    assert model.converged_
    exact = base().fit(X, y)
    assert (np.abs(model.coef_ - exact.coef_) < np.nan_to_num(exact.coef_se_, nan=1e-9)).all()


def rows_with_a_level_that_becomes_common():
    """The top level has one row among the first 4,000, and its usual share of the last 2,000."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = np.digitize(X.sum(axis=1) + rng.logistic(size=6000), [-1, 0, 1.5])
    y[:4000] = y[:4000].clip(max=2)
    X[0], y[0] = (10, 10), 3
    return X, y


@pytest.mark.filterwarnings("error")
def test_a_level_that_becomes_common_is_refitted_while_the_sample_is_whole():
    X, y = rows_with_a_level_that_becomes_common()
    model, exact = streamed(OrdinalLogistic(), X, y, 4000), OrdinalLogistic().fit(X, y)
    assert (np.abs(model.thresholds_ - exact.thresholds_) < 0.5 * exact.thresholds_se_).all()


def test_a_level_that_becomes_common_later_draws_a_warning(sample_rows):
    X, y = rows_with_a_level_that_becomes_common()
    sample_rows(2000)
    with pytest.warns(ElorWarning, match="did not converge"):
        model = streamed(OrdinalLogistic(), X, y, 4000)
    assert not model.converged_


@pytest.mark.parametrize("cause", ["sorted by label", "strong feature", "extreme values"])
def test_a_fit_that_one_pass_cannot_reach_says_so(cause, both_solvers, tmp_path, capsys):
    X, labels = simple_rows()
    y = labels(X[:, 0] + 0.5 * X[:, 0] ** 2 * (cause == "strong feature"))
    order = np.argsort({"sorted by label": y, "strong feature": X[:, 0]}.get(cause, X[:, 2]))
    X, y = X[order], y[order]
    if cause == "extreme values":
        X[12_345, 0], y[12_345] = 99_999, 0
    with pytest.warns(ConvergenceWarning, match=f"{cause}.*solver='newton'") as caught:
        model, exact = both_solvers(X, y)
    assert isinstance(caught.pop(ConvergenceWarning).message, ElorWarning)  # as in release 0.2.0
    assert (np.abs(model.thresholds_ - exact.thresholds_) > exact.thresholds_se_).any()
    model.save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    assert not model.converged_
    assert model.summary()["note"].str.contains("not converged").all()
    elor_dask.print_summary(model)
    printed = " ".join(capsys.readouterr().out.split())
    assert "Did not converge" in printed
    assert cause in printed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["sorted by a feature", "wild cell", "heavy rows", "a square"])
def test_one_pass_is_enough_for(kind, both_solvers):
    (X, labels), weights = simple_rows(), None
    y = labels(X[:, 0])
    if kind == "sorted by a feature":
        X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    elif kind == "wild cell":
        X[12_345, 0], y[12_345] = 999, 0
    elif kind == "heavy rows":
        weights = np.where(np.arange(len(y)) % 300 == 7, 500, 1)
    else:
        X[:, 1] = 2015 + np.arange(len(y)) % 10
        X[:, 2], y = X[:, 1] ** 2, labels(0.1 * (X[:, 1] - 2019) ** 2)
    assert_like_exact(*both_solvers(X, y, weights), se_rtol=0.1)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("cov_type", ["classical", "sandwich"])
@pytest.mark.parametrize("separated", [False, True])
def test_rare_dummies_get_the_exact_errors(separated, cov_type, both_solvers):
    X, labels = simple_rows()
    X[:, 1:] = np.arange(len(X))[:, None] % [1000, 150] == 11
    y = labels(X @ [1, 2.5, -2])
    y[(X[:, 1] == 1) & separated] = 3
    model, exact = both_solvers(X, y, cov_type=cov_type)
    assert_like_exact(model, exact)
    assert (model.summary()["note"] == "separated").any() == separated


def test_more_influential_rows_than_can_be_held(both_solvers, monkeypatch):
    X, labels = simple_rows()
    X[:, 1:] = np.arange(len(X))[:, None] % [1000, 150] == 11
    monkeypatch.setattr(influence._cutoff, "__defaults__", (50,))
    assert_like_exact(*both_solvers(X, labels(X @ [1, 2.5, -1])), se_rtol=0.1)


def test_a_separated_reference_category_is_named(both_solvers):
    X, labels = simple_rows()
    category = np.where(np.arange(len(X)) % 500, 1 + np.arange(len(X)) % 2, 0)
    X[:, 1:] = category[:, None] == [1, 2]
    with pytest.warns(ElorWarning, match="Separation"):
        model, _ = both_solvers(X, labels(X[:, 0]) * (category > 0), cov_type="sandwich")
    assert model.summary()["note"].tolist()[:3] == ["", "separated", "separated"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_redundant_column_is_named_and_set_aside(dtype, both_solvers):
    X, labels = simple_rows()
    X[:, 2] = X[:, 0] + X[:, 1]
    with pytest.warns(ElorWarning, match="Redundant.*'x2'"):
        model, exact = both_solvers(X.astype(dtype), labels(X[:, 0]))
    assert_like_exact(model, exact)
    assert model.coef_[2] == 0


def test_rows_that_the_sample_holds_get_the_exact_fit():
    X, y = ordinal_data(2000)
    X, y = chunked(X[np.argsort(y)], np.sort(y), 250)
    model, exact = OrdinalLogistic(solver="incremental").fit(X, y), OrdinalLogistic().fit(X, y)
    pd.testing.assert_frame_equal(model.summary(), exact.summary())
    assert model.n_passes_ == 1


@pytest.mark.parametrize("formula", ["auto", "y ~ a"])
def test_a_formula_is_refused_before_the_table_is_read(formula, tmp_path):
    model = OrdinalLogistic(solver="incremental", formula=formula)
    with pytest.raises(ElorError, match="reads them only once"):
        elor_dask.fit(tmp_path / "absent.csv", tmp_path / "model.zarr", model, target="y")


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


def test_landmarks_do_not_come_from_one_block_or_one_row(small_sample):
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


def test_partial_fit_carries_on_from_the_incremental_solver(sample_rows):
    sample_rows(1000)
    X, y = ordinal_data(4000)
    model = OrdinalLogistic(solver="incremental").fit(X[:2000], y[:2000])
    found = model.partial_fit(X[2000:], y[2000:]).summary()
    np.testing.assert_allclose(
        found["coef"], OrdinalLogistic().fit(X, y).summary()["coef"], atol=0.01
    )
