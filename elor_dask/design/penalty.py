"""The penalty on the members' coefficients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elor_dask.core import linalg


def as_matrix(form: np.ndarray) -> np.ndarray:
    """A vector stands for a diagonal matrix."""
    return np.diag(form) if form.ndim == 1 else form


@dataclass(frozen=True)
class Quadratic:
    """(params - center)' matrix (params - center) / 2 for each member: a penalty, or past data."""

    center: np.ndarray
    matrix: np.ndarray

    @classmethod
    def around(
        cls, point: np.ndarray, slope: np.ndarray, matrix: np.ndarray, free: np.ndarray
    ) -> "Quadratic":
        """The one that has this `slope` at a `point`. Parameters that are not `free` stay there."""
        center = point.copy()
        for member, own in enumerate(free):
            if slope[member].any():
                center[member, own] -= linalg.solve(
                    matrix[member][np.ix_(own, own)], slope[member, own]
                )
        return cls(center, matrix)

    def slope(self, member: int, params: np.ndarray) -> np.ndarray:
        return self.matrix[member] @ (params - self.center[member])


@dataclass(frozen=True, eq=False)
class Penalty:
    """strength * coef' matrix coef / 2. It is added to the summed loss, so a strength is 1 / C.

    form: the terms' own matrices along the diagonal of one, or just its diagonal if that is all.
    strength: (members, coefficients).
    least: for each coefficient, the strength that its term asks for, or else 0.
    adaptive: whether the fit may choose the strengths, because the user stated none.
    l1_ratio: the share of a diagonal penalty that is a lasso instead, as in scikit-learn.
    """

    form: np.ndarray
    strength: np.ndarray
    least: np.ndarray | float = 0.0
    adaptive: bool = False
    l1_ratio: float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        return as_matrix(self.form)

    @cached_property
    def ridge(self) -> np.ndarray:
        """(members, coefficients): a diagonal penalty's weight on each coef^2 / 2."""
        assert self.form.ndim == 1
        return (1 - self.l1_ratio) * self.strength * self.form

    @cached_property
    def lasso(self) -> np.ndarray:
        """The same on each |coef|."""
        assert self.form.ndim == 1
        return self.l1_ratio * self.strength * np.sqrt(self.form)

    def only_on(self, where: np.ndarray) -> "Penalty":
        """A strength of 1 on some (members, coefficients), and the least on the rest."""
        return replace(
            self, strength=np.broadcast_to(np.maximum(where, self.least), self.strength.shape)
        )

    def at_least(self, strength: np.ndarray | float) -> "Penalty":
        return replace(self, strength=np.maximum(self.strength, strength))

    def quadratic(self, n_thresholds: int) -> Quadratic:
        """Over the coefficients and then the thresholds, which are never penalised. No lasso."""
        alike = (self.strength == self.strength[0]).all()  # members then share one matrix
        root = np.sqrt((1 - self.l1_ratio) * (self.strength[:1] if alike else self.strength))
        n_members, p = self.strength.shape
        size = p + n_thresholds
        matrix = np.zeros((len(root), size, size))
        matrix[:, :p, :p] = root[:, None] * self.matrix * root[..., None]
        return Quadratic(
            np.zeros((n_members, size)), np.broadcast_to(matrix, (n_members, size, size))
        )
