"""`elor experiment scaling` on real clusters."""

import os
import sys
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import StandardScaler

import elor_dask
from elor_dask import ELOR, ElorError, OrdinalLogistic, load_experiment, metrics
from elor_dask.core.hashing import Holdout
from elor_dask.execution.blocks import Layout
from elor_dask.execution.cluster import local_cluster
from elor_dask.execution.jobs import Job
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.experiments.records import open_run
from elor_dask.experiments.scaling.data import SweepData, open_store
from elor_dask.experiments.scaling.measuring import Benchmark
from elor_dask.experiments.scaling.memory import PeakMemory
from elor_dask.experiments.scaling.plan import Point, SweepRequest
from elor_dask.experiments.scaling.run import ScalingRun
from elor_dask.experiments.scaling.workers import restricted
from tests.helpers import elor, ordinal_data, plain_store, refusal


@pytest.fixture
def scaling(shared_client, tmp_path):
    def arguments(text):
        address = shared_client.scheduler.address
        return "experiment", "scaling", tmp_path / "run", "--scheduler", address, *text.split()

    return arguments


def test_a_run_ends_in_tables_and_a_plot_and_a_resumed_one_only_adds(scaling, tmp_path):
    small = "--at rows=2k --at features=3 --at levels=3"
    first = elor(*scaling(f"{small} --sweep rows=2k,4k --sweep landmarks=5 --methods elor,dask-ml"))
    assert first.stderr.index("5 of 5 fits to measure") < first.stderr.index("Writing")
    assert "Landmarks: 2,000 rows, 3 features, 3 levels, 2 workers" in first.stdout
    before = load_experiment(tmp_path / "run")
    assert (before["rps"] < 4 / 9).all()  # that of always giving the level shares
    assert (before["worker_mb"] > 50).all()

    assert "--resume" in refusal(*scaling(small))
    again = elor(*scaling(f"{small} --sweep weak=1,2 --methods elor --resume"))
    assert "1 of 2 fits to measure" in again.stderr  # 4,000 rows on 2 workers are known
    after = load_experiment(tmp_path / "run")
    pd.testing.assert_frame_equal(after[after["sweep"] != "weak"], before)
    assert len(pd.read_csv(tmp_path / "run/cells.csv")) == len(after) == 7
    assert (tmp_path / "run/tables.md").read_text().count("## ") == 3
    assert (tmp_path / "run/curves.png").read_bytes().startswith(b"\x89PNG")
    assert os.listdir(tmp_path) == ["run"]
    assert "fits to measure" in elor(*scaling("--dry-run")).stdout
    assert "changed: data" in refusal(*scaling(f"--scratch {tmp_path / 'other'} --resume"))


def test_a_cell_that_lost_a_worker_is_measured_again(scaling, tmp_path):
    command = scaling("--sweep rows=1k --at features=2 --methods single --resume")
    elor(*command)
    folder = open_run(tmp_path / "run")
    [(cell, result)] = folder.cells()
    for sweep in ("rows", "levels"):
        folder.put(cell | {"sweep": sweep}, result | {"restarts": 1})
    assert "1 of 1 fits to measure" in elor(*command).stderr
    assert load_experiment(tmp_path / "run")["restarts"].tolist() == [0, 0]


def test_cells_on_a_store_are_the_fits_of_its_first_rows(scaling, tmp_path):
    X, y = ordinal_data(3000)
    weight = np.random.default_rng(0).uniform(0.5, 2, 3000)
    chunks = {"X": (700, 3), "y": (1100,)}
    data = plain_store(tmp_path / "data.zarr", chunks, X=X, y=10 * y, weight=weight)
    head = plain_store(tmp_path / "head.zarr", X=X[:2000], y=10 * y[:2000], weight=weight[:2000])
    elor(*scaling(f"--data {data} --sweep rows=2k --methods elor,single,incremental"))
    cells = load_experiment(tmp_path / "run").set_index("method")
    incremental = ELOR(OrdinalLogistic(solver="incremental"))
    models = {"elor": ELOR(), "single": OrdinalLogistic(), "incremental": incremental}
    test = Holdout.held_out(0.1, 0).mask(np.arange(3000))
    for method, estimator in models.items():
        model = elor_dask.fit(head, tmp_path / method, estimator, holdout=0.1)
        proba = model.predict_level_proba(X[test])
        expected = metrics.rps(10 * y[test], proba, sample_weight=weight[test])
        assert cells.loc[method, "test_rows"] == test.sum()
        assert cells.loc[method, "rps"] == pytest.approx(expected)
        assert cells.loc[method, "passes"] == model.n_passes_
    assert open_store(data).shape == (3000, 3)
    assert "changed: data" in refusal(*scaling(f"--data {head} --resume"))


