"""Measure one cell, on a warm cluster."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from distributed import Client

from elor_dask.core.errors import ElorError
from elor_dask.core.sampling import sample_size
from elor_dask.execution.cluster import threads_of
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.sources import block_height
from elor_dask.execution.waiting import workers_of
from elor_dask.experiments.scaling.data import Data
from elor_dask.experiments.scaling.memory import PeakMemory
from elor_dask.experiments.scaling.methods import fit_method
from elor_dask.experiments.scaling.plan import Point
from elor_dask.experiments.scaling.scoring import predict_all, quality
from elor_dask.experiments.scaling.workers import restricted

T = TypeVar("T")
_WARMING_ROWS = 40_000
_WARMING_BLOCKS = 4  # for each thread


class Bench:
    """Remembers what is warm, and the time of each read, which the methods share."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._warm: set[Any] = set()
        self._reads: dict[tuple[str, int], dict[tuple[int, int], float]] = {}

    def measure(self, point: Point, whole: Data) -> dict[str, Any]:
        self._warm_up(point, whole)
        data = whole.head(point.rows)
        with restricted(self._client, point.workers) as workers:
            read_seconds = self._read(point, data)
            with PeakMemory(self._client, workers) as memory:
                fit_seconds, fitted = _timed(lambda: fit_method(point, data, data.training()))
                rows = data.dataset.rows(labelled=False)
                predict_seconds = _timed(lambda: predict_all(fitted.model, rows))[0]
        return {
            "read_seconds": read_seconds,
            "fit_seconds": fit_seconds,
            "predict_seconds": predict_seconds,
            "fit_reads": fit_seconds / read_seconds,
            "predict_reads": predict_seconds / read_seconds,
            "rows_per_second": point.rows / fit_seconds,
            "passes": fitted.passes,
            "converged": fitted.converged,
            "blocks": len(rows.blocks),
            "worker_mb": memory.worker,
            "client_mb": memory.client,
            "restarts": memory.restarted,
            **quality(fitted.model, whole.test()),
        }

    def _read(self, point: Point, data: Data) -> float:
        """New rows are read twice. A first read from disk would flatter fits that find a cache."""
        reads = self._reads.setdefault((data.dataset.path, point.rows), {})
        if (key := (point.workers, point.repeat)) not in reads:
            reads[key] = min(_timed(data.read)[0] for _ in range(1 if reads else 2))
        return reads[key]

    def _warm_up(self, point: Point, whole: Data) -> None:
        """Imports and compiled code are paid for once in a process, and belong to no cell.

        A few rows pose as the cell's many, since it is their number that chooses the code.
        """
        size = point.rows > sample_size(point.features), worth_compiling(point.rows, point.features)
        kind = point.method, point.landmarks > 0, size, frozenset(workers_of(self._client))
        if kind in self._warm:
            return
        with warnings.catch_warnings(action="ignore"):  # the cell itself gives those that matter
            try:
                self._rehearse(point, whole.head(min(point.rows, _WARMING_ROWS)))
            except ElorError:  # the first rows of a sorted store have one level
                self._rehearse(point, whole.head(point.rows))
        self._warm.add(kind)

    def _rehearse(self, point: Point, data: Data) -> None:
        n_blocks = _WARMING_BLOCKS * threads_of(self._client)
        step = min(-(-data.dataset.shape[0] // n_blocks), block_height(data.dataset.arrays["X"]))
        rows = replace(data.training(step), n_rows=point.rows, is_part=True)
        data.read()
        predict_all(fit_method(point, data, rows).model, rows)


def _timed(call: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result
