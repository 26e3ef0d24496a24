"""Products on a tile: a few hundred rows, transposed, so that each column is a line in the cache.

BLAS spends more time on packing these small shapes than on multiplying them.
"""

from typing import Any

import numpy as np

from elor_dask.design.compiled.jit import any_order, in_order
from elor_dask.design.compiled.products import ACROSS, DOWN, MOST_LANES, add_products
from elor_dask.design.compiled.transpose import SIDE, turn_square

TILE_ROWS = 512
_SHORT_ROW_BYTES = 256
CACHE_LINE = 64  # bytes
SPARE = 4  # products take up to five lines a step, and so may run this far past the last


def new_tile(n_lines: int, dtype: Any, n_rows: int = TILE_ROWS) -> np.ndarray:
    """Zeros. Vector loads that straddle two cache lines would take half as long again."""
    # Lines that were a power of two apart would all compete for the same cache sets.
    shape = n_lines + SPARE, n_rows + 16
    cells = np.zeros(shape[0] * shape[1] + CACHE_LINE, dtype)
    first = -cells.ctypes.data % CACHE_LINE // cells.itemsize
    return cells[first : first + shape[0] * shape[1]].reshape(shape)


def tile_rows(n_lines: int, dtype: Any) -> int:
    """Longer lines spread the cost of each sum's end, as long as the tile stays in the cache."""
    return TILE_ROWS * (2 if n_lines * np.dtype(dtype).itemsize <= _SHORT_ROW_BYTES else 1)


def padded(coef: np.ndarray, dtype: Any) -> np.ndarray:
    """(members, columns) coefficients, as `combine` needs them."""
    whole = np.zeros((len(coef), -(-coef.shape[1] // 4) * 4), dtype)
    whole[:, : coef.shape[1]] = coef
    return whole


@in_order
def fetch(X: np.ndarray) -> int:
    """Bring rows into the cache in their own order, which is far quicker than in any other.

    Pass the result on, or the compiler drops the call.
    """
    content, total = X.reshape(-1).view(np.uint8), 0
    for line in range(len(content) // CACHE_LINE):
        total += content[line * CACHE_LINE]
    return total


@in_order
def fill(Z: np.ndarray, X: np.ndarray, rows: np.ndarray, center: np.ndarray) -> None:
    """Z = (X[rows] - center)', with 0 for NaN."""
    n, p = len(rows), len(center)
    squared = n - n % SIDE if p >= SIDE else 0
    for i in range(0, squared, SIDE):
        for j in range(0, p, SIDE):
            turn_square(Z, X, rows, i, min(j, p - SIDE))  # the last overlaps the one before
    for i in range(squared, n):
        row = np.uintp(rows[i])
        for j in range(p):
            Z[j, np.uintp(i)] = X[row, j]
    for j in range(len(center)):
        middle = center[j]
        for i in range(n):
            value = Z[j, i] - middle
            Z[j, i] = value if value == value else 0


@any_order
def combine(coef: np.ndarray, Z: np.ndarray, n: int, scores: np.ndarray) -> None:
    """scores = coef @ Z, for one member."""
    for i in range(n):
        scores[i] = 0
    for step in range(len(coef) // 4):
        j = 4 * step
        a, b, c, d = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
        for i in range(n):
            scores[i] += a * Z[j, i] + b * Z[j + 1, i] + c * Z[j + 2, i] + d * Z[j + 3, i]


@any_order
def add_dots(values: np.ndarray, Z: np.ndarray, n: int, out: np.ndarray) -> None:
    """out += Z @ values, for as many lines as `out` has."""
    for j in range(len(out)):
        total = Z.dtype.type(0)
        for i in range(n):
            total += values[i] * Z[j, i]
        out[j] += total


@in_order
def add_gram(weights: np.ndarray, Z: np.ndarray, n: int, out: np.ndarray) -> None:
    """out += Z diag(weights) Z', in its lower triangle. It has `SPARE` extra lines and columns.

    `clear` the weights first.
    """
    size = len(out) - SPARE
    for j in range(0, size, DOWN):
        for k in range(0, min(j + DOWN, size), ACROSS):
            add_products(weights, Z, Z, n, out, j, k)


@in_order
def many_dots(lines: np.ndarray, Z: np.ndarray, n: int, out: np.ndarray) -> None:
    """out = lines @ Z', for `DOWN` lines. `clear` them first. Z's first line holds ones."""
    out[:] = 0
    for k in range(0, out.shape[1] - SPARE, ACROSS):
        add_products(Z[0], lines, Z, n, out, 0, k)


@in_order
def clear(lines: np.ndarray, n: int) -> None:
    """Products take whole vectors. Zeros after the first n cells cancel what earlier rows left."""
    for line in range(len(lines)):
        for i in range(n, n + -n % MOST_LANES):
            lines[line, np.uintp(i)] = 0
