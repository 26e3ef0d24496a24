"""Open stores, and refuse those that are not whole."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import zarr
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import FsspecStore

from elor_dask.core.errors import ElorError
from elor_dask.execution.decoding import decoded, read_rows
from elor_dask.execution.faults import Fault, remote_failures, unless_absent
from elor_dask.execution.remote import RemoteStore
from elor_dask.store.schema import ATTRIBUTE, NEWEST_FORMAT, Kind

Location = str | os.PathLike[str]


def as_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ElorError(
            f"Expected the path of a store or a table, not a value of type {type(path).__name__}. "
            "For data in memory, use an estimator's own methods, or first write a store, as with "
            "zarr.save_group(path, X=X, y=y)."
        )
    return os.fspath(path)


def locate(path: Location) -> tuple[AbstractFileSystem, str]:
    """The file system that holds a path or URL, and the path within it."""
    try:
        fs, inner = url_to_fs(as_path(path))
    except (ValueError, ImportError) as error:
        raise ElorError(f"Cannot open {path}: {error}") from error
    fs.invalidate_cache()  # other processes write there too
    return fs, inner


def is_local(path: Location) -> bool:
    return isinstance(locate(path)[0], LocalFileSystem)


def is_web(path: Location) -> bool:
    return "http" in locate(path)[0].protocol


def is_web_store(path: Any) -> bool:
    """A web server may answer anything, or nothing, when it is asked for a store's folder."""
    if not (isinstance(path, str) and path.startswith(("http://", "https://"))) or "?" in path:
        return False
    with suppress(ElorError):
        return open_group(path) is not None
    return False


def check_apart(out: Location, *inputs: Any) -> None:
    """Refuse an output inside an input store, or around any input. Inputs may also be objects."""
    for path in (path for path in inputs if isinstance(path, str | os.PathLike)):
        (fs, given), (out_fs, target) = locate(absolute(path)), locate(absolute(out))
        if type(fs) is not type(out_fs):
            continue
        if given.startswith(f"{target}/"):
            raise ElorError(f"The input {path} is inside the output {out}. Choose another path.")
        marks = (f"{given}/{name}" for name in ("zarr.json", ".zgroup"))
        if target.startswith(f"{given}/") and any(map(fs.exists, marks)):
            raise ElorError(f"The output {out} is inside the input {path}. Put it beside that.")


@contextmanager
def reaching(path: Location) -> Iterator[None]:
    """Explain a failure to talk to the file system of `path`, if that is a remote one."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ElorError) or is_local(path):
            raise
        with remote_failures(path):
            raise


def zarr_store(path: Location, read_only: bool = True) -> str | FsspecStore:
    """What to give zarr for a path or URL."""
    url = absolute(path)
    return url if is_local(path) else RemoteStore.from_url(url, read_only=read_only)


def list_files(folder: str) -> dict[str, dict[str, Any]]:
    """What the file system says of each file under a folder, by its path within that folder."""
    fs, inner = locate(folder)
    if isinstance(fs, LocalFileSystem):  # fsspec would not follow links to folders
        walk = os.walk(inner, followlinks=True)
        found = {}
        for name in (f"{parent}/{file}" for parent, _, files in walk for file in files):
            with suppress(FileNotFoundError):  # a broken link, or a file that was just renamed
                found[name.replace(os.sep, "/")] = local_facts(name)
    else:
        with reaching(folder):
            found = _probed(fs, inner) if is_web(folder) else fs.find(inner, detail=True)
    return {name.removeprefix(f"{inner}/"): facts for name, facts in found.items()}


def _probed(fs: AbstractFileSystem, url: str) -> dict[str, dict[str, Any]]:
    """HTTP has no listings, so ask for each file that an array at this address can have."""

    def facts(name: str) -> dict[str, Any] | None:
        with reaching(name), unless_absent():
            return fs.info(name)
        return None

    try:
        keys = chunk_keys(zarr.open_array(url, mode="r"))
    except FileNotFoundError:
        return {}
    names = [f"{url}/{key}" for key in ("zarr.json", ".zarray", ".zattrs", *keys)]
    with ThreadPoolExecutor(16) as pool:
        return {n: found for n, found in zip(names, pool.map(facts, names), strict=True) if found}


def local_facts(name: str) -> dict[str, Any]:
    """The size and times of a local file, or of the one that it links to."""
    status = os.stat(name)
    return {"size": status.st_size, "times": (status.st_mtime_ns, status.st_ctime_ns)}


def absolute(path: Location) -> str:
    """A form of the path that means the same to a worker with another working directory."""
    fs, inner = locate(path)
    return os.path.realpath(inner) if isinstance(fs, LocalFileSystem) else str(path).rstrip("/")


def open_group(path: Location) -> zarr.Group:
    with reaching(path):
        try:
            return zarr.open_group(zarr_store(path), mode="r", use_consolidated=False)
        except (PermissionError, Fault):
            raise
        except (OSError, ValueError, TypeError, KeyError) as error:
            fs, inner = locate(path)
            if not fs.exists(inner):
                raise ElorError(f"{path} does not exist. Check the path.") from error
            raise ElorError(
                f"{path} is not a zarr group, or its metadata is damaged. Check the path."
            ) from error


def header_of(group: zarr.Group) -> dict[str, Any] | None:
    """Our own attributes, or None for somebody else's store."""
    header = group.attrs.get(ATTRIBUTE)
    return dict(header) if isinstance(header, dict) and "kind" in header else None


