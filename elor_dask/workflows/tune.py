"""Choose a model's settings by cross-validation, refit the winner on all rows, and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from elor_dask.estimators.loading import load
from elor_dask.estimators.training import fit_rows
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.keeping import kept_if_remote
from elor_dask.fitting.search import Search
from elor_dask.store.reading import Location
from elor_dask.workflows.fit import prepared, training_run
from elor_dask.workflows.holdout import asked_for


def tune(
    data: Any,
    model: Location,
    estimator: Any = None,
    *,
    grid: Mapping[str, Sequence[Any] | None] | None = None,
    scoring: str = "rps",
    folds: int = 5,
    holdout: float | None = None,
    holdout_after: Mapping[str, Any] | str | None = None,
    holdout_groups: Mapping[str, float] | str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    resume: bool = False,
    _job: Job = DEFAULT_JOB,
    **table_options: Any,
) -> Any:
    """As `fit`, but first choose C, gamma, u and the fusion by cross-validated "rps" or "mae".

    `grid` maps each setting to tune to its candidates, or to None for the default ones. Without it,
    all that apply are tuned, and `l1_ratio` only if listed. The returned estimator has the winning
    settings, and `candidates_`. Held-out rows take no part.
    """
    estimator = prepared(estimator, seed)
    search = Search(estimator._settings(), grid, scoring, folds)
    asked = {"grid": grid, "scoring": scoring, "folds": folds}
    held = asked_for(holdout, holdout_after, holdout_groups)
    with training_run(
        _job, "tune", data, model, estimator, held, seed, overwrite, resume, table_options, asked
    ) as training:
        if training is None:
            return load(model)
        rows, settings, levels, provenance = training
        with kept_if_remote(rows) as rows:
            best, table = replace(search, settings=settings).run(rows, levels)
            own = estimator.get_params(deep=False)
            estimator.set_params(**{"estimator__" * (k not in own) + k: v for k, v in best.items()})
            provenance = replace(provenance, candidates=table)
            fit_rows(estimator, rows, replace(settings, **best), levels, provenance)
    return estimator
