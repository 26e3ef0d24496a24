"""A run from data to an output, which can be stopped and resumed."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from fsspec.utils import glob_translate

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError
from elor_dask.execution.decoding import dimensions_of
from elor_dask.execution.faults import Fault
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.store.dataset import find_arrays, has_array
from elor_dask.store.digests import files_digest, value_digest
from elor_dask.store.reading import (
    Location,
    absolute,
    check_apart,
    check_whole,
    open_array,
    open_group,
)
from elor_dask.store.schema import SCHEMAS, Kind
from elor_dask.store.workspace import Fingerprint, changed, discard, workspace
from elor_dask.store.writing import Draft, check_target, staged
from elor_dask.tables.readers.files import as_paths, find_files
from elor_dask.workflows.datasets import is_table

_DATA = "the data"


@contextmanager
def running(
    job: Job,
    verb: str,
    data: Any,
    out: Location,
    kind: Kind,
    settings: Mapping[str, Any],
    overwrite: bool,
    resume: bool,
    arrays: Sequence[Mapping[str, str]],
    export: Callable[[str], None] | None = None,
) -> Iterator[tuple[Job, Draft | None]]:
    """Begin or resume a run. Yields the store to fill, or None if `out` is already its result.

    `settings` is all that the result depends on, beside the data. `arrays` names a store's arrays
    twice: as the user gave them, and as the model was fitted. `export` makes `out` a table.
    """
    check_apart(out, *as_paths(data))
    if export:
        check_not_among(out, as_paths(data))
    else:
        check_target(out, kind, overwrite or resume)
    fingerprint = fingerprint_of(data, settings, arrays)
    with job.named(f"{verb} {absolute(out).rpartition('/')[2]}") as job:
        if resume and not export and _is_finished(out, kind, fingerprint, overwrite):
            job.listener.noted(f"{out} is already finished.")
            with workspace(out, Listener(), fingerprint, resume):  # clears up what that run left
                yield job, None
            return
        with staged(out, kind, overwrite, job.listener, fingerprint, resume, export) as draft:
            yield job, draft
            check_same_data(data, arrays, fingerprint, out, draft.folder.path)
            draft.header["run"] = fingerprint


def fingerprint_of(
    data: Any, settings: Mapping[str, Any], arrays: Sequence[Mapping[str, str]]
) -> Fingerprint:
    fingerprint = {_DATA: _data_digest(data, *arrays), "the release of elor-dask": __version__}
    return fingerprint | {name: value_digest(value) for name, value in settings.items()}


def check_same_data(
    data: Any, arrays: Sequence[Mapping[str, str]], before: Fingerprint, out: Location, work: str
) -> None:
    """If the data have changed during a run, the results in its folder `work` mix two versions."""
    if _data_digest(data, *arrays) != before[_DATA]:
        discard(work)
        raise ElorError(
            f"{data} changed while it was being read, so {out} was not written. Run again "
            "when nothing is writing to it."
        )


def check_not_among(out: Location, inputs: list[str], inside: str = "") -> None:
    """Refuse a table that the next reading of an input folder or pattern would take in.

    If `out` is a folder, `inside` is the path of a file that it might hold.
    """
    target = PurePosixPath(absolute(out), inside)
    for path in inputs:
        given = PurePosixPath(absolute(path))
        pattern = re.compile(glob_translate(str(given)))
        if any(place == given or pattern.match(str(place)) for place in (target, *target.parents)):
            raise ElorError(
                f"The output {out} would be one of the tables in {path}, and be read with them "
                "next time. Put it somewhere else."
            )


def _is_finished(out: Location, kind: Kind, fingerprint: Fingerprint, overwrite: bool) -> bool:
    """Whether the same run has put the output in place, as one that was killed may have."""
    try:
        header = check_whole(out, open_group(out), kind)
    except Fault:
        raise
    except ElorError:
        return False
    return is_same_run(out, header, fingerprint, overwrite)


def is_same_run(
    out: Location, header: Mapping[str, Any], fingerprint: Fingerprint, overwrite: bool
) -> bool:
    """Whether a finished output is this run's. Another's is refused, unless it may be replaced."""
    changes = changed(header.get("run", {}), fingerprint)
    if changes and "run" in header and not overwrite:
        raise ElorError(
            f"Cannot resume {out}: it is finished, and this has changed since: "
            f"{', '.join(changes)}. Choose another path, or replace it with --overwrite."
        )
    return not changes


def _data_digest(data: Any, given: Mapping[str, str], usual: Mapping[str, str]) -> str:
    if is_table(data):
        files = find_files(data)[0]
        places = {f"{index} {file.partitions}": file.path for index, file in enumerate(files)}
        return files_digest(places)
    group, header, names = find_arrays(data, given, usual)
    header.pop("id", None)  # the same data, written again, is the same
    coordinates = filter(None, dimensions_of(open_array(data, group, names["x"])))
    used = {*SCHEMAS["dataset"], *names.values(), *coordinates}
    used |= {name for name in given.values() if has_array(group, name)}
    places = {name: f"{absolute(data)}/{name}/" for name in used}
    return value_digest([header, files_digest(places)])