@pytest.mark.parametrize("columns", [["when", "shop", "size"], ["shop"]])
def test_an_additive_cell_on_a_table_is_the_fit_of_its_first_rows(scaling, tmp_path, columns):
    random = np.random.default_rng(0)
    shop, hours = random.integers(300, size=3000), random.integers(24 * 10, size=3000)
    table = pd.DataFrame(
        {
            "when": pd.Timestamp("2024-03-01") + pd.to_timedelta(hours, "h"),
            "shop": [f"shop {number}" for number in shop],  # so many are held as codes
            "size": random.choice(["small", "large", None], 3000),
        }
    )[columns]
    score = 2 * np.sin(shop) + 2 * np.cos(hours * np.pi / 12) + random.logistic(size=3000)
    table["grade"] = np.digitize(score, [-1, 1])
    table.to_csv(tmp_path / "table.csv", index=False)
    data = tmp_path / "data.zarr"
    elor("ingest", tmp_path / "table.csv", data, "--target", "grade")
    elor(*scaling(f"--data {data} --sweep rows=2k,3k --methods additive"))
    cells = load_experiment(tmp_path / "run").set_index("rows")
    test = table[Holdout.held_out(0.1, 0).mask(np.arange(3000))]
    estimator = ELOR(OrdinalLogistic(formula="auto"))
    model = elor_dask.fit(data, tmp_path / "model.zarr", estimator, holdout=0.1)
    assert cells.loc[3000, "rps"] == pytest.approx(
        elor_dask.evaluate(model, data, rows="holdout")["rps"]
    )
    assert cells["test_rows"].tolist() == [len(test)] * 2
    assert cells.loc[3000, "rps"] < cells.loc[2000, "rps"]


def test_additive_cells_on_synthetic_rows_are_drawn_beside_linear_ones(scaling, tmp_path):
    elor(*scaling("--sweep rows=2k --at features=2 --at levels=3 --methods elor,additive"))
    rps = load_experiment(tmp_path / "run").set_index("method")["rps"]
    assert rps["additive"] != rps["elor"]
    assert rps["additive"] == pytest.approx(rps["elor"], rel=0.02)  # the truth is linear
    assert "| additive | 2,000 |" in (tmp_path / "run/tables.md").read_text()


def test_a_cell_that_cannot_be_fitted_does_not_stop_the_others(scaling, tmp_path):
    X, y = ordinal_data(4200)
    data = plain_store(tmp_path / "sorted.zarr", X=X[np.argsort(y)], y=np.sort(y))
    with pytest.raises(AssertionError, match=r"(?s)Skipped single, 1,000 x 3.*1 of the fits"):
        elor(*scaling(f"--data {data} --sweep rows=1k,4k --methods single"))
    assert load_experiment(tmp_path / "run")["rows"].tolist() == [4000]


def test_nothing_is_written_by_a_dry_run_or_without_room(scaling, tmp_path):
    assert "fits to measure, in roughly" in elor(*scaling("--preset quick --dry-run")).stdout
    assert "--scratch" in refusal(*scaling("--sweep rows=1000000G"))
    assert os.listdir(tmp_path) == []


