"""A formula reads one feature for each column: a number, or the code of a category."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.sparse_rows import with_moved_bags
from elor_dask.execution.rows import Rows
from elor_dask.tables.encoding import Column, Encoding


def as_variables(rows: Rows, encoding: Encoding, names: Sequence[str]) -> tuple[Rows, Encoding]:
    """Rows of this encoding, as those of the coded one that has only the named columns."""
    pairs = zip(encoding.inputs, encoding.spans, strict=True)
    kept = [(column, span) for column, span in pairs if column.name in names]
    coded = replace(encoding, inputs=tuple(column.as_coded() for column, _ in kept))
    layout = rows.layout
    is_same = len(kept) == encoding.n_features and all(map(_is_one_value, encoding.inputs))
    # Every task gets the conversion, so it holds no labels.
    spans = [(_is_one_value(column), span) for column, span in kept]
    return rows.with_layout(
        feature_names=tuple(coded.feature_names),
        nullable=coded.nullable if coded.nullable.any() else None,
        convert=layout.convert if is_same else partial(_coded, layout.convert, spans),
        drop_missing=coded.missing == "drop",
        variables=coded.variables,
    ), coded


def _is_one_value(column: Column) -> bool:
    """Whether its first feature is its coded one."""
    return column.continuous or column.coded


def _coded(
    before: Callable[..., Any] | None, kept: list[tuple[bool, slice]], X: np.ndarray
) -> np.ndarray:
    X = X if before is None else before(X)
    out = np.empty((len(X), len(kept)), X.dtype)
    for feature, (is_one_value, span) in zip(out.T, kept, strict=True):
        if is_one_value:
            feature[:] = X[:, span.start]
        else:  # at most one dummy is 1, or else all are NaN
            feature[:] = X[:, span] @ np.arange(1, span.stop - span.start + 1, dtype=X.dtype)
    return with_moved_bags(out, X, {place: span.start for place, (_, span) in enumerate(kept)})
