"""Newton's method for several members that share each evaluation.

Distances are Newton decrements, sqrt(g' H^-1 g): how many standard errors remain to the optimum.
Given an approximate Hessian, the solver asks for gradients alone and refines it by BFGS updates. It
asks for an exact Hessian when progress is slow, and for the evaluation that it expects to be last.

Where Hessians are cheap and a sample is at hand, the first step is Chebyshev's: Newton's with an
exact Hessian, corrected by the sample's third derivatives. The second evaluation can then be last.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elor_dask.core import linalg
from elor_dask.core.sums import Order, Sums
from elor_dask.design.objective import Objective

_SLOW = 1 / 3  # a decrement that falls by less than this factor calls for an exact Hessian
_SLOW_IF_COSTLY = 0.85
_CAUTION_IF_COSTLY = 2  # on the expected contraction, lest the last evaluation have to be repeated
_FIRST_CONTRACTION = 0.04  # typical of a step with a large sample's Hessian
_UNDERSTATEMENT = 3.5  # a decrement from a sample's Hessian has been seen this much too small
# A Newton step that changes no row's curvature by more than this leaves at most that share of the
# decrement, and standard errors from before it are right to half as much. It needs no check.
_SAFE_CHANGE = 0.01
_LARGEST_CORRECTION = 0.1  # of a step; beyond, the fourth derivatives matter too
_CORRECTION_ERROR = 0.1  # typical of a large sample's third derivatives
_SHORTEST = 1e-12
_MAX_ITERATIONS = 200
MACHINE_TOL = 1e-6  # in standard errors; the last Newton step then squares it


@dataclass(frozen=True)
class Step:
    """One evaluation. Arrays are per member, and NaN for those that had finished."""

    value: np.ndarray
    decrement: np.ndarray
    exact: bool
    seconds: float


@dataclass(frozen=True)
class Solution:
    """`hessian` is the best known, and exact where `exact` says so. `meat` is NaN where unknown.

    value: the objective at `params`.
    """

    params: np.ndarray
    hessian: np.ndarray
    meat: np.ndarray | None
    exact: np.ndarray
    decrement: np.ndarray
    steps: list[Step]
    value: np.ndarray


def bfgs_update(
    hessian: np.ndarray, moved: np.ndarray, change: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    """The Hessian, mended to give the gradient's true `change` in place of the `predicted` one."""
    if not (moved @ change > 0 and moved @ predicted > 0):
        return hessian
    return (
        hessian
        + np.outer(change, change / (moved @ change))
        - np.outer(predicted, predicted / (moved @ predicted))
    )


