"""Find, start or join a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, LocalCluster, get_worker
from distributed.system import MEMORY_LIMIT

from elor_dask.core.errors import ElorError

_CONNECT_SECONDS = 30
_SMALLEST_WORKER = 300_000_000


def active_client() -> Client | None:
    """The client that Dask would compute on now, if any. Inside a task, Dask itself decides."""
    try:
        get_worker()
    except ValueError:
        owner = getattr(get_scheduler(), "__self__", None)
        return owner if isinstance(owner, Client) else None
    return None


def memory_per_task() -> int:
    """The bytes that one task may count on, on the tightest worker."""
    client = active_client()
    workers = client.scheduler_info(n_workers=-1).get("workers", {}) if client else {}
    limits = [w["memory_limit"] // w["nthreads"] for w in workers.values() if w["memory_limit"]]
    return min(limits, default=MEMORY_LIMIT // CPU_COUNT)


@contextmanager
def local_cluster(workers: int | None = None, memory_limit: str | None = None) -> Iterator[Client]:
    """Single-threaded worker processes on this machine, reachable on loopback only."""
    if memory_limit is not None:
        _check_memory_limit(memory_limit)
    with (
        dask.config.set({"distributed.admin.system-monitor.gil.enabled": False}),
        LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=1,
            memory_limit=memory_limit or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:8787",
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _check_memory_limit(text: str) -> None:
    try:
        enough = parse_bytes(text) >= _SMALLEST_WORKER
    except ValueError:
        enough = False
    if not enough:
        raise ElorError(f"--memory-limit must be a size of 300MB or more, such as 1GB, not {text}.")


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    """Join a running scheduler."""
    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ElorError(
            f"No Dask scheduler answers at {address}: {error}. Check the address and that it runs."
        ) from error
    with client:
        yield client
