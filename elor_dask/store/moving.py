"""Move and remove stores, so that an interruption never leaves a part that looks whole."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from glob import has_magic
from typing import Any
from uuid import uuid4

from elor_dask.store.reading import is_local, list_files, locate
from elor_dask.store.schema import ATTRIBUTE

ARRIVING = "arriving"  # in the header of a store that is being copied file by file
WHOLE, UNFINISHED = "_SUCCESS", "elor-UNFINISHED.parquet"  # the marks of a folder of Parquet files
_MARK = "zarr.json"
_BATCH = 256


def transfer(source: str, target: str, check_lock: Callable[[], None]) -> None:
    """Give `target` the store at `source`. `check_lock` raises if this run may no longer write."""
    if is_local(source):
        check_lock()
        os.rename(locate(source)[1], locate(target)[1])
    else:
        _copy(source, target, check_lock)


def _copy(source: str, target: str, check_lock: Callable[[], None]) -> None:
    """For object stores, which cannot rename. The target is marked unfinished until the end."""
    (fs, old), new = locate(source), locate(target)[1]
    arriving = _store_arriving if fs.exists(f"{old}/{_MARK}") else _folder_arriving
    check_lock()
    with arriving(source, target) as marks:
        names = sorted(list_files(source).keys() - marks)
        for first in range(0, len(names), _BATCH):
            check_lock()
            batch = names[first : first + _BATCH]
            sources, targets = ([f"{folder}/{name}" for name in batch] for folder in (old, new))
            fs.copy(sources, targets, on_error="raise")
        if stale := list_files(target).keys() - {*marks, *names}:
            _remove_files(fs, [f"{new}/{name}" for name in stale])
        check_lock()


@contextmanager
def _store_arriving(source: str, target: str) -> Iterator[set[str]]:
    """Yields the files that it writes itself."""
    fs, old = locate(source)
    mark = fs.cat_file(f"{old}/{_MARK}")
    unfinished = json.loads(mark)
    unfinished["attributes"][ATTRIBUTE] |= {"complete": False, ARRIVING: True}
    write_file(f"{target}/{_MARK}", json.dumps(unfinished).encode())
    yield {_MARK}
    write_file(f"{target}/{_MARK}", mark)


@contextmanager
def _folder_arriving(source: str, target: str) -> Iterator[set[str]]:
    mark_unfinished(target)
    yield {WHOLE, UNFINISHED}
    mark_whole(target)


def mark_unfinished(folder: str) -> None:
    """Other programs read a folder of Parquet files, and only one that they cannot stops them."""
    write_file(f"{folder}/{UNFINISHED}", b"elor predict has not finished writing this folder.\n")
    remove(f"{folder}/{WHOLE}")


def mark_whole(folder: str) -> None:
    write_file(f"{folder}/{WHOLE}", b"")
    fs, inner = locate(folder)
    fs.rm_file(f"{inner}/{UNFINISHED}")


def write_file(url: str, *pieces: bytes) -> None:
    """Write the whole file or nothing, as an object store does. A local one keeps its mode."""
    fs, inner = locate(url)
    if not is_local(url):
        fs.pipe_file(inner, b"".join(pieces))
        return
    fs.makedirs(os.path.dirname(inner), exist_ok=True)
    aside = f"{inner}.{uuid4().hex}.partial"
    try:
        with open(aside, "wb") as new:
            new.writelines(pieces)
        if os.path.isfile(inner):
            with open(aside, "ab") as file:  # or a power cut could leave neither version
                os.fsync(file)
            shutil.copymode(inner, aside)
        os.replace(aside, inner)
    finally:
        remove(aside)


def remove(url: str) -> None:
    """Remove what can be removed. A failure here must not hide the error that led to it."""
    with suppress(Exception):
        fs, inner = locate(url)
        if is_local(url) or not has_magic(inner):
            fs.rm(inner, recursive=True)
        else:
            _remove_files(fs, fs.find(inner))


def _remove_files(fs: Any, names: list[str]) -> None:
    """One by one, since an object store's `rm` takes a name with [, * or ? for a pattern."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(fs.rm_file, names))
