"""Nothing waits for ever on a process that is stopped, and one that is busy is left alone."""

import ctypes
import os
import signal
import time
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace

import dask
import dask.dataframe as dd
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from elor_dask import ELOR, ElorError, ElorWarning, OrdinalLogistic, evaluate, fit, predict
from elor_dask.execution import waiting
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from tests.cluster.support import (
    PATIENCE,
    QUICK,
    At,
    Elor,
    answers,
    assert_same_store,
    free_port,
    names_in,
    pause_at,
    server,
    slow,
    wait_until,
)

HASTE = {"SILENT_SECONDS": 8, "_ANSWER_SECONDS": 4}  # in place of a minute, and of ten seconds
LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
LOCAL = "--workers", 2, "--dashboard", 0


def hasty(listener=Listener):
    vars(waiting).update(HASTE)
    return listener()


@pytest.fixture
def haste(monkeypatch):
    for name, seconds in HASTE.items():
        monkeypatch.setattr(waiting, name, seconds)


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)


@contextmanager
def started(*kinds):
    """A scheduler and workers as a user starts them, with Dask's defaults."""
    with ExitStack() as stack:
        port = free_port()
        address = f"tcp://127.0.0.1:{port}"
        scheduler = stack.enter_context(server("dask", "scheduler", *LOOPBACK, "--port", port))
        wait_until(partial(answers, port))
        for kind in kinds:
            stack.enter_context(server("dask", "worker", address, *LOOPBACK, "--nthreads", 1, kind))
        client = stack.enter_context(Client(address, set_as_default=False))
        stack.callback(scheduler.send_signal, signal.SIGCONT)
        wait_until(lambda: len(client.nthreads()) == len(kinds))
        pids = client.run(os.getpid)
        yield SimpleNamespace(address=address, pid=scheduler.pid, client=client, workers=pids)


@pytest.fixture(scope="module")
def shared():
    with started("--nanny") as cluster:
        cluster.client.run_on_scheduler(exec, "import elor_dask.workflows.fit")
        yield cluster


@pytest.fixture
def cluster(shared):
    """One worker. What a test has frozen is continued after it."""
    yield shared
    for pid in (shared.pid, *shared.workers.values()):
        os.kill(pid, signal.SIGCONT)


def test_a_scheduler_that_is_frozen_from_the_start_is_named(small_job, tmp_path):
    with started() as cluster:
        freeze(cluster.pid)
        options = "--scheduler", cluster.address, "--wait", 1
        message = Elor("fit", small_job.data, tmp_path / "model.zarr", *options).refusal()
    assert f"No Dask scheduler answers at {cluster.address}" in message and "--resume" in message
    assert names_in(tmp_path) == []


class Freezing(Listener):
    """Freezes a process when the named report comes during a stage."""

    def __init__(self, pid, stage, report):
        self.stage, self.now = stage, None
        setattr(self, report, lambda *_: self.now == stage and freeze(pid))

    def started(self, stage, n_tasks, n_rows):
        self.now = stage


@slow
@pytest.mark.parametrize("report", ["advanced", "finished"], ids=["mid-pass", "between passes"])
def test_a_frozen_scheduler_is_named_and_the_fit_resumes(cluster, job, tmp_path, report):
    command = "fit", job.data, tmp_path / "model.zarr", *QUICK
    before = partial(Freezing, cluster.pid, "pass 1", report)
    message = Elor(*command, "--scheduler", cluster.address, "--wait", 10, before=before).refusal()
    assert f"The scheduler at {cluster.address} has not answered for 10 s" in message
    assert "The work so far is kept" in message and message.count("--resume") == 1
    assert "labels: from the checkpoint" in Elor(*command, "--resume").succeeds().stderr
    assert_same_store(tmp_path / "model.zarr", job.model)


