"""Work on some of a cluster's workers, and leave the others as they are."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import dask
from distributed import Client, Future

from elor_dask.execution.faults import Fault
from elor_dask.execution.waiting import ask_workers, workers_of

_POLL_SECONDS = 1.0


def describe_workers(client: Client) -> list[str]:
    """Describe each kind of worker. A run is not resumed on other kinds, whose times differ."""
    processors = ask_workers(client, _processor)
    kinds = set()
    for address, facts in workers_of(client).items():
        threads, limit = facts["nthreads"], facts["memory_limit"]
        memory = f"{limit / 1e9:.3g} GB" if limit else "no memory limit"
        if isinstance(processors.get(address), str):
            kinds.add(f"{threads} thread{'s' * (threads > 1)}, {memory}, {processors[address]}")
    return sorted(kinds)


def _processor() -> str:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@contextmanager
def restricted(client: Client, count: int) -> Iterator[list[str]]:
    """Run the tasks submitted inside on `count` workers only, and yield their addresses."""
    workers = workers_of(client)
    if len(workers) < count:
        raise Fault(
            f"This cell needs {count:,} workers, and {len(workers):,} are left. Start more."
        )
    # Sorted, they fill one host before the next, as a smaller cluster would.
    chosen = sorted(workers)[:count]
    if count == len(workers):
        yield chosen
        return
    done, lost = Event(), Event()
    watcher = Thread(target=_cancel_if_lost, args=[client, set(chosen), done, lost], daemon=True)
    watcher.start()
    try:
        with dask.annotate(workers=chosen, allow_other_workers=False):
            yield chosen
    except BaseException as error:  # a cancellation is not always an Exception
        if lost.is_set() and not isinstance(error, KeyboardInterrupt):
            raise Fault(
                "A worker froze, died or left while a cell was confined to it. If it ran out of "
                "memory, give each worker more (--memory-limit)."
            ) from error
        raise
    finally:
        done.set()
        watcher.join(_POLL_SECONDS)  # it may be waiting for a frozen scheduler


def _cancel_if_lost(client: Client, chosen: set[str], done: Event, lost: Event) -> None:
    """A restarted worker has a new address, and tasks confined to the old one wait for ever."""
    while not done.wait(_POLL_SECONDS):
        with suppress(Exception):  # if the scheduler is lost, the work itself says so
            if not chosen <= client.nthreads().keys() and not done.is_set():
                lost.set()
                client.cancel([Future(key, client) for key in list(client.futures)])
