"""Choose a model's settings by cross-validation, refit the winner on all rows, and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from elor_dask.execution.jobs import job
from elor_dask.models.search import Search
from elor_dask.store.model import write_model
from elor_dask.store.reading import Location
from elor_dask.store.writing import staged
from elor_dask.workflows.fit import prepared, training_data


def tune(
    data: Any,
    model: Location,
    estimator: Any = None,
    *,
    grid: Mapping[str, Sequence[Any] | None] | None = None,
    scoring: str = "rps",
    folds: int = 5,
    holdout: float | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    **table_options: Any,
) -> Any:
    """As `fit`, but first choose C, gamma, u and the fusion by cross-validated "rps" or "mae".

    `grid` maps each setting to tune to its candidates, or to None for the default ones. Without it,
    all that apply are tuned. The returned estimator has the winning settings, and `candidates_`.
    Held-out rows take no part.
    """
    estimator = prepared(estimator, seed)
    search = Search(estimator._settings(), grid, scoring, folds)
    with (
        job("tune"),
        staged(model, "model", overwrite) as draft,
        training_data(data, model, estimator, holdout, seed, table_options) as training,
    ):
        rows, settings, levels, origin = training
        best, table = replace(search, settings=settings).run(rows, levels)
        own = estimator.get_params(deep=False)
        estimator.set_params(
            **{f"estimator__{k}" if k not in own else k: v for k, v in best.items()}
        )
        estimator._fit_rows(
            rows, replace(settings, **best), levels, replace(origin, candidates=table)
        )
        write_model(draft, estimator._model, estimator._origin)
    return estimator