@slow
def test_a_scheduler_that_freezes_after_the_last_stage_costs_nothing(cluster, small_job, tmp_path):
    out, before = tmp_path / "out.zarr", partial(Freezing, cluster.pid, "predict", "finished")
    options = "--scheduler", cluster.address, "--wait", 1000
    Elor("predict", small_job.model, small_job.data, out, *options, before=before).succeeds()
    assert_same_store(out, small_job.predictions)


@slow
@pytest.mark.parametrize(("frozen", "status"), [("scheduler", 130), ("worker", 143)])
def test_a_request_to_stop_needs_no_answer(cluster, job, tmp_path, frozen, status):
    gate, options = tmp_path / "gate", ("--scheduler", cluster.address, "--wait", 1000)
    before = partial(pause_at, "predict", gate)
    run = Elor("predict", job.model, job.data, tmp_path / "out.zarr", *options, before=before)
    wait_until(gate.exists)
    freeze(cluster.pid if frozen == "scheduler" else min(cluster.workers.values()))
    gate.unlink()
    time.sleep(3)
    os.kill(run.pid, status - 128)
    assert run.wait().status == status
    assert "Stopped." in run.stderr and "--resume" in run.stderr
    assert "Traceback" not in run.stderr


@slow
@pytest.mark.parametrize(
    "command", ["experiment scaling", "experiment paper --methods POM --splits 1", "ingest"]
)
def test_other_commands_name_a_frozen_scheduler(cluster, small_job, tmp_path, command):
    table, out = tmp_path / "rows.csv", tmp_path / "out"
    pd.DataFrame({"x": range(90), "y": [1, 2, 3] * 30}).to_csv(table, index=False)
    arguments = {
        "scaling": (out, "--data", small_job.data),
        "paper": (out, "--data", table, "--target", "y"),
        "ingest": (table, out, "--target", "y"),
    }[command.removeprefix("experiment ").split()[0]]
    options = "--scheduler", cluster.address, "--wait", 10
    run = Elor(*command.split(), *arguments, *options)
    wait_until(lambda: "This job" in run.stderr or not psutil.pid_exists(run.pid))
    freeze(cluster.pid)
    assert f"The scheduler at {cluster.address} has not answered" in run.refusal()


@slow
def test_functions_on_a_users_client_name_a_frozen_scheduler(cluster, job, tmp_path, haste):
    frame = dd.from_pandas(pd.DataFrame({"x": range(90), "y": [1, 2, 3] * 30}), npartitions=2)
    freeze(cluster.pid)
    with dask.config.set({"scheduler": cluster.client, "elor.wait": 1}):
        for call in (
            partial(fit, job.data, tmp_path / "model.zarr"),
            partial(predict, job.model, job.data, tmp_path / "out.zarr"),
            partial(evaluate, job.model, job.data),
            partial(OrdinalLogistic().fit, frame[["x"]], frame["y"]),
        ):
            with pytest.raises(ElorError, match=f"scheduler at {cluster.address} has not answered"):
                call()
    os.kill(cluster.pid, signal.SIGCONT)
    assert cluster.client.submit(sum, [1, 2]).result(PATIENCE) == 3  # the client is still of use


@slow
def test_the_last_worker_is_named_when_it_freezes(cluster, job, tmp_path):
    ((address, pid),) = cluster.workers.items()
    before = partial(hasty, partial(Freezing, pid, "pass 1", "finished"))
    command = "fit", job.data, tmp_path / "model.zarr", *QUICK, "--scheduler", cluster.address
    message = Elor(*command, before=before).refusal()
    assert message.startswith(f"Worker {address} has sent no heartbeat")
    assert "No other worker is left" in message and "--resume" in message


@slow
def test_a_worker_that_is_silent_because_it_is_busy_is_left_alone(cluster, haste):
    def hold_the_gil(seconds):  # local, so that it is sent whole: workers cannot import tests
        return ctypes.PyDLL(None).sleep(seconds)

    with dask.config.set(scheduler=cluster.client), warnings.catch_warnings(action="error"):
        assert Job().run_tasks("busy", [partial(hold_the_gil, 16)]) == [0]
    assert cluster.client.run(os.getpid) == cluster.workers


