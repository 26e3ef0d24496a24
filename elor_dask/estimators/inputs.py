"""From what users pass as X, y and weights to rows that passes can read."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.levels import as_labels, stated_order
from elor_dask.core.selection import rows_that_count
from elor_dask.estimators.pairing import check_pairing
from elor_dask.execution.blocks import Layout, check_matrix, default_feature_names, unmasked
from elor_dask.execution.decoding import (
    Stored,
    decoded,
    dimensions_of,
    is_transposed,
    marks_missing,
)
from elor_dask.execution.partitions import is_lazy_frame, partition_lengths, partitions
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import as_dask, rows_from_arrays, with_known_length
from elor_dask.tables.encoding import Encoding, EncodingOptions
from elor_dask.tables.frame_training import encode_partition, learn_and_encode
from elor_dask.tables.frames import encode_frame, find_columns
from elor_dask.tables.missing import with_missing


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (is_lazy_frame(X) and X.ndim == 2)


def _is_xarray(data: Any) -> bool:
    return hasattr(data, "dims") and hasattr(data, "data")


def native(data: Any) -> Any:
    """Arrow and Polars objects as pandas."""
    if type(data).__name__ == "LazyFrame":
        raise ElorError(
            "A Polars LazyFrame cannot be read in blocks. Pass frame.collect(), or if that is too "
            "large for memory, write it with sink_parquet and open it with dd.read_parquet."
        )
    return data.to_pandas() if hasattr(data, "to_pandas") and not _is_xarray(data) else data


def as_array(data: Any) -> Any:
    """An xarray object as the array inside it, and a zarr array as xarray would read it."""
    if isinstance(data, zarr.Array):
        return decoded(data)
    return data.data if _is_xarray(data) else data


class Matrix(NamedTuple):
    """An array with its rows first, and what it says of itself."""

    values: Any
    names: tuple[str, ...] | None = None
    marks_missing: bool = False


def as_matrix(X: Any, y: Any = None, features: Sequence[str] = ()) -> Matrix:
    """The dimension of `y`, or a model's `features`, may show which way round X is."""
    transposed = is_transposed(dimensions_of(X), dimensions_of(y)[:1])
    if isinstance(X, zarr.Array):
        return Matrix(_numbers(decoded(X, bool(transposed))), None, marks_missing(X))
    if not _is_xarray(X) or X.ndim != 2:
        return Matrix(_numbers(as_array(X)))
    indexes = getattr(X, "indexes", {})
    if transposed is None:
        first = indexes.get(X.dims[0], ())
        transposed = any(isinstance(name, str) and name in features for name in first[:10_000])
    X = X.T if transposed else X
    names = tuple(map(str, indexes[X.dims[1]])) if X.dims[1] in indexes else None
    if names and len(set(names)) < len(names):
        raise ElorError(f"The coordinate {X.dims[1]!r} of X repeats a name. Rename or drop it.")
    return Matrix(_numbers(X.data), names, X.dtype.kind == "f")


def _numbers(X: Any) -> Any:
    if is_lazy_frame(X) or isinstance(X, da.Array | Stored):
        check_matrix(X)
        return X
    X = unmasked(X) if np.ma.isMaskedArray(X) else X
    try:
        X = check_array(
            X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )
    except ValueError as error:
        raise ElorError(f"X must be a matrix of numbers, or a DataFrame. {error}") from error
    check_matrix(X)
    return X


def order_of(y: Any) -> np.ndarray | None:
    """The order that the labels' own type states, if it does."""
    y = _column(as_array(native(y)))
    if is_lazy_frame(y) and isinstance(y.dtype, pd.CategoricalDtype) and y.dtype.ordered:
        y = y.cat.as_known()
    return stated_order(y)


def _column(vector: Any) -> Any:
    if is_frame(vector) and len(vector.columns) == 1:
        return vector[vector.columns[0]]
    return vector


