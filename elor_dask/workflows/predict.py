"""Score every row of a dataset. Workers write the probabilities straight to the store."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from elor_dask.core.errors import ElorError
from elor_dask.execution.sources import block_height
from elor_dask.models.model import Model
from elor_dask.store.model import Origin
from elor_dask.store.predictions import create_predictions, prediction_chunks, write_predictions
from elor_dask.store.reading import Location, absolute
from elor_dask.store.writing import remove, staged
from elor_dask.workflows.datasets import dataset_for, model_from
from elor_dask.workflows.table_input import is_table
from elor_dask.workflows.table_output import check_table_output, is_table_output, write_table


def predict(
    model: Any,
    data: Any,
    out: Location,
    *,
    members: bool = False,
    keep: Sequence[str] = (),
    overwrite: bool = False,
    **reading_options: Any,
) -> dict[Any, int]:
    """Write each row's probabilities and predicted level, and return how often each was predicted.

    `model` is a model store or a fitted estimator, and `data` a dataset store or a table. `out` is
    a predictions store, to which `members` adds each member's probabilities, or a .csv or .parquet
    file, to which `keep` copies columns of the table.
    """
    fitted, origin = model_from(model)
    if members and fitted.settings.single:
        raise ElorError("A single model has no members. Leave out --members, or fit an ensemble.")
    if not is_table_output(out):
        if keep:
            raise ElorError("--keep copies columns to a table. Name a .csv or .parquet output.")
        return _to_store(fitted, origin, data, out, members, overwrite, reading_options)
    if members:
        raise ElorError("--members writes a matrix for each row. Name a zarr store as the output.")
    source = data if is_table(data) else None
    check_table_output(out, source, keep, overwrite, **reading_options)
    scratch = f"{absolute(out)}.predictions-{uuid4().hex[:8]}"
    try:
        counts = _to_store(fitted, origin, data, scratch, False, False, reading_options)
        write_table(
            scratch, out, source_files=source, keep=keep, overwrite=overwrite, **reading_options
        )
    finally:
        remove(scratch)
    return counts


def _to_store(
    model: Model,
    origin: Origin,
    data: Any,
    out: Location,
    members: bool,
    overwrite: bool,
    reading: dict[str, Any],
) -> dict[Any, int]:
    with (
        staged(out, "predictions", overwrite) as draft,
        dataset_for(model, origin, data, labelled=False, near=out, reading=reading) as dataset,
    ):
        height = block_height(dataset.arrays["X"])
        chunk, step = prediction_chunks(height, len(model.levels), members)
        rows = dataset.rows(labelled=False, step=step)
        arrays = create_predictions(draft, model.levels, rows.n_rows, chunk, members)
        write = partial(write_predictions, model, rows.layout, arrays)
        counts = rows.reduce("predict", write, operator.add)
    return dict(zip(model.levels.tolist(), counts.tolist(), strict=True))