class _Descent:
    """One member's progress. It proposes `trial`, says what it `wants` there, and is told."""

    def __init__(
        self, objective: Objective, member: int, start: np.ndarray, hessian: np.ndarray | None
    ) -> None:
        self.objective, self.member = objective, member
        self.free = objective.free[member]
        self.params = self.trial = start
        self.hessian = np.eye(len(start)) if hessian is None else hessian
        self.meat: np.ndarray | None = None
        self.always_exact, self.exact = hessian is None, False
        self.damped = self.done = self.finishing = False
        self.wants = Order.HESSIAN if self.always_exact else Order.GRADIENT
        self.value = self.decrement = np.inf
        self.last_fall = 0.0
        self.gradient, self.step, self.length = np.zeros_like(start), np.zeros_like(start), 1.0
        self.whole_gradient = self.gradient  # also along the parameters that are not free

    def tell(self, sums: Sums, row: int, tol: float, final: Order) -> None:
        value, gradient = sums.value[row], sums.gradient[row] * self.free
        self.finishing = False  # whether it wants more than a gradient only in order to end
        allowed = self.value + self.objective.noise * abs(self.value)
        if not (value <= allowed and np.isfinite(gradient).all()):
            if self.length < 1 or not self.objective.costly_hessian:
                self.wants = max(self.wants, Order.HESSIAN)
            self._retreat(value)
            return
        self.exact = sums.hessian is not None
        self.meat = None if sums.meat is None else sums.meat[row]
        if sums.hessian is not None:
            self.hessian = sums.hessian[row]
        else:
            self._refine(self.trial - self.params, sums.gradient[row] - self.whole_gradient)
        self.params, self.value, self.gradient = self.trial, value, gradient
        self.whole_gradient = sums.gradient[row]
        self.step, self.damped = self._newton_step(self.hessian), False
        before, self.decrement = self.decrement, np.sqrt(max(-gradient @ self.step, 0))
        self._propose(1.0)
        contraction = self.decrement / before if 0 < before < np.inf else _FIRST_CONTRACTION
        self._plan(contraction, tol, final)

    def correct(self, correction: np.ndarray, tol: float, final: Order) -> None:
        """Add to the step what `corrections` found."""
        share = np.sqrt(abs(correction @ self.hessian @ correction)) / self.decrement
        self.step = self.step + correction
        self._propose(1.0)
        self._plan(_CORRECTION_ERROR * share, tol, final)

    def _newton_step(self, hessian: np.ndarray) -> np.ndarray:
        step = np.zeros_like(self.gradient)
        step[self.free] = -linalg.solve(hessian[self.free][:, self.free], self.gradient[self.free])
        return step

    def _plan(self, contraction: float, tol: float, final: Order) -> None:
        """`contraction` is the factor by which the step is expected to shrink the decrement."""
        bend = self.objective.curvature_change(self.member, self.params, self.step)

        def remaining(factor: float) -> float:
            """What is left after a last, unchecked step, if the present one shrank by `factor`."""
            safe = factor * bend <= _SAFE_CHANGE
            return factor * self.decrement * (3 * factor * bend if safe else 1)

        left = remaining(1) if self.exact else _UNDERSTATEMENT * self.decrement
        has = Order.MEAT if self.meat is not None else Order(1 + self.exact)
        if left <= tol and has >= final:
            self.done, self.decrement = True, min(left, self.decrement)
            # Far out on a flat tail a tiny decrement can go with a wild step.
            if bend <= 1:
                # The value there is not evaluated, and over so short a step it is a parabola's.
                self.last_fall = -self.gradient @ self.step * self.length * (1 - self.length / 2)
                self.params = self.trial
            return
        if self.always_exact:
            self.wants = max(final, Order.HESSIAN) if self.decrement**2 <= tol else Order.HESSIAN
        elif contraction > (_SLOW_IF_COSTLY if self.objective.costly_hessian else _SLOW):
            self.wants = max(final, Order.HESSIAN) if self.decrement <= 2 * tol else Order.HESSIAN
        else:
            caution = (
                _CAUTION_IF_COSTLY
                if self.objective.costly_hessian and final > Order.GRADIENT
                else 1
            )
            self.finishing = remaining(caution * contraction) <= tol
            self.wants = final if self.finishing else Order.GRADIENT

    def _refine(self, moved: np.ndarray, change: np.ndarray) -> None:
        """The rows of redundant columns too, since a model's update may come to fit those."""
        self.hessian = bfgs_update(self.hessian, moved, change, self.hessian @ moved)

    def _retreat(self, value: float) -> None:
        """After a step uphill, go to the low point of the parabola through what is known."""
        extent = self.objective.extent
        if not self.damped and self.decrement**2 / 2 > self.value:
            # The step promised more than the whole loss, so some direction has almost no curvature.
            # Shortening would freeze the others. Add enough that no column moves a score past 4.
            sizes = np.append(extent, np.ones(len(self.step) - len(extent)))
            damping = np.diag(np.abs(self.gradient) * sizes / 4)
            self.step, self.damped = self._newton_step(self.hessian + damping), True
            self._propose(1.0)
            return
        fall = -self.length * self.gradient @ self.step
        known = np.isfinite(value) and np.isfinite(fall) and value > self.value
        share = fall / (2 * (value - self.value + fall)) if known else 0
        self._propose(self.length * float(np.clip(share, 0.1, 0.5)))
        self.done = self.length < _SHORTEST or not self.step.any()

    def _propose(self, length: float) -> None:
        while not self.objective.is_feasible(self.member, self.params + length * self.step):
            length = length / 2 if length > _SHORTEST else 0
            if not length:
                break
        self.length, self.trial = length, self.params + length * self.step


def _order(active: list[_Descent], final: Order, costly: bool) -> Order:
    """What the members' next evaluation computes."""
    if costly and (early := [descent for descent in active if not descent.finishing]):
        return max(descent.wants for descent in early)  # the others can wait for these
    order = max(descent.wants for descent in active)
    # Where an evaluation is a pass, one with exact Hessians may as well be able to be the last.
    return max(order, final) if order >= Order.HESSIAN and not active[0].always_exact else order


