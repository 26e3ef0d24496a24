"""Exact equal-frequency edges for a column that does not fit in memory.

Each pass settles 16 more bits of every edge, from counts of the values that share its bits so far.
A sample would be quicker, but tied values would then fall on either side by chance.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from elor_dask.execution.jobs import DEFAULT_JOB, Job

Values = Callable[[], tuple[np.ndarray, np.ndarray]]  # values, and how many times each counts

_SIGN = np.uint64(1 << 63)
_BITS = 16


def equal_frequency_cuts(
    blocks: Sequence[Values], bins: int, job: Job = DEFAULT_JOB
) -> tuple[float, ...]:
    """Edge j is the least value with j / bins of the rows at or below it.

    Edges that coincide, or that would leave the top bin empty, are left out.
    """
    prefixes = np.zeros(bins, np.uint64)
    wanted = np.empty(0)  # times `bins`, so that whole counts stay exact; the last is the maximum
    for shift in range(64 - _BITS, -1, -_BITS):
        calls = [partial(_count, block, np.unique(prefixes), shift) for block in blocks]
        counts = job.reduce_tasks("find bin edges", calls, _add).sort_index()
        keys, weights = counts.index.to_numpy(np.uint64), counts.to_numpy() * bins
        if not wanted.size:
            wanted = np.r_[counts.sum() * np.arange(1, bins), np.inf]
        for j, prefix in enumerate(prefixes):
            inside = keys >> np.uint64(_BITS) == prefix
            below = np.r_[0.0, np.cumsum(weights[inside])]
            position = min(int(np.searchsorted(below[1:], wanted[j])), len(below) - 2)
            prefixes[j], wanted[j] = keys[inside][position], wanted[j] - below[position]
    edges = np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(np.float64)
    return tuple(np.unique(edges)[:-1].tolist())


def _count(block: Values, prefixes: np.ndarray, shift: int) -> pd.Series:
    values, copies = block()
    bits = (values[copies > 0] + 0.0).view(np.uint64)
    keys = np.where(bits & _SIGN, ~bits, bits | _SIGN) >> np.uint64(shift)  # in the values' order
    inside = np.isin(keys >> np.uint64(_BITS), prefixes)
    return pd.Series(copies[copies > 0][inside]).groupby(keys[inside]).sum()


def _add(one: pd.Series, other: pd.Series) -> pd.Series:
    return one.add(other, fill_value=0)
