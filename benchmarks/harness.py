"""What the benchmarks share: a cluster, a scratch folder, a clock and a memory meter."""

import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from distributed import Client, LocalCluster


@contextmanager
def cluster(memory_limit, workers=2):
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as local,
        Client(local) as client,
    ):
        yield client


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="elor-benchmark-") as folder:
        yield Path(folder)


def timed(call):
    """The call's wall time in seconds, and its result."""
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def alternate(calls, repeats):
    """Median seconds of each named call. They take turns, so that noise hits all alike."""
    times = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            times[name].append(timed(call)[0])
    return {name: statistics.median(seconds) for name, seconds in times.items()}


class PeakMemory:
    """Peak resident megabytes of this process and of the largest worker, sampled every 20 ms."""

    def __init__(self, client):
        self._nannies = list(client.cluster.workers.values())
        self._pids = [nanny.pid for nanny in self._nannies]
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self.client = self.worker = 0.0
        self.restarted = 0

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self.restarted = len(set(self._pids) - {nanny.pid for nanny in self._nannies})

    def _watch(self):
        me, workers = psutil.Process(), [psutil.Process(pid) for pid in self._pids]
        while not self._stop.wait(0.02):
            self.client = max(self.client, me.memory_info().rss / 1e6)
            for worker in filter(psutil.Process.is_running, workers):
                self.worker = max(self.worker, worker.memory_info().rss / 1e6)

    def __str__(self):
        return (
            f"peak worker {self.worker:.0f} MB, peak client {self.client:.0f} MB, "
            f"{self.restarted} workers restarted"
        )
