"""Fit threshold models exactly, in few passes: survey, fit the sample, polish on all rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import SamplePlan
from elor_dask.core.sums import Order
from elor_dask.execution.rows import Rows
from elor_dask.fitting import diagnostics
from elor_dask.fitting.assembly import active_names, assemble, history_of
from elor_dask.fitting.covariance import cluster_meat, covariance
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.posing import checked_columns, is_held_whole
from elor_dask.fitting.problem import MACHINE_TOL, SMOOTHINGS, Problem
from elor_dask.fitting.separation import separated_alone, separated_together, separation_note
from elor_dask.fitting.shrinkage import (
    Shrinkage,
    few_rows_note,
    has_few_rows,
    penalised_note,
)
from elor_dask.model.model import Model
from elor_dask.model.record import FitRecord, Note
from elor_dask.solvers.newton import Solution, Step, minimise

_ROUGH_SHARE = 0.1
_MOST = 0.8  # of the effective rows, for a sample to stand in for them all
_SUSPECT_STRENGTH = 0.01  # bounds a separated coefficient, and barely moves any other
_LEAST_STRENGTH = 1e-4  # of the ridge on a sample, which may happen to lack some direction


@dataclass(frozen=True)
class Members:
    """The members at their optimum. `problem` has the penalty that they were fitted with."""

    problem: Problem
    stages: dict[str, Solution]
    has_few_rows: np.ndarray
    separated: np.ndarray
    shrinkage: Shrinkage | None

    @property
    def solution(self) -> Solution:
        return list(self.stages.values())[-1]


@dataclass(frozen=True)
class Fit:
    """Members without a fusion, with the solver's view of them."""

    model: Model
    problem: Problem
    solution: Solution


def fit_exactly(
    problem: Problem, survey: Survey, plan: SamplePlan, rows: Rows, cov_type: str | None
) -> Fit:
    passes = count(2)
    problem, notes = checked_columns(problem.for_rows(rows.n_rows), survey, rows, passes)
    return _fit(problem, survey, plan, rows, cov_type, next(passes) - 1, notes)


def fit_single(members: Problem, survey: Survey, cov_type: str | None) -> Fit | None:
    """One model of all the levels, fitted to the sample. None if the rows tell much more."""
    sample, plan = survey.sample, survey.plan
    if not survey.is_whole:
        sample = sample.standing_for(survey.totals, plan)
        weights = sample.weights * members.factors[sample.ranks]
        if weights.sum() ** 2 / (weights @ weights) < _MOST * survey.effective_rows(
            members.factors
        ):
            return None
    counts = np.bincount(sample.ranks, minlength=len(survey.counts))
    settings = replace(members.settings, single=True)
    problem = replace(members.in_double(), settings=settings, strength=None)
    rows = Rows([], [], len(sample), sample.X.dtype, members.layout)  # none are left to read
    return _fit(problem, replace(survey, sample=sample, counts=counts), plan, rows, cov_type, 1, [])


def _fit(
    problem: Problem,
    survey: Survey,
    plan: SamplePlan,
    rows: Rows,
    cov_type: str | None,
    passes_spent: int,
    notes: list[Note],
) -> Fit:
    settings, levels, passes = problem.settings, problem.levels, count(passes_spent + 1)
    final = {None: Order.GRADIENT, "sandwich": Order.MEAT}.get(cov_type, Order.HESSIAN)
    report = partial(rows.job.listener.stepped, active_names(problem))
    members = solve_members(problem, survey, plan, rows, passes, final, passes_spent, report)
    problem, solution, separated = members.problem, members.solution, members.separated
    notes += few_rows_note(problem, members.has_few_rows)
    stages = members.stages.items()
    history = [
        entry for stage, found in stages for entry in history_of(problem, stage, found.steps)
    ]
    errors = None
    if cov_type is not None:
        meat = solution.meat
        if cov_type == "cluster":
            meat = cluster_meat(problem, solution.params, rows, survey, passes)
            notes += diagnostics.few_clusters_note(survey.n_groups)
        errors = covariance(solution.hessian, meat, problem.free, separated)
        errors[~solution.exact] = np.nan
        assert members.shrinkage is not None
        notes += penalised_note(problem, members.shrinkage, errors, separated)
        notes += diagnostics.fractional_counts_note(settings, survey, cov_type)
    n_passes = next(passes) - 1
    late = diagnostics.convergence_note(
        active_names(problem), solution.decrement, settings.tol, n_passes >= settings.max_passes
    )
    notes += diagnostics.empty_level_note(levels, survey.present)
    notes += separation_note(separated, problem.layout.feature_names, active_names(problem)) + late
    record = FitRecord(n_passes, not late, cov_type, history, notes, dict(survey.left_out))
    return Fit(assemble(problem, survey, solution.params, errors, None, record), problem, solution)


