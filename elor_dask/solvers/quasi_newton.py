"""Limited-memory BFGS for several members that share each evaluation, with an optional lasso.

Each member minimises `value(params) + l1 @ |params|`. The solver holds a few vectors for each
member and no square matrix, and knows nothing of rows or columns: see `Problem` and `Point`.

Under a lasso, a step keeps to one orthant, as in OWL-QN (Andrew and Gao, 2007). A parameter that
would cross 0 stops there, and stays for as long as its slope is within its `l1` weight. The
curvature is that of the parameters that move, so once the zeros are settled this is plain BFGS.

Distances are in standard errors, as in `newton`, but from the solver's estimate of the Hessian.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from elor_dask.solvers.newton import Step
from elor_dask.solvers.proximal import damped, least_slope, minimum

_MEMORY = 20  # pairs of a step and the change in the gradient
_RECENT = 8  # steps over which the rate of progress is taken
_UNDERSTATEMENT = 2.0  # of the distance, by a good estimate of the Hessian
_SLOWEST = 0.99
_STEADY, _CAUTION = 3, 4.0  # steps whose rate the next is expected to keep, to within this factor
_RESOLVES = 3
_SHORTEST = 1e-10

Pair = tuple[np.ndarray, np.ndarray]  # a direction, and the Hessian times it


class Point(NamedTuple):
    """One member's smooth part, with any ridge, at some parameters.

    diagonal: the Hessian's, or anything positive that is near it.
    solve: optionally, a better guess than the diagonal. `solve(vector, where)` is about
        H[where, where]^-1 @ vector[where], and 0 elsewhere. It must be positive definite.
    products: optionally, exact products of the Hessian with some directions.
    hessian: optionally, the whole of it. Steps are then Newton's, and need no earlier ones.
    """

    value: float
    gradient: np.ndarray
    diagonal: np.ndarray
    solve: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    products: Sequence[Pair] = ()
    hessian: np.ndarray | None = None


@dataclass(frozen=True)
class Problem:
    """All that the solver sees. Arrays are (members, parameters).

    evaluate: (some members, their parameters) -> a `Point` for each, from one look at the rows.
    free: the parameters that may move.
    l1: the lasso's weight on each, or 0 for none.
    is_feasible: (member, parameters) -> whether they may be evaluated, as ordered thresholds may.
    noise: the relative rounding error of a value.
    """

    evaluate: Callable[[np.ndarray, np.ndarray], Sequence[Point]]
    free: np.ndarray
    l1: np.ndarray
    is_feasible: Callable[[int, np.ndarray], bool] = lambda member, params: True
    noise: float = 1e-15


class Optimum(NamedTuple):
    """`decrement` is each member's distance from its optimum, and `points` its last good one."""

    params: np.ndarray
    decrement: np.ndarray
    steps: list[Step]
    points: list[Point]


