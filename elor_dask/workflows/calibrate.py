"""Calibrate a model's conformal ranges on a dataset, in one pass."""

from dataclasses import replace
from typing import Any

from elor_dask.core.errors import ElorError
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.estimators.tallies import check_not_learned
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.inference.calibrating import TRAINING_ROWS, calibrate_rows, check_not_training
from elor_dask.inference.ranges import Calibration
from elor_dask.store.calibration import calibrating
from elor_dask.workflows.datasets import dataset_for, model_from
from elor_dask.workflows.holdout import choose_split


def calibrate(
    model: Any,
    data: Any,
    *,
    by_level: bool = False,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> dict[str, Any]:
    """Calibrate a model store or a fitted estimator, in place, on a dataset store or a table.

    If `data` is what the model was fitted on, its held-out rows are used. With `by_level`, ranges
    keep their coverage among the rows of each true level. Any earlier calibration is replaced.

    The result has `rows` ("holdout" or "all"), `n_rows`, `by_level`, and `highest_coverage`: the
    most that these rows are enough for. `x`, `y` and `weight` name a store's arrays, if they are
    not as in training.
    """
    if isinstance(model, OrdinalEstimator):
        calibration, which = _calibration(_job, model, data, by_level, reading_options)
        model._provenance = replace(model._provenance, calibration=calibration.to_json())
    else:
        with calibrating(model, _job.listener) as save:
            calibration, which = _calibration(_job, model, data, by_level, reading_options)
            save(calibration.to_json())
    return {
        "rows": which,
        "n_rows": int(calibration.n_rows.sum()),
        "by_level": calibration.by_level,
        "highest_coverage": float(calibration.highest_coverage.min()),
    }


def _calibration(
    job: Job, model: Any, data: Any, by_level: bool, reading: dict[str, Any]
) -> tuple[Calibration, str]:
    """And the name of the rows that it took."""
    fitted, provenance = model_from(model)
    near = None if isinstance(model, OrdinalEstimator) else model
    with dataset_for(
        job, fitted, provenance, data, labelled=True, near=near, reading=reading
    ) as dataset:
        rows = dataset.rows().with_job(job)
        rows, which, is_training = choose_split(rows, fitted, provenance, None)
        if is_training and which != "holdout":
            raise ElorError(TRAINING_ROWS)
        calibration = calibrate_rows(fitted, rows, by_level)
        if not is_training:
            check_not_learned(fitted, provenance, rows, calibration.n_rows.sum())
            check_not_training(fitted, provenance, rows, calibration.n_rows.sum())
    return calibration, which
