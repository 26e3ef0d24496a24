"""The cluster that a command starts for itself."""

import os
import re
import resource
import signal
import socket
from contextlib import ExitStack, suppress
from functools import partial
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import zarr
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from elor_dask.execution.progress import Listener
from tests.cluster.support import (
    QUICK,
    Elor,
    assert_same_store,
    names_in,
    pause_at,
    slow,
    wait_until,
)


def test_it_listens_on_loopback_and_ctrl_c_leaves_no_process(job, tmp_path):
    model, gate = tmp_path / "model.zarr", tmp_path / "gate"
    command = "fit", job.data, model, *QUICK
    with ExitStack() as stack:
        with suppress(OSError):  # then it is busy already
            stack.enter_context(socket.create_server(("127.0.0.1", 8787)))
        run = Elor(*command, "--workers", 1, before=partial(pause_at, "pass 2", gate))
        stack.callback(run.kill)
        wait_until(gate.exists)
        ports = [port for process in run.family() for port in process.net_connections()]
        assert {port.laddr.ip for port in ports if port.status == "LISTEN"} == {"127.0.0.1"}
        (link,) = re.findall(r"http://127\.0\.0\.1:\d+/elor", run.stderr)
        assert ":8787/" not in link
        assert b"fit model.zarr" in build_opener(ProxyHandler({})).open(link).read()

        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert run.wait().status == 130
        wait_until(lambda: not run.family())
    *progress, last = filter(None, run.stderr.splitlines())
    assert [line.partition(":")[0] for line in progress] == [
        "Dashboard",
        "This job",
        "labels",
        "pass 1",
    ]
    assert last.startswith("Stopped.") and "--resume" in last
    assert "pass 1: from the checkpoint" in Elor(*command, "--resume").succeeds().stderr
    assert_same_store(model, job.model)


@slow
@pytest.mark.parametrize(
    ("stop", "status"),
    [(os.killpg, 130), (os.kill, 143)],
    ids=["ctrl-c", "sigterm"],
)
def test_a_stop_while_it_starts_is_clean_too(small_job, tmp_path, stop, status):
    run = Elor("fit", small_job.data, tmp_path / "model.zarr", "--workers", 1)
    try:
        wait_until(lambda: len(run.family()) > 1)
        stop(run.pid, status - 128)
        assert run.wait().status == status
        wait_until(lambda: not run.family())
    finally:
        run.kill()
    assert run.stderr.strip() == "Stopped. To continue, run the same command with --resume."
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("option", [("--memory-limit", "much"), ("--dashboard", "here")])
def test_a_bad_option_is_refused(small_job, tmp_path, option):
    assert option[0] in Elor("fit", small_job.data, tmp_path / "model.zarr", *option).refusal()


def under_ulimit():
    resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, resource.getrlimit(resource.RLIMIT_AS)[1]))
    return Listener()


@pytest.mark.parametrize(
    ("options", "rows", "who"),
    [
        ((), 1000, "this machine"),
        pytest.param(("--workers", 1, "--dashboard", 0), 10**5, "worker 0", marks=slow),
    ],
)
def test_the_memory_guard_heeds_ulimit(tmp_path, options, rows, who):
    if MEMORY_LIMIT // (CPU_COUNT if options else 1) <= 6 * 2**30:
        pytest.skip("this machine's own memory is the tighter bound")
    data = zarr.open_group(tmp_path / "data.zarr")
    data.create_array("X", shape=(rows, 6000), chunks=(1000, 6000), dtype="f4")
    data.create_array("y", shape=(rows,), dtype=int)[:] = np.arange(rows) % 4
    options += "--cov", "classical"  # left unstated, the fit would go on without errors
    run = Elor("fit", tmp_path / "data.zarr", tmp_path / "m.zarr", *options, before=under_ulimit)
    assert re.search(f"on {who}.*, under its ulimit -v", run.refusal())
