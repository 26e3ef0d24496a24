"""Find, start or join a Dask cluster."""

from __future__ import annotations

import logging
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution import machine
from elor_dask.execution.faults import Fault, Stalled
from elor_dask.execution.on_demand import dask, distributed, format_bytes, is_loaded
from elor_dask.execution.signals import interrupts_held
from elor_dask.execution.waiting import (
    POLL_SECONDS,
    SILENT_SECONDS,
    Watchdog,
    ask_workers,
    attempt,
    ends_within,
    in_background,
    wait_seconds,
    worker_title,
    workers_of,
)

if TYPE_CHECKING:
    from distributed import Client, LocalCluster

T = TypeVar("T")
SMALLEST_WORKER = 300_000_000
_DASHBOARD_PORT = 8787
_CLOSE_SECONDS = 10
_CONNECT_MARGIN_SECONDS = 2  # lets Dask's own timeout come first, since that gives a reason
_ULIMIT = ", under its ulimit -v"
# On one machine, what Dask spends on watching itself is taken from the workers' cores.
_LESS_WATCHING = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.profile.interval": "100ms",
}
_known_ulimits: WeakKeyDictionary[Client, dict[str, int]] = WeakKeyDictionary()


def active_client() -> Client | None:
    """The client that Dask would compute on now, if any. Inside a task, Dask itself decides."""
    if not is_loaded("distributed"):
        return None
    try:
        distributed.get_worker()
    except ValueError:
        owner = getattr(dask.base.get_scheduler(), "__self__", None)
        return owner if isinstance(owner, distributed.Client) else None
    return None


def watched(call: Callable[[], T]) -> T:
    """The result of a call that computes on Dask, with the bounds on waiting that a stage has."""
    return Watchdog(client).until(call) if (client := active_client()) else call()


@contextmanager
def holding_a_worker(client: Client) -> Iterator[None]:
    """Wait for a worker. An adaptive cluster starts one for a task, and keeps it for the result."""
    with ExitStack() as stack:
        watchdog = Watchdog(client)
        if not watchdog.poll():
            stack.callback(client.submit(int, pure=False).release)
            while not watchdog.poll():
                time.sleep(POLL_SECONDS)
        yield


def threads_of(client: Client) -> int:
    """Of the workers that a task would run on now, which an annotation may confine to some."""
    workers, chosen = workers_of(client), dask.get_annotations().get("workers")
    named = workers.keys() & chosen if isinstance(chosen, list | tuple | set) else ()
    return sum(workers[address]["nthreads"] for address in named or workers)


def memory_per_task() -> int:
    """The bytes that one task may count on, on the tightest worker."""
    return _tightest()[1]


def describe_memory() -> str:
    """For a message: how much memory a task has, and which worker sets that bound."""
    owner, size = _tightest()
    return f"a task has {format_bytes(size)} on {owner[0].lower()}{owner[1:]}"


def _tightest() -> tuple[str, int]:
    """The worker or machine whose tasks have the least memory, and how many bytes that is."""
    client = active_client()
    workers = workers_of(client) if client else {}
    ulimits = _ulimits(client, set(workers))
    shares = [
        (worker_title(address, facts["name"]) + cause, limit // facts["nthreads"])
        for address, facts in workers.items()
        for cause, limit in [("", facts["memory_limit"] or 0), (_ULIMIT, ulimits.get(address, 0))]
        if limit > 0
    ]
    if not any(facts["memory_limit"] for facts in workers.values()):
        shares.append(("this machine", machine.memory_limit() // machine.cpu_count()))
    if not workers and ulimits[None] > 0:
        shares.append((f"this machine{_ULIMIT}", ulimits[None] // machine.cpu_count()))
    return min(shares, key=lambda share: share[1])


def _ulimits(client: Client | None, workers: set[str]) -> dict[str | None, int]:
    """The bytes that `ulimit -v` allows each worker, and this process under None.

    Dask's memory limits leave it out. A number that is not positive means no limit.
    """
    if sys.platform == "win32":
        return {None: 0}
    from resource import RLIMIT_AS, getrlimit

    known = _known_ulimits.setdefault(client, {}) if client else {}
    if client and (new := workers - known.keys()):
        for address, found in ask_workers(client, getrlimit, RLIMIT_AS, workers=new).items():
            known[address] = 0 if isinstance(found, Exception) else found[0]
    return {None: getrlimit(RLIMIT_AS)[0]} | known


@contextmanager
def local_cluster(
    workers: int | None = None, memory_limit: str | None = None, dashboard: str | None = None
) -> Iterator[Client]:
    """Single-threaded worker processes on this machine, reachable on loopback only."""
    from distributed import Client, LocalCluster  # before one of its settings is changed below

    if memory_limit is not None:
        _check_memory_limit(memory_limit)
    address, count = _dashboard_address(dashboard), workers or machine.cpu_count()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LESS_WATCHING))
        with interrupts_held(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Port \d+ is already in use")  # another is taken
            try:
                cluster = LocalCluster(
                    n_workers=0,  # they start below, where Ctrl-C is not held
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
            stack.callback(_close, cluster, set(multiprocessing.active_children()))
            client = Client(cluster)
            stack.callback(attempt, client.close, _CLOSE_SECONDS)
        seconds = max(wait_seconds(), SILENT_SECONDS)
        if ends_within(
            started := in_background(partial(cluster.sync, _scale, cluster, count)), seconds
        ):
            started.result()
        elif late := set(range(count)) - {facts["name"] for facts in workers_of(client).values()}:
            names = listing(sorted(late))
            warn(f"Worker {names} of the local cluster has not started in {seconds:g} s.")
        yield client


async def _scale(cluster: LocalCluster, count: int) -> None:
    cluster.scale(count)
    await cluster


def _close(cluster: LocalCluster, others: set[Any]) -> None:
    """`others` are the child processes that are not the cluster's."""
    with interrupts_held():  # a second Ctrl-C must not leave half of the processes behind
        closing = in_background(cluster.close)
        if not ends_within(closing, _CLOSE_SECONDS):
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            ends_within(closing, _CLOSE_SECONDS)


def _dashboard_address(text: str | None) -> str:
    """Loopback unless a host is named. Dask itself reads ":8787" as every interface."""
    text = text or str(_DASHBOARD_PORT)
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise ElorError(f"--dashboard must be a PORT or a HOST:PORT, such as 8787, not {text}.")
    return f"{host or '127.0.0.1'}:{port}"


def _check_memory_limit(text: str) -> None:
    try:
        enough = dask.utils.parse_bytes(text) >= SMALLEST_WORKER
    except ValueError:
        enough = False
    if not enough:
        raise ElorError(f"--memory-limit must be a size of 300MB or more, such as 1GB, not {text}.")


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    """Join a running scheduler, and wait until it has a worker."""
    seconds = wait_seconds()
    try:
        joining = in_background(partial(distributed.Client, address, timeout=seconds))
        if not ends_within(joining, seconds + _CONNECT_MARGIN_SECONDS):
            raise TimeoutError(f"nothing came in {seconds:g} s")
        client = joining.result()
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = str(error.__cause__ or error).rpartition("Error: ")[2].rstrip(".") or "timed out"
        cure = "Check the address and that it runs, or wait longer (--wait)."
        if address.startswith("tls://"):
            cure = "Check the address, and the certificates in Dask's distributed.comm.tls."
        raise Stalled(f"No Dask scheduler answers at {address} ({reason}). {cure}") from error
    try:
        with holding_a_worker(client):
            yield client
    finally:
        attempt(client.close, _CLOSE_SECONDS)
