"""The lasso and the elastic net on a wide sparse X, by the quasi-Newton solver."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elor_dask.design.smooth_objective import SmoothObjective, curvature
from elor_dask.fitting import notes
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members, history_of
from elor_dask.fitting.notes import Names
from elor_dask.fitting.smooth import TOL_IN_PASSES, Smoother, SmoothProblem, in_passes, threads
from elor_dask.fitting.smooth_members import smooth_members
from elor_dask.solvers.quasi_newton import Point, Problem, descend
from elor_dask.solvers.smoothing import SmoothSolution

_MOST_EVALUATIONS = 2000
_PINNED = 1e100  # a precision that holds a coefficient at 0


@dataclass(frozen=True)
class SparseLasso(Smoother):
    """The problem's priors hold the whole penalty as a ridge, of which this makes some a lasso."""

    l1_ratio: float

    def fit(
        self, problem: SmoothProblem, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        with threads(data.stats) as in_threads:
            objective = problem.on_sample(data.stats, in_threads)
            start, strengths = problem.start(objective, data.stats)
            stage, tol, most, report = "memory", self.tol, _MOST_EVALUATIONS, None
            if not data.stats.is_whole:
                objective, stage = in_passes(objective, problem, data), "pass"
                tol, most = TOL_IN_PASSES * tol, self.max_passes - data.n_passes - 1
                report = partial(data.rows.job.listener.stepped, names.members)
            priors = objective.priors
            # That ridge is strength * unit^2, and the lasso's weight is strength * unit.
            units = np.sqrt(problem.datafit.design.smooths[0].prior().penalties[0])
            lasso, ridge = self.l1_ratio * priors.ridge, (1 - self.l1_ratio) * priors.ridge
            lasso[:, : len(units)] /= units
            points = partial(_points, objective, ridge, start.copy())
            task = Problem(points, priors.free, lasso, partial(_is_feasible, objective, start))
            found = descend(task, start, tol=tol, max_evaluations=most, report=report)
            # Leaving a row out moves only the coefficients that are not 0.
            precision = np.where((found.params == 0) & (lasso > 0), _PINNED, ridge)
            objective = replace(objective, priors=replace(priors, ridge=precision))
            exact = objective(found.params, diagonal=True).diagonal
            information = objective.information(found.params, precision, exact)
            solution = SmoothSolution(
                found.params, strengths, information, [], exact, found.decrement, found.steps
            )
            members = smooth_members(objective, solution, data, None)
        late = notes.convergence_note(names, found.decrement, tol, stage == "pass")
        history = history_of(names, stage, found.steps)
        return replace(members, history=history, notes=late, converged=not late)


def _points(
    objective: SmoothObjective,
    ridge: np.ndarray,
    latest: np.ndarray,
    members: np.ndarray,
    params: np.ndarray,
) -> list[Point]:
    """All members share an evaluation, so those that are done stay at their `latest` parameters."""
    latest[members] = params
    slope = objective(latest, diagonal=True)
    assert slope.diagonal is not None
    on_cuts = curvature(objective.datafit, latest, objective.held[0]).thresholds.diagonal(0, 1, 2)
    diagonal = objective.per_weight * np.hstack([slope.diagonal, on_cuts]) + ridge
    value = slope.value + (ridge * latest**2).sum(axis=1) / 2
    return [Point(value[m], slope.gradient[m] + ridge[m] * latest[m], diagonal[m]) for m in members]


def _is_feasible(
    objective: SmoothObjective, start: np.ndarray, member: int, params: np.ndarray
) -> bool:
    n_cuts = objective.datafit.loss.relabelling.width
    return bool(objective.is_feasible(np.tile(params[-n_cuts:], (len(start), 1)))[member])
