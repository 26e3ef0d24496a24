"""A run that writes predictions as a folder of Parquet files."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.execution.requirements import WritableFolder
from elor_dask.store.dataset import Dataset
from elor_dask.store.folders import (
    check_folder,
    file_name,
    files_by_rows,
    finish,
    is_whole,
    read_part_header,
)
from elor_dask.store.moving import mark_unfinished, remove
from elor_dask.store.reading import Location, absolute, check_apart, reaching
from elor_dask.store.schema import FORMAT_VERSION
from elor_dask.store.workspace import RUN_FILE, Fingerprint, workspace
from elor_dask.tables.folder_output import FolderOutput, whole_stretches
from elor_dask.tables.readers.files import as_paths, find_files, format_by_name
from elor_dask.workflows.datasets import is_table
from elor_dask.workflows.runs import check_not_among, check_same_data, fingerprint_of, is_same_run


def check_folder_path(out: Location, data: Any, depth: int, overwrite: bool) -> None:
    """`depth` is the number of columns that it is partitioned by."""
    target = absolute(out)
    if format_by_name(target) not in (None, "parquet") or target.lower().endswith(".zarr"):
        raise ElorError(
            f"--folder and --partition-by write Parquet files, and {out} is named like something "
            f"else. Leave out its ending, {os.path.splitext(target)[1]}."
        )
    check_apart(out, *as_paths(data))
    check_not_among(out, as_paths(data), "key=value/" * depth + file_name(range(1), 1, {}))
    for file in find_files(data)[0] if is_table(data) else ():
        if file.path.startswith(f"{target}/"):
            check_apart(out, file.path)
    check_folder(out, overwrite)


def write_folder(
    job: Job,
    output: FolderOutput,
    open_data: Callable[..., AbstractContextManager[Dataset]],
    data: Any,
    out: Location,
    settings: Mapping[str, Any],
    overwrite: bool,
    resume: bool,
    arrays: Sequence[Mapping[str, str]],
) -> list[int]:
    """Begin or resume the run, as `running` does for a store. Returns the count of each level."""
    fingerprint = fingerprint_of(data, settings, arrays)
    check_path = partial(check_folder, out, overwrite)
    with job.named(f"predict {absolute(out).rpartition('/')[2]}") as job:
        if resume and (counts := _finished_counts(job, out, fingerprint, overwrite)):
            job.listener.noted(f"{out} is already finished.")
            with workspace(out, Listener(), fingerprint, resume):  # clears up what that run left
                return counts
        with workspace(out, job.listener, fingerprint, resume) as work:
            check_path()  # a folder that a killed run had moved aside is back
            job, scratch = (
                job.writing_to(WritableFolder(work.folder, RUN_FILE)),
                f"{work.folder}/kept",
            )
            header = {"kind": "predictions", "format_version": FORMAT_VERSION, "run": fingerprint}
            header["written_by"] = __version__
            with reaching(out):
                mark_unfinished(work.draft)
            remove(scratch)  # of a run that was killed
            try:
                output.prepare(job, scratch)
                with open_data(job, near=f"{work.folder}/table") as dataset:
                    written = output.write(job, dataset, work.draft, header, work.resumed)
            finally:
                remove(scratch)
            check_same_data(data, arrays, fingerprint, out, work.folder)
            with reaching(out):
                finish(work.draft, written.files)
            check_path()  # something may have appeared there in the meantime
            work.swap()
    return written.counts.tolist()


def _finished_counts(
    job: Job, out: Location, fingerprint: Fingerprint, overwrite: bool
) -> list[int] | None:
    """If the same run has put the folder in place, and none of its files is lost or damaged."""
    if not is_whole(out):
        return None
    folder = absolute(out)
    first = next(iter(files_by_rows(folder).values()))[0]
    header = read_part_header(f"{folder}/{first}")
    if header is None or not is_same_run(out, header, fingerprint, overwrite):
        return None
    counts = np.sum([own.counts for own in whole_stretches(job, folder).values()], axis=0)
    return counts.tolist() if counts.sum() == header["n_rows"] else None
