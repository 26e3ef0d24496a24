"""Dask and zarr input: its vectors as arrays, and predictions on it, which stay lazy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.levels import as_labels, stated_order
from elor_dask.estimators.inputs import as_array, is_frame, native, on_checked_rows
from elor_dask.execution.blocks import Layout, unmasked
from elor_dask.execution.cluster import watched
from elor_dask.execution.decoding import Stored
from elor_dask.execution.on_demand import da, dask, is_dask_array
from elor_dask.execution.partitions import is_lazy_frame, partition_lengths, partitions
from elor_dask.execution.sources import as_dask, block_height, whole_rows
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.frame_training import encode_partition
from elor_dask.tables.frames import find_columns

_IDS = "group", "group2", "strata"
_ARGUMENTS = {"weight": "sample_weight", "group": "groups"}


def order_of(y: Any) -> np.ndarray | None:
    """The order that the labels' own type states, if it does."""
    y = _column(as_array(native(y)))
    if is_lazy_frame(y) and isinstance(y.dtype, pd.CategoricalDtype) and y.dtype.ordered:
        y = y if y.cat.known else pd.Categorical([], _categories(y), ordered=True)
    return stated_order(y)


def _categories(series: Any) -> list[Any]:
    """In the order that the partitions agree on. Dask's own `as_known` would shuffle them."""
    read = dask.delayed(_own_categories, name="categories", pure=False)
    orders = watched(partial(dask.compute, *map(read, partitions(series))))
    whole = max(orders, key=len)
    if any(order != [label for label in whole if label in order] for order in orders):
        raise ElorError(
            "y is an ordered Categorical, but its partitions have different categories. State the "
            "order from lowest to highest with levels=."
        )
    return whole


def _own_categories(series: pd.Series) -> list[Any]:
    return series.cat.categories.tolist() if len(series) else []


def _column(vector: Any) -> Any:
    if is_frame(vector) and len(vector.columns) == 1:
        return vector[vector.columns[0]]
    return vector


def as_vector(vector: Any, name: str) -> Any:
    """A NumPy, zarr or Dask array. A Dask Series has one block for each partition."""
    if vector is None:
        return None
    if isinstance(vector, str):
        raise ElorError(
            f"{_ARGUMENTS.get(name, name)} takes a value for each row, and not a column's name. "
            f"Pass the column itself, as in frame[{vector!r}]."
        )
    vector = _column(as_array(native(vector)))
    if name in _IDS and (is_lazy_frame(vector) or isinstance(vector, pd.Series)):
        return _ids(vector)
    if is_lazy_frame(vector):
        return _stacked(vector, as_labels, partition_lengths(vector), (), _vector_dtype(vector))
    if not (is_dask_array(vector) or isinstance(vector, Stored)):
        vector = unmasked(vector) if np.ma.isMaskedArray(vector) else as_labels(vector)
    if name == "y" and vector.ndim == 2 and vector.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        return (as_lazy(vector) if isinstance(vector, Stored) else vector)[:, 0]
    return vector


class _IdPart(NamedTuple):
    """One partition of ids. `needs_integers` if floats would round some of them together."""

    length: int
    dtype: np.dtype
    needs_integers: bool

    @classmethod
    def of(cls, ids: pd.Series) -> _IdPart:
        labels = as_labels(ids)
        are_whole = labels.dtype.kind in "iuf" and ids.dtype.kind != "f"
        return cls(len(ids), labels.dtype, are_whole and bool((np.abs(labels) >= 2**53).any()))


def _ids(series: Any) -> Any:
    """Ids in one type, since 5 and 5.0 hash apart. A missing id makes its partition float."""
    if not is_lazy_frame(series):
        return _id_conversion([_IdPart.of(series)])[0](series)
    _vector_dtype(series)
    look = dask.delayed(_IdPart.of, name="count", pure=False)
    parts = watched(partial(dask.compute, *map(look, partitions(series))))
    convert, dtype = _id_conversion(parts)
    return _stacked(series, convert, [part.length for part in parts], (), dtype)


def _id_conversion(parts: Sequence[_IdPart]) -> tuple[Callable[[Any], np.ndarray], Any]:
    """To the type that pandas gives the whole column, so that a Dask frame gets the same folds."""
    dtypes = {part.dtype for part in parts if part.length}
    if dtypes and all(dtype.kind in "iuf" for dtype in dtypes):
        common = np.result_type(*dtypes)
        if common.kind != "f" or not any(part.needs_integers for part in parts):
            return partial(np.asarray, dtype=common), common
    elif len(dtypes) == 1:
        return as_labels, dtypes.pop()
    return _exact_ids, object


def _exact_ids(ids: pd.Series) -> np.ndarray:
    """Objects, among which every whole number is an int."""
    codes, found = pd.factorize(ids)
    exact = [int(x) if isinstance(x, float) and x.is_integer() else x for x in found.tolist()]
    return np.array([*exact, None], object)[codes]


def frame_values(frame: Any) -> da.Array:
    """A Dask frame or series of numbers as an array."""
    convert, tail = partial(np.asarray, dtype=float), frame.shape[1:]
    return _stacked(frame, convert, partition_lengths(frame), tail, float)


def _vector_dtype(series: Any) -> Any:
    if series.ndim != 1:
        raise ElorError(f"Expected one column, and got {len(series.columns)}. Select one.")
    return series.dtype if isinstance(series.dtype, np.dtype) else object


def as_lazy(vector: Any) -> da.Array:
    return as_dask(vector, vector.chunks[0]) if isinstance(vector, Stored) else da.asarray(vector)


def _stacked(
    frame: Any, convert: Callable[[Any], Any], lengths: list[Any], tail: tuple[int, ...], dtype: Any
) -> da.Array:
    parts = zip(partitions(frame), lengths, strict=True)
    task = dask.delayed(convert, name="encode", pure=False)
    blocks = [da.from_delayed(task(part), (n, *tail), dtype) for part, n in parts if n]
    return da.concatenate(blocks) if blocks else da.empty((0, *tail), dtype=dtype)


def encoded_frame(frame: Any, encoding: Encoding, counted: bool) -> Any:
    """A Dask frame's features. Unless `counted`, it is not read, and they have unknown lengths."""
    _, dtype = find_columns(frame, encoding)  # also names any missing column now
    lengths = partition_lengths(frame) if counted else [np.nan] * frame.npartitions
    encode = partial(encode_partition, encoding=encoding)
    return _stacked(frame, encode, lengths, (len(encoding.feature_names),), dtype)


def map_rows(function: Callable[[np.ndarray], np.ndarray], X: Any, layout: Layout) -> Any:
    if isinstance(X, Stored):
        X = as_dask(X, block_height(X))
    X = whole_rows(X)
    empty = function(np.empty((0, len(layout.feature_names))))
    return da.map_blocks(
        partial(_on_block, function, layout),
        X,
        name=f"predict-{uuid4().hex}",
        chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[1] if empty.ndim == 1 else None,
        new_axis=[2] if empty.ndim == 3 else None,
        meta=empty,
    )


def _on_block(
    function: Callable[[np.ndarray], np.ndarray], layout: Layout, X: Any, block_info: Any = None
) -> np.ndarray:
    start = block_info[0]["array-location"][0][0] if block_info else 0
    if not np.isnan(start):
        return on_checked_rows(function, layout, X, int(start))
    try:
        return on_checked_rows(function, layout, X)
    except ElorError as error:
        raise ElorError(f"In block {block_info[0]['chunk-location'][0]}: {error}") from None
