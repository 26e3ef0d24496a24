"""Fit members by the quasi-Newton solver: wide ones with no square matrix, and any with a lasso."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order
from elor_dask.design.correlation import Correlation
from elor_dask.design.datafit import DataFit
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.objective import Objective
from elor_dask.design.thin_sums import ThinSums, thin_batches, thin_sums
from elor_dask.fitting import notes
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members, history_of, sums_of_one_pass
from elor_dask.fitting.notes import Names
from elor_dask.solvers.preconditioning import ThinHessian, ThinPoints, exact_points, problem_of
from elor_dask.solvers.quasi_newton import Optimum, descend
from elor_dask.solvers.stretching import stretched

_IN_MEMORY_TOL = 1e-3  # steps are cheap there, so a fit goes at least this far
_MAX_EVALUATIONS = 2000
_SAMPLE_TOL = 0.1


def unit_columns(objective: Objective, stats: DataStats) -> tuple[np.ndarray, float]:
    """The arguments of `Correlation.of`, from the sample."""
    sample, datafit = stats.weighted_sample(), objective.datafit
    weights = datafit.weighting(sample).weights
    shares = (weights / weights.sum()).astype(np.float32)
    features = datafit.design.features
    columns = features.centred(sample.X, sample.X.dtype if sample.X.dtype == np.float32 else float)
    columns /= features.scale.astype(columns.dtype)  # so that any units fit in float32
    columns = columns.astype(np.float32, copy=False)
    varied = columns.min(axis=0) < columns.max(axis=0)
    columns -= shares @ columns
    columns *= np.sqrt(shares)[:, None]
    lengths = np.sqrt(np.einsum("ij,ij->j", columns, columns))
    columns *= np.divide(1, lengths, out=0 * lengths, where=varied & (lengths > 0))
    return columns, 1 / float(shares @ shares)


@dataclass(frozen=True)
class ExactCurvature:
    """Each evaluation sums the Hessians, which is quickest for few columns."""

    def in_memory(self, objective: Objective, rows: Labelled) -> Callable[..., Any]:
        return partial(exact_points, objective.in_memory(rows))

    def in_passes(self, objective: Objective, data: TrainingData) -> Callable[..., Any]:
        return partial(exact_points, objective.in_passes(partial(sums_of_one_pass, data)))

    def head_start(self, objective: Objective, data: TrainingData, start: np.ndarray) -> np.ndarray:
        return fit_rows(objective, self, data.stats.weighted_sample(), start, _SAMPLE_TOL).params


@dataclass(frozen=True)
class ThinCurvature:
    """No evaluation sums more than a few vectors. `steps` are as in `ThinPoints`."""

    correlation: Correlation
    steps: np.ndarray

    @classmethod
    def of(cls, stats: DataStats, columns: np.ndarray, n_rows: float) -> Self:
        moments = stats.moments
        return cls(Correlation.of(columns, n_rows), moments.range * moments.two_valued)

    def in_memory(self, objective: Objective, rows: Labelled) -> ThinPoints:
        datafit = replace(objective.datafit, compile=False)
        held = [
            batch._replace(squares=DesignMatrix(np.square(batch.matrix.columns)))
            for batch in thin_batches(datafit, rows)
        ]
        sums = partial(thin_sums, datafit.loss, each=held)
        return ThinPoints(objective, sums, self.correlation, self.steps)

    def in_passes(self, objective: Objective, data: TrainingData) -> ThinPoints:
        def sums(*point: Any) -> ThinSums:
            return data.one_pass(partial(_block_sums, objective.datafit, point), few_tasks=True)

        return ThinPoints(objective, sums, self.correlation, self.steps)

    def head_start(self, objective: Objective, data: TrainingData, start: np.ndarray) -> np.ndarray:
        """The sample has too few rows for each column to give a direction, so that takes a pass."""
        problem = problem_of(objective, self.in_passes(objective, data))
        step = descend(problem, start, tol=np.inf, max_evaluations=1).params - start
        return stretched(objective, data.stats.weighted_sample(), start, step)


Curvature = ExactCurvature | ThinCurvature


def _block_sums(datafit: DataFit, point: tuple[Any, Any, bool], rows: Labelled) -> ThinSums:
    return thin_sums(datafit.loss, *point, thin_batches(datafit, rows))


@dataclass(frozen=True, kw_only=True)
class DescendedMembers(Members):
    """Their `summary` is a list of `ThinHessian`, or None after exact Hessians."""

    curvature: Curvature


@dataclass(frozen=True, kw_only=True)
class MembersBeyondSample(DescendedMembers):
    """Wide members, whose sample is too small for a refit to resemble them."""

    def left_out_scores(self, rows: Labelled, weights: np.ndarray) -> np.ndarray:  # type: ignore[override]
        """(members, rows): about the scores that training rows would get had each been left out.

        That is score + h g, for the row's gradient g and its leverage h among the other rows.
        `weights` says how much weight goes with each row.
        """
        datafit, p = self.objective.datafit, len(self.objective.fitted)
        matrix, targets = datafit.design.matrix(rows.X), datafit.weighting(rows)
        scores, own = matrix.scores(self.params[:, :p]), replace(rows, weights=weights)
        found = datafit.loss.derivatives(
            scores, self.params[:, p:], datafit.weighting(own), Order.HESSIAN
        )
        squares, bends = np.square(matrix.columns), found.curvatures[0].scores.clip(0)
        stands_for = targets.weights / datafit.weighting(own).weights
        for member, hessian in enumerate(self.summary):
            moves = self.objective.fitted & (self.params[member, :p] != 0)
            leverages = _leverages(hessian, squares * moves, bends[member], stands_for)
            scores[member] += leverages * found.on_scores[member]
        return scores


def _leverages(
    hessian: ThinHessian, squares: np.ndarray, bends: np.ndarray, stands_for: np.ndarray
) -> np.ndarray:
    """z' H^-1 z for rows z that H does not hold, by H's diagonal.

    Where columns are many, the inverse is larger than the diagonal says. Random matrix theory
    corrects that: each row's curvature w counts as w / (1 + w h), which is solved by iteration.
    """
    share, total = 1.0, max(stands_for @ bends, 1e-300)
    for _ in range(20):
        leverages = squares @ (
            1 / np.maximum(share * hessian.bend.diagonal + hessian.ridge, 1e-300)
        )
        share = stands_for @ (bends / (1 + bends * leverages)) / total
    return leverages


def fit_rows(
    objective: Objective, curvature: Curvature, rows: Labelled, start: np.ndarray, tol: float
) -> Optimum:
    problem = problem_of(objective, curvature.in_memory(objective, rows))
    return descend(problem, start, tol=tol, max_evaluations=_MAX_EVALUATIONS)


def fit_by_descent(
    objective: Objective,
    curvature: Curvature,
    data: TrainingData,
    names: Names,
    tol: float,
    max_passes: int,
    start: np.ndarray | None = None,
) -> DescendedMembers:
    """Bring each member within `tol` standard errors of its optimum on all the rows."""
    stats = data.stats
    if start is None or start.shape != objective.free.shape:
        start = replace(objective, rows=stats.weighted_sample()).start()
        if not stats.is_whole and data.n_passes + 1 < max_passes:
            start = curvature.head_start(objective, data, start)
    if stats.is_whole:
        evaluate, stage = curvature.in_memory(objective, stats.sample), "memory"
        aim, most, report = min(tol, _IN_MEMORY_TOL), _MAX_EVALUATIONS, None
    else:
        evaluate, stage = curvature.in_passes(objective, data), "pass"
        aim, most = tol, max_passes - data.n_passes
        report = partial(data.rows.job.listener.stepped, names.members)
    problem = problem_of(objective, evaluate)
    found = descend(problem, start, tol=aim, max_evaluations=most, report=report)
    out_of_passes = not stats.is_whole and data.n_passes >= max_passes
    late = notes.convergence_note(names, found.decrement, tol, out_of_passes)
    loglik = None
    if found.points:  # so near the optimum, the whole objective is as at its last evaluation
        coef, penalty = found.params[0, : len(objective.fitted)], objective.penalty
        value = next(step.value[0] for step in found.steps[::-1] if not np.isnan(step.value[0]))
        loglik = float(penalty.ridge[0] @ coef**2 / 2 + penalty.lasso[0] @ np.abs(coef) - value)
    return DescendedMembers(
        objective,
        found.params,
        list(evaluate.hessians.values()) if isinstance(evaluate, ThinPoints) else None,
        history=history_of(names, stage, found.steps),
        notes=late,
        converged=not late,
        curvature=curvature,
        loglik=loglik,
    )
