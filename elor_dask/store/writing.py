"""Write a store aside, and put it in place only when it is whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from elor_dask._version import __version__
from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.faults import Fault
from elor_dask.execution.progress import Listener
from elor_dask.execution.requirements import WritableFolder
from elor_dask.store.moving import ARRIVING, remove
from elor_dask.store.reading import (
    Location,
    absolute,
    check_chunks,
    check_version,
    header_of,
    list_files,
    locate,
    open_group,
    reaching,
    zarr_store,
)
from elor_dask.store.schema import ATTRIBUTE, FORMAT_VERSION, SCHEMAS, Kind
from elor_dask.store.workspace import RUN_FILE, Fingerprint, workspace

# Level 1 also codes single bytes, which saves 8% of dense floats and doubles their time to decode.
_ZSTD_LEVEL = -1
DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass
class Draft:
    """A store being written. Whatever is put in `header` is saved with it, as strict JSON."""

    kind: Kind
    url: str
    group: zarr.Group
    folder: WritableFolder  # for `Job.writing_to`, if workers are to fill it
    header: dict[str, Any] = field(default_factory=dict)
    resumed: bool = False

    def create(
        self, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None = None
    ) -> zarr.Array:
        """An array, chunked along its first axis only, for `write_rows` to fill.

        It is empty, unless this is a resumed draft which has it already.
        """
        spec, kind = SCHEMAS[self.kind][name], np.dtype(dtype).kind
        chunks = tuple(max(1, size) for size in (chunk_rows or shape[0], *shape[1:]))
        if self.resumed:
            with suppress(KeyError, ValueError):
                kept = self.group[name]
                if isinstance(kept, zarr.Array) and (kept.shape, kept.chunks) == (shape, chunks):
                    return kept
            remove(f"{self.url}/{name}")
        return self.group.create_array(
            name,
            shape=shape,
            dtype=str if kind in "OUT" else dtype,
            chunks=chunks,
            compressors=[ZstdCodec(level=_ZSTD_LEVEL), Crc32cCodec()],
            fill_value={"f": np.nan, "i": -1}.get(kind),
            dimension_names=spec.dimensions,
            attributes={"long_name": spec.meaning},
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
    if (entries := entries_at(path)) is None:
        return
    try:
        header = header_of(open_group(path))
    except Fault:
        raise
    except ElorError:
        header = None
    if header is None:
        raise ElorError(
            f"{path} exists and is not an elor store, so it is never replaced. Choose another path."
        )
    if header.get(ARRIVING):
        return  # a copy that was cut short, which holds nothing of value
    check_version(path, header)
    if header["kind"] != kind:
        raise ElorError(
            f"{path} is a {header['kind']} store, and is not replaced with a {kind} store. "
            "Check the order of the paths, or choose another."
        )
    if not overwrite:
        raise already_exists(path)
    if others := sorted(entries - {"zarr.json", *SCHEMAS[kind], *header.get("arrays", ())}):
        raise ElorError(
            f"{path} also holds {listing(others)}, which replacing it would delete. "
            "Move that out, or choose another path."
        )


def already_exists(path: Location) -> ElorError:
    return ElorError(
        f"{path} already exists. Choose another path, or replace it with --overwrite "
        "(overwrite=True in Python)."
    )


def entries_at(path: Location) -> set[str] | None:
    """The names in a folder, none for a file, and None if there is nothing to lose at the path."""
    fs, inner = locate(absolute(path))
    with reaching(path):
        if not fs.exists(inner):
            return None
        if not fs.isdir(inner):
            return set()
        names = {entry.rstrip("/").rsplit("/", 1)[-1] for entry in fs.ls(inner, detail=False)}
    return names - DESKTOP_LITTER or None


@contextmanager
def staged(
    path: Location,
    kind: Kind,
    overwrite: bool,
    listener: Listener | None = None,
    fingerprint: Fingerprint | None = None,
    resume: bool = False,
    export: Callable[[str], None] | None = None,
) -> Iterator[Draft]:
    """Yield a draft beside `path`, which takes that place on success.

    See `workspace` for `fingerprint` and `resume`. If the output is not itself a store, `export`
    writes it from the finished draft, and is responsible for what it replaces.
    """

    def check_path() -> None:
        if export is None:
            check_target(path, kind, overwrite)

    check_path()
    with workspace(path, listener or Listener(), fingerprint, resume) as work:
        check_path()  # a store that a killed run had moved aside is back
        url = work.draft
        resumed = work.resumed and kind == "predictions"  # only these are kept chunk by chunk
        mark = {"kind": kind, "format_version": FORMAT_VERSION, "written_by": __version__}
        remove(f"{url}/zarr.json" if resumed else url)
        with reaching(path):
            store = zarr_store(url, read_only=False)
            group = zarr.create_group(store, zarr_format=3, attributes={ATTRIBUTE: mark})
        draft = Draft(kind, url, group, WritableFolder(work.folder, RUN_FILE), resumed=resumed)
        yield draft
        for name in list_files(url):
            if name.endswith(".partial"):  # zarr's temporary file, from a worker that was killed
                remove(f"{url}/{name}")
        arrays = sorted(group.array_keys())
        for name in arrays:
            check_chunks(url, group, name)
        group.attrs[ATTRIBUTE] = {**mark, **draft.header, "arrays": arrays, "complete": True}
        check_path()  # something may have appeared there in the meantime
        if export:
            export(url)
        else:
            work.swap()
