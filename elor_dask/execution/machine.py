"""The cores and memory that this process may use. Dask knows both, but a small job has no Dask."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

# Where Linux keeps a container's limits, in versions 1 and 2 of control groups.
_GROUP = Path("/sys/fs/cgroup")
_LIMITS = (
    *("memory/memory.limit_in_bytes", "memory/memory.soft_limit_in_bytes"),
    *("memory.max", "memory.high", "memory.low"),
)


@cache
def cpu_count() -> int:
    import joblib  # scikit-learn has loaded it already, except on a worker

    return joblib.cpu_count()


@cache
def memory_limit() -> int:
    """In bytes."""
    limits = [psutil.virtual_memory().total]
    for name in _LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int((_GROUP / name).read_text()))
    return min(limit for limit in limits if limit > 0)
