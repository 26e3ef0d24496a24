"""Apply a function of encoded rows to what users pass as X, lazily if X is lazy."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.estimators.inputs import as_matrix, encoded_frame, is_frame, native
from elor_dask.execution.blocks import Layout, check_finite, unmasked
from elor_dask.execution.decoding import Stored
from elor_dask.execution.sources import as_dask, block_height, whole_rows
from elor_dask.store.model import Provenance
from elor_dask.tables.arrays import conversion
from elor_dask.tables.encoding import Encoding


def encoded(
    X: Any,
    names: tuple[str, ...],
    provenance: Provenance,
    owner: str,
    y: Any = None,
    counted: bool = False,
) -> tuple[Any, Layout]:
    """X as an array, and the layout that gives the model's features from it.

    Frames and coordinates are matched by name, and other arrays are already features.
    """
    X = native(X)
    encoding = Encoding.from_json(provenance.encoding) if provenance.encoding else None
    nullable, convert = encoding.nullable if encoding else None, None
    if is_frame(X):
        if encoding is None:
            by_name = provenance.named and all(isinstance(column, str) for column in X.columns)
            encoding = Encoding.of_numbers(names if by_name else list(map(str, X.columns)), "error")
        nullable = np.full(len(names), encoding.missing != "error")
        X = encoded_frame(X, encoding, counted)
    else:
        X, given, marks_missing = as_matrix(X, y, names)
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
    return X, Layout(names, nullable, convert=convert)


def _check_width(X: Any, expected: int, owner: str, encoding: Encoding | None) -> None:
    if X.shape[1] != expected:
        raise ElorError(
            f"X has {X.shape[1]} features, but {owner} is expecting {expected} features as input. "
            + ("Pass a DataFrame with" if encoding else "Pass")
            + " the columns that it was fitted on."
        )


def map_rows(function: Callable[[np.ndarray], np.ndarray], X: Any, layout: Layout) -> Any:
    if isinstance(X, np.ndarray):
        return _checked(function, layout, X)
    if isinstance(X, Stored):
        X = as_dask(X, block_height(X))
    X = whole_rows(X)
    empty = function(np.empty((0, len(layout.feature_names))))
    return da.map_blocks(
        partial(_checked, function, layout),
        X,
        name=f"predict-{uuid4().hex}",
        chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
        drop_axis=[1] if empty.ndim == 1 else None,
        new_axis=[2] if empty.ndim == 3 else None,
        meta=empty,
    )


def _checked(
    function: Callable[[np.ndarray], np.ndarray], layout: Layout, X: Any, block_info: Any = None
) -> np.ndarray:
    X = unmasked(X) if layout.convert is None else layout.convert(unmasked(X))
    start = block_info[0]["array-location"][0][0] if block_info else 0
    if np.isnan(start):
        try:
            check_finite(X, range(len(X)), layout)
        except ElorError as error:
            raise ElorError(f"In block {block_info[0]['chunk-location'][0]}: {error}") from None
    else:
        check_finite(X, range(int(start), int(start) + len(X)), layout)
    return function(X)
