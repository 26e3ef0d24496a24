"""Products with wide rows that are centred on the way: the twin of `DesignMatrix` for plain slopes.

A centred copy of a wide batch would not fit in the cache, and writing it takes longer than the
products do. Here a few rows at a time are centred, and used while they are still at hand.
"""

import math
from dataclasses import dataclass

import numpy as np

from elor_dask.design.compiled.jit import any_order, given, in_order

_ROWS = 8


@dataclass(frozen=True, eq=False)
class CentredRows:
    """X - center, with 0 for NaN, or its squares. Products are in the float type of `center`."""

    X: np.ndarray
    center: np.ndarray
    squares: bool = False

    def scores(self, coef: np.ndarray) -> np.ndarray:
        scores = np.empty((len(coef), self._padded_rows), self.center.dtype)
        _scores(given(self.X), given(self.center), given(coef, scores.dtype), scores)
        return scores[:, : len(self.X)]

    def gradient(self, on_scores: np.ndarray) -> np.ndarray:
        *lead, n_rows = on_scores.shape
        lines = np.zeros((math.prod(lead), self._padded_rows), self.center.dtype)
        lines[:, :n_rows] = on_scores.reshape(len(lines), n_rows)
        total = np.zeros((len(lines), len(self.center)), lines.dtype)
        _add_gradient(given(self.X), given(self.center), self.squares, lines, total)
        return total.reshape(*lead, len(self.center))

    @property
    def _padded_rows(self) -> int:
        return len(self.X) + -len(self.X) % _ROWS


@in_order
def _centre(X: np.ndarray, first: int, center: np.ndarray, squares: bool, Z: np.ndarray) -> None:
    """Past the end of X, Z keeps what it had, which the padding makes harmless."""
    for i in range(min(_ROWS, len(X) - first)):
        row, out = X[first + i], Z[i]
        for j in range(len(center)):
            value = row[j] - center[j]
            value = value * value if squares else value
            out[j] = value if value == value else 0


@any_order
def _scores(X: np.ndarray, center: np.ndarray, coef: np.ndarray, scores: np.ndarray) -> None:
    Z = np.zeros((_ROWS, len(center)), center.dtype)
    for first in range(0, len(X), _ROWS):
        _centre(X, first, center, False, Z)
        for member in range(len(coef)):
            a = b = c = d = e = f = g = h = Z.dtype.type(0)
            for j in range(len(center)):
                x = coef[member, j]
                a, b, c, d = a + x * Z[0, j], b + x * Z[1, j], c + x * Z[2, j], d + x * Z[3, j]
                e, f, g, h = e + x * Z[4, j], f + x * Z[5, j], g + x * Z[6, j], h + x * Z[7, j]
            sums = (a, b, c, d, e, f, g, h)
            for i in range(_ROWS):
                scores[member, first + i] = sums[i]


@any_order
def _add_gradient(
    X: np.ndarray, center: np.ndarray, squares: bool, lines: np.ndarray, total: np.ndarray
) -> None:
    Z = np.zeros((_ROWS, len(center)), center.dtype)
    for first in range(0, len(X), _ROWS):
        _centre(X, first, center, squares, Z)
        for line in range(len(lines)):
            a, b, c, d, e, f, g, h = lines[line, first : first + _ROWS]
            out = total[line]
            for j in range(len(center)):
                half = a * Z[0, j] + b * Z[1, j] + c * Z[2, j] + d * Z[3, j]
                out[j] += half + e * Z[4, j] + f * Z[5, j] + g * Z[6, j] + h * Z[7, j]
