"""What a diagonal curvature misses when each row has many columns of a wide term.

A row tells less about one of its words, the less is known of its other words. If those leave its
score a variance v, its curvature w counts only as w / (1 + w v). This is the cavity argument of
belief propagation. Without it, a sentence of 20 rare words would be worth 20 degrees of freedom.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from elor_dask.design.matrix import SplitMatrix
from elor_dask.design.priors import Priors
from elor_dask.design.sparse import CompressedBlock

_ROWS = 1024  # which tell a mean well enough
_ITERATIONS = 4


def crowded_variance(priors: Priors, matrix: SplitMatrix, variances: np.ndarray) -> np.ndarray:
    """(members, rows): the v of each row, from the (members, modes) variances."""
    total = np.zeros((len(variances), len(matrix.columns)))
    for rows, modes in _bags(priors, matrix):
        total += _of_all_and_others(_squares(rows), variances[:, modes])[1]
    return total


def discounted(
    priors: Priors,
    matrix: SplitMatrix,
    bend: np.ndarray,
    diagonal: np.ndarray,
    precision: np.ndarray,
) -> np.ndarray:
    """The `diagonal`, with each bag's part times the mean of 1 / (1 + w v) over these rows.

    `bend` is their (members, rows) curvature w.
    """
    diagonal, bend = diagonal.copy(), bend[:, :_ROWS]
    for rows, modes in _bags(priors, matrix):
        used, squares = _used_columns(rows[:_ROWS])
        data, prior = diagonal[:, modes][:, used], precision[:, modes][:, used] + 1e-300
        share = np.ones((len(bend), 1))
        for _ in range(_ITERATIONS):
            whole, others = _of_all_and_others(squares, 1 / (share * data + prior))
            weights = bend * whole + 1e-300
            share = np.average(1 / (1 + bend * others), 1, weights, keepdims=True)
        diagonal[:, modes] *= share
    return diagonal


def has_bags(matrix: SplitMatrix) -> bool:
    return any(isinstance(block, CompressedBlock) for block in matrix.blocks)


def _bags(priors: Priors, matrix: SplitMatrix) -> Iterator[tuple[sparse.csr_array, slice]]:
    for block, modes in zip(matrix.blocks, priors.modes, strict=True):
        if isinstance(block, CompressedBlock):
            yield block.matrix, modes


def _used_columns(rows: sparse.csr_array) -> tuple[np.ndarray, tuple[sparse.csr_array, ...]]:
    used = np.flatnonzero(np.bincount(rows.indices, rows.data != 0))
    return used, _squares(rows[:, used])


def _squares(rows: sparse.csr_array) -> tuple[sparse.csr_array, ...]:
    return rows.power(2), rows.power(2).power(2)


def _of_all_and_others(
    powers: tuple[sparse.csr_array, ...], variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The variance of each row's score, and the same less that of a typical one of its entries."""
    squares, fourths = powers
    whole = (squares @ variances.T).T
    typical = (fourths @ np.square(variances).T).T / np.maximum(whole, 1e-300)
    return whole, np.maximum(whole - typical, 0)
