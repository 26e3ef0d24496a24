"""Fit discriminant members: the survey, and one pass for the scatter."""

import operator

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.execution.rows import Rows
from elor_dask.fitting.assembly import active_names, assemble
from elor_dask.fitting.diagnostics import empty_level_note
from elor_dask.fitting.ensemble import with_fusion
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.posing import is_held_whole
from elor_dask.fitting.problem import Problem
from elor_dask.model.model import Model
from elor_dask.model.record import FitRecord, Note
from elor_dask.solvers.discriminant import Scatter


def fit_discriminant(problem: Problem, survey: Survey, rows: Rows) -> tuple[Model, Scatter]:
    in_memory = is_held_whole(problem, survey)
    if in_memory:
        scatter = problem.scatter(survey.sample)
    else:
        scatter = rows.reduce("pass 2", problem.scatter, operator.add)
    params = problem.discriminate(scatter)
    notes = empty_level_note(problem.levels, survey.present) + _no_direction_note(problem, params)
    record = FitRecord(2 - in_memory, True, None, [], notes, dict(survey.left_out))
    members = assemble(problem, survey, params, None, None, record)
    return with_fusion(members, problem, survey, params), scatter


def _no_direction_note(problem: Problem, params: np.ndarray) -> list[Note]:
    flat = ~params[:, : len(problem.kept)].any(axis=1)
    members = tuple(np.array(active_names(problem), dtype=object)[flat])
    if not members:
        return []
    whose = "the levels" if problem.settings.single else f"the groups of member {listing(members)}"
    message = (
        f"No direction puts the means of {whose} in order, so their shares are predicted for every "
        "row. Check the order of the levels, or try kernel='rbf'."
    )
    return [Note("no direction", message, members=members)]
