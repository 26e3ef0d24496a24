"""Update members that have no smooth terms, by Newton's method with the past as their prior."""

from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.sums import Order, add_known
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting import notes
from elor_dask.fitting.columns import fits_in_memory
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.members import Members, doubts, final_order, history_of, sums_of_one_pass
from elor_dask.fitting.notes import Names
from elor_dask.fitting.shrinkage import Shrinkage, has_few_rows, has_little_information
from elor_dask.fitting.updating.batch import NewRows
from elor_dask.fitting.updating.notes import late_note
from elor_dask.fitting.updating.redundancy import set_aside, still_redundant
from elor_dask.model.model import Model
from elor_dask.model.past import PastLoss
from elor_dask.model.record import Note
from elor_dask.solvers.newton import MACHINE_TOL, minimise, minimise_exactly

_ALIAS_STRENGTH = 0.01  # bounds a column that the new rows are the first to vary, if they separate
_MOST_IN_MEMORY = 200  # evaluations
_SAMPLE_TOL = 0.1


def update_dense(
    objective: Objective,
    past: PastLoss,
    new: NewRows,
    earlier: Model,
    names: Names,
    cov_type: str | None,
) -> Members:
    data, settings = new.data, earlier.settings
    penalty = replace(objective.penalty, strength=past.penalty)
    objective = replace(objective, penalty=penalty, fitted=past.fitted)
    aside = set_aside(objective, past.fitted)
    freed = aside & ~still_redundant(objective, past, data, aside)
    objective = replace(objective, fitted=past.fitted | freed)
    objective = objective.penalised_at_least(_ALIAS_STRENGTH * freed)
    ridge = objective.quadratic.matrix
    slope = past.gradient + (ridge @ past.center[..., None])[..., 0]
    prior = Quadratic.around(past.center, slope, past.hessian.block + ridge, objective.free)
    both, final = replace(objective, prior=prior), max(final_order(cov_type), Order.HESSIAN)

    if in_memory := fits_in_memory(objective, data.stats):
        on_rows, tol = both.in_memory(data.stats.sample), min(settings.tol, MACHINE_TOL)
        # Not `minimise_exactly`, which leaves a smoothed hinge further than `tol` from its optimum.
        solution = minimise(
            on_rows, past.center, tol=tol, max_evaluations=_MOST_IN_MEMORY, final=final
        )
    else:
        on_sample = both.in_memory(data.stats.weighted_sample())
        solution = minimise_exactly(on_sample, _SAMPLE_TOL, past.center)
        solution = minimise(
            both.in_passes(partial(sums_of_one_pass, data)),
            solution.params,
            tol=settings.tol,
            max_evaluations=max(1, settings.max_passes - data.n_passes),
            final=final,
            hessian=solution.hessian,
            report=partial(data.rows.job.listener.stepped, names.members),
        )
    out_of_passes = data.n_passes >= settings.max_passes
    late = late_note(names, solution.decrement, settings.tol, out_of_passes)
    members = Members(
        objective,
        solution.params,
        Quadratic(solution.params, solution.hessian),
        add_known(past.meat.block if past.meat else None, solution.meat),
        history=history_of(names, "memory" if in_memory else "pass", solution.steps),
        notes=late,
        converged=not late,
    )
    if not objective.has_errors:
        return members
    errors, found = _errors_and_notes(members, new, earlier, names, freed, cov_type)
    if errors is not None:
        errors[~solution.exact] = np.nan
    return replace(members, covariance=errors, notes=found + late)


def _errors_and_notes(
    members: Members,
    new: NewRows,
    earlier: Model,
    names: Names,
    freed: np.ndarray,
    cov_type: str | None,
) -> tuple[np.ndarray | None, list[Note]]:
    """What the earlier notes said of a coefficient is said again only if it still holds."""
    objective, hessian, stats = members.objective, members.summary.matrix, new.stats
    shrinkage = Shrinkage.at(objective, members.params, hessian)

    def had(kind: str) -> np.ndarray:
        return earlier.record.marked(kind, *names)

    # New rows can separate only a column that the earlier rows did not vary.
    separated = (had("separated") | freed) & shrinkage.is_separated(stats)
    few = has_few_rows(objective, stats) | has_little_information(objective, stats, hessian)
    found = notes.redundancy_note(names, set_aside(objective, objective.fitted), True)
    found += notes.redundancy_note(names, had("redundant") & shrinkage.unidentified, False)
    found += notes.few_rows_note(names, had("few rows").all(axis=1) & few)
    found += notes.separation_note(names, separated)
    if not cov_type:
        return None, found
    errors = covariance(hessian, members.meat, objective.free, separated)
    found += doubts(objective, stats, names, hessian, errors, shrinkage, separated, cov_type)
    return errors, found
