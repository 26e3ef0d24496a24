"""Measure a model on a dataset, in one pass."""

from os import PathLike
from typing import Any

from elor_dask.core.errors import ElorError, check_choice
from elor_dask.core.hashing import Holdout
from elor_dask.core.measures import MeasureSums
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import label_digest
from elor_dask.inference.performance import assess
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance
from elor_dask.workflows.datasets import dataset_for, model_from


def evaluate(
    model: Any,
    data: Any,
    *,
    rows: str | None = None,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> dict[str, Any]:
    """All nine measures of a model store or fitted estimator, on a dataset store or a table.

    `rows` is "holdout", "train" or "all". By default it is the held-out rows if `data` is what the
    model was fitted on, and otherwise all. Beside the measures, the result has `rows`, `n_rows`,
    `training_data` (whether this is that data), `levels` and `confusion` [true, predicted].

    `x`, `y`, `weight` and `group` name a store's arrays, if they are not as in training.
    """
    check_choice("rows", rows, (None, "holdout", "train", "all"))
    fitted, provenance = model_from(model)
    near = model if isinstance(model, str | PathLike) else None
    with dataset_for(
        _job, fitted, provenance, data, labelled=True, near=near, reading=reading_options
    ) as dataset:
        chosen, which, is_training = choose_split(
            dataset.rows().with_job(_job), fitted, provenance, rows
        )
        sums = assess(MeasureSums, fitted.compiled_if(chosen.worth_compiling), chosen)
    return {
        "rows": which,
        "n_rows": sums.n_rows,
        "training_data": is_training,
        **sums.measures(),
        "levels": fitted.levels.tolist(),
        "confusion": sums.confusion.tolist(),
    }


def choose_split(
    rows: Rows, model: Model, provenance: Provenance, which: str | None
) -> tuple[Rows, str, bool]:
    """The rows to score, their name, and whether this is the data that the model was fitted on."""
    training = provenance.training or {}
    is_training = bool(training) and label_digest(rows, model.levels) == training["labels"]
    holdout = training["holdout"] if is_training else 0.0
    which = which or ("holdout" if holdout else "all")
    if which == "all":
        return rows, which, is_training
    if not is_training:
        raise ElorError(
            f"--rows {which} needs the data that the model was fitted on, with its rows in the "
            "same order, and this is other data. Use --rows all."
        )
    if which == "holdout" and not holdout:
        raise ElorError("This model held no rows out. Fit it with --holdout, or use --rows all.")
    split = Holdout.held_out if which == "holdout" else Holdout.training
    return rows.with_layout(split=split(holdout, training["seed"])), which, is_training
