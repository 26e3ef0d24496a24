"""Measure a model on a dataset, in one pass."""

import operator
from functools import reduce
from os import PathLike
from typing import Any

from elor_dask.core.errors import ElorError, check_choice, warn
from elor_dask.core.measures import MeasureSums
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.inference.baseline import beside_baseline, training_shares
from elor_dask.inference.breakdown import assess_by
from elor_dask.inference.performance import assess
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance
from elor_dask.tables.holdout import recorded
from elor_dask.tables.stored_column import NOT_RECORDED
from elor_dask.workflows.datasets import dataset_for, model_from
from elor_dask.workflows.holdout import choose_split as choose_split


def evaluate(
    model: Any,
    data: Any,
    *,
    rows: str | None = None,
    by: str | None = None,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> dict[str, Any]:
    """All nine measures of a model store or fitted estimator, on a dataset store or a table.

    `rows` is "holdout", "train" or "all". By default it is the held-out rows if `data` is what the
    model was fitted on, and otherwise all. Beside the measures, the result has `rows`, `n_rows`,
    `training_data` (whether this is that data), `levels` and `confusion` [true, predicted].

    `baseline` has the measures of giving every row the `training_shares` of the levels, and
    `loses_to_baseline` says whether the model's `rps` is worse. `held_out_by` describes the column
    that chose held-out rows, if one did.

    `by` names a column. The result's `by` then has an entry for each of its values, with the
    `value` as text (None where it is missing), `n_rows`, the measures and the baseline.

    `x`, `y`, `weight` and `group` name a store's arrays, if they are not as in training.
    """
    check_choice("rows", rows, (None, "holdout", "train", "all"))
    if by is not None and not (isinstance(by, str) and by.strip()):
        raise ElorError(f"--by takes the name of one column, not {by!r}.")
    fitted, provenance = model_from(model)
    near = model if isinstance(model, str | PathLike) else None
    with dataset_for(
        _job, fitted, provenance, data, labelled=True, near=near, reading=reading_options, by=by
    ) as dataset:
        chosen, which, is_training = choose_split(
            dataset.rows().with_job(_job), fitted, provenance, rows
        )
        quick = fitted.compiled_if(chosen.worth_compiling)
        if by is None or dataset.by is None:
            return scores(
                fitted, provenance, assess(MeasureSums, quick, chosen), which, is_training
            )
        groups = assess_by(quick, chosen, by, dataset.by)
    if NOT_RECORDED in groups and dataset.header.get("encoding"):
        warn(
            f"The store does not record {by!r} in {groups[NOT_RECORDED].n_rows:,} row(s), where it "
            "is missing or was not seen in training. To tell those apart, give the table itself."
        )
    result = scores(fitted, provenance, reduce(operator.add, groups.values()), which, is_training)
    shares = training_shares(fitted, provenance)
    result["by"] = [
        {"value": value, "n_rows": sums.n_rows, **beside_baseline(fitted, shares, sums)}
        for value, sums in groups.items()
    ]
    return result


def scores(
    model: Model, provenance: Provenance, sums: MeasureSums, which: str, is_training: bool
) -> dict[str, Any]:
    """The result of `evaluate`, given what `choose_split` said of the rows."""
    rule = recorded(provenance.training) if which == "holdout" else None
    shares = training_shares(model, provenance)
    return {
        "rows": which,
        "n_rows": sums.n_rows,
        "training_data": is_training,
        "held_out_by": str(rule) if rule else None,
        **beside_baseline(model, shares, sums),
        "levels": model.levels.tolist(),
        "training_shares": shares.tolist(),
        "confusion": sums.confusion.tolist(),
    }
