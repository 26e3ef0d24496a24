"""The first pass's column sums in one sweep over the rows: the twin of `moments.column_sums`."""

import numpy as np

from elor_dask.core.moments import ColumnSums
from elor_dask.design.compiled.jit import given, in_order


def column_sums(X: np.ndarray, weights: np.ndarray, origin: np.ndarray) -> ColumnSums:
    known, first, second = np.zeros((3, X.shape[1]))
    low, high = (np.full(X.shape[1], end, X.dtype) for end in (np.inf, -np.inf))
    has_missing = _sweep(
        given(X), given(weights, float), given(origin), known, first, second, low, high
    )
    return ColumnSums(known, first, second, low.astype(float), high.astype(float), has_missing)


@in_order
def _sweep(
    X: np.ndarray,
    weights: np.ndarray,
    origin: np.ndarray,
    known: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> bool:
    has_missing, last = False, len(X) - 1
    for step in range((len(X) + 1) // 2):  # two rows at a time, which halves the stores
        a, b = np.uintp(2 * step), np.uintp(min(2 * step + 1, last))
        weight_a, weight_b = weights[a], weights[b] if a != b else 0.0
        for j in range(len(origin)):
            x, y = X[a, j] - origin[j], X[b, j] - origin[j]
            u, x = (weight_a, x) if x == x else (0.0, 0.0)
            v, y = (weight_b, y) if y == y else (0.0, 0.0)
            known[j] += u + v
            first[j] += u * x + v * y
            second[j] += u * x * x + v * y * y
        for j in range(len(origin)):
            least, most = low[j], high[j]
            for value in (X[a, j], X[b, j]):
                least, most = value if value < least else least, value if value > most else most
                has_missing |= value != value
            low[j], high[j] = least, most
    return has_missing
