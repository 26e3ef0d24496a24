"""Let a worker reuse the memory of its temporary arrays."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_DASK_DEFAULT = "65536"


@cache
def reuse_small_buffers() -> None:
    """Keep up to 32 MB of freed memory for arrays under 16 MB, unless the user chose otherwise.

    Dask starts workers with a tiny trim threshold. glibc then gives every array over 128 kB fresh
    pages, and faulting them in takes a sixth of a pass. Whole blocks still go back at once.
    """
    if (
        os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_DEFAULT
        and platform.libc_ver()[0] == "glibc"
    ):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 32 * 2**20)
