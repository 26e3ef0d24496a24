"""Fit threshold models exactly, in few passes: survey, fit the sample, polish on all rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from elor_dask.core.linalg import redundant_columns, unit_diagonal
from elor_dask.core.losses import Need
from elor_dask.core.sampling import SamplePlan
from elor_dask.execution.rows import Layout, Rows
from elor_dask.models import diagnostics
from elor_dask.models.assembly import active_names, assemble, history_of
from elor_dask.models.covariance import check_clusters, cluster_meat, covariance
from elor_dask.models.diagnostics import Note
from elor_dask.models.ensemble import fuse_members
from elor_dask.models.model import FitRecord, Model
from elor_dask.models.problem import MACHINE_TOL, Problem
from elor_dask.models.settings import Settings
from elor_dask.models.survey import Survey, plan_for, take_survey
from elor_dask.models.training import level_factors
from elor_dask.solvers.newton import Solution, minimise

_FLOAT32_CONDITION = 1e4  # of the columns' correlations; Hessians lose as many digits
_FLOAT32_SCALES = (1e-10, 1e10)
_FLOAT32_WEIGHT = 1e10
_FLOAT32_TOL = 1e-3
_ROUGH_SHARE = 0.1
_RUNAWAY = 1e3  # a standard error, times the column's extent, that only separation explains


class ExactFit(NamedTuple):
    model: Model
    problem: Problem
    survey: Survey
    solution: Solution


def fit_exactly(
    rows: Rows, levels: np.ndarray, settings: Settings, cov_type: str | None
) -> ExactFit:
    plan = plan_for(rows.n_rows, len(levels), rows.n_features)
    survey, passes = take_survey(rows, levels, plan, settings.seed), count(2)
    survey.check_trainable(levels)
    if cov_type == "cluster":
        check_clusters(survey)
    problem, notes = checked_columns(
        pose(settings, rows.layout, levels, survey), survey, rows, passes
    )
    final = {None: Need.GRADIENT, "sandwich": Need.MEAT}.get(cov_type, Need.HESSIAN)
    if survey.is_whole:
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
        )
        history = history_of(problem, "sample", start.steps)
        history += history_of(problem, "pass", solution.steps)
    separated, warning = separation(problem, survey, solution.hessian)
    errors = None
    if cov_type is not None:
        meat = solution.meat
        if cov_type == "cluster":
            meat = cluster_meat(problem, solution.params, rows, survey, passes)
        errors = covariance(solution.hessian, meat, problem.free, separated)
        errors[~solution.exact] = np.nan
    n_passes = next(passes) - 1
    late = diagnostics.convergence_note(
        active_names(problem), solution.decrement, settings.tol, n_passes >= settings.max_passes
    )
    notes += diagnostics.empty_level_note(levels, survey.present)
    notes += warning + late
    record = FitRecord(n_passes, not late, cov_type, history, notes, dict(survey.left_out))
    fusion = fuse_members(problem, survey, solution.params)
    model = assemble(problem, survey, solution.params, errors, fusion, record)
    return ExactFit(model, problem, survey, solution)


def pose(settings: Settings, layout: Layout, levels: np.ndarray, survey: Survey) -> Problem:
    """The problem with every column kept, in double precision."""
    features, moments = survey.features(), survey.moments
    extent = np.maximum(moments.high - features.center, features.center - moments.low).clip(0)
    return Problem(
        settings,
        layout,
        levels,
        survey.present,
        level_factors(settings, levels, survey.totals, survey.n_rows),
        features,
        np.ones(features.width, bool),
        extent,
        np.dtype(np.float64),
    )


def checked_columns(
    problem: Problem, survey: Survey, rows: Rows, passes: Iterator[int]
) -> tuple[Problem, list[Note]]:
    """Set redundant columns aside where nothing else would fix them, and choose the precision."""
    constant, settings = survey.moments.constant, problem.settings
    gram = diagnostics.gram(problem.features, survey.sample.X, rows.layout.nullable is not None)
    redundant = redundant_columns(gram)[1:]
    if (redundant & ~constant).any() and not survey.is_whole:
        # The rows that tell two columns apart may all be outside the sample.
        next(passes)
        gram = diagnostics.gram_of_all(rows, problem.levels, problem.features)
        redundant = redundant_columns(gram)[1:]
    kept = ~(redundant if np.isinf(settings.C) else constant)
    problem = replace(problem, kept=kept)
    if rows.dtype == np.float32 and not survey.is_whole and _suits_float32(problem, survey, gram):
        problem = replace(problem, dtype=rows.dtype)
    if survey.n_rows <= len(kept) and np.isfinite(settings.C):
        redundant = constant  # with so few rows most columns are, and that is the penalty's job
    names = rows.layout.feature_names
    notes = diagnostics.redundancy_note(names, ~kept, dropped=True)
    return problem, notes + diagnostics.redundancy_note(names, redundant & kept, dropped=False)


def _suits_float32(problem: Problem, survey: Survey, gram: np.ndarray) -> bool:
    columns = np.append(True, problem.kept)
    spectrum = np.linalg.eigvalsh(unit_diagonal(gram[np.ix_(columns, columns)])[0])
    sizes = np.append(problem.features.scale, survey.totals @ problem.factors / survey.n_rows)
    return bool(
        spectrum[-1] < _FLOAT32_CONDITION * spectrum[0]
        and _FLOAT32_SCALES[0] < sizes.min() <= sizes.max() < _FLOAT32_SCALES[1]
        and survey.totals @ problem.factors < _FLOAT32_WEIGHT
        and problem.settings.tol >= _FLOAT32_TOL
    )


def fit_sample(problem: Problem, survey: Survey, plan: SamplePlan) -> Solution:
    """The sample's optimum and Hessian, reached from those of a smaller sample."""
    rough_plan = replace(plan, rate=plan.rate * _ROUGH_SHARE)
    rough = problem.solve(survey.sample.standing_for(survey.totals, rough_plan), tol=0.01)
    objective = problem.in_memory(survey.sample.standing_for(survey.totals, plan))
    return minimise(objective, rough.params, tol=0.1, max_evaluations=50, hessian=rough.hessian)


def _variances(problem: Problem, hessian: np.ndarray) -> np.ndarray:
    classical = covariance(hessian, None, problem.free)
    return np.diagonal(classical, axis1=1, axis2=2)[:, : problem.features.width]


def separation(
    problem: Problem, survey: Survey, hessian: np.ndarray
) -> tuple[np.ndarray, list[Note]]:
    """Which (member, column) pairs are separated, and the note that says so."""
    grouping, p = problem.loss.grouping, problem.features.width
    runaway = np.zeros((grouping.n_members, p), bool)
    if np.isinf(problem.settings.C):
        variance = _variances(problem, hessian)
        runaway = variance * problem.extent**2 > _RUNAWAY**2
    if runaway.any():  # nearly equal columns have large errors too, but even with no signal at all
        sample = survey.sample
        null = problem.in_memory(sample)(
            np.arange(len(hessian)), problem.start(sample), Need.HESSIAN
        )
        assert null.hessian is not None
        runaway &= variance > _RUNAWAY * _variances(problem, null.hessian)
    found, names = diagnostics.separated(survey, grouping, runaway), problem.layout.feature_names
    return found, diagnostics.separation_note(found, names, active_names(problem))