def solve_members(
    problem: Problem,
    survey: Survey,
    plan: SamplePlan,
    rows: Rows,
    passes: Iterator[int],
    final: Order,
    passes_spent: int = 1,
    report: Callable[[Step], None] | None = None,
) -> Members:
    """Fit the sample, and unless it holds every row, polish in passes."""
    settings, whole = problem.settings, is_held_whole(problem, survey)
    problem = replace(problem, smoothing=SMOOTHINGS[-1]) if whole else problem

    def first_fit(problem: Problem) -> Solution:
        if whole:
            return problem.solve(survey.sample, min(settings.tol, MACHINE_TOL), final=final)
        return fit_sample(problem, survey, plan)

    alone = together = np.zeros((len(problem.free), problem.features.width), bool)
    few = np.zeros(len(alone), bool)
    # A wide sample has so few rows for each column that it is separated where the data are not.
    sample_tells = whole or not problem.is_wide
    if settings.is_likelihood:
        alone = separated_alone(problem, survey)
        if not sample_tells and settings.C in (None, np.inf):
            together = together | survey.moments.two_valued
    if settings.has_default_penalty:
        few = has_few_rows(problem, survey)
        problem = replace(problem, strength=1.0 * (few[:, None] | alone))
        problem = problem.at_least(together * _SUSPECT_STRENGTH)
    first, shrinkage = first_fit(problem), None
    if settings.is_likelihood and sample_tells:
        shrinkage = Shrinkage.at(problem, first.params, first.hessian)
        # Where a penalty already bounds a coefficient, separation matters only to its errors.
        matters = ~alone & ((problem.strengths == 0) | (final > Order.GRADIENT))
        suspects = shrinkage.may_be_separated(survey.moments.range) & matters
        if suspects.any() and survey.n_rows > problem.kept.sum():
            sample = survey.sample if whole else survey.sample.standing_for(survey.totals, plan)
            together, loose, freed = separated_together(problem, sample, first.params, alone)
            rest = Shrinkage.at(loose, freed.params, freed.hessian)
            if not whole:  # the sample may have no row of a rare reference category
                together = together | rest.unidentified
            if settings.has_default_penalty and (together & (problem.strengths == 0)).any():
                problem = problem.at_least(together * (1.0 if whole else _SUSPECT_STRENGTH))
                first = first_fit(problem)
            # One Newton step understates a long way, and here the whole way is known.
            way = (freed.params - first.params)[:, : len(problem.kept)]
            shrinkage = Shrinkage.at(problem, first.params, first.hessian)
            shrinkage = replace(shrinkage, shift=way + rest.shift)
    if whole:
        return Members(problem, {"memory": first}, few, alone | together, shrinkage)
    last = minimise(
        problem.over(rows, passes),
        first.params,
        tol=settings.tol,
        max_evaluations=settings.max_passes - passes_spent,
        final=final,
        hessian=first.hessian,
        report=report,
    )
    if settings.is_likelihood:  # all the rows confirm or clear what the sample made suspect
        shrinkage = Shrinkage.at(problem, last.params, last.hessian)
        together = together & shrinkage.may_be_separated(survey.moments.range)
        together &= ~(shrinkage.unidentified & problem.strengths.all())
    return Members(problem, {"sample": first, "pass": last}, few, alone | together, shrinkage)


def fit_sample(problem: Problem, survey: Survey, plan: SamplePlan) -> Solution:
    """The sample's optimum and Hessian, reached from those of a smaller sample."""
    if problem.is_wide:
        # With so few rows for each column, its optimum overfits. Stop within the sampling error.
        sample = survey.sample.standing_for(survey.totals, plan)
        error = (problem.features.width * survey.n_rows / len(sample)) ** 0.5
        return problem.at_least(_LEAST_STRENGTH).solve(sample, tol=error)
    if problem.basis is not None:  # dummies mean nothing to a kernel, and its columns are many
        rate = min(plan.rate, 0.9 * problem.capacity / survey.n_rows)
        plan = replace(plan, rate=rate, per_level=plan.per_level // 10 + 32, per_cell=0)
        plan = replace(plan, by_weight=min(plan.by_weight, problem.capacity // 20))
    rough_plan = replace(plan, rate=plan.rate * _ROUGH_SHARE, by_weight=plan.by_weight // 10)
    small = survey.sample.standing_for(survey.totals, rough_plan)
    if problem.basis is None:
        rough = problem.at_least(1.0).solve(small, tol=0.01)
        gram = diagnostics.gram(problem.features, small.X, impute=True)
        if (redundant_columns(gram)[1:] & problem.kept).any():
            problem = problem.at_least(_LEAST_STRENGTH)
    else:
        rough = problem.solve(small, tol=10.0)
    objective = problem.in_memory(survey.sample.standing_for(survey.totals, plan))
    tol = 0.1 if problem.basis is None else 10.0
    return minimise(objective, rough.params, tol=tol, max_evaluations=50, hessian=rough.hessian)
