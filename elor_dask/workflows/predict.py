"""Score every row of a dataset. Workers write the answers straight to a store or a folder."""

import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import zarr

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.model.model import Model
from elor_dask.store.dataset import Dataset, open_dataset
from elor_dask.store.model import Provenance
from elor_dask.store.predictions import (
    create_predictions,
    prediction_chunks,
    recount,
    stored_chunks,
    write_predictions,
)
from elor_dask.store.reading import Location, check_apart, check_whole, open_group
from elor_dask.store.writing import Draft
from elor_dask.tables.answers import Answers
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.folder_output import FolderOutput
from elor_dask.tables.kept import Kept, KeptCells, KeptValues
from elor_dask.tables.output import TableOutput, is_table_output
from elor_dask.tables.readers.options import ReadingOptions, as_texts
from elor_dask.tables.readers.table import Table
from elor_dask.workflows.answers import answers_for
from elor_dask.workflows.datasets import (
    array_options,
    arrays_of,
    dataset_for,
    is_table,
    model_from,
    refuse_array_options,
)
from elor_dask.workflows.predict_folder import check_folder_path, write_folder
from elor_dask.workflows.runs import running

# Endings of files that cannot be written. Release 0.2.0 gave a store such a name, so it still does.
_OTHER_FILES = re.compile(
    r"\.(json|jsonl|ndjson|xml|html?|feather|arrow|ipc|orc|avro|h5|hdf5?|nc|np[yz]|pkl|pickle|rds"
    r"|rdata|mat|db|sqlite3?|duckdb)$",
    re.IGNORECASE,
)
_OPTIONAL_COLUMNS = {"--coverage": "predicted_(low|high)", "--explain": r"reason_\d+(_value)?"}


def predict(
    model: Any,
    data: Any,
    out: Location,
    *,
    members: bool = False,
    coverage: float | None = None,
    explain: int | None = None,
    keep: Sequence[str] = (),
    folder: bool = False,
    partition_by: Sequence[str] = (),
    overwrite: bool = False,
    resume: bool = False,
    _job: Job = DEFAULT_JOB,
    **reading_options: Any,
) -> dict[Any, int]:
    """Write each row's probabilities and predicted level, and return how often each was predicted.

    Parameters
    ----------
    model, data
        A model store or a fitted estimator, and a dataset store or a table.
    out
        A predictions store, or a .csv, .tsv or .parquet file.
    members
        Also write each member's probabilities, to a store.
    coverage
        Also write the ends of a calibrated model's range that holds the truth this often.
    explain
        Also write this many of each row's strongest terms, and what each adds.
    keep
        Columns of the data to copy to a file or a folder.
    folder, partition_by
        Make `out` a folder of Parquet files, which the workers write. `partition_by` does so too,
        with a subfolder for each value of these columns, which may include "predicted".
    overwrite, resume
        Replace an earlier output; and continue a run that was cut short, unless the model, the
        data or the options have changed. Each chunk is kept as soon as it is written.
    **reading_options
        How a table is read, as in `ingest`; or `x`, a store's features, if not as in training.
    """
    fitted, provenance = model_from(model)
    check_apart(out, model)
    answers = answers_for(fitted, provenance, members, coverage, explain)
    source, given = data if is_table(data) else None, array_options(reading_options)
    if source is not None:
        refuse_array_options(reading_options, given)
    partition_by = tuple(dict.fromkeys(as_texts(partition_by)))
    copied = dict.fromkeys(as_texts(keep), "--keep")
    copied |= {name: "--partition-by" for name in partition_by if name not in answers.columns}
    to_folder = folder or bool(partition_by)
    to_store = not (to_folder or is_table_output(out))
    if copied and to_store:
        raise ElorError(
            "--keep copies columns to a table. Name a .csv or .parquet output, or add --folder."
        )
    if members and not to_store:
        raise ElorError("--members writes a matrix for each row. Name a zarr store as the output.")
    if to_store and (ending := _OTHER_FILES.search(os.fspath(out))):
        warn(
            f"{out} will be a zarr store, which is a folder, and not a {ending[0]} file. For a "
            "file, name it .csv, .tsv or .parquet."
        )

    # The record holds timings, and the same fit, run again, is the same model.
    names = [item.name for item in fields(fitted) if item.name not in ("record", "compiled")]
    settings: dict[str, Any] = {
        "the model": ([getattr(fitted, name) for name in names], provenance)
    }
    settings |= {"members": members, "coverage": coverage, "explain": explain}
    settings |= {f"the table option {name}": value for name, value in reading_options.items()}
    find_kept = partial(_kept, _job, fitted, provenance, data, copied, reading_options)
    open_data = partial(
        dataset_for,
        model=fitted,
        provenance=provenance,
        data=data,
        labelled=False,
        reading=reading_options,
    )
    levels, export = fitted.levels.tolist(), None
    if to_folder:
        check_folder_path(out, data, len(partition_by), overwrite or resume)
        for name in filter(copied.__contains__, partition_by):
            _check_asked_for(
                name, partial(_kept, _job, fitted, provenance, data, reading=reading_options)
            )
        output = FolderOutput(answers, find_kept(), partition_by)
        settings |= {"keep": list(copied), "partition_by": partition_by}
        arrays = given | {f"keep {name}": name for name in copied}, arrays_of(provenance)
        counts = write_folder(
            _job, output, open_data, data, out, settings, overwrite, resume, arrays
        )
        return dict(zip(levels, counts, strict=True))
    if not to_store:
        export = TableOutput(out, answers, find_kept(), source, overwrite).write
    arrays = given, arrays_of(provenance)
    with running(
        _job, "predict", data, out, "predictions", settings, overwrite, resume, arrays, export
    ) as (job, draft):
        if draft is None:
            counts = check_whole(out, open_group(out), "predictions")["counts"]
        else:
            job = job.writing_to(draft.folder)
            with open_data(job, near=f"{draft.folder.path}/table") as dataset:
                counts = _score(job, answers, dataset, draft).tolist()
            draft.header |= {"counts": counts, **answers.header}
    return dict(zip(levels, counts, strict=True))


