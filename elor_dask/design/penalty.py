"""The penalty on the members' coefficients."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Quadratic:
    """(params - center)' matrix (params - center) / 2 for each member: a penalty, or past data."""

    center: np.ndarray
    matrix: np.ndarray

    def slope(self, member: int, params: np.ndarray) -> np.ndarray:
        return self.matrix[member] @ (params - self.center[member])


@dataclass(frozen=True, eq=False)
class Penalty:
    """strength * coef' matrix coef / 2. It is added to the summed loss, so a strength is 1 / C.

    matrix: the terms' own matrices, along its diagonal.
    strength: (members, coefficients).
    least: for each coefficient, the strength that its term asks for, or else 0.
    adaptive: whether the fit may choose the strengths, because the user stated none.
    """

    matrix: np.ndarray
    strength: np.ndarray
    least: np.ndarray | float = 0.0
    adaptive: bool = False

    def only_on(self, where: np.ndarray) -> "Penalty":
        """A strength of 1 on some (members, coefficients), and the least on the rest."""
        return replace(
            self, strength=np.broadcast_to(np.maximum(where, self.least), self.strength.shape)
        )

    def at_least(self, strength: np.ndarray | float) -> "Penalty":
        return replace(self, strength=np.maximum(self.strength, strength))

    def quadratic(self, n_thresholds: int) -> Quadratic:
        """Over the coefficients and then the thresholds, which are never penalised."""
        alike = (self.strength == self.strength[0]).all()  # members then share one matrix
        root = np.sqrt(self.strength[:1] if alike else self.strength)
        n_members, p = self.strength.shape
        size = p + n_thresholds
        matrix = np.zeros((len(root), size, size))
        matrix[:, :p, :p] = root[:, None] * self.matrix * root[..., None]
        return Quadratic(
            np.zeros((n_members, size)), np.broadcast_to(matrix, (n_members, size, size))
        )
