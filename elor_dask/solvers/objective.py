"""What a solver may ask about the problem: penalised sums at a point, and the problem's shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elor_dask.core.sums import Order, Sums

# (members, their parameters, need) -> their summed losses. One call is one pass over some rows.
DataSums = Callable[[np.ndarray, np.ndarray, Order], Sums]


@dataclass(frozen=True)
class Quadratic:
    """(params - center)' matrix (params - center) / 2 for each member: a penalty, or past data."""

    center: np.ndarray
    matrix: np.ndarray

    @classmethod
    def ridge(cls, strengths: np.ndarray) -> "Quadratic":
        """From each member's diagonal."""
        size = strengths.shape[1]
        distinct = strengths[:1] if (strengths == strengths[0]).all() else strengths
        matrix = np.broadcast_to(distinct[..., None] * np.eye(size), (len(strengths), size, size))
        return cls(np.zeros(strengths.shape), matrix)

    def slope(self, member: int, params: np.ndarray) -> np.ndarray:
        return self.matrix[member] @ (params - self.center[member])


@dataclass(frozen=True)
class Objective:
    """One independent problem for each member: data sums plus a quadratic.

    free: (members, parameters), False for those that stay as they start.
    extent: the largest size of each feature, which bounds what a step does to any row's score.
    noise: the relative rounding error of the value.
    ordered: whether thresholds must stay in increasing order. A hinge's need not.
    dear: whether a Hessian takes as long as dozens of gradients.
    """

    data: DataSums
    penalty: Quadratic
    free: np.ndarray
    extent: np.ndarray
    noise: float
    ordered: bool = True
    dear: bool = False

    def __call__(self, members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
        sums = self.data(members, params, order)
        for row, member in enumerate(members):
            slope = self.penalty.slope(member, params[row])
            sums.value[row] += slope @ (params[row] - self.penalty.center[member]) / 2
            sums.gradient[row] += slope
            if sums.hessian is not None:
                sums.hessian[row] += self.penalty.matrix[member]
        if sums.hessian is not None and not self.ordered:
            # A hinge's threshold may have no row near its margin, and so no curvature. This keeps
            # its step under 2, and vanishes at the optimum.
            cuts = np.arange(len(self.extent), params.shape[1])
            sums.hessian[:, cuts, cuts] += np.abs(sums.gradient[:, cuts]) / 2
        return sums

    def _gaps(self, member: int, params: np.ndarray) -> np.ndarray:
        thresholds = params[len(self.extent) :][self.free[member, len(self.extent) :]]
        return thresholds[1:] - thresholds[:-1]

    def is_feasible(self, member: int, params: np.ndarray) -> bool:
        return not self.ordered or bool((self._gaps(member, params) > 0).all())

    def reach(self, member: int, params: np.ndarray, step: np.ndarray) -> float:
        """About the largest relative change that a step can make to any row's curvature."""
        if not self.ordered:
            return np.inf
        size, p = np.abs(step), len(self.extent)
        on_gaps = np.abs(self._gaps(member, step) / self._gaps(member, params))
        return size[:p] @ self.extent + size[p:].max() + 2 * on_gaps.max(initial=0)
