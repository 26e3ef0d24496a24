"""Find, start or join a Dask cluster."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes, parse_timedelta
from distributed import Client, LocalCluster, get_worker
from distributed.system import MEMORY_LIMIT

from elor_dask.core.errors import ElorError
from elor_dask.execution.faults import Fault
from elor_dask.execution.signals import interrupts_held

WAIT_SETTING = "elor.wait"  # in Dask's configuration
WAIT_SECONDS = 30
SMALLEST_WORKER = 300_000_000
_QUEUE_SECONDS = 3600
_DASHBOARD_PORT = 8787

Workers = dict[str, dict[str, Any]]  # the scheduler's facts, by address


def active_client() -> Client | None:
    """The client that Dask would compute on now, if any. Inside a task, Dask itself decides."""
    try:
        get_worker()
    except ValueError:
        owner = getattr(get_scheduler(), "__self__", None)
        return owner if isinstance(owner, Client) else None
    return None


def workers_of(client: Client) -> Workers:
    return client.scheduler_info(n_workers=-1).get("workers", {})


def threads_of(client: Client) -> int:
    return sum(facts["nthreads"] for facts in workers_of(client).values())


def worker_title(address: str, name: Any) -> str:
    return f"Worker {address}" if name in (None, address) else f"Worker {name} ({address})"


def memory_per_task() -> int:
    """The bytes that one task may count on, on the tightest worker."""
    return _tightest()[1]


def describe_memory() -> str:
    """For a message: how much memory a task has, and which worker sets that bound."""
    owner, size = _tightest()
    return f"a task has {format_bytes(size)} on {owner[0].lower()}{owner[1:]}"


def _tightest() -> tuple[str, int]:
    client = active_client()
    shares = [
        (worker_title(address, facts["name"]), facts["memory_limit"] // facts["nthreads"])
        for address, facts in (workers_of(client) if client else {}).items()
        if facts["memory_limit"]
    ]
    here = "this machine", MEMORY_LIMIT // CPU_COUNT
    return min(shares, key=lambda share: share[1], default=here)


def patience(client: Client | None = None) -> float:
    """The seconds to wait for a scheduler or a worker."""
    # A cluster manager's workers may be waiting in a batch queue, or start only when there is work.
    managed = client is not None and client.cluster is not None
    setting = dask.config.get(WAIT_SETTING, _QUEUE_SECONDS if managed else WAIT_SECONDS)
    with suppress(ValueError, KeyError, IndexError, TypeError):
        if (seconds := parse_timedelta(setting)) >= 0:
            return seconds
    raise ElorError(
        f"The setting {WAIT_SETTING} (DASK_ELOR__WAIT) must be a time, such as 30s or "
        f"10m, not {setting!r}."
    )


class WorkerWatch:
    """Gives up when no worker has been able to take a task for too long."""

    def __init__(self, client: Client) -> None:
        self._client, self._last_seen = client, time.monotonic()

    def look(self) -> bool:
        """Whether a worker is running now."""
        workers = workers_of(self._client)
        if any(facts["status"] == "running" for facts in workers.values()):
            self._last_seen = time.monotonic()
            return True
        seconds = patience(self._client)
        if time.monotonic() - self._last_seen < seconds:
            return False
        for address, facts in workers.items():
            if facts["status"] == "paused":
                raise Fault(
                    f"{worker_title(address, facts['name'])} has been paused for {seconds:g} s, "
                    f"close to its memory limit of {format_bytes(facts['memory_limit'])}, and no "
                    "other is running. Give each worker more memory (--memory-limit)."
                )
        raise Fault(
            f"The scheduler at {self._client.scheduler.address} has had no workers for "
            f"{seconds:g} s. Start some with `dask worker ADDRESS`, or wait longer (--wait)."
        )


@contextmanager
def local_cluster(
    workers: int | None = None, memory_limit: str | None = None, dashboard: str | None = None
) -> Iterator[Client]:
    """Single-threaded worker processes on this machine, reachable on loopback only."""
    if memory_limit is not None:
        _check_memory_limit(memory_limit)
    address = _dashboard_address(dashboard)
    with ExitStack() as stack:
        stack.enter_context(
            dask.config.set({"distributed.admin.system-monitor.gil.enabled": False})
        )
        with interrupts_held(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # another is taken
            try:
                cluster = LocalCluster(
                    n_workers=workers or CPU_COUNT,
                    threads_per_worker=1,
                    memory_limit=memory_limit or "auto",
                    host="127.0.0.1",
                    dashboard_address=address,
                    silence_logs=logging.CRITICAL,
                )
            except RuntimeError as error:
                if not isinstance(error.__cause__, OSError):
                    raise
                raise Fault(
                    f"A local cluster with its dashboard at {address} cannot start: "
                    f"{error.__cause__}. Check --dashboard, and the space for temporary files."
                ) from error
            stack.callback(_close, cluster)
            client = Client(cluster)
            stack.callback(_close, client)
        yield client


def _close(part: Client | LocalCluster) -> None:
    with interrupts_held():  # a second Ctrl-C must not leave half of the processes behind
        part.close()


def _dashboard_address(text: str | None) -> str:
    """Loopback unless a host is named. Dask itself reads ":8787" as every interface."""
    text = text or str(_DASHBOARD_PORT)
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise ElorError(f"--dashboard must be a PORT or a HOST:PORT, such as 8787, not {text}.")
    return f"{host or '127.0.0.1'}:{port}"


def _check_memory_limit(text: str) -> None:
    try:
        enough = parse_bytes(text) >= SMALLEST_WORKER
    except ValueError:
        enough = False
    if not enough:
        raise ElorError(f"--memory-limit must be a size of 300MB or more, such as 1GB, not {text}.")


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    """Join a running scheduler, and wait until it has a worker."""
    seconds = patience()
    try:
        client = Client(address, timeout=seconds)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error.__cause__ or error).rpartition("Error: ")[2].rstrip(".") or "timed out"
        cure = "Check the address and that it runs, or wait longer (--wait)."
        if address.startswith("tls://"):
            cure = "Check the address, and the certificates in Dask's distributed.comm.tls."
        raise Fault(f"No Dask scheduler answers at {address} ({reason}). {cure}") from error
    with client:
        watch = WorkerWatch(client)
        while not watch.look():
            time.sleep(0.1)
        yield client
