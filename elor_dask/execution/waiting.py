"""Wait for a cluster, and never for ever.

A frozen process keeps its connections open, so a call of Dask's client to it neither returns nor
fails. Each such call is therefore made in a thread, which the caller can leave behind.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING, Any, TypeVar

import psutil

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.faults import Stalled
from elor_dask.execution.on_demand import dask, distributed, format_bytes

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Workers = dict[str, dict[str, Any]]  # what the scheduler says of each worker, by its address

WAIT_SETTING = "elor.wait"  # in Dask's configuration
WAIT_SECONDS = 30
SILENT_SECONDS = 60  # with no heartbeat, after which a worker may be frozen
POLL_SECONDS = 0.25
_ANSWER_SECONDS = 10  # a process that is only busy may take this long to answer
_QUEUE_SECONDS = 3600
_WORKERS_A_POLL = 32  # the scheduler's answer describes every worker, so many are polled less often


def wait_seconds(default: float = WAIT_SECONDS) -> float:
    """The seconds to wait for a scheduler or a worker."""
    setting = dask.config.get(WAIT_SETTING, default)
    with suppress(ValueError, KeyError, IndexError, TypeError):
        if (seconds := dask.utils.parse_timedelta(setting)) >= 0:
            return seconds
    raise ElorError(
        f"The setting {WAIT_SETTING} (DASK_ELOR__WAIT) must be a time, such as 30s or "
        f"10m, not {setting!r}."
    )


def in_background(call: Callable[[], T]) -> Future[T]:
    """Make the call in a thread that, unlike an executor's, does not keep Python from exiting."""
    answer = Future[T]()

    def run() -> None:
        try:
            answer.set_result(call())
        except BaseException as error:
            answer.set_exception(error)

    # Dask keeps its current client and span in context variables, which the call may read.
    Thread(target=copy_context().run, args=[run], daemon=True).start()
    return answer


def ends_within(answer: Future[Any], seconds: float) -> bool:
    """Wait for the answer. Time is counted in polls, which leaves out any that we are suspended."""
    while not wait([answer], POLL_SECONDS).done and seconds > POLL_SECONDS:
        seconds -= POLL_SECONDS
    return answer.done()


def attempt(call: Callable[[], Any], seconds: float) -> None:
    """For a call that the work can do without. It may fail, or be left unfinished."""
    ends_within(in_background(call), seconds)


def ask_scheduler(client: Client, call: Callable[[], T]) -> T:
    """The result of a call that needs only the scheduler."""
    # A scheduler inside this process cannot be frozen while we run.
    is_here = isinstance(getattr(client.cluster, "scheduler", None), distributed.Scheduler)
    seconds = math.inf if is_here else max(wait_seconds(), _ANSWER_SECONDS)
    with connection(client):
        if ends_within(answer := in_background(call), seconds):
            return answer.result()
        raise Stalled(
            f"The scheduler at {client.scheduler.address} has not answered for {seconds:g} s. "
            "Restart it if it is frozen, or wait longer (--wait, or Dask's setting elor.wait)."
        )


def workers_of(client: Client) -> Workers:
    return ask_scheduler(client, partial(client.scheduler_info, n_workers=-1)).get("workers", {})


def ask_workers(
    client: Client, *call: Any, workers: Collection[str] | None = None
) -> dict[str, Any]:
    """Each worker's result of a call, or its exception. One that has died or frozen is left out."""
    present = [address for address in workers_of(client) if workers is None or address in workers]
    answers = Watchdog(client).until(partial(client.run, *call, workers=present, on_error="return"))
    return {key: answer for key, answer in answers.items() if not isinstance(answer, OSError)}


def worker_title(address: str, name: Any) -> str:
    return f"Worker {address}" if name in (None, address) else f"Worker {name} ({address})"


@contextmanager
def connection(client: Client) -> Iterator[None]:
    """Explain the errors that follow from losing the scheduler."""
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    address = getattr(client.scheduler, "address", "its address")
    try:
        yield
    except Exception as error:
        lost = isinstance(error, CancelledError | CommClosedError | ClosedClientError)
        if not lost and client.status == "running":
            raise
        raise Stalled(
            f"The scheduler at {address} went away, or cancelled the work. Check that it runs."
        ) from error


