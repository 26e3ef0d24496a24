"""Carry a model on with new rows, and write the result to another store."""

import warnings
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.estimators.loading import estimator_of
from elor_dask.estimators.updating import Update
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.store.dataset import ARRAY_OPTIONS, open_dataset
from elor_dask.store.model import Provenance, write_model
from elor_dask.store.reading import Location, absolute, check_apart
from elor_dask.store.writing import staged
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.new_ids import Ids, ids_in_store, ids_in_table
from elor_dask.tables.readers.files import as_paths
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.table import Table
from elor_dask.tables.unseen import noticing_unseen
from elor_dask.workflows.datasets import (
    array_options,
    arrays_of,
    dataset_for,
    is_table,
    model_from,
    refuse_array_options,
)


def update(
    model: Any,
    data: Any,
    new_model: Location,
    *,
    overwrite: bool = False,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> Any:
    """Update a model store or a fitted estimator with new rows, save it as `new_model`, return it.

    `data` is a dataset store or a table, with only rows that the model has not learned from. The
    earlier rows are not read: the model's optimum and curvature stand for them. New ids get
    effects. `model` stays as it is, and the new one has no calibration and no held-out rows.

    `x`, `y` and `weight` name a store's arrays, if they are not as in training.
    """
    if isinstance(model, str | PathLike) and absolute(model) == absolute(new_model):
        raise ElorError(
            f"{new_model} is the model to update, which is never replaced. Choose another path."
        )
    check_apart(new_model, model, *as_paths(data))
    fitted, provenance = model_from(model)
    with (
        _job.named(f"update {absolute(new_model).rpartition('/')[2]}") as job,
        staged(new_model, "model", overwrite, job.listener) as draft,
    ):
        job, scratch = job.writing_to(draft.folder), draft.folder.path
        find_ids = partial(_ids, job, provenance, data, reading_options, f"{scratch}/ids")
        ready = Update.of(fitted, provenance, "update", find_ids)
        near = f"{scratch}/table"
        with dataset_for(
            job,
            fitted,
            ready.provenance,
            data,
            labelled=True,
            near=near,
            reading=reading_options,
            learning=True,
        ) as dataset:
            rows = dataset.rows().with_job(job)
            if provenance.missing == "error":  # rows that are only scored draw just a warning
                rows = replace(rows, layout=noticing_unseen(rows.layout, fitted.terms, True))
            updated = ready.on(rows, recorded=True)
        if updated is None:
            raise ElorError(
                "No new row has a label and a weight above 0, and every value that the model "
                "needs. Check the target, the weights and the missing values."
            )
        write_model(draft, *updated)
    return estimator_of(*updated)


def _ids(
    job: Job,
    provenance: Provenance,
    data: Any,
    reading: dict[str, Any],
    folder: str,
    columns: list[Column],
) -> Ids:
    """Whatever is odd about the data is said when its other columns are read."""
    with warnings.catch_warnings(category=ElorWarning, action="ignore"):
        if not is_table(data):
            given, usual = array_options(reading), arrays_of(provenance)
            return ids_in_store(open_dataset(data, given, usual, for_formula=True), columns, job)
        refuse_array_options(reading, ARRAY_OPTIONS)
        encoding, options = Encoding.from_json(provenance.encoding or {}), dict(reading)
        target = options.pop("target", None) or (encoding.target and encoding.target.column)
        expected = [*encoding.columns, *([target] if target else [])]
        table = Table(data, ReadingOptions.of(**options), expected, job=job)
        return ids_in_table(table, columns, folder, job)