def corrections(
    sample: Objective, params: np.ndarray, steps: np.ndarray, hessians: np.ndarray
) -> np.ndarray:
    """What to add to each member's Newton step, since its Hessian changes on the way.

    Second differences of the `sample`'s gradients tell how. It is 0 where they cannot be trusted.
    """
    found, points = np.zeros_like(steps), (params + steps, params, params - steps)
    members = np.flatnonzero(
        [
            step.any() and all(sample.is_feasible(member, point[member]) for point in points)
            for member, step in enumerate(steps)
        ]
    )
    if not len(members):
        return found
    ahead, here, behind = (sample(members, at[members], Order.GRADIENT).gradient for at in points)
    for member, left in zip(members, (ahead + behind) / 2 - here, strict=True):
        free, step, hessian = sample.free[member], steps[member], hessians[member]
        correction = -linalg.solve(hessian[free][:, free], left[free])
        if abs(correction @ left[free]) <= _LARGEST_CORRECTION**2 * step @ hessian @ step:
            found[member, free] = correction
    return found


def _correct(descents: list[_Descent], sample: Objective, tol: float, final: Order) -> None:
    params, hessians = np.array([d.params for d in descents]), [d.hessian for d in descents]
    steps = np.array([descent.step * (not descent.done) for descent in descents])
    found = corrections(sample, params, steps, np.array(hessians))
    for descent, correction in zip(descents, found, strict=True):
        if correction.any():
            descent.correct(correction, tol, final)


def minimise(
    objective: Objective,
    start: np.ndarray,
    *,
    tol: float,
    max_evaluations: int,
    final: Order = Order.HESSIAN,
    hessian: np.ndarray | None = None,
    sample: Objective | None = None,
    report: Callable[[Step], None] | None = None,
) -> Solution:
    """Bring each member within `tol` of its optimum, and get what `final` asks for there.

    Without an approximate `hessian`, every evaluation computes the exact one. With the same
    objective on a `sample` of the rows, the first does, and its step is corrected.
    """
    objective, start = objective.starting_at(start)
    descents = [
        _Descent(objective, member, params, None if hessian is None else hessian[member])
        for member, params in enumerate(start)
    ]
    steps: list[Step] = []
    while (active := [d for d in descents if not d.done]) and len(steps) < max_evaluations:
        began = time.perf_counter()
        order = _order(active, final, objective.costly_hessian)
        if sample and not steps:
            order = max(order, Order.HESSIAN)
        if len(steps) + 1 == max_evaluations:
            order = max(order, final)
        members = np.array([descent.member for descent in active])
        sums = objective(members, np.array([descent.trial for descent in active]), order)
        value, decrement = np.full((2, len(descents)), np.nan)
        for row, descent in enumerate(active):
            descent.tell(sums, row, tol, final)
            value[descent.member], decrement[descent.member] = descent.value, descent.decrement
        if sample and not steps:
            _correct(descents, sample, tol, final)
        steps.append(Step(value, decrement, order >= Order.HESSIAN, time.perf_counter() - began))
        if report:
            report(steps[-1])
    meats = (np.full_like(d.hessian, np.nan) if d.meat is None else d.meat for d in descents)
    return Solution(
        np.array([descent.params for descent in descents]),
        np.array([descent.hessian for descent in descents]),
        np.array(list(meats)) if final >= Order.MEAT else None,
        np.array([descent.exact for descent in descents]),
        np.array([descent.decrement for descent in descents]),
        steps,
        np.array([descent.value - descent.last_fall for descent in descents]),
    )


def minimise_exactly(
    objective: Objective,
    tol: float = MACHINE_TOL,
    start: np.ndarray | None = None,
    final: Order = Order.HESSIAN,
) -> Solution:
    """Exact Newton on rows in memory. A loss with a corner is sharpened in steps."""
    strength = float(objective.penalty.strength.max())
    params = objective.start() if start is None else start
    for loss, own_tol in objective.datafit.loss.path(tol, strength, cold=start is None):
        step = objective.with_datafit(loss=loss)
        found = minimise(step, params, tol=own_tol, max_evaluations=_MAX_ITERATIONS, final=final)
        params = found.params
    return found