def as_vector(vector: Any, name: str) -> Any:
    """A NumPy, zarr or Dask array. A Dask Series has one block for each partition."""
    if vector is None:
        return None
    vector = _column(as_array(native(vector)))
    if is_lazy_frame(vector):
        return _stacked(vector, as_labels, partition_lengths(vector), (), _vector_dtype(vector))
    if not isinstance(vector, da.Array | Stored):
        vector = unmasked(vector) if np.ma.isMaskedArray(vector) else as_labels(vector)
    if name == "y" and vector.ndim == 2 and vector.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        return (_lazy(vector) if isinstance(vector, Stored) else vector)[:, 0]
    return vector


def frame_values(frame: Any) -> da.Array:
    """A Dask frame or series of numbers as an array."""
    convert, tail = partial(np.asarray, dtype=float), frame.shape[1:]
    return _stacked(frame, convert, partition_lengths(frame), tail, float)


def _vector_dtype(series: Any) -> Any:
    if series.ndim != 1:
        raise ElorError(f"Expected one column, and got {len(series.columns)}. Select one.")
    return series.dtype if isinstance(series.dtype, np.dtype) else object


def _lazy(vector: Any) -> da.Array:
    return as_dask(vector, vector.chunks[0]) if isinstance(vector, Stored) else da.asarray(vector)


def _stacked(
    frame: Any, convert: Callable[[Any], Any], lengths: list[Any], tail: tuple[int, ...], dtype: Any
) -> da.Array:
    parts = zip(partitions(frame), lengths, strict=True)
    task = dask.delayed(convert, name="encode", pure=False)
    blocks = [da.from_delayed(task(part), (n, *tail), dtype) for part, n in parts if n]
    return da.concatenate(blocks) if blocks else da.empty((0, *tail), dtype=dtype)


def training_rows(
    X: Any, y: Any, weight: Any, group: Any, options: EncodingOptions | None
) -> tuple[Rows, Encoding | None]:
    """Rows to train on. Given options, a frame's encoding is learned from the rows that count."""
    if y is None:
        raise ElorError("Fitting requires y to be passed, but the target y is None.")
    X = native(X)
    check_pairing(X=X, y=y, sample_weight=weight, groups=group)
    matrix = None if is_frame(X) else as_matrix(X, y)
    y, weight, group = as_vector(y, "y"), as_vector(weight, "weight"), as_vector(group, "group")
    if matrix is not None:
        layout = Layout(matrix.names or default_feature_names(matrix.values.shape[1]))
        rows = rows_from_arrays(matrix.values, layout, y=y, weight=weight, group=group)
        if options is None:
            return rows, None
        named = Encoding.of_numbers(matrix.names, options.missing) if matrix.names else None
        rows, found = with_missing(rows, options.missing) if matrix.marks_missing else (rows, None)
        return rows, found or named
    options = options or EncodingOptions(missing="error")
    X, encoding = learn_and_encode(X, options, _counted(y, weight))
    nullable = encoding.nullable if encoding.nullable.any() else None
    layout = Layout(tuple(encoding.feature_names), nullable, encoding.missing == "drop")
    return rows_from_arrays(X, layout, y=y, weight=weight, group=group), encoding


def encoded_frame(frame: Any, encoding: Encoding, counted: bool) -> Any:
    """The frame's features. Unless `counted`, a Dask frame is not read, and has unknown lengths."""
    if not is_lazy_frame(frame):
        return encode_frame(frame, encoding)
    _, dtype = find_columns(frame, encoding)  # also names any missing column now
    lengths = partition_lengths(frame) if counted else [np.nan] * frame.npartitions
    encode = partial(encode_partition, encoding=encoding)
    return _stacked(frame, encode, lengths, (len(encoding.feature_names),), dtype)


def _counted(y: Any, weight: Any) -> Any:
    """Which rows have a label and a weight, or None if all do or if the shapes are wrong."""
    y, weight = with_known_length(y), with_known_length(weight)
    if y.ndim != 1 or (weight is not None and weight.shape != y.shape):
        return None
    if isinstance(y, np.ndarray) and (weight is None or isinstance(weight, np.ndarray)):
        counted = _counts(y, weight)
        return None if counted.all() else counted
    y = _lazy(y)
    weight = None if weight is None else as_dask(weight, y.chunks[0])
    return da.map_blocks(_counts, y, weight, dtype=bool, meta=np.empty(0, bool))


def _counts(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return rows_that_count(pd.isna(y), weight)[0]
