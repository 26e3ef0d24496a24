"""A run from data to an output, which can be stopped and resumed."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from dask.tokenize import tokenize
from fsspec.utils import glob_translate

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError
from elor_dask.execution.decoding import dimensions_of
from elor_dask.execution.faults import Fault
from elor_dask.execution.jobs import Job
from elor_dask.store.dataset import array_names
from elor_dask.store.digests import files_digest
from elor_dask.store.journal import Journal
from elor_dask.store.reading import (
    Location,
    absolute,
    check_apart,
    check_whole,
    header_of,
    open_array,
    open_group,
)
from elor_dask.store.schema import SCHEMAS, Kind
from elor_dask.store.workspace import Fingerprint, Workspace, changed, workspace
from elor_dask.store.writing import Draft, check_target, drafted, publish
from elor_dask.tables.readers.files import as_paths, find_files
from elor_dask.workflows.datasets import is_table

_DATA = "the data"


@dataclass(frozen=True)
class ResumableRun:
    """A command that turns `data` into an output, with its job and its working folder."""

    job: Job
    workspace: Workspace
    kind: Kind | None
    data: Any
    arrays: Sequence[Mapping[str, str]]
    fingerprint: Fingerprint
    overwrite: bool
    finished: dict[str, Any] | None  # the output's header, if the same run has already written it

    def checkpointed(self) -> Job:
        """The job, saving the result of each stage and replaying those that were saved before."""
        return replace(
            self.job, journal=Journal(f"{self.workspace.folder}/stages", self.job.listener)
        )

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        """Yield the store to fill. If the output is that store, it is then put in place."""
        kind = self.kind or "predictions"
        with drafted(
            self.workspace, kind, self.workspace.resumed and kind == "predictions"
        ) as draft:
            yield draft
            if _data_digest(self.data, *self.arrays) != self.fingerprint[_DATA]:
                self.workspace.discard()  # its results mix two versions of the data
                raise ElorError(
                    f"{self.data} changed while it was being read, so {self.workspace.title} was "
                    "not written. Run again when nothing is writing to it."
                )
            draft.header["run"] = self.fingerprint
        if self.kind:
            publish(self.workspace, kind, self.overwrite)


@contextmanager
def running(
    job: Job,
    verb: str,
    data: Any,
    out: Location,
    kind: Kind | None,
    settings: Mapping[str, Any],
    *,
    overwrite: bool,
    resume: bool,
    arrays: Sequence[Mapping[str, str]],
) -> Iterator[ResumableRun]:
    """Begin or resume a run. `settings` is all that its result depends on, beside the data.

    `kind` is the output's, or None for a table that the caller makes from a draft of predictions.
    `arrays` names a store's arrays twice: as the user gave them, and as the model was fitted.
    """
    check_apart(out, *as_paths(data))
    if kind:
        check_target(out, kind, overwrite or resume)
    else:
        _check_not_among(out, as_paths(data))
    fingerprint = {_DATA: _data_digest(data, *arrays), "the release of elor-dask": __version__}
    fingerprint |= {name: tokenize(value) for name, value in settings.items()}
    with job.named(f"{verb} {absolute(out).rpartition('/')[2]}") as job:
        finished = _finished(out, kind, fingerprint, overwrite) if resume and kind else None
        if finished:
            job.listener.noted(f"{out} is already finished.")
        elif kind:
            check_target(out, kind, overwrite)
        with workspace(out, job.listener, fingerprint, resume) as work:
            if resume and not (finished or work.resumed):
                job.listener.noted(f"{out} has no checkpoint, so this run starts afresh.")
            yield ResumableRun(job, work, kind, data, arrays, fingerprint, overwrite, finished)


def _check_not_among(out: Location, inputs: list[str]) -> None:
    """Refuse a table that the next reading of an input folder or pattern would take in."""
    target = PurePosixPath(absolute(out))
    for path in inputs:
        given = PurePosixPath(absolute(path))
        pattern = re.compile(glob_translate(str(given)))
        if any(place == given or pattern.match(str(place)) for place in (target, *target.parents)):
            raise ElorError(
                f"The output {out} would be one of the tables in {path}, and be read with them "
                "next time. Put it somewhere else."
            )


def _finished(
    out: Location, kind: Kind, fingerprint: Fingerprint, overwrite: bool
) -> dict[str, Any] | None:
    """The output's header, if the same run has put it in place, as one that was killed may have."""
    try:
        header = check_whole(out, open_group(out), kind)
    except Fault:
        raise
    except ElorError:
        return None
    changes = changed(header.get("run", {}), fingerprint)
    if changes and "run" in header and not overwrite:
        raise ElorError(
            f"Cannot resume {out}: it is finished, and this has changed since: "
            f"{', '.join(changes)}. Choose another path, or replace it with --overwrite."
        )
    return None if changes else header


def _data_digest(data: Any, given: Mapping[str, str], usual: Mapping[str, str]) -> str:
    if is_table(data):
        files = find_files(data)[0]
        places = {f"{index} {file.partitions}": file.path for index, file in enumerate(files)}
        return files_digest(places)
    group = open_group(data)
    header = header_of(group) or {}
    header.pop("id", None)  # the same data, written again, is the same
    if header:
        check_whole(data, group, "dataset")
    names = array_names(data, group, given, usual)
    coordinates = filter(None, dimensions_of(open_array(data, group, names["x"])))
    used = {*SCHEMAS["dataset"], *names.values(), *coordinates}
    places = {name: f"{absolute(data)}/{name}/" for name in used}
    return tokenize(header, files_digest(places))
