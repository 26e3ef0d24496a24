"""Find from a sample how long a first step should be.

From coefficients of 0, Newton's step points the right way but falls well short, since rows lose
curvature as their scores grow. Each pass then makes up only part of that. A sample with too few
rows to tell the direction has plenty for its length and the thresholds.
"""

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.objective import Objective
from elor_dask.solvers.preconditioning import exact_point
from elor_dask.solvers.quasi_newton import Point, Problem, descend

_TOL, _MAX_EVALUATIONS = 1.0, 12


def stretched(
    objective: Objective, rows: Labelled, start: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """The best thresholds, and multiple of the coefficients' `step`, from a `start` that has only
    offsets."""
    datafit, penalty, p = objective.datafit, objective.penalty, len(objective.fitted)
    matrix, targets = datafit.design.matrix(rows.X, datafit.dtype), datafit.weighting(rows)
    coef, step = start[:, :p], step[:, :p]
    offsets, along = (matrix.scores(each).astype(float) for each in (coef, step))
    ridge = (penalty.ridge * step**2).sum(axis=1)

    def point(member: int, params: np.ndarray) -> Point:
        scores, loss = offsets[member] + params[0] * along[member], datafit.loss
        found = loss.of_members(np.array([member])).derivatives(
            scores[None], params[None, 1:], targets, Order.HESSIAN
        )
        sums = DesignMatrix(along[member, :, None]).sums(found)
        assert sums.hessian is not None
        sums.gradient[0, 0] += ridge[member] * params[0]
        sums.hessian[0, 0, 0] += ridge[member]
        value = sums.value[0] + ridge[member] * params[0] ** 2 / 2
        return exact_point(value, sums.gradient[0], sums.hessian[0])

    first = np.column_stack([np.zeros(len(start)), start[:, p:]])
    lasso = np.zeros_like(first)
    lasso[:, 0] = (penalty.lasso * np.abs(step)).sum(axis=1)
    problem = Problem(
        lambda members, params: list(map(point, members, params)),
        np.column_stack([step.any(axis=1), objective.free[:, p:]]),
        lasso,
        lambda member, params: objective.is_feasible(member, np.append(coef[member], params[1:])),
    )
    best = descend(problem, first, tol=_TOL, max_evaluations=_MAX_EVALUATIONS).params
    return np.hstack([coef + best[:, :1] * step, best[:, 1:]])
