"""Newton's step under a lasso: the minimum of a quadratic plus `l1 @ |params|`, by active sets.

It takes no look at the rows, so parameters may reach 0 or change sign many times in one step.
"""

import numpy as np
from scipy.linalg import lapack

from elor_dask.core import linalg

_DAMPING = 0.1
_HALVINGS = 0.5 ** np.arange(6)
_LEFT = 1e-8  # of the fall so far


def least_slope(params: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The smallest subgradient, which is 0 at the optimum."""
    at_zero = gradient - np.clip(gradient, -l1, l1)
    return np.where(params == 0, at_zero, gradient + l1 * np.sign(params))


def damped(hessian: np.ndarray, slope: np.ndarray, value: float) -> np.ndarray:
    """A lasso may move more columns than the rows can tell apart, and then the Hessian is singular.

    Levenberg's damping bounds the step, and fades with the square of the distance.
    """
    scaled, scale = linalg.unit_diagonal(hessian)
    damping = _DAMPING * min(1.0, np.square(slope / scale).sum() / max(value, 1e-300)) + 1e-12
    scaled = scaled + damping * np.eye(len(scale))
    if lapack.dpotrf(scaled)[1]:  # the cauchit's curvature may be negative, and have no minimum
        values, vectors = np.linalg.eigh(scaled)
        scaled = (vectors * np.abs(values)) @ vectors.T
    return scaled * np.outer(scale, scale)


def minimum(
    start: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, l1: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, float]:
    """The parameters, and how far below `start` they lie. The `gradient` is that at `start`."""
    params, fallen = start, 0.0
    for _ in range(10 * len(start)):
        slope = least_slope(params, gradient, l1) * free
        side = np.where(params == 0, -slope, params) * (l1 > 0)
        step = _on_face(hessian, slope, (l1 > 0) & (params == 0), free)
        if not -slope @ step > _LEFT * fallen:
            break
        # Going as far as the first 0 is sure to help. Going on, and stopping each at 0, often does.
        crossing = (params + step) * side < 0
        first = (-params[crossing] / step[crossing]).min(initial=1) * (1 + 1e-12 * crossing.any())
        trials = params + np.append(_HALVINGS[first < _HALVINGS], first)[:, None] * step
        trials[trials * side < 0] = 0
        moves = trials - params
        changes = moves @ hessian
        falls = -moves @ slope - (moves * changes).sum(axis=1) / 2
        if not falls[best := falls.argmax()] > 0:
            break
        params, gradient, fallen = trials[best], gradient + changes[best], fallen + falls[best]
    return params, fallen


def _on_face(
    hessian: np.ndarray, slope: np.ndarray, at_zero: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """Newton's step, among the parameters that are not at 0, or that it takes from 0 downhill."""
    moving = free & ~(at_zero & (slope == 0))
    while True:
        step = np.zeros_like(slope)
        step[moving] = -linalg.solve(hessian[moving][:, moving], slope[moving])
        if not (uphill := at_zero & (step * slope > 0)).any():
            return step
        moving &= ~uphill
