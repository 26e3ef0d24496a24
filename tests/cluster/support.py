"""Real processes for the tests: the `elor` command, servers, and ways to stop them at a point."""

import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import zarr
from dask.utils import key_split
from distributed import WorkerPlugin

from elor_dask.execution.blocks import block_rows
from elor_dask.execution.progress import Listener

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
PATIENCE = 180  # seconds; only a failing test waits this long
BLOCK = block_rows(2, 4)  # the rows in a chunk of the main job's two float32 columns
ROWS = 3 * BLOCK + 1000
QUICK = ("--fusion", "product", "--holdout", "0.2")

# Each command is forked from a process that has done the imports, which take most of its time.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "pytest",
        "distributed",
        "dask.array",
        "elor_dask.cli.main",
        "elor_dask.workflows.fit",
        "elor_dask.workflows.predict",
    ]
)

slow = pytest.mark.skipif(
    not os.environ.get("ELOR_SLOW_TESTS"), reason="slow: .ci/run sets ELOR_SLOW_TESTS=1 to run it"
)


def program(name):
    """The path of a program, or a skip."""
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"{name} is not on the PATH; .ci/install-services installs it")


def isolated(*kinds):
    """The start of a command that runs in namespaces of its own, or a skip."""
    command = [program("unshare"), *kinds]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this test makes a Linux namespace, which needs root")
    return command


def environment(**more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, "PATH": path, **more}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(*command, **options):
    """A program that is killed at the end, with whatever it has started."""
    options.setdefault("env", environment())
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Elor:
    """The command, in a session of its own. `before` is called in its process."""

    def __init__(self, *arguments, before=None, env=None):
        self._folder = tempfile.TemporaryDirectory()
        words = list(map(str, arguments))
        self._process = _forks.Process(
            target=_run, args=(words, before, env or {}, self._folder.name)
        )
        self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join(PATIENCE)
        self.status = self._process.exitcode
        if self.status is None:
            self.kill()
        assert self.status is not None, self.stderr
        return self

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def succeeds(self):
        assert self.wait().status == 0, self.stderr
        return self

    def is_killed(self):
        assert self.wait().status == -signal.SIGKILL, self.stderr
        return self

    def refusal(self):
        """Its one message."""
        assert self.wait().status == 1, self.stderr
        assert "Traceback" not in self.stderr and " - distributed" not in self.stderr, self.stderr
        assert self.stderr.count("Error: ") == 1, self.stderr
        return self.stderr.partition("Error: ")[2]

    @property
    def stderr(self):
        path = Path(self._folder.name, "2")
        return path.read_text() if path.exists() else ""

    def family(self):
        """The live processes of its session, which include any that it has orphaned."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.pid and process.status() != "zombie":
                    found.append(process)
        return found


def _run(words, before, env, folder):
    from elor_dask.cli import terminal
    from elor_dask.cli.main import main

    os.setsid()
    for stream in (1, 2):
        os.dup2(os.open(f"{folder}/{stream}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(env)
    dask.config.refresh()
    spy = before() if before else Listener()

    class Display(terminal.ProgressDisplay):
        def started(self, *facts):
            spy.started(*facts)
            super().started(*facts)

        def advanced(self):
            spy.advanced()
            super().advanced()

        def finished(self):
            spy.finished()
            super().finished()

    terminal.ProgressDisplay = Display
    main(words, prog_name="elor")


class At(Listener):
    """Calls `action` as a stage starts."""

    def __init__(self, stage, action):
        self.stage, self.action = stage, action

    def started(self, stage, n_tasks, n_rows):
        if stage == self.stage:
            self.action()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at(stage):
    return At(stage, die)


def pause_at(stage, gate):
    """Make the file `gate`, and go on when the test has removed it."""

    def pause():
        gate.touch()
        wait_until(lambda: not gate.exists())

    return At(stage, pause)


def die_after_tasks(stage, count):
    class Counting(Listener):
        left = None

        def started(self, name, n_tasks, n_rows):
            self.left = count if name == stage else None

        def advanced(self):
            if self.left is not None:
                self.left -= 1
                if not self.left:
                    die()

    dask.config.set(scheduler="synchronous")  # so that no other task is half done
    return Counting()


def die_on_rename(ending, side):
    """Die just before a rename whose source (side 0) or target (side 1) has this ending."""

    def watch(event, arguments):
        if event == "os.rename" and str(arguments[side]).endswith(ending):
            die()

    sys.addaudithook(watch)
    return Listener()


def assert_same_store(found, expected, **options):
    """Every array, bit for bit."""
    found, expected = (
        zarr.open_group(found, mode="r", **options),
        zarr.open_group(expected, mode="r"),
    )
    assert found.attrs["elor"]["complete"]
    assert sorted(found.array_keys()) == sorted(expected.array_keys())
    for name, array in expected.arrays():
        np.testing.assert_array_equal(found[name][:], array[:], err_msg=name)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def kill_worker_in(label, dask_worker):
    """Run on a worker: SIGKILL it when it has done a task of a stage, and holds the result."""

    class Killer(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "memory" and start == "executing" and key_split(key) == label:
                die()

    await dask_worker.plugin_add(Killer(), name="killer")
