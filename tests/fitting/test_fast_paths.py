"""The paths that only large or wide data take give the answers of the plain ones."""

import operator
import os
import subprocess
import sys
from unittest.mock import Mock

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client, LocalCluster

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic
from elor_dask.core.synthetic import Generator
from elor_dask.design.compiled import logit
from elor_dask.execution.batching import blocks_a_task
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from tests.helpers import assert_same_members, chunked, ordinal_data, plain_store


@pytest.fixture(scope="module")
def weighted():
    X, y = ordinal_data(20_000, d=5, levels=5)
    y[y == 2] = 3  # which leaves a level without rows
    X, weights = X.astype(np.float32), np.random.default_rng(1).random(len(y))
    base = OrdinalLogistic(weight_type="sampling", class_weight="balanced", levels=range(5))
    with pytest.warns(elor_dask.ElorWarning, match="No training row"):
        return X, y, weights, base, ELOR(base).fit(X, y, weights)


@pytest.mark.filterwarnings("ignore:No training row")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_compiled_fit(weighted, compiled, small_sample, dtype, monkeypatch):
    X, y, weights, base, exact = weighted
    monkeypatch.setattr(logit, "logit_sums", sums := Mock(wraps=logit.logit_sums))
    model = ELOR(base).fit(*chunked(X.astype(dtype), y, 9000), weights)
    assert sums.called
    assert_same_members(model, exact)


@pytest.mark.parametrize(("make", "levels"), [(ELOR, 3), (ELOR, 5), (OrdinalLogistic, 4)])
def test_a_compiled_fit_takes_three_passes(make, levels, sample_rows, request):
    X, y = ordinal_data(100_000, d=5, levels=levels)
    exact = make().fit(X, y)
    sample_rows(10_000)
    request.getfixturevalue("compiled")
    model, again = (make().fit(*chunked(X, y, 25_000)) for _ in range(2))
    assert model.n_passes_ == 3
    assert_same_members(model, exact, share=0.002)
    np.testing.assert_array_equal(again.coef_, model.coef_)


@pytest.mark.parametrize("estimator", [ELOR(), ELOR(fusion="mean"), OrdinalLogistic()])
def test_compiled_predictions(estimator, request):
    X, y = ordinal_data(30_000, levels=5)
    frame = pd.DataFrame(X, columns=list("abc")).mask(np.abs(X) < 0.1)
    model = estimator.fit(frame[:2000], y[:2000])
    expected = model.predict_proba(frame)
    request.getfixturevalue("compiled")
    assert model._model.compiled_if(True).compiled
    np.testing.assert_allclose(
        model.predict_proba(dd.from_pandas(frame, 2)).compute(), expected, rtol=1e-11
    )


def test_compiled_predictions_take_any_array():
    X, y = ordinal_data(300)
    X = np.round(4 * X)
    model = ELOR(fusion="product").fit(X, y)
    expected = model._model.level_proba(X)
    for same in (np.asfortranarray(X), X.astype(int), X.astype(">f8"), X.repeat(2, axis=1)[:, ::2]):
        np.testing.assert_allclose(
            model._model.compiled_if(True).level_proba(same), expected, rtol=1e-11
        )


def test_the_compiled_commands_on_a_cluster(client, request, tmp_path):
    X, y = ordinal_data(5000)
    data = plain_store(tmp_path / "data", {"X": (1000, 3)}, X=X.astype(np.float32), y=y)
    model = elor_dask.fit(data, tmp_path / "model")
    scores = elor_dask.evaluate(model, data)
    expected = model.predict_proba(X.astype(np.float32))
    request.getfixturevalue("compiled")
    elor_dask.predict(model, data, tmp_path / "out")
    np.testing.assert_allclose(zarr.open_array(tmp_path / "out/proba")[:], expected, rtol=1e-6)
    assert elor_dask.evaluate(model, data)["rps"] == pytest.approx(scores["rps"], rel=1e-12)