@slow
def test_a_pause_of_the_scheduler_is_not_blamed_on_the_workers(job, tmp_path):
    model, gate = tmp_path / "model.zarr", tmp_path / "gate"
    with started("--no-nanny") as cluster:
        before = partial(hasty, partial(pause_at, "pass 2", gate))
        run = Elor("fit", job.data, model, *QUICK, "--scheduler", cluster.address, before=before)
        wait_until(gate.exists)
        freeze(cluster.pid)
        gate.unlink()
        time.sleep(12)
        os.kill(cluster.pid, signal.SIGCONT)
        assert "heartbeat" not in run.succeeds().stderr
    assert_same_store(model, job.model)


@slow
def test_with_the_defaults_a_worker_frozen_beforehand_is_left_out(job, tmp_path):
    with started("--no-nanny", "--no-nanny") as cluster:
        address, pid = min(cluster.workers.items())
        freeze(pid)
        run = Elor("fit", job.data, tmp_path / "model.zarr", *QUICK, "--scheduler", cluster.address)
        assert f"Worker {address} has sent no heartbeat for 60 s" in run.succeeds().stderr
    assert_same_store(tmp_path / "model.zarr", job.model)


@slow
def test_a_host_that_freezes_midway_is_left_out(job, tmp_path, haste):
    with started("--nanny", "--nanny") as cluster, dask.config.set(scheduler=cluster.client):
        address, pid = min(cluster.workers.items())
        freezing = Job(At("pass 2", partial(os.killpg, os.getpgid(pid), signal.SIGSTOP)))
        with pytest.warns(ElorWarning, match=f"Worker {address} has sent no heartbeat"):
            fit(
                job.data,
                tmp_path / "model.zarr",
                ELOR(fusion="product"),
                holdout=0.2,
                _job=freezing,
            )
    assert_same_store(tmp_path / "model.zarr", job.model)


def local_workers(run):
    return [process for process in run.family() if "spawn_main" in " ".join(process.cmdline())]


@slow
@pytest.mark.parametrize("ctrl_c", [False, True], ids=["finishes", "ctrl-c"])
@pytest.mark.parametrize("moment", ["starting", "mid-fit"])
def test_a_frozen_local_worker_is_left_behind_and_ended(job, tmp_path, moment, ctrl_c):
    model, gate = tmp_path / "model.zarr", tmp_path / "gate"
    before = partial(hasty, partial(pause_at, "pass 2", gate) if moment == "mid-fit" else Listener)
    run = Elor("fit", job.data, model, *QUICK, *LOCAL, before=before)
    try:
        wait_until(gate.exists if moment == "mid-fit" else partial(local_workers, run))
        freeze(local_workers(run)[0].pid)
        gate.unlink(missing_ok=True)
        if ctrl_c:
            os.killpg(run.pid, signal.SIGINT)
            assert run.wait().status == 130 and "--resume" in run.stderr
        else:
            assert "Warning: Worker " in run.succeeds().stderr
            assert_same_store(model, job.model)
        assert "Traceback" not in run.stderr
        wait_until(lambda: not run.family())
    finally:
        run.kill()


@slow
def test_an_adaptive_cluster_with_no_workers_runs(small_job, tmp_path):
    model, out = tmp_path / "model.zarr", tmp_path / "out.zarr"
    place = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **place) as cluster:
        cluster.adapt(minimum=0, maximum=1)
        options = "--scheduler", cluster.scheduler_address, "--wait", PATIENCE
        Elor("fit", small_job.data, model, *QUICK, *options).succeeds()
        wait_until(lambda: not cluster.scheduler.workers)
        with Client(cluster):
            predict(model, small_job.data, out)
            wait_until(lambda: not cluster.scheduler.workers)  # nothing of ours holds it
    assert_same_store(out, small_job.predictions)
