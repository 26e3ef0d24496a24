"""The peak memory of the client and of the workers, on any cluster."""

import time
from threading import Thread
from typing import Any, Self
from uuid import uuid4

import psutil
from distributed import Client

from elor_dask.execution.waiting import ask_workers, attempt

_INTERVAL_SECONDS = 0.02
_STOP_SECONDS = 2
_LONGEST_SECONDS = 86_400  # a client that was killed never comes back to stop the sampling

_peaks: dict[str, list[int]] = {}  # this process's peak so far, for each measurement under way


def _sample(token: str) -> None:
    process, deadline = psutil.Process(), time.monotonic() + _LONGEST_SECONDS
    while (peak := _peaks.get(token)) and time.monotonic() < deadline:
        peak[0] = max(peak[0], process.memory_info().rss)
        time.sleep(_INTERVAL_SECONDS)


def _start(token: str) -> None:
    _peaks[token] = [psutil.Process().memory_info().rss]
    Thread(target=_sample, args=[token], name="elor-memory", daemon=True).start()


def _stop(token: str) -> float:
    return _peaks.pop(token, [0])[0] / 1e6  # workers that share a process share one peak


class PeakMemory:
    """Peak resident megabytes of this process and of the largest worker, sampled every 20 ms.

    The figures are set on leaving. A worker that died reports no peak, and is counted in
    `restarted`. `workers` are the addresses to watch, if not all.
    """

    def __init__(self, client: Client, workers: list[str] | None = None) -> None:
        self._client, self._workers, self._token = client, workers, uuid4().hex
        self.client = self.worker = 0.0
        self.restarted = 0

    def __enter__(self) -> Self:
        self._workers = list(ask_workers(self._client, _start, self._token, workers=self._workers))
        _start(f"{self._token} client")
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        self.client = _stop(f"{self._token} client")
        if failure:  # the cluster may be what failed
            attempt(self._stop_workers, _STOP_SECONDS)
        else:
            self._stop_workers()

    def _stop_workers(self) -> None:
        watched = self._workers or []
        peaks = ask_workers(self._client, _stop, self._token, workers=watched)
        self.worker = max(peaks.values(), default=0.0)
        self.restarted = len(watched) - len(peaks)

    def __str__(self) -> str:
        return (
            f"peak worker {self.worker:.0f} MB, peak client {self.client:.0f} MB, "
            f"{self.restarted} workers restarted"
        )
