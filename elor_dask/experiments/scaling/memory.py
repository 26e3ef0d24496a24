"""The peak memory of the client and of the workers, on any cluster."""

import time
from contextlib import nullcontext, suppress
from threading import Event, Thread
from typing import Any, Self
from uuid import uuid4

import psutil
from distributed import Client

_INTERVAL_SECONDS = 0.02
_LONGEST_SECONDS = 86_400  # a client that was killed never comes back to stop its meters


class _Meter(Thread):
    def __init__(self) -> None:
        super().__init__(name="elor-memory", daemon=True)
        self.stopped, self._process = Event(), psutil.Process()
        self.peak = self._process.memory_info().rss

    def run(self) -> None:
        deadline = time.monotonic() + _LONGEST_SECONDS
        while not self.stopped.wait(_INTERVAL_SECONDS) and time.monotonic() < deadline:
            self.peak = max(self.peak, self._process.memory_info().rss)


_meters: dict[str, _Meter] = {}


def _start(token: str) -> None:
    if token not in _meters:  # workers may share a process
        _meters[token] = _Meter()
        _meters[token].start()


def _stop(token: str) -> float:
    if (meter := _meters.pop(token, None)) is None:
        return 0.0
    meter.stopped.set()
    return meter.peak / 1e6


class PeakMemory:
    """Peak resident megabytes of this process and of the largest worker, sampled every 20 ms.

    The figures are set on leaving. A worker that died takes its peak with it, and is counted in
    `restarted`. `workers` are the addresses to watch, if not all.
    """

    def __init__(self, client: Client, workers: list[str] | None = None) -> None:
        self._client, self._workers, self._token = client, workers, uuid4().hex
        self.client = self.worker = 0.0
        self.restarted = 0

    def __enter__(self) -> Self:
        self._workers = list(self._client.run(_start, self._token, workers=self._workers))
        _start(f"{self._token} client")
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        self.client = _stop(f"{self._token} client")
        with suppress(Exception) if failure else nullcontext():  # the cluster may be what failed
            watched = set(self._workers or ())
            alive = list(watched & self._client.nthreads().keys())
            peaks = self._client.run(_stop, self._token, workers=alive, on_error="ignore")
            self.worker = max(peaks.values(), default=0.0)
            self.restarted = len(watched) - len(peaks)

    def __str__(self) -> str:
        return (
            f"peak worker {self.worker:.0f} MB, peak client {self.client:.0f} MB, "
            f"{self.restarted} workers restarted"
        )
