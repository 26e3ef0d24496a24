"""The cluster that a command starts for itself."""

import os
import re
import signal
import socket
from contextlib import ExitStack, suppress
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest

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
        "survey",
    ]
    assert last.startswith("Stopped.") and "--resume" in last
    assert "survey: from the checkpoint" in Elor(*command, "--resume").succeeds().stderr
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
    assert run.stderr.strip() == "Stopped."
    assert names_in(tmp_path) == []


@pytest.mark.parametrize("option", [("--memory-limit", "much"), ("--dashboard", "here")])
def test_a_bad_option_is_refused(small_job, tmp_path, option):
    assert option[0] in Elor("fit", small_job.data, tmp_path / "model.zarr", *option).refusal()
