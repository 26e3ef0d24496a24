"""Rows are paired by position, as in scikit-learn. Warn if their indexes pair them otherwise."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elor_dask.core.errors import warn
from elor_dask.execution.cluster import watched
from elor_dask.execution.on_demand import dask
from elor_dask.execution.partitions import is_lazy_frame, partitions

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64


def check_pairing(**given: Any) -> None:
    """Compare each argument that has an index with the first that has one."""
    indexed = [(name, data) for name, data in given.items() if _has_index(data)]
    for name, data in indexed[1:]:
        if _differ(_index(indexed[0][1], data), _index(data, indexed[0][1])):
            warn(
                f"The indexes of {indexed[0][0]} and {name} differ. Their rows are paired by "
                "position, not by index. If one of them was sorted or shuffled alone, the result "
                "is wrong: take both from one frame, or align them first, as in y.loc[X.index]."
            )


def _has_index(data: Any) -> bool:
    if hasattr(data, "dims") and hasattr(data, "indexes"):
        return any(name in data.indexes for name in data.dims)
    return isinstance(data, pd.DataFrame | pd.Series) or is_lazy_frame(data)


def _index(data: Any, other: Any) -> Any:
    """Of an xarray matrix, only a dimension that it shares with the other is known to be rows."""
    if not (hasattr(data, "dims") and hasattr(data, "indexes")):
        return data.index
    rows = [name for name in data.dims if data.ndim == 1 or name in getattr(other, "dims", ())]
    return data.indexes.get(rows[0]) if rows else None


def _differ(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return False
    if isinstance(one, pd.Index) and isinstance(other, pd.Index):
        return len(one) == len(other) and not one.equals(other)
    if is_lazy_frame(one) and is_lazy_frame(other) and _recipe(one) == _recipe(other):
        return False
    # They are computed together, so that a shuffle which they share is run once.
    task = dask.delayed(_Digest.of, name="index", pure=False)
    lazy = [
        list(map(task, partitions(i))) if is_lazy_frame(i) else [_Digest.of(i)]
        for i in (one, other)
    ]
    first, second = map(_joined, watched(lambda: dask.compute(*lazy)))
    # Each file of a Dask frame may count its rows from 0, and then the index says nothing.
    informative = not (first.counts_rows and second.counts_rows)
    return informative and first.length == second.length and first.value != second.value


def is_column_of(frame: Any, series: Any) -> bool:
    """Whether the series is the frame's column of its name. A Dask frame is not read for that."""
    if is_lazy_frame(frame) or is_lazy_frame(series):
        return is_lazy_frame(frame) and is_lazy_frame(series) and _recipe(frame) == _recipe(series)
    return bool(frame[series.name].array.equals(series.array)) if frame.columns.is_unique else False


def _recipe(index: Any) -> str:
    """The name of the frame that an index comes from, whichever columns were taken from it."""
    step = index.expr
    while type(step).__name__ in ("Index", "Projection", "Drop"):
        step = step.frame
    return step._name


class _Digest(NamedTuple):
    """A polynomial hash of an index, which is the same however it is cut into partitions."""

    length: int
    value: int
    counts_rows: bool

    @classmethod
    def of(cls, index: pd.Index) -> "_Digest":
        hashes = pd.util.hash_pandas_object(index).to_numpy()
        powers = np.full(len(index), _BASE, np.uint64).cumprod()
        counts = index.dtype.kind in "iu" and bool((np.diff(index) == 1).all())
        return cls(len(index), int(hashes @ powers), counts or index.empty)


def _joined(parts: list[_Digest]) -> _Digest:
    length = value = 0
    for part in parts:
        value = (value + part.value * pow(_BASE, length, _MODULUS)) % _MODULUS
        length += part.length
    return _Digest(length, value, all(part.counts_rows for part in parts))
