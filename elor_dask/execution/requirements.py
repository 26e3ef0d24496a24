"""What a worker must have before it may run a task: this release, and the client's own stores.

zarr reads a chunk that is not there as the fill value, so a worker that lacks a mount would return
a wrong answer and no error. Each worker therefore checks, also one that joins midway.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Protocol
from uuid import uuid4

import zarr
from fsspec.core import url_to_fs
from zarr.abc.store import RangeByteRequest
from zarr.core.sync import sync
from zarr.storage import MemoryStore, StorePath

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError
from elor_dask.execution.decoding import undecoded
from elor_dask.execution.faults import is_out_of_space

_SHARE = "Put it on a file system that every worker mounts at that path, or on S3 with their keys."


class Requirement(Protocol):
    def problem(self) -> str | None:
        """What this process lacks, and the cure, worded to follow its name. None if all is well."""


def wrong_release(found: str, wanted: str) -> str:
    return f"has elor-dask {found}, and this machine has {wanted}. Install the same release on all."


@dataclass(frozen=True)
class SameRelease:
    version: str = __version__

    def problem(self) -> str | None:
        return None if self.version == __version__ else wrong_release(__version__, self.version)


@dataclass(frozen=True)
class ReadableArray:
    """The worker must find the same metadata, and the same start of the first chunk, as we do."""

    title: str
    digest: str
    place: StorePath = field(compare=False)
    chunk: str = field(compare=False)

    @classmethod
    def of(cls, array: zarr.Array) -> "ReadableArray":
        place, chunk = array.store_path, array.metadata.encode_chunk_key((0,) * array.ndim)
        if not (digest := _digest(place, chunk)):
            raise ElorError(
                f"There is no array at {place} any more. If the working folder has changed, open "
                "it by its absolute path."
            )
        return cls(str(place), digest, place, chunk)

    def problem(self) -> str | None:
        try:
            if (found := _digest(self.place, self.chunk)) == self.digest:
                return None
            reason = "it finds another array there" if found else "it finds nothing there"
        except Exception as error:  # each file system has errors of its own
            reason = str(error).rstrip(".") or type(error).__name__
        return f"cannot read {self.title}: {reason}. {_SHARE}"


def _digest(place: StorePath, chunk: str) -> str:
    """Empty if there is no array."""
    own = sync((place / "zarr.json").get()) or sync((place / ".zarray").get())
    if own is None:
        return ""
    root = sync(StorePath(place.store, "zarr.json").get())
    start = sync((place / chunk).get(byte_range=RangeByteRequest(0, 4096)))
    return sha256(b"".join(part.to_bytes() for part in (own, root, start) if part)).hexdigest()


def readable(values: Iterable[Any]) -> list[ReadableArray]:
    """One for each zarr array among the values. Arrays in memory travel with their tasks."""
    return [
        ReadableArray.of(array)
        for array in map(undecoded, values)
        if isinstance(array, zarr.Array) and not isinstance(array.store, MemoryStore)
    ]


@dataclass(frozen=True)
class WritableFolder:
    """The worker must see the file `marker`, which the client put there, and be able to write."""

    path: str
    marker: str

    def problem(self) -> str | None:
        try:
            fs, inner = url_to_fs(self.path)
            fs.invalidate_cache()
            fs.cat_file(f"{inner}/{self.marker}")
            fs.pipe_file(probe := f"{inner}/probe-{uuid4().hex}", b"")
            fs.rm_file(probe)
        except Exception as error:  # each file system has errors of its own
            if is_out_of_space(error):
                return f"has no space left in {os.path.dirname(self.path)}. Free some."
            unseen = type(error) is FileNotFoundError
            reason = "it does not see this run's files" if unseen else str(error).rstrip(".")
            return f"cannot write to {os.path.dirname(self.path)}: {reason}. {_SHARE}"
        return None


def requirements_of(inputs: Sequence[Any]) -> tuple[Requirement, ...]:
    """For a stage's inputs. One that reads zarr arrays has them in its attribute `arrays`."""
    arrays = getattr(inputs[0], "arrays", None) if inputs else None
    stores = readable(arrays.values() if isinstance(arrays, dict) else ())
    return SameRelease(), *stores


_met: set[Requirement] = set()


def first_problem(requirements: Sequence[Requirement], afresh: bool = False) -> str | None:
    """Run on a worker. What it has met before is not checked again, unless `afresh`."""
    for requirement in requirements:
        if afresh or requirement not in _met:
            if problem := requirement.problem():
                return problem
            _met.add(requirement)
    return None
