"""From what users pass as X to a model's features. Data in memory needs no Dask here."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import zarr
from sklearn.utils import check_array

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.sparse_rows import SparseRows, as_csr, is_sparse
from elor_dask.execution.blocks import (
    Layout,
    block_rows,
    check_finite,
    check_matrix,
    is_in_memory,
    unmasked,
)
from elor_dask.execution.decoding import (
    CODING_ATTRIBUTES,
    Decoded,
    Stored,
    decoded,
    dimensions_of,
    is_transposed,
    marks_missing,
)
from elor_dask.store.model import Provenance
from elor_dask.tables.arrays import conversion
from elor_dask.tables.encoding import Encoding, encoding_of
from elor_dask.tables.few_rows import RowEncoder, few_rows, frame_of_dicts, is_dicts, was_dicts
from elor_dask.tables.frames import encode_frame

_encoders: dict[int, RowEncoder] = {}  # by the id of a provenance, for as long as that lives


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or (hasattr(type(X), "map_partitions") and X.ndim == 2)


def _is_xarray(data: Any) -> bool:
    return hasattr(data, "dims") and hasattr(data, "data")


def native(data: Any) -> Any:
    """Dicts and Arrow and Polars objects as pandas, and a DataArray opened raw as decoded."""
    if is_dicts(data):
        return frame_of_dicts(data)
    if type(data).__name__ == "LazyFrame":
        raise ElorError(
            "A Polars LazyFrame cannot be read in blocks. Pass frame.collect(), or if that is too "
            "large for memory, write it with sink_parquet and open it with dd.read_parquet."
        )
    if not _is_xarray(data):
        return data.to_pandas() if hasattr(data, "to_pandas") else data
    if not hasattr(data, "to_dataset") or data.attrs.keys().isdisjoint(CODING_ATTRIBUTES):
        return data
    import xarray

    raw = data.to_dataset(name="(values)")
    return xarray.decode_cf(raw, decode_times=False, decode_timedelta=False)["(values)"]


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
    if isinstance(X, pd.Series):
        raise ElorError(
            "X is a Series, which could be a row or a column. Pass one row as frame.iloc[[i]] or "
            "row.to_dict(), and one column as frame[[name]]."
        )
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
    if hasattr(X, "__dask_graph__") or isinstance(X, Stored):
        check_matrix(X)
        return X
    if is_sparse(X):
        check_matrix(X)
        return as_csr(X)
    X = unmasked(X) if np.ma.isMaskedArray(X) else X
    try:
        X = check_array(
            X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=0, input_name="X"
        )
    except ValueError as error:
        raise ElorError(f"X must be a matrix of numbers, or a DataFrame. {error}") from error
    check_matrix(X)
    return X


def encoded(
    X: Any,
    names: tuple[str, ...],
    provenance: Provenance,
    owner: str,
    y: Any = None,
    counted: bool = False,
) -> tuple[Any, Layout]:
    """X as an array, and the layout that gives the model's features from it.

    Frames, dicts and coordinates are matched by name, and other arrays are already features.
    """
    by_name = (provenance.encoding or is_dicts(X)) and not provenance.sparse_columns
    if by_name and (rows := few_rows(X)) is not None:
        encoder = _encoder(provenance, names)
        if (features := encoder.encode(rows)) is not None:
            return features, Layout(names, np.full(len(names), encoder.encoding.missing != "error"))
    X = native(X)
    if provenance.sparse_columns:
        if is_frame(X):
            raise ElorError(
                "The model was fitted on a sparse matrix, and X is a data frame. Transform it as "
                "in training, and pass the matrix."
            )
        X = as_matrix(X, y).values
        _check_width(X, provenance.sparse_columns, owner, None)
        return as_sparse_rows(X), Layout(names, has_bags=True)
    encoding = _encoder(provenance, names).encoding if provenance.encoding else None
    nullable, convert = encoding.nullable if encoding else None, None
    if is_frame(X):
        if encoding is None:
            by_name = provenance.named and all(isinstance(column, str) for column in X.columns)
            columns = names if by_name or was_dicts(X) else list(map(str, X.columns))
            encoding = Encoding.of_numbers(columns, "error")
        nullable = np.full(len(names), encoding.missing != "error")
        X = _encoded_frame(X, encoding, counted)
    else:
        X, given, marks_missing = as_matrix(X, y, names)
        if provenance.learned_from_raw_values and isinstance(X, Decoded) and X.coding:
            warn(
                "Release 0.2.0 fitted this model, and read arrays without decoding them, so X is "
                "read in that way too. Fit the model again to have it read as xarray does."
            )
            X = replace(X, coding={}, dtype=X.stored.dtype)
        given = given if provenance.named else None
        if given and set(given).isdisjoint(names):
            warn(
                f"X names its columns {listing(given, 3)}, and the model {listing(names, 3)}, so "
                "they are matched by position. Rename them, or drop the coordinate."
            )
            given = None
        convert = conversion(names, encoding, given, X.shape[1], "X")
        if marks_missing:
            nullable = np.full(len(names), provenance.missing != "error")
    if convert is None:
        _check_width(X, len(names), owner, encoding)
    return X, Layout(names, nullable, convert=convert, has_bags=bool(encoding and encoding.bags))


def _encoder(provenance: Provenance, names: tuple[str, ...]) -> RowEncoder:
    """Reading an encoding takes longer than scoring a row, so it is done once for each model."""
    if (key := id(provenance)) not in _encoders:
        _encoders[key] = RowEncoder(encoding_of(provenance.encoding, names))
        weakref.finalize(provenance, _encoders.pop, key, None)
    return _encoders[key]


def as_sparse_rows(X: Any) -> Any:
    """A checked matrix, dense or sparse, as one bag."""
    if is_in_memory(X):
        return SparseRows.of_matrix(X)
    from elor_dask.execution.sparse import lazy_sparse_rows

    return lazy_sparse_rows(X)


def _encoded_frame(frame: Any, encoding: Encoding, counted: bool) -> Any:
    if isinstance(frame, pd.DataFrame):
        return encode_frame(frame, encoding)
    from elor_dask.estimators.lazy import encoded_frame

    return encoded_frame(frame, encoding, counted)


def _check_width(X: Any, expected: int, owner: str, encoding: Encoding | None) -> None:
    if X.shape[1] != expected:
        raise ElorError(
            f"X has {X.shape[1]} features, but {owner} is expecting {expected} features as input. "
            + ("Pass a DataFrame with" if encoding else "Pass")
            + " the columns that it was fitted on."
        )


def on_checked_rows(
    function: Callable[[np.ndarray], np.ndarray], layout: Layout, X: Any, first_row: int = 0
) -> np.ndarray:
    """A sparse X is made dense, a block at a time, unless it comes as `SparseRows`."""
    if is_sparse(X) and X.shape[0] > (step := block_rows(X.shape[1], 8)):
        X, starts = as_csr(X), range(0, X.shape[0], step)
        each = (on_checked_rows(function, layout, X[i : i + step], first_row + i) for i in starts)
        return np.concatenate(list(each))
    X = unmasked(X) if layout.convert is None else layout.convert(unmasked(X))
    check_finite(X, range(first_row, first_row + len(X)), layout)
    return function(X)