class Watchdog:
    """Restarts frozen workers, and raises when none can work or the scheduler is silent."""

    def __init__(self, client: Client) -> None:
        self._client, self._last_running = client, time.monotonic()
        self._beats: dict[str, tuple[float, int]] = {}  # the last heartbeat, and the waits since
        self._stride = 1  # waits of `POLL_SECONDS` from one poll to the next

    def until(self, call: Callable[[], T], on_poll: Callable[[], None] = lambda: None) -> T:
        """The result of a call that needs workers, however long they take."""
        with connection(self._client):
            answer, waits = in_background(call), 0
            while not ends_within(answer, POLL_SECONDS):
                on_poll()
                if (waits := waits + 1) >= self._stride:
                    self.poll()
                    waits = 0
            return answer.result()

    def poll(self) -> bool:
        """Whether a worker is running now. Call it at most once every `POLL_SECONDS`."""
        workers = workers_of(self._client)
        if frozen := self._frozen(workers):
            self._restart_frozen(frozen, workers)
        self._stride = max(1, len(workers) // _WORKERS_A_POLL)
        if any(facts["status"] == "running" for facts in workers.values()):
            self._last_running = time.monotonic()
            return True
        # A cluster manager's workers may be waiting in a batch queue.
        seconds = wait_seconds(WAIT_SECONDS if self._client.cluster is None else _QUEUE_SECONDS)
        if time.monotonic() - self._last_running < seconds:
            return False
        for address, facts in workers.items():
            if facts["status"] == "paused":
                raise Stalled(
                    f"{worker_title(address, facts['name'])} has been paused for {seconds:g} s, "
                    f"close to its memory limit of {format_bytes(facts['memory_limit'])}, and no "
                    "other is running. Give each worker more memory (--memory-limit)."
                )
        raise Stalled(
            f"The scheduler at {self._client.scheduler.address} has had no workers for "
            f"{seconds:g} s. Start some with `dask worker ADDRESS`, or wait longer (--wait)."
        )

    def _frozen(self, workers: Workers) -> list[str]:
        # After the scheduler has been held up, every heartbeat is old. So we must also have seen
        # for ourselves that no new one comes.
        quiet = [
            key for key, facts in workers.items() if self._has_no_new_beat(key, facts["last_seen"])
        ]
        if not quiet:
            return []
        now = ask_scheduler(self._client, partial(self._client.run_on_scheduler, time.time))
        overdue = {
            key: now - workers[key]["last_seen"] - _silence_limit(workers[key]) for key in quiet
        }
        if any(-_ANSWER_SECONDS < seconds <= 0 for seconds in overdue.values()):
            return []  # workers that fell silent together are judged together
        silent = [key for key in quiet if overdue[key] > 0]
        states = {key: in_background(partial(_state, self._client, key)) for key in silent}
        attempt(partial(wait, states.values()), _ANSWER_SECONDS)
        for key in silent:
            del self._beats[key]  # so that a busy one is not asked about again at once
        return [key for key, state in states.items() if not _is_busy(state)]

    def _has_no_new_beat(self, address: str, beat: float) -> bool:
        before, waits = self._beats.get(address, (None, 0))
        waits = waits + self._stride if beat == before else 0
        self._beats[address] = beat, waits
        return waits * POLL_SECONDS > _ANSWER_SECONDS

    def _restart_frozen(self, frozen: list[str], workers: Workers) -> None:
        """Do now what the scheduler would do at the end of its worker-ttl."""
        first = workers[frozen[0]]
        who = worker_title(frozen[0], first["name"])
        message = f"{who} has sent no heartbeat for {_silence_limit(first):g} s, and seems frozen."
        if len(frozen) > 1:
            others = ", ".join(frozen[1:4]) + (" and more" if frozen[4:] else "")
            message += f" The same goes for {others}."
        if len(frozen) == len(workers):
            raise Stalled(f"{message} No other worker is left. Restart the workers.")
        warn(f"{message} The other workers take over.")
        restart = partial(
            self._client.sync,
            self._client.scheduler.restart_workers,  # which removes those that have no nanny
            workers=frozen,
            timeout=_ANSWER_SECONDS,
            wait_for_workers=False,
            on_error="return",
            stimulus_id=f"elor-frozen-{time.time()}",
        )
        in_background(restart)


def _silence_limit(facts: dict[str, Any]) -> float:
    """The seconds that a worker may be silent. If it has no nanny to ask, `--wait` counts too."""
    return SILENT_SECONDS if facts["nanny"] else max(SILENT_SECONDS, wait_seconds())


def _state(client: Client, address: str) -> str:
    """The status of a worker's process, as its nanny sees it. Raises if there is no nanny."""
    return client.run(
        lambda dask_worker: psutil.Process(dask_worker.pid).status(), workers=[address], nanny=True
    )[address]


def _is_busy(state: Future[str]) -> bool:
    """A task that holds the GIL also silences its worker, but the process is not stopped."""
    stopped = psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP
    return state.done() and not state.exception() and state.result() not in stopped