def test_a_compiled_stream(small_sample, request):
    X, y = ordinal_data(12_000)
    stream = OrdinalLogistic(solver="incremental")
    expected = stream.fit(*chunked(X, y, 1500)).coef_
    request.getfixturevalue("compiled")
    np.testing.assert_allclose(stream.fit(*chunked(X, y, 1500)).coef_, expected, rtol=1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 77, 100])
def test_the_compiled_first_pass_names_a_bad_cell(compiled, bad, row):
    X, y = ordinal_data(101)
    X[row, 1] = bad
    with pytest.raises(ElorError, match=f"column 'x1' at row {row}"):
        ELOR().fit(X, y)


def test_small_data_never_load_compiled_code():
    code = (
        "import sys, numpy as np, elor_dask\n"
        "X = np.random.default_rng(0).normal(size=(99, 2))\n"
        "elor_dask.ELOR().fit(X, np.arange(99) % 3).predict(X)\n"
        "sys.exit('elor_dask.design.compiled.jit' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("dummies", [False, True])
def test_wide_data_take_few_hessians(monkeypatch, sample_rows, dummies):
    """Ten sampled rows for each column, as with 1,000 columns."""
    X, y = Generator.of(50, 4, 0, False).block(0, 15_000)
    if dummies:
        random, shares = np.random.default_rng(0), np.arange(1.0, 42) ** -1.3
        category = random.choice(41, len(y), p=shares / shares.sum())
        X[:, 10:] = np.eye(41)[category, 1:]
    exact = ELOR(fusion="product").fit(X, y)
    sample_rows(500)
    monkeypatch.setattr("elor_dask.design.datafit._WIDE", 50)
    model = ELOR(fusion="product").fit(X, y)
    passes = pd.DataFrame(model.history_).query("stage == 'pass'").groupby("step")
    assert model.converged_
    assert passes["exact_hessian"].any().sum() <= (4 if dummies else 1)
    assert_same_members(model, exact)


@pytest.mark.parametrize("n_inputs", [5, 16, 17, 70, 133])
def test_tasks_of_several_blocks_keep_the_tree(client, n_inputs):
    class Counter(Listener):
        count = 0

        def advanced(self):
            self.count += 1

    def tree(listener=None, **options):
        nest = "({} {})".format
        return Job(listener or Listener()).run_stage(
            "nest", operator.neg, range(n_inputs), nest, **options
        )

    batched = tree(counter := Counter(), few_tasks=True)
    assert batched == tree() == tree(in_process=True)
    assert counter.count == n_inputs


def test_compiled_code_is_cached(tmp_path):
    code = (
        "import numpy as np\n"
        "from elor_dask.design.compiled.tiles import fetch\n"
        "print(fetch(np.ones((2, 64), np.uint8)), sum(fetch.stats.cache_hits.values()))"
    )

    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert [run().split(), run().split()] == [["2", "0"], ["2", "1"]]


def test_small_workers_are_spared_the_compiler(client):
    assert worth_compiling(10**7, 50)
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "n_workers": 1}
    with (
        dask.config.set(),
        LocalCluster(memory_limit="400MB", dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster, set_as_default=False) as small,
        dask.config.set(scheduler=small),
    ):
        assert not worth_compiling(10**7, 50)


@pytest.mark.parametrize("few_tasks", [False, True])
def test_every_thread_gets_a_task_and_the_scheduler_few(few_tasks):
    for threads in (1, 2, 7, 100, 1000):
        for n_blocks in (1, 5, 24, 239, 5961, 60_000):
            size = blocks_a_task(n_blocks, threads, few_tasks)
            n_tasks = -(-n_blocks // size)
            assert n_tasks >= min(n_blocks, threads)
            # Tasks grow until the next size would leave a thread too few, or the scheduler idle.
            wanted = max(threads, min(threads * (3 if few_tasks else 16), 500))
            assert size in (1, 4, 16)
            assert size == 1 or n_blocks / size >= wanted
            assert size == 16 or n_blocks / (4 * size) < wanted
