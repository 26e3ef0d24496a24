"""From what users pass as X, y and weights to rows that passes can read."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.levels import as_labels, stated_order
from elor_dask.execution.rows import Layout, Rows, default_feature_names
from elor_dask.execution.sources import check_matrix, rows_from_arrays, unmasked
from elor_dask.tables.encoding import Encoding, EncodingOptions
from elor_dask.tables.frames import encode_frame, encode_partition, learn_encoding


def is_lazy_frame(data: Any) -> bool:
    """Whether this is a Dask DataFrame or Series, without the slow import of either."""
    return dask.is_dask_collection(data) and hasattr(data, "map_partitions")


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (is_lazy_frame(X) and X.ndim == 2)


def native(data: Any) -> Any:
    """Arrow and Polars objects as pandas, and xarray objects as the arrays inside them."""
    if hasattr(data, "dims") and hasattr(data, "variable"):
        return data.data
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def as_matrix(X: Any) -> Any:
    if is_lazy_frame(X) or isinstance(X, da.Array | zarr.Array):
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
    y = _column(native(y))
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
    vector = _column(native(vector))
    if is_lazy_frame(vector):
        return _stacked(vector, as_labels, _lengths(vector), (), _vector_dtype(vector))
    if not isinstance(vector, da.Array | zarr.Array):
        vector = unmasked(vector) if np.ma.isMaskedArray(vector) else as_labels(vector)
    if name == "y" and vector.ndim == 2 and vector.shape[1] == 1:
        warn(
            "A column-vector y was passed when a 1d array was expected. Pass y.ravel().",
            DataConversionWarning,
        )
        return da.asarray(vector)[:, 0] if isinstance(vector, zarr.Array) else vector[:, 0]
    return vector


def _vector_dtype(series: Any) -> Any:
    if series.ndim != 1:
        raise ElorError(f"Expected one column, and got {len(series.columns)}. Select one.")
    return series.dtype if isinstance(series.dtype, np.dtype) else object


def _lengths(frame: Any) -> list[int]:
    # Not `len` on the frame, which may read every column.
    return frame.index.map_partitions(len).compute().tolist()


def _stacked(
    frame: Any, convert: Callable[[Any], Any], lengths: list[Any], tail: tuple[int, ...], dtype: Any
) -> da.Array:
    # Optimised apart, X and y would each get their own copy of a shuffle or merge that they share,
    # and the copies may put the rows in different orders.
    parts = zip(frame.to_delayed(optimize_graph=False), lengths, strict=True)
    task = dask.delayed(convert, name="encode", pure=False)
    blocks = [da.from_delayed(task(part), (n, *tail), dtype) for part, n in parts if n]
    return da.concatenate(blocks) if blocks else da.empty((0, *tail), dtype=dtype)


def training_rows(
    X: Any, y: Any, weight: Any, group: Any, encoding: Encoding | EncodingOptions | None
) -> tuple[Rows, Encoding | None]:
    """Rows to train on. Given options, a frame's encoding is learned from the rows that count."""
    if y is None:
        raise ElorError("Fitting requires y to be passed, but the target y is None.")
    X = native(X)
    X = X if is_frame(X) else as_matrix(X)
    y, weight, group = as_vector(y, "y"), as_vector(weight, "weight"), as_vector(group, "group")
    if not is_frame(X):
        known = encoding if isinstance(encoding, Encoding) else None
        layout = layout_of(known, X.shape[1])
        return rows_from_arrays(X, layout, y=y, weight=weight, group=group), known
    if not isinstance(encoding, Encoding):
        options = encoding or EncodingOptions(missing="error")
        encoding = learn_encoding(X, options, _counted(y, weight))
    X = encoded_frame(X, encoding, counted=True)
    layout = layout_of(encoding, X.shape[1])
    return rows_from_arrays(X, layout, y=y, weight=weight, group=group), encoding


def encoded_frame(frame: Any, encoding: Encoding, counted: bool) -> Any:
    """The frame's features. Unless `counted`, a Dask frame is not read, and has unknown lengths."""
    if not is_lazy_frame(frame):
        return encode_frame(frame, encoding)
    dtype = encode_frame(frame, encoding).dtype  # also names any missing column now
    lengths = _lengths(frame) if counted else [np.nan] * frame.npartitions
    encode = partial(encode_partition, encoding=encoding)
    return _stacked(frame, encode, lengths, (len(encoding.feature_names),), dtype)


def _counted(y: Any, weight: Any) -> Any:
    """Which rows have a label and a weight, or None if all do or if the shapes are wrong."""
    if y.ndim != 1 or (weight is not None and weight.shape != y.shape):
        return None
    if isinstance(y, np.ndarray) and (weight is None or isinstance(weight, np.ndarray)):
        counted = _counts(y, weight)
        return None if counted.all() else counted
    y = da.asarray(y)
    weight = None if weight is None else da.asarray(weight).rechunk(y.chunks)
    return da.map_blocks(_counts, y, weight, dtype=bool, meta=np.empty(0, bool))


def _counts(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return ~pd.isna(y) & (True if weight is None else weight != 0)


def layout_of(encoding: Encoding | None, n_features: int) -> Layout:
    if encoding is None:
        return Layout(default_feature_names(n_features))
    nullable = encoding.nullable if encoding.nullable.any() else None
    return Layout(tuple(encoding.feature_names), nullable, encoding.missing == "drop")
