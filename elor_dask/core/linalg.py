"""Linear algebra on symmetric matrices whose columns may differ wildly in scale."""

import numpy as np
from scipy import linalg

_EIGENVALUE_FLOOR = 1e-14
_NEGLIGIBLE = 1e-12  # of the largest eigenvalue
_REDUNDANT = 1e-11  # of a column's variance, left once earlier columns have explained it
_NEARLY = 1e-3  # more than this is never put down to rounding


def unit_diagonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix scaled to a unit diagonal, and the scale."""
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    scale[scale < 1e-150] = 1
    return matrix / scale / scale[:, None], scale


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """matrix^-1 @ right. Negative or vanishing curvature is made positive, so steps go downhill."""
    scaled, scale = unit_diagonal(matrix)
    right = (right.T / scale).T
    factor, failed = linalg.lapack.dpotrf(scaled, lower=True, clean=False)
    if not failed and np.diagonal(factor).min() ** 2 > _EIGENVALUE_FLOOR:
        solution = linalg.lapack.dpotrs(factor, right, lower=True)[0]
    else:
        values, vectors = np.linalg.eigh(scaled)
        values = np.maximum(np.abs(values), _EIGENVALUE_FLOOR * len(values))
        solution = (vectors / values) @ (vectors.T @ right)
    return (solution.T / scale).T


def redundant_columns(scatter: np.ndarray, noise: np.ndarray | None = None) -> np.ndarray:
    """Whether each column is constant or a combination of earlier ones, as R decides it.

    `noise` is the share of each one's variance that may be mere rounding.
    """
    rest = unit_diagonal(scatter)[0]
    factor = np.zeros_like(rest)
    for j in range(len(rest)):
        column, least = rest[j:, j] - factor[j:, :j] @ factor[j, :j], _REDUNDANT
        if noise is not None and least < column[0] < _NEARLY:
            # What is left holds the rounding of every column in the combination.
            kept = np.flatnonzero(np.diagonal(factor))
            weights = linalg.solve_triangular(factor[np.ix_(kept, kept)].T, factor[j, kept])
            least = noise[j] + weights**2 @ noise[kept]
        if column[0] > least:
            factor[j:, j] = column / np.sqrt(column[0])
    return np.diagonal(factor) == 0


def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Within the directions that the matrix does not all but lack."""
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NEGLIGIBLE * max(values[-1], 0)
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T
