"""Write a store aside, and put it in place only when it is whole."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

import numpy as np
import zarr
from fsspec.implementations.local import LocalFileSystem
from zarr.codecs import Crc32cCodec, ZstdCodec

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, listing
from elor_dask.store.reading import (
    Location,
    absolute,
    check_chunks,
    header_of,
    locate,
    open_group,
)
from elor_dask.store.schema import ATTRIBUTE, FORMAT_VERSION, SCHEMAS, Kind

_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass
class Draft:
    """A store being written. Whatever is put in `header` is saved with it, as strict JSON."""

    kind: Kind
    url: str
    group: zarr.Group
    header: dict[str, Any] = field(default_factory=dict)

    def create(
        self, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None = None
    ) -> zarr.Array:
        """An empty array, chunked along its first axis only, for `write_rows` to fill."""
        variable, kind = SCHEMAS[self.kind][name], np.dtype(dtype).kind
        return self.group.create_array(
            name,
            shape=shape,
            dtype=str if kind in "OUT" else dtype,
            chunks=tuple(max(1, size) for size in (chunk_rows or shape[0], *shape[1:])),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            fill_value={"f": np.nan, "i": -1}.get(kind),
            dimension_names=variable.dimensions,
            attributes={"long_name": variable.meaning},
        )

    def put(self, name: str, values: Any) -> None:
        """Write a small array whole."""
        values = np.asarray(values)
        write_rows(self.create(name, values.shape, values.dtype), 0, values)


def write_rows(array: zarr.Array, start: int, values: np.ndarray) -> None:
    """Write whole chunks. Two tasks that shared a chunk would silently lose each other's rows."""
    stop, height = start + len(values), array.chunks[0]
    if start % height or stop > array.shape[0] or (stop % height and stop != array.shape[0]):
        raise RuntimeError(f"Rows {start}:{stop} are not whole chunks of {array.basename}.")
    # zarr would skip a chunk that holds only the fill value, and it would look lost.
    array.with_config({"write_empty_chunks": True})[start:stop] = values


def check_target(path: Location, kind: Kind, overwrite: bool) -> None:
    """Refuse a path that holds anything but a store of this kind which may be replaced."""
    fs, inner = locate(absolute(path))
    fs.invalidate_cache()
    if not fs.exists(inner):
        return
    entries = set()
    if fs.isdir(inner):
        entries = {entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(inner, detail=False)}
        entries -= _DESKTOP_LITTER
        if not entries:
            return
    try:
        header = header_of(open_group(path))
    except ElorError:
        header = None
    if header is None:
        raise ElorError(
            f"{path} exists and is not an elor store, so it is never replaced. Choose another path."
        )
    if header["kind"] != kind:
        raise ElorError(
            f"{path} is a {header['kind']} store, and is not replaced with a {kind} store. "
            "Check the order of the paths, or choose another."
        )
    if not overwrite:
        raise ElorError(
            f"{path} already exists. Choose another path, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    if foreign := sorted(entries - {"zarr.json", *SCHEMAS[kind], *header.get("arrays", ())}):
        raise ElorError(
            f"{path} also holds {listing(foreign)}, which replacing it would delete. "
            "Move that out, or choose another path."
        )


@contextmanager
def staged(path: Location, kind: Kind, overwrite: bool) -> Iterator[Draft]:
    """Yield a draft beside `path`. On success it takes that place; on failure it is removed."""
    check_target(path, kind, overwrite)
    url = f"{absolute(path)}.partial-{uuid4().hex[:8]}"
    mark = {"kind": kind, "format_version": FORMAT_VERSION, "written_by": __version__}
    try:
        try:
            group = zarr.create_group(url, zarr_format=3, attributes={ATTRIBUTE: mark})
        except OSError as error:
            raise ElorError(f"Cannot write to {path}: {error}. Choose another place.") from error
        draft = Draft(kind, url, group)
        yield draft
        arrays = sorted(group.array_keys())
        for name in arrays:
            check_chunks(url, group, name)
        group.attrs[ATTRIBUTE] = {**draft.header, **mark, "arrays": arrays, "complete": True}
        check_target(path, kind, overwrite)  # it may have appeared in the meantime
        _swap(url, absolute(path))
    finally:
        remove(url)


def _swap(new: str, target: str) -> None:
    fs, inner = locate(target)
    if not fs.exists(inner):
        _move(new, target)
        return
    old = f"{target}.replaced-{uuid4().hex[:8]}"
    _move(target, old)
    try:
        _move(new, target)
    except BaseException:
        remove(target)
        _move(old, target)
        raise
    remove(old)


def _move(source: str, target: str) -> None:
    fs, source = locate(source)
    target = locate(target)[1]
    if isinstance(fs, LocalFileSystem):
        fs.mv(source, target)
        return
    # An object store cannot rename, so copy the completion mark last.
    mark = f"{source}/zarr.json"
    files = [file for file in fs.find(source) if file != mark]
    for batch in (files, [mark]):
        if batch:
            fs.copy(batch, [target + file.removeprefix(source) for file in batch])
    fs.rm(mark)
    with suppress(FileNotFoundError):
        fs.rm(source, recursive=True)


def remove(url: str) -> None:
    fs, inner = locate(url)
    # Cancelled tasks may still be writing here, and that must not hide the error that stopped them.
    with suppress(OSError):
        fs.rm(inner, recursive=True)
