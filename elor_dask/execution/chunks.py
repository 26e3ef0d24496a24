"""Decode whole chunks of a local zarr array straight into their place in a block.

zarr decodes each chunk into a fresh buffer and copies it, and faulting those pages in takes longer
than the decoding. This serves the usual codecs alone. Anything else, a missing or damaged chunk
included, is left to zarr, which knows what it means.
"""

import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.storage import LocalStore

from elor_dask.execution.allocator import empty_block

_CHECKSUM_BYTES = 4
_POPULATE_READ = 22  # from Linux's mman.h, since 5.14
_UNWRITTEN = 0xA5


class _CutShort(ValueError):
    """Damage that zarr would miss: Blosc reads on past the end of what it is given."""


def read_chunks(array: zarr.Array, start: int, stop: int) -> np.ndarray | None:
    """The rows, or None if they cannot be read in this way."""
    height, codecs = array.chunks[0], _codecs(array)
    whole = start % height == 0 and (stop % height == 0 or stop == array.shape[0])
    if codecs is None or not whole or start >= stop:
        return None
    checksum = codecs[-1:] == ["crc32c"]
    decode = _DECODERS.get(tuple(codecs[:-1] if checksum else codecs))
    if decode is None:
        return None
    assert isinstance(array.store, LocalStore)
    indices = range(start // height, -(-stop // height))
    rows = empty_block((len(indices), *array.chunks), array.dtype)
    for index, chunk in zip(indices, rows, strict=True):
        key = array.metadata.encode_chunk_key((index,) + (0,) * (array.ndim - 1))
        try:
            if not _read(array.store.root / array.path / key, checksum, decode, chunk):
                return None
        except _CutShort:
            raise
        except (OSError, ValueError, RuntimeError):
            return None
    return rows.reshape(-1, *array.shape[1:])[: stop - start]


def _codecs(array: zarr.Array) -> list[str] | None:
    """The names of a chunk's codecs, or None unless it is local and holds whole rows in C order."""
    metadata = array.metadata
    if not (
        type(array.store) is LocalStore
        and array.dtype.kind in "iuf"
        and array.dtype.isnative
        and array.chunks[1:] == array.shape[1:]
    ):
        return None
    if metadata.zarr_format == 2:
        plain = array.order == "C" and not array.filters
        return [getattr(codec, "codec_id", "") for codec in array.compressors] if plain else None
    codecs: list[Any] = [codec.to_dict() for codec in metadata.codecs]
    endian = codecs[0].get("configuration", {}).get("endian", sys.byteorder)
    plain = codecs[0]["name"] == "bytes" and endian == sys.byteorder
    return [codec["name"] for codec in codecs[1:]] if plain else None


def _content(path: os.PathLike[str]) -> np.ndarray:
    """A file's bytes. Mapping them saves a copy, which would be half of all the work."""
    with open(path, "rb") as file:
        if sys.platform == "linux":
            with suppress(OSError):
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                mapped.madvise(_POPULATE_READ)  # so that a failing disk raises, and sends no signal
                return np.frombuffer(mapped, np.uint8)
        return np.fromfile(file, np.uint8)


def _read(path: os.PathLike[str], checksum: bool, decode: Callable[..., Any], chunk: Any) -> bool:
    content = _content(path)
    if checksum:
        content, stated = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:].tobytes()
        if google_crc32c.value(content).to_bytes(_CHECKSUM_BYTES, "little") != stated:
            return False
    # A decoder accepts a chunk that is too short, so check that it overwrites the last value.
    cells = chunk.reshape(-1).view(np.uint8)
    end = cells[-chunk.itemsize :]
    end[:] = _UNWRITTEN
    decode(content, out=cells)
    return bool((end != _UNWRITTEN).any())


def _copy(content: np.ndarray, out: np.ndarray) -> None:
    out[:] = content.reshape(out.shape)


def _unblosc(content: np.ndarray, out: np.ndarray) -> None:
    if len(content) < max(16, int.from_bytes(content[12:16].tobytes(), "little")):
        raise _CutShort("a chunk is shorter than its header says")
    numcodecs.Blosc().decode(content, out=out)


_DECODERS: dict[tuple[str, ...], Callable[..., Any]] = {
    (): _copy,
    ("zstd",): numcodecs.Zstd().decode,
    ("blosc",): _unblosc,
}
