"""Measure one cell: the time, memory and quality of a fit and a prediction."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from distributed import Client

from elor_dask.core.errors import ElorError
from elor_dask.estimators.elor import ELOR
from elor_dask.estimators.threshold import OrdinalLogistic
from elor_dask.estimators.training import fit_rows
from elor_dask.execution.cluster import threads_of
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import block_height
from elor_dask.execution.waiting import workers_of
from elor_dask.experiments.scaling.data import SweepData
from elor_dask.experiments.scaling.memory import PeakMemory
from elor_dask.experiments.scaling.plan import Point
from elor_dask.experiments.scaling.presets import ADDITIVE, PEER
from elor_dask.experiments.scaling.scoring import predict_all, quality
from elor_dask.experiments.scaling.workers import restricted
from elor_dask.fitting.first_pass import sample_size
from elor_dask.store.model import Provenance

T = TypeVar("T")
_WARMING_ROWS = 40_000
_WARMING_ROWS_OF_FORMULA = 5_000  # a choice of terms on more can take as long as the cell
_WARMING_BLOCKS = 4  # for each thread


class Benchmark:
    """Remembers which code has been warmed up, and the read times, which the methods share."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._warm: set[Any] = set()
        self._reads: dict[tuple[str, int], dict[tuple[int, int], float]] = {}

    def measure(self, point: Point, whole: SweepData) -> dict[str, Any]:
        if point.method == ADDITIVE:
            whole = whole.with_formula("auto")
        self._warm_up(point, whole)
        data = whole.head(point.rows)
        with restricted(self._client, point.workers) as workers:
            read_seconds = self._read(point, data)
            with PeakMemory(self._client, workers) as memory:
                fit_seconds, (model, facts) = _timed(lambda: _fit(point, data, *data.training()))
                rows = data.unlabelled()
                predict_seconds = _timed(lambda: predict_all(model, rows))[0]
        return {
            "read_seconds": read_seconds,
            "fit_seconds": fit_seconds,
            "predict_seconds": predict_seconds,
            "fit_reads": fit_seconds / read_seconds,
            "predict_reads": predict_seconds / read_seconds,
            "rows_per_second": point.rows / fit_seconds,
            **facts,
            "blocks": len(rows.blocks),
            "worker_mb": memory.worker,
            "client_mb": memory.client,
            "restarts": memory.restarted,
            **quality(model, whole.test()),
        }

    def _read(self, point: Point, data: SweepData) -> float:
        """Time a read. New rows are read twice, because the fits will find them in the cache."""
        reads = self._reads.setdefault((data.dataset.path, point.rows), {})
        if (key := (point.workers, point.repeat)) not in reads:
            reads[key] = min(_timed(data.read)[0] for _ in range(1 if reads else 2))
        return reads[key]

    def _warm_up(self, point: Point, whole: SweepData) -> None:
        """Run a small fit first, so that no cell is charged for imports or compilation.

        The small fit claims to have the cell's number of rows, since that chooses the code.
        """
        width = whole.unlabelled().n_features  # a formula has fewer features than the store
        size = point.rows > sample_size(width), worth_compiling(point.rows, width)
        kind = point.method, point.landmarks > 0, size, frozenset(workers_of(self._client))
        if kind in self._warm:
            return
        few = _WARMING_ROWS_OF_FORMULA if whole.formula else _WARMING_ROWS
        with warnings.catch_warnings(action="ignore"):  # the cell itself gives those that matter
            try:
                self._small_fit(point, whole.head(min(point.rows, few)))
            except ElorError:  # the first rows of a sorted store have one level
                self._small_fit(point, whole.head(point.rows))
        self._warm.add(kind)

    def _small_fit(self, point: Point, data: SweepData) -> None:
        n_blocks = _WARMING_BLOCKS * threads_of(self._client)
        step = min(-(-data.dataset.shape[0] // n_blocks), block_height(data.dataset.arrays["X"]))
        rows, provenance = data.training(step)
        rows = replace(rows, n_rows=point.rows, is_subset=True)
        data.read()
        predict_all(_fit(point, data, rows, provenance)[0], rows)


def _fit(
    point: Point, data: SweepData, rows: Rows, provenance: Provenance
) -> tuple[Any, dict[str, Any]]:
    """Fit with default settings. Methods that make only one pass have no `converged` to report."""
    if point.method == PEER:
        from elor_dask.experiments.scaling.peer import fit_peer  # dask-ml takes seconds to import

        return fit_peer(rows, data.levels), {"passes": 1, "converged": None}
    exact = point.method != "incremental"
    base = OrdinalLogistic(
        formula=data.formula,
        solver="newton" if exact else "incremental",
        weight_type=data.dataset.header.get("weight_type") or "frequency",
    )
    if point.landmarks:
        base.set_params(kernel="rbf", n_components=point.landmarks)
    estimator = base if point.method == "single" else ELOR(base)
    fit_rows(estimator, rows, estimator._settings(), data.levels, provenance)
    model = estimator._model.compiled_if(rows.worth_compiling)
    converged = estimator.converged_ if exact else None
    return model, {"passes": estimator.n_passes_, "converged": converged}


def _timed(call: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result