def _check_asked_for(name: str, find_kept: Callable[[Mapping[str, str]], Kept | None]) -> None:
    """Name the option that writes this partition column, unless the input has one so called."""
    for option, pattern in _OPTIONAL_COLUMNS.items():
        if re.fullmatch(pattern, name):
            try:
                find_kept({name: "--partition-by"})
            except ElorError as error:
                raise ElorError(
                    f"To partition by {name!r}, have {option} write that column. It was looked for "
                    f"in the input instead: {error}"
                ) from None


def _kept(
    job: Job,
    model: Model,
    provenance: Provenance,
    data: Any,
    copied: Mapping[str, str],
    reading: dict[str, Any],
) -> Kept | None:
    """`copied` has the names of the columns, each with the option that gave it."""
    if not copied:
        return None
    if not is_table(data):
        arrays = array_options(reading), arrays_of(provenance)
        dataset = open_dataset(data, *arrays, model.feature_names, labelled=False, for_formula=True)
        return KeptValues(dataset, copied)
    # The model's columns find the sheet and the header, just as they do for scoring.
    encoding = provenance.encoding
    columns = Encoding.from_json(encoding).columns if encoding else model.feature_names
    options = ReadingOptions.of(**{k: v for k, v in reading.items() if k != "target"})
    return KeptCells(Table(data, options, columns, tuple(copied), job), copied)


def _score(job: Job, answers: Answers, dataset: Dataset, draft: Draft) -> np.ndarray:
    """Fill the chunks that the draft lacks, and count each level in all of them."""
    chunk, step = prediction_chunks(dataset.block_height, answers.widest)
    rows = dataset.rows(labelled=False, step=step).with_job(job)
    answers = replace(answers, model=answers.model.compiled_if(rows.worth_compiling))
    arrays = create_predictions(draft, answers.shapes, answers.coordinates, rows.n_rows, chunk)
    done = _done_before(job, draft, arrays) if draft.resumed else {}
    counts = sum(done.values(), np.zeros(len(answers.model.levels), np.int64))
    left = set(range(arrays["proba"].nchunks)) - done.keys()
    if blocks := sorted({index * chunk // step for index in left}):
        write = partial(write_predictions, answers.compute, rows.layout, arrays, frozenset(done))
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
