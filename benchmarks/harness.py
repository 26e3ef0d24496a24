"""What the benchmarks share: a cluster, a scratch folder, a clock and a memory meter."""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster

from elor_dask.experiments.scaling.memory import PeakMemory as PeakMemory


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
