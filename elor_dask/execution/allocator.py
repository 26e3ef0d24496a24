"""Let a worker reuse the memory of its temporary arrays."""

import ctypes
import math
import os
import platform
import weakref
from collections import deque
from functools import cache

import numpy as np

from elor_dask.execution.blocks import BLOCK_BYTES

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_DASK_DEFAULT = "65536"
_SMALL_BYTES = 16 * 2**20
_spare: deque[np.ndarray] = deque(maxlen=1)  # the memory of the last block that was let go


@cache
def reuse_small_buffers() -> None:
    """Keep up to 32 MB of freed memory for arrays under 16 MB, unless the user chose otherwise.

    Dask starts workers with a tiny trim threshold. glibc then gives every array over 128 kB fresh
    pages, and faulting them in takes a sixth of a pass. For whole blocks, see `empty_block`.
    """
    if (
        os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_DEFAULT
        and platform.libc_ver()[0] == "glibc"
    ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _SMALL_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)


def empty_block(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `np.empty`, but in the memory of the block before, if nothing uses that any more."""
    size = math.prod(shape) * dtype.itemsize
    if not _SMALL_BYTES <= size <= BLOCK_BYTES:
        return np.empty(shape, dtype)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = np.empty(size, np.uint8)
    if len(memory) != size:
        memory = np.empty(size, np.uint8)
    # Views refer to the array that wraps a buffer, so this one lives until the last of them ends.
    cells = np.frombuffer(memory.data, dtype)
    weakref.finalize(cells, _spare.append, memory)
    return cells.reshape(shape)
