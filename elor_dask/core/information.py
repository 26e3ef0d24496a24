"""Curvature matrices that are exact among the parameters that matter, and diagonal elsewhere.

Most modes of a smooth term are held near 0 by their penalty, and wide terms have very many
coefficients. Neither gets a row in the square block, which bounds its size.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

_ROUNDING = 1e-11  # of a diagonal, added so that rounding cannot make a matrix indefinite


@dataclass(frozen=True, eq=False)
class Information:
    """A symmetric matrix for each member.

    index: the sorted parameters of the block.
    block: (members, index, index).
    diagonal: (members, all parameters).
    """

    index: np.ndarray
    block: np.ndarray
    diagonal: np.ndarray

    @classmethod
    def whole(cls, matrices: np.ndarray) -> "Information":
        """With every parameter in the block."""
        return cls(np.arange(matrices.shape[1]), matrices, np.diagonal(matrices, 0, 1, 2).copy())

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Each member's matrix times its own vector."""
        product = self.diagonal * vectors
        product[:, self.index] = (self.block @ vectors[:, self.index, None])[..., 0]
        return product

    def on(self, index: np.ndarray) -> "Information":
        """With another block, which is diagonal wherever this one knows no more."""
        block = self.diagonal[:, index, None] * np.eye(len(index))
        _, new, old = np.intersect1d(index, self.index, return_indices=True)
        block[:, new[:, None], new] = self.block[:, old[:, None], old]
        return Information(index, block, self.diagonal)

    def __add__(self, other: "Information") -> "Information":
        """On the block of this one."""
        block = self.block + other.on(self.index).block
        return Information(self.index, block, self.diagonal + other.diagonal)

    def scaled(self, factor: float) -> "Information":
        return Information(self.index, self.block * factor, self.diagonal * factor)

    def posterior(self, member: int, penalty: np.ndarray, free: np.ndarray) -> "Posterior":
        """The inverse of the member's matrix plus a diagonal penalty, among `free` parameters."""
        own, diagonal = free[self.index], self.diagonal[member] * (1 + _ROUNDING) + penalty
        matrix = self.block[member] * own * own[:, None]
        np.fill_diagonal(matrix, np.where(own, diagonal[self.index] + 1e-300, 1))
        root = _inverse_of_lower(np.linalg.cholesky(matrix)) * own
        rest = np.divide(free, diagonal, out=np.zeros(len(free)), where=diagonal > 0)
        rest[self.index] = 0
        return Posterior(self.index, root, rest, np.zeros((0, len(free))))


@dataclass(frozen=True, eq=False)
class Posterior:
    """One member's covariance: root' root among `index`, and the variances `rest` elsewhere.

    To that is added shifts' shifts, for a few directions that reach across both.
    """

    index: np.ndarray
    root: np.ndarray
    rest: np.ndarray
    shifts: np.ndarray

    def times(self, vector: np.ndarray) -> np.ndarray:
        product = self.rest * vector
        product[self.index] = self.root @ vector[self.index] @ self.root
        return product + self.shifts @ vector @ self.shifts

    def dense(self) -> np.ndarray:
        whole = np.diag(self.rest)
        whole[np.ix_(self.index, self.index)] = self.root.T @ self.root
        return whole + self.shifts.T @ self.shifts

    @cached_property
    def variances(self) -> np.ndarray:
        variances = self.rest.copy()
        variances[self.index] = np.einsum("ij,ij->j", self.root, self.root)
        return variances + np.square(self.shifts).sum(axis=0)

    def among(self, kept: np.ndarray) -> "Posterior":
        """Of the marked parameters, which include those of the block."""
        index = (np.cumsum(kept) - 1)[self.index]
        return Posterior(index, self.root, self.rest[kept], self.shifts[:, kept])

    def spread(self, noise: np.ndarray) -> np.ndarray:
        """Turns (draws, parameters) of unit noise into draws of this covariance, less shifts."""
        draws = noise * np.sqrt(self.rest)
        draws[:, self.index] = noise[:, self.index] @ self.root
        return draws


def _inverse_of_lower(lower: np.ndarray) -> np.ndarray:
    """By halves, since NumPy's products let other threads run, and SciPy's LAPACK does not."""
    if (half := len(lower) // 2) < 64:
        return linalg.lapack.dtrtri(lower, lower=True)[0]
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = first = _inverse_of_lower(lower[:half, :half])
    inverse[half:, half:] = second = _inverse_of_lower(lower[half:, half:])
    inverse[half:, :half] = -(second @ (lower[half:, :half] @ first))
    return inverse
