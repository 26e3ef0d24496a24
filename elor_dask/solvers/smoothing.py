"""Fit smooth members, and choose the strength of each of their penalties as it goes.

The coefficients take Newton steps with an approximate Hessian, which L-BFGS corrects. Between steps
the strengths are updated. All members share each evaluation.

The Hessian is a block and a diagonal. Where evaluations are passes and the rows tell of more modes
than the block holds, that only preconditions conjugate gradients on the sample's whole Hessian.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from elor_dask.core.information import Information, Posterior
from elor_dask.design.sampled_curvature import SampledCurvature
from elor_dask.design.smooth_objective import Slope, SmoothObjective
from elor_dask.solvers import conjugate
from elor_dask.solvers.newton import Step
from elor_dask.solvers.strengths import Strengths

_MEMORY = 12  # steps that L-BFGS remembers
_STALE = 0.01  # a mean squared change of the scores, past which the curvature is taken again
_FAR = 0.5  # and past which that is done at once, not just when the strengths change
_LEFT_OUT_SHARE = 0.1  # or if a mode outside its block has come to matter this much
_SOLVED = 0.1  # of a step; the sample's curvature is no closer than that to the true one
_MOST_PRODUCTS = 50
_ROUNDING = 1e-13
_PARABOLA = 0.01  # of the fall that a step's first slope promises; a closer loss counts as one
_STUCK = 0.25  # of a step; a member that has failed its way down to this doubts its own loss
_LONGEST = 1.8  # times a step; from 2 on, errors in the interpolated gradient would grow


@dataclass(frozen=True)
class Stopping:
    """When to stop.

    tol: the distance from the optimum, in standard errors for each degree of freedom.
    gain: the strengths are settled once an update promises less, in log marginal likelihood.
    near: the distance within which they are updated. Or, `growth` times the steps that they waited.
    """

    tol: float
    gain: float
    max_updates: int
    max_evaluations: int
    near: float = 0.2
    growth: float = 0.2


@dataclass(frozen=True)
class SmoothSolution:
    """`distance` is each member's from its optimum, in the unit of `Stopping.tol`.

    loss: at `params`, without the penalty.
    """

    params: np.ndarray
    strengths: np.ndarray
    information: Information
    posteriors: list[Posterior]
    exact_diagonal: np.ndarray | None
    distance: np.ndarray
    steps: list[Step]
    loss: np.ndarray | None = None


def minimise_and_smooth(
    objective: SmoothObjective,
    params: np.ndarray,
    strengths: np.ndarray,
    stopping: Stopping,
    report: Callable[[Step], None] | None = None,
) -> SmoothSolution:
    began, steps = time.perf_counter(), list[Step]()
    descent = _Descent(objective, params, strengths)
    updates_left, waited = stopping.max_updates, 0
    while True:
        step, distance = descent.direction()
        waited += 1
        if updates_left and distance.max() <= max(stopping.near, stopping.growth * waited):
            gain = descent.update_strengths(descent.params + step)
            updates_left, waited = (updates_left - 1) * (gain > stopping.gain), 0
            descent.factorise(descent.is_stale())
            step, distance = descent.direction()
        elif (descent.n_wide or not objective.one_pass) and descent.has_moved(_FAR):
            descent.factorise(True)
            step, distance = descent.direction()
        now = time.perf_counter()
        steps.append(
            Step(descent.value(descent.params, descent.slope), distance, False, now - began)
        )
        began = now
        if report:
            report(steps[-1])
        is_done = not updates_left and distance.max() <= stopping.tol
        if is_done or len(steps) >= stopping.max_evaluations:
            break
        descent.advance(step)
    # So short a step needs no check.
    step = descent.feasible(step * (distance <= stopping.tol)[:, None])
    params = descent.params + step
    # The loss's gradient goes from its present value to minus the penalty's, as at any optimum.
    loss = (
        descent.slope.value
        + _dot(descent.slope.gradient - descent.precision * params, step)[:, 0] / 2
    )
    found = descent.information, descent.posteriors, descent.exact
    return SmoothSolution(params, descent.strengths.values, *found, distance, steps, loss)


class _Descent:
    """The members' progress. Arrays have a row for each."""

    def __init__(
        self, objective: SmoothObjective, params: np.ndarray, strengths: np.ndarray
    ) -> None:
        self.objective, self.priors = objective, objective.priors
        self.params, self.strengths = params, Strengths(self.priors, strengths)
        self.slope = objective(params, diagonal=True)
        self.exact = self.slope.diagonal
        self.length, self.n_wide = np.ones(len(params)), self.priors.are_narrow.count(False)
        # Steps, and the changes in the loss's own gradient, which stay true as the penalty changes.
        self.memory = deque[tuple[np.ndarray, np.ndarray]](maxlen=_MEMORY)
        self.taken_at, self.interpolated = params, np.zeros(len(params), bool)
        self.factorise(True)

    @property
    def precision(self) -> np.ndarray:
        return self.strengths.precision

    def value(self, params: np.ndarray, slope: Slope) -> np.ndarray:
        return slope.value + (self.precision * params**2).sum(axis=1) / 2

    def is_stale(self) -> bool:
        """Whether the curvature was taken too far from here, or for too different a penalty."""
        if self.sampled:  # the steps no longer rest on the block
            return self.has_moved(_FAR)
        outside, inside = self._shares()
        return self.has_moved(_STALE) or outside > max(_LEFT_OUT_SHARE, 2 * inside)

    def _shares(self) -> tuple[float, float]:
        """How much the data tell of a mode: the most outside the block, and the least inside."""
        shares = self.priors.shares(self.information.diagonal, self.precision)
        index = self.information.index
        return np.delete(shares, index).max(initial=0), shares[index].min()

    def has_moved(self, by: float) -> bool:
        moved, n_cuts = self.params - self.taken_at, self.objective.datafit.loss.relabelling.width
        total = self.information.block[:, -n_cuts:, -n_cuts:].sum(axis=(1, 2))
        return bool(((self.information.times(moved) * moved).sum(axis=1) > by * total).any())

    def factorise(self, anew: bool) -> None:
        """Invert the penalised curvature, which is first taken `anew` if asked."""
        if anew:
            if self.memory and not self.objective.one_pass and self.has_moved(_FAR):
                self.memory.clear()
            self.information: Information = self.objective.rough_information(
                self.params, self.precision, self.exact
            )
            self.taken_at = self.params
        each = self.objective.map(
            partial(self.priors.posterior, self.information),
            range(len(self.params)),
            self.precision,
        )
        self.posteriors: list[Posterior] = list(each)
        self.variances = np.array([posterior.variances for posterior in self.posteriors])
        self.sampled: SampledCurvature | None = None
        if self.exact is not None and not self.n_wide and self._shares()[0] > _LEFT_OUT_SHARE:
            self.sampled = SampledCurvature.at(self.objective, self.params, self.exact)

    def direction(self) -> tuple[np.ndarray, np.ndarray]:
        """The L-BFGS step, and the distance that it implies."""
        gradient = (self.slope.gradient + self.precision * self.params) * self.priors.free
        step, pairs = -gradient, []
        for moved, change in reversed(self.memory):
            change = change + self.precision * moved
            curvature = _dot(moved, change)
            inverse = np.divide(1, curvature, out=0 * curvature, where=curvature > 1e-20)
            share = inverse * _dot(moved, step)
            step = step - share * change
            pairs.append((moved, change, inverse, share))
        scale = self._scale()
        step = scale * self._solved(step)
        for moved, change, inverse, share in reversed(pairs):
            step += (share - inverse * _dot(change, step)) * moved
        edf = (self.priors.free * (1 - self.precision * self.variances)).sum(axis=1)
        decrement = np.abs(_dot(gradient, step) / scale)[:, 0]
        return step, np.sqrt(decrement / np.maximum(edf, 1))

    def _solved(self, vectors: np.ndarray) -> np.ndarray:
        """By the sample's whole curvature, where the block is too small and steps are passes."""
        if not (sampled := self.sampled):
            return self._roughly_solved(vectors)
        return conjugate.solve(
            lambda along: sampled.times(along) + self.precision * along,
            self._roughly_solved,
            vectors,
            _SOLVED,
            _MOST_PRODUCTS,
        )

    def _roughly_solved(self, vectors: np.ndarray) -> np.ndarray:
        return np.array(list(map(Posterior.times, self.posteriors, vectors)))

    def _scale(self) -> np.ndarray:
        """For the approximate inverse, which gives each of several wide terms a whole step."""
        least = np.full((len(self.params), 1), 1 / (1 + self.n_wide))
        if not (self.n_wide and self.memory):
            return np.sqrt(least)
        moved, change = self.memory[-1]
        change = change + self.precision * moved
        found = _dot(moved, change) / (_dot(change, self._roughly_solved(change)) + 1e-300)
        return np.clip(found, least, 1)

    def feasible(self, step: np.ndarray) -> np.ndarray:
        """The step, shortened where it would put thresholds out of order."""
        for _ in range(60):
            if (allowed := self.objective.is_feasible(self.params + step)).all():
                return step
            step = step * np.where(allowed, 1, 0.5)[:, None]
        return np.where(allowed[:, None], step, 0)

    def advance(self, step: np.ndarray) -> None:
        """Evaluate a step. A member that it would take uphill stays, and then tries another."""
        # An interpolated loss may lie below any true one nearby, so it is then evaluated in place.
        in_place = self.interpolated & (self.length <= _STUCK)
        step = self.feasible(step * (np.minimum(self.length, 1) * ~in_place)[:, None])
        renew = self.n_wide > 0 and self.has_moved(_STALE)
        with np.errstate(all="ignore"):
            there = self.objective(self.params + step, diagonal=renew)
            before, change = (
                self.value(self.params, self.slope),
                there.gradient - self.slope.gradient,
            )
            finite = np.isfinite(change).all(axis=1)
            better = self.value(self.params + step, there) <= before + _ROUNDING * np.abs(before)
            better |= in_place
            step, change = step * finite[:, None], np.where(finite[:, None], change, 0)
            share, value = self._best_share(step, there, better & finite)
        if there.diagonal is not None:
            self.exact = np.where(better[:, None], there.diagonal, np.asarray(self.exact))
        self.memory.append((step, change))
        # A failed step teaches L-BFGS its curvature, so only a second failure shortens the next.
        self.length = np.where(share > 0, np.minimum(2, 4 * self.length), self.length / 2)
        self.interpolated = np.where(share > 0, share != 1, self.interpolated)
        self.params = self.params + step * share[:, None]
        self.slope = Slope(value, self.slope.gradient + change * share[:, None])

    def _best_share(
        self, step: np.ndarray, there: Slope, better: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much of the step each member takes, and its loss then.

        Where the loss was a parabola along the step, its lowest point needs no new evaluation. That
        makes L-BFGS as quick as conjugate gradients, which matters where wide terms overlap.
        """
        start, end = (_dot(own.gradient, step)[:, 0] for own in (self.slope, there))
        fall = -start - _dot(self.precision * self.params, step)[:, 0]
        share = np.minimum(fall / (end - start + _dot(self.precision * step, step)[:, 0]), _LONGEST)
        error = np.abs(there.value - self.slope.value - (start + end) / 2)
        is_parabola = (share > 0) & (error < _PARABOLA * fall)
        is_parabola &= self.objective.is_feasible(self.params + step * share[:, None])
        value = (
            self.slope.value + share * start + share**2 * (there.value - self.slope.value - start)
        )
        plain = np.where(better, there.value, self.slope.value)
        return np.where(is_parabola, share, better), np.where(is_parabola, value, plain)

    def update_strengths(self, optimum: np.ndarray) -> float:
        return self.strengths.update(optimum, self.variances, self.information.diagonal)


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("mp,mp->m", left, right)[:, None]
