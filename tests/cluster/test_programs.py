"""A scheduler and workers that run as programs of their own, and talk over TLS."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
import pytest
import zarr
from distributed import Client

from elor_dask import ELOR, ElorError, OrdinalLogistic, fit, predict
from elor_dask.execution.jobs import Job
from tests.cluster.support import (
    CLUSTER,
    PATIENCE,
    QUICK,
    ROOT,
    At,
    Elor,
    answers,
    assert_same_store,
    environment,
    free_port,
    isolated,
    kill_worker_in,
    names_in,
    pause_at,
    program,
    server,
    slow,
    wait_until,
)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The variables that the TLS example sets."""
    program("openssl")
    folder = tmp_path_factory.mktemp("tls") / "certificates"
    subprocess.run([CLUSTER / "tls/make-certificates.sh", folder], check=True, capture_output=True)
    show = 'source "$0" && "$1" -c "import json, os; print(json.dumps(dict(os.environ)))"'
    found = subprocess.check_output(["bash", "-c", show, folder / "env.sh", sys.executable])
    return {name: value for name, value in json.loads(found).items() if "COMM__" in name}


class Programs:
    """A scheduler, to which a test adds workers."""

    def __init__(self, stack, tls):
        port = free_port()
        self.address, self.tls = f"tls://127.0.0.1:{port}", tls
        env = environment(**tls, DASHBOARD="127.0.0.1:0")
        self.scheduler = stack.enter_context(
            server(CLUSTER / "scheduler.sh", self.address, env=env)
        )
        wait_until(partial(answers, port))
        with dask.config.set(dask.config.merge(dask.config.config, dask.config.collect_env(tls))):
            self.client = stack.enter_context(Client(self.address, set_as_default=False))

    @contextmanager
    def worker(self, name, *options, prefix=(), path=ROOT):
        command = *prefix, CLUSTER / "worker.sh", self.address, "--host", "127.0.0.1", "--no-nanny"
        env = environment(**self.tls, WORKERS="1", PYTHONPATH=str(path))
        with server(*command, "--name", name, *options, env=env, cwd="/") as process:
            process.address = wait_until(lambda: self.workers().get(name))
            yield process
        wait_until(lambda: self.scheduler.poll() is not None or name not in self.workers())

    def workers(self):
        found = self.client.scheduler_info(n_workers=-1)["workers"]
        return {facts["name"]: address for address, facts in found.items()}

    def elor(self, *arguments, **options):
        return Elor(*arguments, "--scheduler", self.address, env=self.tls, **options)


@pytest.fixture(scope="module")
def programs(tls):
    with ExitStack() as stack:
        yield Programs(stack, tls)


def executed(dask_worker):
    return dask_worker.state.executed_count


def test_workers_that_die_or_join_midway_change_nothing(programs, job, tmp_path):
    client, model, out = programs.client, tmp_path / "model.zarr", tmp_path / "out.zarr"
    with ExitStack() as stack, dask.config.set(scheduler=client):
        workers = {name: stack.enter_context(programs.worker(name)) for name in "ab"}

        def add_a_worker():
            workers["c"] = stack.enter_context(programs.worker("c"))

        client.run(kill_worker_in, "pass_2", workers=[workers["a"].address])
        growing = Job(At("pass 3", add_a_worker))
        fit(job.data, model, ELOR(fusion="product"), holdout=0.2, _job=growing)
        assert workers["a"].wait(PATIENCE) == -signal.SIGKILL
        assert client.run(executed)[workers["c"].address] > 0
        assert_same_store(model, job.model)

        client.run(kill_worker_in, "predict", workers=[workers["b"].address])
        predict(model, job.data, out)
        assert workers["b"].wait(PATIENCE) == -signal.SIGKILL
        assert_same_store(out, job.predictions)
    assert names_in(tmp_path) == ["model.zarr", "out.zarr"]