class _Descent:
    """One member's progress. It proposes `trial`, and is told the `Point` there."""

    point: Point

    def __init__(self, problem: Problem, member: int, start: np.ndarray) -> None:
        self.problem, self.member = problem, member
        self.free, self.l1 = problem.free[member], problem.l1[member]
        self.params = self.trial = start
        self.value = self.decrement = np.inf
        self.pairs: deque[Pair] = deque(maxlen=_MEMORY)
        self.recent: deque[float] = deque(maxlen=_RECENT + 1)
        self.slope, self.step, self.length = np.zeros_like(start), np.zeros_like(start), 1.0
        self.fall = 0.0  # over the whole step, at the rate at which it begins
        self.done = self.overshot = False

    def tell(self, point: Point, tol: float) -> None:
        value, first = point.value + self.l1 @ np.abs(self.trial), not self.recent
        allowed = self.value + self.problem.noise * abs(self.value)
        finite = np.isfinite(value) and np.isfinite(point.gradient).all()
        if first:
            self.point, self.done = point, not finite
        elif finite and value <= allowed:
            self.pairs.append((self.trial - self.params, point.gradient - self.point.gradient))
        else:
            self._retreat(value)
            return
        if self.done:
            return
        self.params, self.value, self.point = self.trial, value, point
        self.slope = least_slope(self.params, point.gradient, self.l1) * self.free
        if point.hessian is None:
            self._plan()
        else:
            self._plan_exactly(damped(point.hessian, self.slope, value))
        self._propose(1.0)
        self.recent.append(np.sqrt(self.fall))
        self.decrement = self.recent[-1] * self._understatement() * self._share_left()
        self.done = self.decrement <= tol
        if self.done:  # so short a step needs no check
            self.params = self.trial

    def _understatement(self) -> float:
        """Slow progress shows that the estimate misses flat directions, where more is left."""
        if len(self.recent) < 2 or not self.recent[0]:
            return _UNDERSTATEMENT / (1 - _SLOWEST) ** 0.5
        rate = (self.recent[-1] / self.recent[0]) ** (1 / (len(self.recent) - 1))
        return _UNDERSTATEMENT / (1 - min(rate, _SLOWEST)) ** 0.5

    def _share_left(self) -> float:
        """Of the distance, after the next step. It is all, unless each recent step left little."""
        sizes = np.array(self.recent)[-_STEADY - 1 :]
        if len(sizes) <= _STEADY or not sizes.all():
            return 1.0
        return min(1.0, _CAUTION * (sizes[1:] / sizes[:-1]).max())

    def _plan_exactly(self, hessian: np.ndarray) -> None:
        best, fallen = minimum(self.params, self.point.gradient, hessian, self.l1, self.free)
        self.step, self.fall = best - self.params, 2 * fallen

    def _plan(self) -> None:
        params, slope, lasso = self.params, self.slope, self.l1 > 0
        at_zero = lasso & (params == 0)
        moving = self.free & ~(at_zero & (slope == 0))
        stopped = np.zeros_like(moving)
        for _ in range(_RESOLVES):
            self.step = -self._solve(slope, moving)
            # Those that the step and their own slope both take to 0 go there. Those that it would
            # take from 0 uphill stay. The others' step is then found again without them.
            reaches_zero = (params * (params + self.step) < 0) & (params * slope > 0)
            held = moving & ((lasso & reaches_zero) | (at_zero & (self.step * slope > 0)))
            moving, stopped = moving & ~held, stopped | held
            if not held.any():
                break
        self.step[stopped] = -params[stopped]
        self.fall = max(-slope @ self.step, 0)

    def _solve(self, vector: np.ndarray, where: np.ndarray) -> np.ndarray:
        """The two-loop recursion (Nocedal and Wright, algorithm 7.4), among some parameters."""
        chosen = slice(None) if where.all() else np.flatnonzero(where)
        point, rest, undo = self.point, vector[chosen].copy(), []

        def spread(values: np.ndarray) -> np.ndarray:
            whole = np.zeros_like(vector)
            whole[chosen] = values
            return whole

        def guess(values: np.ndarray) -> np.ndarray:
            if point.solve:
                return point.solve(spread(values), where)[chosen]
            return values / np.maximum(point.diagonal[chosen], 1e-300)

        for whole_move, whole_change in reversed([*self.pairs, *point.products]):
            move, change = whole_move[chosen], whole_change[chosen]
            # A pair tells little of these parameters if most of its curvature lay in others.
            if (curvature := move @ change) > abs(whole_move @ whole_change) / 2:
                share = move @ rest / curvature
                rest -= share * change
                undo.append((move, change, curvature, share))
        found = guess(rest)
        if len(undo) > len(point.products) and (self.overshot or not point.solve):
            # A diagonal is often wrong by a common factor. So is a better guess that has overshot,
            # as it does where the rows are fewer than the columns.
            _, change, curvature, _ = undo[len(point.products)]
            factor = curvature / (change @ guess(change))
            found *= min(factor, 1) if point.solve else factor
        for move, change, curvature, share in reversed(undo):
            found += (share - change @ found / curvature) * move
        return spread(found)

    def _retreat(self, value: float) -> None:
        """After a step uphill, go to the low point of the parabola through what is known."""
        fall = self.length * self.fall
        share = fall / (2 * (value - self.value + fall)) if self.value < value < np.inf else 0
        self._propose(self.length * float(np.clip(share, 0.1, 0.5)))
        self.done, self.overshot = self.length < _SHORTEST, True

    def _propose(self, length: float) -> None:
        side = np.where(self.params == 0, -self.slope, self.params) * (self.l1 > 0)
        side *= self.point.hessian is None  # Newton's steps allow for changes of sign
        while True:
            trial = self.params + length * self.step
            trial[trial * side < 0] = 0
            if length < _SHORTEST or self.problem.is_feasible(self.member, trial):
                break
            length /= 2
        self.length, self.trial = length, self.params if length < _SHORTEST else trial


def descend(
    problem: Problem,
    start: np.ndarray,
    *,
    tol: float,
    max_evaluations: int,
    report: Callable[[Step], None] | None = None,
) -> Optimum:
    """Bring each member within `tol` standard errors of its optimum, from a feasible `start`.

    With no evaluation allowed, that is the start, at an infinite distance and with no `points`.
    """
    descents = [_Descent(problem, member, params) for member, params in enumerate(start)]
    steps: list[Step] = []
    while (active := [d for d in descents if not d.done]) and len(steps) < max_evaluations:
        began = time.perf_counter()
        members = np.array([descent.member for descent in active])
        points = problem.evaluate(members, np.array([descent.trial for descent in active]))
        value, decrement = np.full((2, len(descents)), np.nan)
        for descent, point in zip(active, points, strict=True):
            descent.tell(point, tol)
            value[descent.member], decrement[descent.member] = descent.value, descent.decrement
        exact = points[0].hessian is not None
        steps.append(Step(value, decrement, exact, time.perf_counter() - began))
        if report:
            report(steps[-1])
    return Optimum(
        np.array([descent.params for descent in descents]),
        np.array([descent.decrement for descent in descents]),
        steps,
        [descent.point for descent in descents] if steps else [],
    )
