"""Update members that have smooth terms, and choose their strengths again as the rows grow."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.design.datafit import Weighting
from elor_dask.design.priors import Priors
from elor_dask.design.smooth_objective import Past
from elor_dask.fitting import notes
from elor_dask.fitting.members import history_of
from elor_dask.fitting.mixed import approximation_note
from elor_dask.fitting.notes import Names
from elor_dask.fitting.smooth import (
    IN_MEMORY,
    ROWS_PER_GAIN,
    TOL_IN_PASSES,
    SmoothProblem,
    in_passes,
    threads,
)
from elor_dask.fitting.smooth_members import SmoothMembers, smooth_members
from elor_dask.fitting.updating.batch import NewRows
from elor_dask.fitting.updating.notes import late_note
from elor_dask.fitting.updating.redundancy import set_aside, still_redundant
from elor_dask.model.model import Model
from elor_dask.model.past import PastLoss
from elor_dask.model.record import Note
from elor_dask.solvers.smoothing import minimise_and_smooth

_GROWTH = 1.1  # of the rows since the strengths were chosen, before they are chosen again
_UPDATES_IN_PASSES = 8


def is_due(past: PastLoss, n_rows: int) -> bool:
    """Whether the strengths are chosen again. Until then, a few rows change only a little."""
    return n_rows >= _GROWTH * past.chosen_on


def update_smooth(
    problem: SmoothProblem,
    past: PastLoss,
    new: NewRows,
    earlier: Model,
    names: Names,
    cov_type: str | None,
) -> SmoothMembers:
    data, datafit, settings = new.data, problem.datafit, earlier.settings
    fitted, found = _fitted_columns(problem, past, new, earlier, names)
    priors = Priors.of(datafit.design, past.penalty, fitted, datafit.loss.relabelling.used)
    unit = _per_weight(datafit.weighting, new, earlier)
    summary = Past(past.center, unit * past.gradient, past.hessian.scaled(unit))
    separated = earlier.record.marked("separated", *names)
    stopping, report = replace(IN_MEMORY, tol=min(settings.tol, IN_MEMORY.tol)), None
    with threads(data.stats) as in_threads, ExitStack() as keeping:
        objective = problem.on_sample(data.stats, in_threads)
        if not data.stats.is_whole:
            if not all(priors.are_narrow):  # it will take many passes
                keeping.enter_context(data.keeping_rows())
            objective = in_passes(objective, problem, data)
            report = partial(data.rows.job.listener.stepped, names.members)
            stopping = replace(
                stopping,
                tol=TOL_IN_PASSES * settings.tol,
                gain=max(1, new.stats.n_rows / ROWS_PER_GAIN),
                max_updates=_UPDATES_IN_PASSES,
                max_evaluations=max(1, settings.max_passes - data.n_passes),
            )
        if not is_due(past, new.stats.n_rows):
            stopping = replace(stopping, max_updates=0)
        objective = replace(objective, priors=priors, past=summary, per_weight=unit, per_row=unit)
        assert past.strengths is not None
        solution = minimise_and_smooth(objective, past.center, past.strengths, stopping, report)
        meat = past.meat.scaled(unit**2) if past.meat and cov_type else None
        members = smooth_members(objective, solution, data, cov_type, separated, meat)
    tol, out_of_passes = max(settings.tol, stopping.tol), data.n_passes >= settings.max_passes
    late = late_note(names, solution.distance, tol, out_of_passes)
    found += approximation_note(objective, "the model has been updated")
    found += notes.rescaled_weights_note(new.stats, datafit.weighting.sampling)
    found += notes.no_errors_note(members.errors, priors.free, priors.n_dense)
    if priors.n_dense and members.errors is not None:
        found += notes.penalised_note(names, members.moved_by_ridge() & ~separated, not settings.C)
    history = history_of(names, "memory" if data.stats.is_whole else "pass", solution.steps)
    return replace(members, history=history, notes=found + late, converged=not late)


def _fitted_columns(
    problem: SmoothProblem, past: PastLoss, new: NewRows, earlier: Model, names: Names
) -> tuple[np.ndarray, list[Note]]:
    """The parametric coefficients to fit now, and notes on those that are still redundant."""
    if problem.dense is None:
        return past.fitted, []
    aside = set_aside(problem.dense, past.fitted)
    suspects = aside | earlier.record.marked("redundant", *names).any(axis=0)
    redundant = still_redundant(problem.dense, past, new.data, suspects)
    found = notes.redundancy_note(names, redundant & aside, dropped=True)
    found += notes.redundancy_note(names, redundant & ~aside, dropped=False)
    return past.fitted | (aside & ~redundant), found


def _per_weight(weighting: Weighting, new: NewRows, earlier: Model) -> float:
    """As `smooth.per_weight`, but from the sums of all the rows, since their sample is gone."""
    stats, factors = new.stats, weighting.factors
    fractional = earlier.record.of_kind("fractional counts") or (stats.sample.weights % 1).any()
    variances = stats.squares if weighting.sampling or fractional else stats.totals
    return float(stats.totals @ factors / (variances @ np.square(factors)))