def check_whole(path: Location, group: zarr.Group, kind: Kind) -> dict[str, Any]:
    """Check that a store is ours, of this kind and complete, and return its header."""
    header = header_of(group)
    if header is not None:
        check_version(path, header)  # first, since a later format may have other kinds
    if header is None or header["kind"] != kind:
        found = "some other zarr store" if header is None else f"a {header['kind']} store"
        raise ElorError(f"{path} is {found}, not a {kind} store. Check the order of the paths.")
    if not header.get("complete"):
        raise ElorError(f"{path} was never finished. Run the command that wrote it again.")
    for name in header["arrays"]:
        check_chunks(path, group, name)
    return header


def check_version(path: Location, header: dict[str, Any]) -> None:
    version = header.get("format_version")
    if not isinstance(version, int) or (header.get("complete") and "arrays" not in header):
        raise ElorError(f"The metadata of {path} is damaged. Restore it or write it again.")
    if version > NEWEST_FORMAT:
        raise ElorError(
            f"{path} has format version {version}, written by elor-dask "
            f"{header.get('written_by')}, and this release reads up to {NEWEST_FORMAT}. "
            "Upgrade elor-dask."
        )


def open_array(path: Location, group: zarr.Group, name: str) -> zarr.Array:
    try:
        array = group[name]
    except Fault:
        raise
    except (KeyError, ValueError, TypeError) as error:
        raise ElorError(
            f"{path} has no readable array {name!r}. Check the path, or write the store again."
        ) from error
    if not isinstance(array, zarr.Array):
        raise ElorError(f"{name!r} in {path} is a group, and must be an array.")
    return array


def chunk_keys(array: zarr.Array) -> dict[str, tuple[int, ...]]:
    """The name of each file that an array can have, with its place in the grid of those files."""
    grid = [-(-size // step) for size, step in zip(array.shape, file_shape(array), strict=True)]
    return {array.metadata.encode_chunk_key(index): index for index in np.ndindex(*grid)}


def file_shape(array: zarr.Array) -> tuple[int, ...]:
    return tuple(max(1, size) for size in array.shards or array.chunks)


def absent_chunks(path: Location, array: zarr.Array) -> list[tuple[int, ...]]:
    """The chunks with no file, which zarr reads as the fill value. A shard counts as one."""
    stored = list_files(f"{absolute(path)}/{array.path}")
    return [index for key, index in chunk_keys(array).items() if key not in stored]


def check_chunks(path: Location, group: zarr.Group, name: str) -> None:
    """Refuse an array of ours that lacks a chunk."""
    array = open_array(path, group, name)
    if absent := absent_chunks(path, array):
        start = absent[0][0] * file_shape(array)[0]
        stop = min(start + file_shape(array)[0], array.shape[0])
        more = f", and so are {len(absent) - 1:,} more chunks" if absent[1:] else ""
        raise ElorError(
            f"Rows {start:,} to {stop - 1:,} of the array {name!r} are missing from {path}{more}. "
            "The store is damaged: restore it or write it again."
        )


def read_whole(path: Location, group: zarr.Group, name: str) -> np.ndarray:
    """All of a small array. Text comes back as an object array."""
    array = open_array(path, group, name)
    if not array.ndim:
        raise ElorError(f"{name!r} in {path} is one value, and must be an array. Write it again.")
    values = read_rows(decoded(array), 0, array.shape[0])
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "replace")
    return values.astype(object) if values.dtype.kind in "UT" else values
