"""What a worker must have before it may run a task: this release, and the client's own stores.

zarr reads a chunk that is not there as the fill value, so a worker that lacks a mount would return
a wrong answer and no error. Each worker therefore checks, also one that joins midway.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Protocol
from uuid import uuid4

import zarr
from fsspec.core import url_to_fs
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from elor_dask._version import __version__
from elor_dask.execution.faults import is_out_of_space

_SHARE = "Put it on a file system that every worker mounts at that path, or on S3 with their keys."


class Need(Protocol):
    def lack(self) -> str | None:
        """What this process lacks and the cure, worded to follow its name; None if nothing."""


def wrong_release(found: str, wanted: str) -> str:
    return f"has elor-dask {found}, and this machine has {wanted}. Install the same release on all."


@dataclass(frozen=True)
class Release:
    version: str = __version__

    def lack(self) -> str | None:
        return None if self.version == __version__ else wrong_release(__version__, self.version)


@dataclass(frozen=True)
class Readable:
    """An array, known by its metadata and its store's, which for ours includes a unique id."""

    title: str
    digest: str
    place: StorePath = field(compare=False)

    @classmethod
    def of(cls, array: zarr.Array) -> "Readable":
        return cls(str(array.store_path), _metadata_digest(array.store_path), array.store_path)

    def lack(self) -> str | None:
        try:
            if (found := _metadata_digest(self.place)) == self.digest:
                return None
            reason = "it finds another array there" if found else "it finds nothing there"
        except Exception as error:  # each file system has errors of its own
            reason = str(error) or type(error).__name__
        return f"cannot read {self.title}: {reason}. {_SHARE}"


def _metadata_digest(place: StorePath) -> str:
    """Empty if there is no array."""
    own = sync((place / "zarr.json").get()) or sync((place / ".zarray").get())
    if own is None:
        return ""
    root = sync(StorePath(place.store, "zarr.json").get())
    return sha256(own.to_bytes() + (root.to_bytes() if root else b"")).hexdigest()


@dataclass(frozen=True)
class Writable:
    """A folder in which the client has put the file `witness`."""

    folder: str
    witness: str

    def lack(self) -> str | None:
        try:
            fs, inner = url_to_fs(self.folder)
            fs.invalidate_cache()
            fs.cat_file(f"{inner}/{self.witness}")
            fs.pipe_file(probe := f"{inner}/probe-{uuid4().hex}", b"")
            fs.rm_file(probe)
        except Exception as error:  # each file system has errors of its own
            if is_out_of_space(error):
                return f"has no space left in {os.path.dirname(self.folder)}. Free some."
            reason = (
                "it does not see this run's files" if type(error) is FileNotFoundError else error
            )
            return f"cannot write to {os.path.dirname(self.folder)}: {reason}. {_SHARE}"
        return None


_outputs: ContextVar[tuple[Writable, ...]] = ContextVar("outputs", default=())


@contextmanager
def writing_to(folder: str, witness: str) -> Iterator[None]:
    """Say that the tasks of the stages inside write under this folder."""
    token = _outputs.set((*_outputs.get(), Writable(folder, witness)))
    try:
        yield
    finally:
        _outputs.reset(token)


def tasks_write() -> bool:
    return bool(_outputs.get())


def needs_of(inputs: Sequence[Any]) -> tuple[Need, ...]:
    """For a stage. An input that reads zarr arrays has them in its attribute `arrays`."""
    arrays = getattr(inputs[0], "arrays", None) if inputs else None
    readable = [
        Readable.of(array)
        for array in (arrays.values() if isinstance(arrays, dict) else ())
        if isinstance(array, zarr.Array) and isinstance(array.store, LocalStore | FsspecStore)
    ]
    return Release(), *readable, *_outputs.get()


_met: set[Need] = set()


def first_lack(needs: Sequence[Need], afresh: bool = False) -> str | None:
    """Run on a worker. A need that it has met is not checked again, unless `afresh`."""
    for need in needs:
        if afresh or need not in _met:
            if lack := need.lack():
                return lack
            _met.add(need)
    return None
