"""Two ways to show an `Objective` to the quasi-Newton solver: with its Hessian, or a stand-in."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from elor_dask.core import linalg
from elor_dask.core.sums import Order
from elor_dask.design.correlation import Correlation
from elor_dask.design.objective import Objective
from elor_dask.design.thin_sums import Bend, ThinSums
from elor_dask.solvers.newton import bfgs_update
from elor_dask.solvers.quasi_newton import Pair, Point, Problem

_STALE = 0.15  # a typical change in the scores, after which the curvature is summed again
_STALE_DUMMY = 0.3
_INNER_STEPS, _INNER_TOL = 12, 0.03


def problem_of(objective: Objective, evaluate: Callable[..., list[Point]]) -> Problem:
    l1 = _with_thresholds(objective, objective.penalty.lasso)
    return Problem(evaluate, objective.free, l1, objective.is_feasible, objective.noise)


def _with_thresholds(objective: Objective, on_coefs: np.ndarray) -> np.ndarray:
    return np.pad(on_coefs, [(0, 0), (0, objective.datafit.loss.relabelling.width)])


def exact_points(objective: Objective, members: np.ndarray, params: np.ndarray) -> list[Point]:
    """For few columns. The solver then takes Newton's steps."""
    sums = objective(members, params, Order.HESSIAN)
    assert sums.hessian is not None
    return list(map(exact_point, sums.value, sums.gradient, sums.hessian))


def exact_point(value: float, gradient: np.ndarray, hessian: np.ndarray) -> Point:
    return Point(value, gradient, np.diagonal(hessian), hessian=hessian)


@dataclass(frozen=True, eq=False)
class ThinHessian:
    """Stands in for one member's Hessian, which was summed `at` these parameters.

    Among the coefficients it is the columns' correlation, scaled to the true diagonal, plus the
    `ridge`. The `products` then make it exact in two directions.
    """

    correlation: Correlation
    bend: Bend
    ridge: np.ndarray
    at: np.ndarray
    products: list[Pair]

    @classmethod
    def of(
        cls, objective: Objective, member: int, correlation: Correlation, bend: Bend, at: np.ndarray
    ) -> "ThinHessian":
        p, ridge = len(objective.fitted), objective.penalty.ridge[member]
        shift, coef = np.zeros((2, len(at)))
        shift[p:], coef[:p] = objective.free[member, p:], at[:p]
        products = [(shift, bend.times_shift)]
        # An offset is part of the scores, but is no direction in which the solver can go.
        if np.isnan(objective.fixed).all() and (size := shift @ bend.times_shift) > 0:
            # Conjugate to the shift, so that neither BFGS update undoes the other.
            share = coef @ bend.times_shift / size
            product = bend.times_coef + np.pad(ridge * at[:p], (0, len(at) - p))
            products.append((coef - share * shift, product - share * bend.times_shift))
        return cls(correlation, bend, ridge, at, products)

    @property
    def diagonal(self) -> np.ndarray:
        return np.append(self.bend.diagonal + self.ridge, np.diagonal(self.bend.thresholds))

    def solve(self, vector: np.ndarray, where: np.ndarray) -> np.ndarray:
        found, p = np.zeros_like(vector), len(self.ridge)
        if (cuts := where[p:]).any():
            found[p:][cuts] = linalg.solve(self.bend.thresholds[cuts][:, cuts], vector[p:][cuts])
        total = np.maximum(self.bend.diagonal + self.ridge, 1e-300)
        right = vector[:p] * where[:p] / np.sqrt(total)
        if not self.correlation.is_diagonal and right.any():
            right = self._conjugate_gradients(right, where[:p], self.bend.diagonal / total)
        found[:p] = right / np.sqrt(total)
        return found

    def _conjugate_gradients(
        self, right: np.ndarray, where: np.ndarray, from_rows: np.ndarray
    ) -> np.ndarray:
        """With a unit diagonal, of which rows give the share `from_rows` and the ridge the rest.

        One step is enough, unless the ridge is strong or many coefficients stay where they are.
        """
        root, correlation = np.sqrt(from_rows) * where, self.correlation
        by_inverse = np.square(root).mean() > 0.8

        def guess(rest: np.ndarray) -> np.ndarray:
            return correlation.solve(rest) * where if by_inverse else rest

        found, rest, direction = np.zeros_like(right), right, guess(right)
        size = first = rest @ direction
        for _ in range(_INNER_STEPS):
            product = root * correlation.times(root * direction) + (1 - from_rows) * direction
            length = size / (direction @ product)
            found, rest = found + length * direction, rest - length * product
            better, before = guess(rest), size
            if (size := rest @ better) <= _INNER_TOL**2 * first:
                break
            direction = better + size / before * direction
        return found

    def dense(self) -> np.ndarray:
        """The whole square matrix, for an update to start from."""
        p, root = len(self.ridge), np.sqrt(self.bend.diagonal)
        matrix = np.zeros((len(self.at),) * 2)
        matrix[:p, :p] = root[:, None] * self.correlation.times(np.diag(root)) + np.diag(self.ridge)
        matrix[p:, p:] = self.bend.thresholds
        for move, change in self.products:
            matrix = bfgs_update(matrix, move, change, matrix @ move)
        return matrix


@dataclass
class ThinPoints:
    """A `Problem`'s `evaluate` for many columns. It keeps each member's latest `ThinHessian`.

    sums: (members, their parameters, whether to sum the curvature) -> one look at the rows.
    steps: for a dummy, the difference between its two values, and for other columns 0.
    """

    objective: Objective
    sums: Callable[[np.ndarray, np.ndarray, bool], ThinSums]
    correlation: Correlation
    steps: np.ndarray
    hessians: dict[int, ThinHessian] = field(default_factory=dict)

    def __call__(self, members: np.ndarray, params: np.ndarray) -> list[Point]:
        curved, p = any(map(self._is_stale, members, params)), len(self.steps)
        sums, ridge = self.sums(members, params, curved), self.objective.penalty.ridge[members]
        values = sums.value + (ridge * params[:, :p] ** 2).sum(axis=1) / 2
        gradients = sums.gradient + _with_thresholds(self.objective, ridge * params[:, :p])
        for row, member in enumerate(members if curved else []):
            bend = Bend(*(array[row] for array in sums.curvature))
            # A rare dummy may have next to no curvature. This keeps its step under 4, and vanishes
            # at the optimum.
            pull = np.abs(gradients[row, :p]) - self.objective.penalty.lasso[member]
            bend = bend._replace(diagonal=np.maximum(bend.diagonal, pull * self.steps / 4))
            self.hessians[member] = ThinHessian.of(
                self.objective, member, self.correlation, bend, params[row]
            )
        hessians = (self.hessians[member] for member in members)
        return [
            Point(value, gradient, own.diagonal, own.solve, own.products)
            for value, gradient, own in zip(values, gradients, hessians, strict=True)
        ]

    def _is_stale(self, member: int, params: np.ndarray) -> bool:
        if (known := self.hessians.get(member)) is None:
            return True
        moved, weight = params - known.at, known.bend.thresholds.sum()
        on_dummies = np.abs(moved[: len(self.steps)]) * self.steps
        fresh = moved**2 @ known.diagonal < _STALE**2 * weight and on_dummies.max() < _STALE_DUMMY
        return not fresh
