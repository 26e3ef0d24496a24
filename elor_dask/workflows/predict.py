"""Score every row of a dataset. Workers write the probabilities straight to the store."""

import operator
from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.model.model import Model
from elor_dask.store.dataset import Dataset
from elor_dask.store.predictions import (
    create_predictions,
    prediction_chunks,
    recount,
    stored_chunks,
    write_predictions,
)
from elor_dask.store.reading import Location, check_apart, check_whole, open_group
from elor_dask.store.writing import Draft
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.output import TableOutput, is_table_output
from elor_dask.workflows.datasets import (
    array_options,
    arrays_of,
    dataset_for,
    is_table,
    model_from,
    refuse_array_options,
)
from elor_dask.workflows.runs import running


def predict(
    model: Any,
    data: Any,
    out: Location,
    *,
    members: bool = False,
    keep: Sequence[str] = (),
    overwrite: bool = False,
    resume: bool = False,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> dict[Any, int]:
    """Write each row's probabilities and predicted level, and return how often each was predicted.

    `model` is a model store or a fitted estimator, and `data` a dataset store or a table. `out` is
    a predictions store, to which `members` adds each member's probabilities, or a .csv or .parquet
    file, to which `keep` copies columns of the table. `x` names a store's array of features, if it
    is not as in training.

    Each chunk is kept as soon as it is written. `resume` continues a run that was cut short, and
    refuses if the model, the data or the options have changed.
    """
    fitted, provenance = model_from(model)
    check_apart(out, model)
    if members and fitted.settings.single:
        raise ElorError("A single model has no members. Leave out --members, or fit an ensemble.")
    to_table, source = is_table_output(out), data if is_table(data) else None
    arrays = array_options(reading_options), arrays_of(provenance)
    if source is not None:
        refuse_array_options(reading_options, arrays[0])
    if keep and not to_table:
        raise ElorError("--keep copies columns to a table. Name a .csv or .parquet output.")
    if members and to_table:
        raise ElorError("--members writes a matrix for each row. Name a zarr store as the output.")
    levels, export = fitted.levels.tolist(), None
    if to_table:
        encoding = provenance.encoding
        columns = Encoding.from_json(encoding).columns if encoding else fitted.feature_names
        export = TableOutput(out, levels, source, keep, overwrite, columns, reading_options).write
    # The record holds timings, and the same fit, run again, is the same model.
    names = [item.name for item in fields(fitted) if item.name not in ("record", "compiled")]
    parts = [getattr(fitted, name) for name in names]
    settings = {"the model": (parts, provenance), "members": members}
    settings |= {f"the table option {name}": value for name, value in reading_options.items()}
    with running(
        _job, "predict", data, out, "predictions", settings, overwrite, resume, arrays, export
    ) as (job, draft):
        if draft is None:
            counts = check_whole(out, open_group(out), "predictions")["counts"]
        else:
            job, near = job.writing_to(draft.folder), f"{draft.folder.path}/table"
            with dataset_for(
                job, fitted, provenance, data, labelled=False, near=near, reading=reading_options
            ) as dataset:
                counts = _score(job, fitted, dataset, draft, members).tolist()
            draft.header["counts"] = counts
    return dict(zip(levels, counts, strict=True))


def _score(job: Job, model: Model, dataset: Dataset, draft: Draft, members: bool) -> np.ndarray:
    """Fill the chunks that the draft lacks, and count each level in all of them."""
    chunk, step = prediction_chunks(dataset.block_height, len(model.levels), members)
    rows = dataset.rows(labelled=False, step=step).with_job(job)
    model = model.compiled_if(rows.worth_compiling)
    arrays = create_predictions(draft, model.levels, rows.n_rows, chunk, members)
    done = _done_before(job, draft, arrays) if draft.resumed else {}
    counts = sum(done.values(), np.zeros(len(model.levels), np.int64))
    left = set(range(arrays["proba"].nchunks)) - done.keys()
    if blocks := sorted({index * chunk // step for index in left}):
        write = partial(write_predictions, model, rows.layout, arrays, frozenset(done))
        n_rows = sum(min(step, rows.n_rows - block * step) for block in blocks)
        counts += rows.subset(blocks, n_rows).reduce("predict", write, operator.add)
    return counts


def _done_before(job: Job, draft: Draft, arrays: dict[str, zarr.Array]) -> dict[int, np.ndarray]:
    """Each finished chunk's counts. They are read back, since a power cut can truncate a file."""
    stored = stored_chunks(draft, arrays)
    found = job.run_tasks("check finished chunks", [partial(recount, arrays, i) for i in stored])
    done = {i: counts for i, counts in zip(stored, found, strict=True) if counts is not None}
    job.listener.noted(f"{len(done):,} of {arrays['proba'].nchunks:,} chunks were finished.")
    return done
