"""Fit threshold models exactly, in few passes: survey, fit the sample, polish on all rows."""

from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import SamplePlan
from elor_dask.core.sums import Need
from elor_dask.execution.progress import current_listener
from elor_dask.execution.rows import Rows
from elor_dask.models import diagnostics
from elor_dask.models.assembly import active_names, assemble, history_of
from elor_dask.models.covariance import cluster_meat, covariance
from elor_dask.models.diagnostics import Note
from elor_dask.models.ensemble import fuse_members
from elor_dask.models.model import FitRecord, Model
from elor_dask.models.posing import checked_columns, is_held_whole
from elor_dask.models.problem import MACHINE_TOL, SMOOTHINGS, Problem
from elor_dask.models.survey import Survey
from elor_dask.solvers.newton import Solution, minimise

_ROUGH_SHARE = 0.1
_SAMPLE_C = 1e4
_RUNAWAY = 1e3  # a standard error, times the column's extent, that only separation explains


def fit_exactly(
    problem: Problem, survey: Survey, plan: SamplePlan, rows: Rows, cov_type: str | None
) -> tuple[Model, Problem, Solution]:
    settings, levels, passes = problem.settings, problem.levels, count(2)
    problem, notes = checked_columns(problem.for_rows(rows.n_rows), survey, rows, passes)
    final = {None: Need.GRADIENT, "sandwich": Need.MEAT}.get(cov_type, Need.HESSIAN)
    if is_held_whole(problem, survey):
        problem = replace(problem, smoothing=SMOOTHINGS[-1])
        solution = problem.solve(survey.sample, min(settings.tol, MACHINE_TOL), final=final)
        history = history_of(problem, "memory", solution.steps)
    else:
        start = fit_sample(problem, survey, plan)
        spent = next(passes)
        passes = count(spent)
        solution = minimise(
            problem.over(rows, passes),
            start.params,
            tol=settings.tol,
            max_evaluations=settings.max_passes - spent + 1,
            final=final,
            hessian=start.hessian,
            report=partial(current_listener().stepped, active_names(problem)),
        )
        history = history_of(problem, "sample", start.steps)
        history += history_of(problem, "pass", solution.steps)
    separated, warning = separation(problem, survey, solution.params, solution.hessian)
    errors = None
    if cov_type is not None:
        meat = solution.meat
        if cov_type == "cluster":
            meat = cluster_meat(problem, solution.params, rows, survey, passes)
            notes += diagnostics.few_clusters_note(survey.n_groups)
        errors = covariance(solution.hessian, meat, problem.free, separated)
        errors[~solution.exact] = np.nan
    n_passes = next(passes) - 1
    late = diagnostics.convergence_note(
        active_names(problem), solution.decrement, settings.tol, n_passes >= settings.max_passes
    )
    notes += diagnostics.empty_level_note(levels, survey.present)
    notes += warning + late
    record = FitRecord(n_passes, not late, cov_type, history, notes, dict(survey.left_out))
    fusion = fuse_members(problem, survey, solution.params, solution.hessian)
    model = assemble(problem, survey, solution.params, errors, fusion, record)
    return model, problem, solution


def fit_sample(problem: Problem, survey: Survey, plan: SamplePlan) -> Solution:
    """The sample's optimum and Hessian, reached from those of a smaller sample."""
    if problem.is_wide:
        # With so few rows for each column, its optimum overfits. Stop within the sampling error.
        sample = survey.sample.standing_for(survey.totals, plan)
        error = (problem.features.width * survey.n_rows / len(sample)) ** 0.5
        return _bounded(problem).solve(sample, tol=error)
    if problem.basis is not None:  # dummies mean nothing to a kernel, and its columns are many
        rate = min(plan.rate, 0.9 * problem.capacity / survey.n_rows)
        plan = replace(plan, rate=rate, per_level=plan.per_level // 10 + 32, per_cell=0)
    rough_plan = replace(plan, rate=plan.rate * _ROUGH_SHARE)
    small = survey.sample.standing_for(survey.totals, rough_plan)
    if problem.basis is None:
        gram = diagnostics.gram(problem.features, small.X, impute=True)
        if (redundant_columns(gram)[1:] & problem.kept).any():
            problem = _bounded(problem)
    rough = problem.solve(small, tol=0.01 if problem.basis is None else 10.0)
    objective = problem.in_memory(survey.sample.standing_for(survey.totals, plan))
    tol = 0.1 if problem.basis is None else 10.0
    return minimise(objective, rough.params, tol=tol, max_evaluations=50, hessian=rough.hessian)


def _bounded(problem: Problem) -> Problem:
    """With some penalty, since a direction that the sample happens to lack must not run wild."""
    C = min(problem.settings.C or 1, _SAMPLE_C)
    return replace(problem, settings=replace(problem.settings, C=C))


def _variances(problem: Problem, hessian: np.ndarray) -> np.ndarray:
    classical = covariance(hessian, None, problem.free)
    return np.diagonal(classical, axis1=1, axis2=2)[:, : problem.features.width]


def separation(
    problem: Problem, survey: Survey, params: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, list[Note]]:
    """Which (member, column) pairs are separated, and the note that says so."""
    grouping, p = problem.loss.grouping, problem.features.width
    runaway = np.zeros((grouping.n_members, p), bool)
    if not problem.settings.is_likelihood:
        return runaway, []
    if problem.settings.C == np.inf:
        variance = _variances(problem, hessian)
        runaway = (variance * problem.extent**2 > _RUNAWAY**2) & (variance > params[:, :p] ** 2)
    if runaway.any():  # nearly equal columns have large errors too, but even with no signal at all
        sample = survey.sample
        null = problem.in_memory(sample)(
            np.arange(len(hessian)), problem.start(sample), Need.HESSIAN
        )
        assert null.hessian is not None
        runaway &= variance > _RUNAWAY * _variances(problem, null.hessian)
    found, names = diagnostics.separated(survey, grouping, runaway), problem.layout.feature_names
    return found, diagnostics.separation_note(found, names, active_names(problem))