@slow
def test_the_main_job_runs_on_them(programs, small_job, tmp_path, monkeypatch):
    data, model, out = (tmp_path / name for name in ("data.zarr", "model.zarr", "out.zarr"))
    with programs.worker("only", "--memory-limit", "1GB"):
        programs.elor("synth", data, "--rows", 2000, "--features", 2, "--levels", 3).succeeds()
        assert "pass 1: " in programs.elor("fit", data, model, *QUICK).succeeds().stderr
        by_variable = programs.tls | {"DASK_SCHEDULER_ADDRESS": programs.address}
        assert "predict: " in Elor("predict", model, data, out, env=by_variable).succeeds().stderr
        assert_same_store(out, small_job.predictions)

        zarr.open_array(data / "X", mode="r+")[7, 0] = float("nan")
        assert "at row 7" in programs.elor("predict", model, data, out, "--overwrite").refusal()
        assert_same_store(out, small_job.predictions)

        giant = zarr.open_group(tmp_path / "giant.zarr")
        giant.create_array("X", shape=(10**6, 50), chunks=(10**6, 50), dtype=float)
        giant.create_array("y", shape=(10**6,), dtype=int)
        message = programs.elor("fit", tmp_path / "giant.zarr", model, "--overwrite").refusal()
        assert "One chunk of X" in message and "on worker only (tls://" in message

        # A relative path means another place to the worker, where zarr would find only zeros.
        monkeypatch.chdir(small_job.data.parent)
        X, y = (zarr.open_array(f"data.zarr/{name}", mode="r") for name in "Xy")
        with (
            dask.config.set(scheduler=programs.client),
            pytest.raises(
                ElorError, match=r"Worker only .* cannot read .*data.zarr/y: it finds no"
            ),
        ):
            OrdinalLogistic().fit(X, y)


@slow
def test_a_worker_without_the_stores_is_named_even_if_it_joins_late(programs, small_job, tmp_path):
    hide = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
    without = *isolated("--mount"), "sh", "-c", hide, tmp_path
    out, gate = tmp_path / "out.zarr", tmp_path / "gate"
    command = partial(programs.elor, "predict", small_job.model, small_job.data, out)
    with programs.worker("good"):
        late = command(before=partial(pause_at, "predict", gate))
        wait_until(gate.exists)
    with programs.worker("unmounted", prefix=without):
        gate.unlink()
        for message in (late.refusal(), command().refusal()):
            assert message.startswith("Worker unmounted (tls://127.0.0.1:")
            assert f"cannot write to {tmp_path}" in message
    assert names_in(tmp_path) == []


@slow
@pytest.mark.parametrize(
    ("package", "options", "reason"),
    [
        ('__version__ = "0.0.1"', (), "has elor-dask 0.0.1, and this machine has"),
        ("import a_missing_library", (), "cannot import elor_dask (No module named 'a_missing"),
        (None, ("--memory-limit", "280MB"), "has a memory limit of 267.03 MiB"),
    ],
)
def test_an_unfit_worker_is_named(programs, small_job, tmp_path, package, options, reason):
    if package:
        (tmp_path / "elor_dask.py").write_text(package)
    with programs.worker("unfit", *options, path=tmp_path) as worker:
        message = programs.elor("fit", small_job.data, tmp_path / "model.zarr").refusal()
        assert message.startswith(f"Worker unfit ({worker.address}) {reason}")
        executed_there = programs.client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert executed_there == {worker.address: 0}


@slow
def test_waiting_for_a_scheduler_or_its_workers_is_bounded(programs, small_job, tmp_path):
    command = "fit", small_job.data, tmp_path / "model.zarr", "--wait"
    idle = programs.elor(*command, 10)
    absent = Elor(*command, 1, "--scheduler", f"tcp://127.0.0.1:{free_port()}")
    without_certificate = Elor(*command, 1, "--scheduler", programs.address)
    assert "has had no workers for 10 s" in idle.refusal()
    assert "No Dask scheduler answers at tcp://127.0.0.1" in absent.refusal()
    assert "certificates" in without_certificate.refusal()
    assert names_in(tmp_path) == []


@slow
def test_losing_the_workers_or_the_scheduler_keeps_the_checkpoint(tls, job, tmp_path):
    model, gate = tmp_path / "model.zarr", tmp_path / "gate"
    command = "fit", job.data, model, *QUICK, "--resume"
    with ExitStack() as stack:
        programs = Programs(stack, tls)
        for stage, reason in [("pass 2", "no workers for 10 s"), ("pass 3", "went away")]:
            with programs.worker("only"):
                run = programs.elor(*command, "--wait", 10, before=partial(pause_at, stage, gate))
                wait_until(gate.exists)
                if reason == "went away":
                    programs.scheduler.kill()
                    programs.scheduler.wait()
            gate.unlink()
            assert reason in run.refusal() and "--resume" in run.refusal()
    assert "pass 2: from the checkpoint" in Elor(*command).succeeds().stderr
    assert_same_store(model, job.model)
