"""Many dense columns, fitted without a square matrix."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression

from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.core.synthetic import Generator
from elor_dask.fitting.assembly import names_of
from elor_dask.fitting.parts import Parts
from elor_dask.model.settings import Settings
from tests.helpers import chunked, first_pass

pytestmark = pytest.mark.filterwarnings("ignore:Missing values")


def wide_data(n, d, levels=3):
    random = np.random.default_rng(0)
    X = random.standard_normal((n, d), dtype=np.float32)
    latent = X[:, :20].sum(axis=1) / 2 + random.logistic(size=n)
    return X, np.searchsorted(np.quantile(latent, np.arange(1, levels) / levels), latent)


@pytest.fixture(scope="module")
def tall():
    X, y = Generator.of(400, 3, seed=0, nonlinear=False).block(0, 9000)
    X += 3
    X[::10, 7] = np.nan
    X = xr.DataArray(X)  # whose missing values are imputed
    return X, y, ELOR(fusion="product").fit(X, y)


@pytest.mark.parametrize("code", ["plain", "compiled"])
def test_it_reaches_newtons_optimum_and_a_stream_carries_on(tall, sample_rows, code, request):
    X, y, newton = tall
    sample_rows(3000)
    if code == "compiled":
        request.getfixturevalue("compiled")
    model = ELOR(OrdinalLogistic(cov_type=None), fusion="product").fit(X.chunk(dim_0=2501), y)
    assert {(step["stage"], step["exact_hessian"]) for step in model.history_} == {("pass", False)}
    assert model.n_passes_ <= 20
    assert np.abs((model.coef_ - newton.coef_) / newton.coef_se_).max() < 0.01
    model.partial_fit(X[:300], y[:300])
    assert 0.01 < np.abs((model.coef_ - newton.coef_) / newton.coef_se_).max() < 1.5


def test_with_more_columns_than_rows_it_is_scikit_learns_ridge():
    X, y = wide_data(150, 2100, levels=2)
    ours = OrdinalLogistic(C=0.1, standardize=False, cov_type=None).fit(X, y)
    theirs = LogisticRegression(C=0.1, tol=1e-10, solver="newton-cg").fit(X.astype(float), y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-4)


def test_memory_does_not_grow_with_the_square_of_the_columns():
    X, y = wide_data(60, 8000)
    tracemalloc.start()
    try:
        model = ELOR(OrdinalLogistic(C=1e-3, cov_type=None)).fit(X, y)
        model.summary()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.converged_
    assert peak < 8000**2  # bytes: an eighth of one matrix


def test_scores_left_out_are_near_those_of_a_refit(sample_rows):
    """The fusion of wide members rests on them, since a fit looks far too good on its own rows."""
    X, y = wide_data(500, 2100)
    sample_rows(100)
    data, parts = first_pass(X, y), Parts.of(Settings(single=True, C=0.002, cov_type=None))
    objective = parts.objective(data.stats, data.levels)
    names = names_of(parts.settings, objective.datafit.design, data)
    members = parts.solver.fit(objective, data, names, None)
    rows = data.stats.sample[:20]
    others = ~np.isin(X[:, 0], rows.X[:, 0])
    refit = OrdinalLogistic(C=0.002, cov_type=None).fit(X[others], y[others])
    centred = rows.X - X.mean(axis=0)
    own, expected = centred @ members.params[0, :2100], centred @ refit.coef_
    found = members.left_out_scores(rows, rows.weights)[0]
    assert np.abs(found - expected).mean() < 0.25 * np.abs(own - expected).mean()


def test_errors_that_do_not_fit_in_a_worker_are_left_out_with_a_warning(client, sample_rows):
    X, y = wide_data(300, 3000, levels=5)
    sample_rows(100)
    with pytest.warns(UserWarning, match="no standard errors: for those, 3,000 columns and 5"):
        model = ELOR(OrdinalLogistic(C=1e-3), fusion="product").fit(*chunked(X, y, 150))
    assert model.converged_
    assert model.summary()["se"].isna().all()
    with pytest.raises(ElorError, match="For partial_fit, 3,000 columns"):
        model.partial_fit(X, y)


@pytest.mark.parametrize(
    ("columns", "message"),
    [(100_001, "at most 100,000 dense columns"), (90_000, "90,000 columns and 5 levels need")],
)
def test_too_many_columns_are_refused_before_they_are_read(client, columns, message):
    X = da.zeros((200, columns), chunks=(100, -1)).map_blocks(lambda _: 1 / 0, meta=np.eye(0))
    with pytest.raises(ElorError, match=message):
        ELOR().fit(X, np.arange(200) % 5)
