"""Fit each of the methods that are compared."""

from dataclasses import dataclass
from typing import Any

from elor_dask.estimators.elor import ELOR
from elor_dask.estimators.threshold import OrdinalLogistic
from elor_dask.execution.rows import Rows
from elor_dask.experiments.scaling.data import Data
from elor_dask.experiments.scaling.plan import Point
from elor_dask.experiments.scaling.presets import PEER
from elor_dask.store.model import Provenance


@dataclass(frozen=True)
class Fitted:
    """`model` predicts as a `Model` does. One visit does not aim to converge."""

    model: Any
    passes: int
    converged: bool | None = None


def fit_method(point: Point, data: Data, rows: Rows) -> Fitted:
    """With default settings: standard errors, and for an ensemble, learned fusion."""
    if point.method == PEER:
        from elor_dask.experiments.scaling.peer import fit_peer  # dask-ml takes seconds to import

        return Fitted(fit_peer(rows, data.levels), passes=1)
    exact = point.method != "incremental"
    base = OrdinalLogistic(
        solver="newton" if exact else "incremental",
        weight_type=data.dataset.header.get("weight_type") or "frequency",
    )
    if point.landmarks:
        base.set_params(kernel="rbf", n_components=point.landmarks)
    estimator = base if point.method == "single" else ELOR(base)
    estimator._fit_rows(rows, estimator._settings(), data.levels, Provenance())
    model = estimator._model.compiled_if(rows.worth_compiling)
    return Fitted(model, estimator.n_passes_, estimator.converged_ if exact else None)
