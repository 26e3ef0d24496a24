"""Open stores, and refuse those that are not whole."""

import os
from typing import Any

import numpy as np
import zarr
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from elor_dask.core.errors import ElorError
from elor_dask.execution.sources import read_rows
from elor_dask.store.schema import ATTRIBUTE, FORMAT_VERSION, Kind

Location = str | os.PathLike[str]


def locate(path: Location) -> tuple[AbstractFileSystem, str]:
    """The file system that holds a path or URL, and the path within it."""
    try:
        return url_to_fs(os.fspath(path))
    except (ValueError, ImportError) as error:
        raise ElorError(f"Cannot open {path}: {error}") from error


def absolute(path: Location) -> str:
    """A form of the path that means the same to a worker with another working directory."""
    fs, inner = locate(path)
    return os.path.realpath(inner) if isinstance(fs, LocalFileSystem) else str(path).rstrip("/")


def open_group(path: Location) -> zarr.Group:
    try:
        return zarr.open_group(absolute(path), mode="r", use_consolidated=False)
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
    if header is None or header["kind"] != kind:
        found = "some other zarr store" if header is None else f"a {header['kind']} store"
        raise ElorError(f"{path} is {found}, not a {kind} store. Check the order of the paths.")
    if header["format_version"] > FORMAT_VERSION:
        raise ElorError(
            f"{path} has format version {header['format_version']}, written by elor-dask "
            f"{header.get('written_by')}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade elor-dask."
        )
    if not header.get("complete"):
        raise ElorError(f"{path} was never finished. Run the command that wrote it again.")
    for name in header["arrays"]:
        check_chunks(path, group, name)
    return header


def open_array(path: Location, group: zarr.Group, name: str) -> zarr.Array:
    try:
        array = group[name]
    except (KeyError, ValueError, TypeError) as error:
        raise ElorError(
            f"{path} has no readable array {name!r}. Check the path, or write the store again."
        ) from error
    if not isinstance(array, zarr.Array):
        raise ElorError(f"{name!r} in {path} is a group, and must be an array.")
    return array


def check_chunks(path: Location, group: zarr.Group, name: str) -> None:
    """Refuse an array of ours that lacks a chunk, which zarr would read as the fill value."""
    array = open_array(path, group, name)
    fs, inner = locate(absolute(path))
    folder = f"{inner}/{name}/"
    fs.invalidate_cache(folder)
    stored = {file.removeprefix(folder) for file in fs.find(folder)}
    for index in np.ndindex(array.cdata_shape):
        if array.metadata.encode_chunk_key(index) not in stored:
            start = index[0] * array.chunks[0]
            stop = min(start + array.chunks[0], array.shape[0])
            raise ElorError(
                f"Rows {start:,} to {stop - 1:,} of the array {name!r} are missing from {path}. "
                "The store is damaged: restore it or write it again."
            )


def read_whole(path: Location, group: zarr.Group, name: str) -> np.ndarray:
    """A small array. Text comes back as an object array."""
    array = open_array(path, group, name)
    values = read_rows(array, 0, array.shape[0])
    if values.dtype.kind == "S":
        values = values.astype(str)
    return values.astype(object) if values.dtype.kind in "UT" else values
