"""What must not change a fit, and how much work a fit takes."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster

from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.workflows.demo import DELAY_CUTS, flights
from tests.helpers import assert_same_members, chunked, ordinal_data, plain_store

pytestmark = pytest.mark.filterwarnings("ignore:Separation")


@pytest.fixture(scope="module")
def rare():
    """Rows with dummies of 4 to 200 ones, one of them separated, and their exact fit."""
    X, y = ordinal_data(20_000, d=4, levels=5)
    random, dummies = np.random.default_rng(1), np.zeros((len(y), 5))
    for column, count in enumerate([4, 12, 40, 200]):
        dummies[random.choice(len(y), count, replace=False), column] = 1
    dummies[np.flatnonzero(y == 4)[:6], 4] = 1
    X = np.hstack([X, dummies]).astype(np.float32)
    exact = ELOR().fit(X, y)
    assert exact.n_passes_ == 1
    return X, y, exact


@pytest.mark.parametrize("order", ["given", "shuffled", "by label", "by dummy"])
@pytest.mark.parametrize("rows", [20_000, 4000, 777])
def test_chunking_and_row_order(rare, small_sample, rows, order):
    X, y, exact = rare
    keys = {
        "given": np.arange(len(y)),
        "shuffled": np.random.default_rng(2).random(len(y)),
        "by label": y,
        "by dummy": X[:, 7],
    }
    index = np.argsort(keys[order], kind="stable")
    model = ELOR().fit(*chunked(X[index], y[index], rows))
    assert model.converged_
    assert 1 < model.n_passes_ <= 12
    assert_same_members(model, exact)


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_amounts_that_are_almost_always_zero(sample_rows, C):
    X, y = ordinal_data(20_000)
    random = np.random.default_rng(3)
    rare = random.lognormal(size=(20_000, 4)) * (
        random.random((20_000, 4)) < [4e-4, 1e-3, 3e-3, 0.01]
    )
    X = np.hstack([X, rare])
    exact = ELOR(OrdinalLogistic(C)).fit(X, y)
    sample_rows(2000)
    model = ELOR(OrdinalLogistic(C)).fit(*chunked(X, y, 3000))
    assert 1 < model.n_passes_ <= 12
    assert_same_members(model, exact)


def test_worker_counts_and_the_learned_fusion(rare, small_sample, client):
    X, y, exact = rare
    on_two = ELOR().fit(*chunked(X, y, 3000))
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1"}
    with (
        LocalCluster(n_workers=1, dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as one,
        dask.config.set(scheduler=one),
    ):
        on_one = ELOR().fit(*chunked(X, y, 3000))
    np.testing.assert_array_equal(on_one.coef_, on_two.coef_)
    assert_same_members(on_two, exact)
    other_chunks = ELOR().fit(*chunked(X, y, 7001))
    np.testing.assert_allclose(other_chunks.predict_proba(X), on_two.predict_proba(X), atol=1e-3)


def test_a_small_sorted_file_gives_the_same_probabilities_as_a_shuffled_one():
    X, y = ordinal_data(200, d=6)
    order = np.argsort(y)
    by_label = ELOR().fit(*chunked(X[order], y[order], 50))
    np.testing.assert_allclose(
        by_label.predict_proba(X), ELOR().fit(X, y).predict_proba(X), atol=1e-4
    )


def test_any_chunking_of_dask_and_zarr_arrays(small_sample, tmp_path):
    X, y = ordinal_data(5000)
    expected = OrdinalLogistic().fit(X, y)
    store = zarr.open_group(plain_store(tmp_path / "d", {"X": (5000, 1), "y": (333,)}, X=X, y=y))
    for inputs in [
        (da.from_array(X, (1200, 2)), da.from_array(y, 700)),
        (da.from_array(X, ((0, 1, 4999, 0), -1)), y),
        (X, da.from_array(y, 900)),
        (store["X"], store["y"]),
        (store["X"], da.from_array(y, 900)),
        (store["X"], pd.Series(y)),
    ]:
        model = OrdinalLogistic().fit(*inputs)
        assert_same_members(model, expected)
        proba = model.predict_proba(inputs[0])
        assert isinstance(proba, da.Array) == (inputs[0] is not X)
        np.testing.assert_allclose(proba, expected.predict_proba(X), atol=1e-4)
        assert model.score(*inputs) == pytest.approx(expected.score(X, y), abs=1e-3)


def test_a_chunk_too_large_for_a_worker_is_refused_before_it_is_read(client):
    X = da.zeros((10_000_000, 50), chunks=-1)
    with pytest.raises(ElorError, match=r"One chunk of X takes 3\.73 GiB.*a task has 0\.9"):
        ELOR().fit(X, da.zeros(10_000_000, chunks=100_000))


def test_hessians_too_large_for_a_worker_are_refused(client):
    X, y = da.zeros((100, 5000), chunks=-1), da.arange(100) % 5
    with pytest.raises(ElorError, match=r"5,000 columns and 5 levels need about .* a task has"):
        ELOR(OrdinalLogistic(cov_type="sandwich")).fit(X, y)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_filtered_dask_frame_with_an_empty_partition(small_sample, shuffled):
    X, y = ordinal_data(6000)
    names = np.array(["low", "mid", "high", "top"])
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
        y=pd.Categorical(names[y], names, ordered=True), key=np.arange(6000)
    )
    lazy = dd.from_pandas(frame, 6)
    lazy, frame = lazy[lazy.key // 1000 != 2], frame[frame.key // 1000 != 2]
    if shuffled:
        lazy = lazy.shuffle("key")
    model = OrdinalLogistic().fit(lazy[["a", "b", "c"]], lazy["y"])
    expected = OrdinalLogistic().fit(frame[["a", "b", "c"]], frame["y"])
    assert model.levels_.tolist() == names.tolist()
    assert_same_members(model, expected)
    assert model.score(lazy, lazy["y"]) == pytest.approx(expected.score(frame, frame.y), abs=1e-3)
    assert sorted(model.predict(lazy).compute()) == sorted(model.predict(frame))


@pytest.mark.parametrize(("solver", "most"), [("newton", 5), ("incremental", 1)])
def test_n_passes_counts_the_reads_of_x(sample_rows, solver, most):
    sample_rows(10_000)
    X, y = ordinal_data(100_000, d=5, levels=5)
    X, y = chunked(X.astype(np.float32), y, 20_000)
    reads = []
    X = X.map_blocks(lambda block: reads.append(1) or block, meta=X._meta)
    model = ELOR(OrdinalLogistic(solver=solver)).fit(X, y)
    assert len(reads) == 5 * model.n_passes_
    assert model.n_passes_ <= most
    lazy = model.predict_proba(X), model.predict(X), model.member_proba(X)
    assert len(reads) == 5 * model.n_passes_
    assert [array.shape for array in lazy] == [(100_000, 5), (100_000,), (100_000, 5, 5)]


def test_the_flights_converge_in_at_most_12_passes():
    frame = flights().dropna()
    y = np.searchsorted(DELAY_CUTS, frame.pop("arr_delay"))
    X = pd.get_dummies(frame, drop_first=True).to_numpy(np.float32)
    assert X.shape[1] > 120
    model = ELOR(fusion="product").fit(X, y)
    assert model.converged_
    assert 1 < model.n_passes_ <= 12


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["three wild cells", "cauchy", "lognormal"])
@pytest.mark.parametrize("base", [OrdinalLogistic(np.inf), OrdinalLogistic(link="cloglog")])
def test_outliers_that_the_sample_would_miss(sample_rows, base, kind):
    X, y = ordinal_data(12_000, d=4)
    wild = X.copy()
    wild[[100, 5000, 9000], 0] = 99_999
    heavy = X * np.abs(np.random.default_rng(1).standard_cauchy(X.shape))
    X = {"three wild cells": wild, "cauchy": heavy, "lognormal": np.exp(3 * X)}[kind]
    exact = ELOR(base, fusion="simple").fit(X, y)
    sample_rows(2000)
    model = ELOR(base, fusion="simple").fit(*chunked(X, y, 4000))
    assert 1 < model.n_passes_ <= 12
    assert_same_members(model, exact)