def test_an_interrupt_keeps_the_finished_cells_and_no_data(client, tmp_path):
    def interrupt(line):
        if line.startswith("[1/"):
            assert list((tmp_path / "scratch").rglob("X"))
            raise KeyboardInterrupt

    request = SweepRequest(sweeps={"rows": [1000, 2000]}, at={"features": 2}, methods=["single"])
    run = ScalingRun(client, tmp_path / "run", request, interrupt, scratch=tmp_path / "scratch")
    with pytest.raises(KeyboardInterrupt):
        run.run(resume=False, overwrite=False)
    assert load_experiment(tmp_path / "run")["rows"].tolist() == [1000]
    assert os.listdir(tmp_path / "scratch") == []


@pytest.mark.parametrize("method", ["elor", "dask-ml"])
def test_a_cell_for_one_worker_runs_on_one(client, tmp_path, monkeypatch, method):
    monkeypatch.setattr("elor_dask.execution.blocks.MAX_BLOCK_ROWS", 250)
    X, y = ordinal_data(2000)
    data = SweepData.stored(open_store(plain_store(tmp_path / "data", {"X": (250, 3)}, X=X, y=y)))
    benchmark, workers = Benchmark(client), set(client.nthreads())
    benchmark._warm_up(point := Point(2000, 3, 4, 0, 1, 0, method), data)
    with get_task_stream(client) as stream:
        assert benchmark.measure(point, data)["blocks"] == 8
    timed = [task for task in stream.data if "evaluate" not in str(task["key"])]
    timed = [task for task in timed if "progress" not in str(task["key"])]
    assert len(timed) >= 3 * 8
    assert {task["worker"] for task in timed} == {min(workers)}
    assert set(client.nthreads()) == workers


def test_losing_the_only_allowed_worker_is_an_error_and_no_hang():
    with local_cluster(2, "1GB", "0") as client:
        with (
            pytest.raises(ElorError, match="died or left"),
            restricted(client, 1) as chosen,
            PeakMemory(client, chosen) as memory,
        ):
            Job().run_tasks("die", [lambda: os._exit(1)])
        assert memory.restarted == 1


def test_peak_memory_sees_what_a_task_held_for_a_moment(client):
    def hold():
        held = np.ones(150_000_000, np.uint8)
        time.sleep(0.3)
        return len(held)

    chosen = [min(client.nthreads())]
    with PeakMemory(client, chosen) as idle:
        da.ones(3).sum().compute()
    with PeakMemory(client, chosen) as busy:
        client.submit(hold, workers=chosen, pure=False).result()
    assert busy.worker - idle.worker == pytest.approx(150, abs=40)
    assert busy.restarted == 0


def test_the_peer_is_scikit_learns_sgd_on_each_block_in_turn():
    from elor_dask.experiments.scaling.peer import fit_peer

    X, y = ordinal_data(600)
    weight = np.random.default_rng(0).uniform(0.5, 2, 600)
    found = fit_peer(rows_from_arrays(X, Layout("abc"), step=100, y=y, weight=weight), np.arange(4))
    blocks = np.arange(600).reshape(6, 100)[np.random.default_rng(0).permutation(6)]
    scale, expected = StandardScaler().fit(X[blocks[0]]).transform, SGDClassifier()
    expected.set_params(**found.sgd_.get_params())
    for rows in blocks:
        expected.partial_fit(scale(X[rows]), y[rows], range(4), weight[rows] / weight[rows].mean())
    np.testing.assert_allclose(found.level_proba(X), expected.predict_proba(scale(X)))
    assert np.isfinite(found.level_proba(np.full((1, 3), np.nan))).all()


def test_warming_up_loads_the_kernels_that_a_large_cell_will_use(tmp_path):
    def loaded():
        return {"elor_dask.design.compiled.logit", "elor_dask.design.compiled.log_proba"} <= {
            *sys.modules
        }

    X, y = ordinal_data(40_000)
    data = SweepData.stored(open_store(plain_store(tmp_path / "data", X=X, y=y)))
    with local_cluster(1, "1GB", "0") as client:
        benchmark = Benchmark(client)
        for rows, expected in [(40_000, False), (10**7, True)]:
            benchmark._warm_up(Point(rows, 3, 4, 0, 1, 0, "elor"), data)
            assert list(client.run(loaded).values()) == [expected]
