"""The Gaussian kernel between rows and a fixed set of landmarks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

_RANK_CUTOFF = 1e-12  # of the largest eigenvalue
_FAR = 1e6  # past this squared norm, the expanded square has lost too many digits


@dataclass(frozen=True, eq=False)
class Kernel:
    """exp(-gamma |(x - landmark) / unit|^2), less an `offset` that centres each column.

    Rows and `landmarks` are both taken about the features' centre.
    """

    landmarks: np.ndarray
    gamma: float
    unit: np.ndarray
    offset: np.ndarray

    @cached_property
    def _points(self) -> np.ndarray:
        return self.landmarks * (self.gamma**0.5 / self.unit)

    @cached_property
    def _expanded(self) -> np.ndarray:
        """[z, |z|^2, 1] times this is minus the squared distance to each point."""
        norms = np.square(self._points).sum(axis=1)
        return np.vstack([2 * self._points.T, -np.ones(len(norms)), -norms])

    @cached_property
    def radius(self) -> float:
        """The largest squared norm of a landmark, in units of the kernel's width."""
        return float(-self._expanded[-1].min())

    def columns(self, centred: np.ndarray) -> np.ndarray:
        """(rows, landmarks), in the rows' float type."""
        dtype, z = centred.dtype, centred * (self.gamma**0.5 / self.unit)
        if self.radius > _FAR:
            exponent = -cdist(z, self._points, "sqeuclidean").astype(dtype, copy=False)
        else:
            z = np.clip(z, -_FAR, _FAR)  # still far from every landmark, but its square is finite
            rows = np.column_stack([z, np.square(z).sum(axis=1), np.ones(len(z))])
            exponent = rows.astype(dtype, copy=False) @ self._expanded.astype(dtype, copy=False)
        values = np.exp(exponent, out=exponent)
        values -= self.offset.astype(dtype)
        return values

    def _between_landmarks(self) -> np.ndarray:
        return np.exp(-cdist(self._points, self._points, "sqeuclidean"))

    @cached_property
    def rank(self) -> int:
        """How many independent features the landmarks give."""
        values = np.linalg.eigvalsh(self._between_landmarks())
        return int((values > _RANK_CUTOFF * values[-1]).sum())

    def whitening(self) -> np.ndarray:
        """(landmarks, rank) B, such that kernel columns times B are the Nystrom features.

        The squared norm of their coefficients is then the function's norm in the kernel's space.
        """
        values, vectors = np.linalg.eigh(self._between_landmarks())
        kept = values > _RANK_CUTOFF * values[-1]
        return vectors[:, kept] / np.sqrt(values[kept])
