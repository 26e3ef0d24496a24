"""From a model and new rows to the next model: read the rows, update the members, and fuse them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.information import Information
from elor_dask.design.design import Design
from elor_dask.design.growth import Growth
from elor_dask.design.objective import Objective
from elor_dask.design.parametric import Parametric
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.assembly import assemble, names_of
from elor_dask.fitting.discriminant import scatter_of
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.fusion import paper_fusion
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import no_direction_note
from elor_dask.fitting.parametric import ColumnData, as_linear, with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.updating.batch import NewRows
from elor_dask.fitting.updating.curvature import importance_after
from elor_dask.fitting.updating.dense import update_dense
from elor_dask.fitting.updating.fusion import single_share, with_learned_fusion
from elor_dask.fitting.updating.groups import with_new_groups
from elor_dask.fitting.updating.limits import check_optimum, check_room
from elor_dask.fitting.updating.notes import carried, checked_for_sorting, errors_after
from elor_dask.fitting.updating.past import past_loss, stacked
from elor_dask.fitting.updating.smooth import is_due, update_smooth
from elor_dask.fitting.updating.step import long_step_note
from elor_dask.model.model import Model, SingleModel
from elor_dask.model.past import PastLoss, PastRows
from elor_dask.model.record import FALLBACK
from elor_dask.solvers.discriminant import Scatter


def update_model(
    earlier: Model, past: PastRows, data: TrainingData, growth: Growth, verb: str
) -> tuple[Model, PastRows]:
    """`data` has the new rows after their first pass. No argument is changed."""
    settings, parts = earlier.settings, Parts.of(earlier.settings)
    new = NewRows.after(earlier, past, data, past.features)
    check_optimum(earlier, past)
    _refuse_new_level(earlier, past, new)
    cov_type, withheld = errors_after(earlier, data.rows, verb)
    if past.members and not earlier.design.smooths:
        check_room(parts, len(past.members.fitted), len(earlier.levels), cov_type, verb)
    with one_blas_thread():
        columns = new
        if past.columns:
            in_columns = ColumnData.of(data, earlier.design, settings.seed)
            columns = NewRows.after(earlier, past, in_columns, past.columns)
        design, past = with_new_groups(_rescaled(earlier, new, columns), past, data, growth)
        update = partial(_updated, design, past, new, columns, cov_type)
        after = replace(past, totals=new.stats.totals, squares=new.stats.squares)
        after = replace(
            after, features=new.stats.moments, columns=past.columns and columns.stats.moments
        )
        if past.members:
            model, members, loss = update(earlier, parts, past.members)
            after = replace(after, members=loss)
        else:
            model, members = _discriminant(earlier, parts, design, past, new)
            after = replace(after, scatter=stacked(members.summary))
        if earlier.fusion and settings.fusion != "learned":
            model = replace(
                model, fusion=paper_fusion(settings, model.level_weights[model.present])
            )
        elif earlier.fusion:
            model = replace(model, fusion=earlier.fusion)
            if past.scores is not None:
                model, scores = with_learned_fusion(model, members, past, new)
                after = replace(after, scores=scores)
        if earlier.mixed_with and past.single:
            single, member, loss = update(earlier.mixed_with.model, parts.as_single(), past.single)
            share, contrast = single_share(earlier, replace(members, single=member), past, new)
            model = replace(model, mixed_with=SingleModel(single, share))
            after = replace(after, single=loss, contrast=contrast)
    window, sorting = checked_for_sorting(new.stats.counts, past.window + data.stats.counts)
    model = replace(model, record=model.record.with_notes(sorting))
    notes = withheld + carried(earlier, model)
    if model.fusion is earlier.fusion and not model.mixed_with:
        notes += [replace(note, warns=False) for note in earlier.record.of_kind(FALLBACK)]
    converged = model.record.converged and earlier.record.converged
    record = replace(model.record.with_notes(notes), n_passes=data.n_passes, converged=converged)
    return replace(model, record=record), replace(after, window=window)


def _refuse_new_level(earlier: Model, past: PastRows, new: NewRows) -> None:
    """Only the discriminant's sums cover the whole scale, and no learned fusion does."""
    is_learned = earlier.fusion and earlier.fusion.rule == "learned"
    if len(levels := earlier.levels[new.stats.present & ~earlier.present]) and (
        past.members or is_learned
    ):
        raise ElorError(
            f"This batch has the level {listing(levels.tolist())}, which the rows given to fit "
            "lacked. Fit again on all the rows."
        )


def _rescaled(earlier: Model, new: NewRows, columns: NewRows) -> Design:
    """With the spread and the range of all the rows. Means stay, as do a kernel's units."""
    design, moments = earlier.design, new.stats.moments
    if design.kernel:
        return design
    features = replace(design.features, scale=new.stats.features.scale)
    terms: list[Any] = list(design.terms)
    if design.is_linear:
        terms[0] = replace(terms[0], unit=features.unit(earlier.settings.standardize))
    bounds = np.where(np.isfinite(moments.bounds), moments.bounds, 0)
    for index, (term, span) in enumerate(zip(design.terms, design.spans, strict=True)):
        if isinstance(term, Parametric):
            scale = term.scale if columns is new else columns.stats.features.scale[span]
            terms[index] = replace(term, bounds=bounds[:, term.inputs], scale=scale)
    return Design(features, tuple(terms))


def _updated(
    design: Design,
    rows: PastRows,
    new: NewRows,
    columns: NewRows,
    cov_type: str | None,
    earlier: Model,
    parts: Parts,
    past: PastLoss,
) -> tuple[Model, Members, PastLoss]:
    """The ensemble's members or the single model: without a fusion, and with their next past."""
    settings, n_rows = parts.settings, new.stats.n_rows
    if not isinstance(past.hessian, Information):
        past = replace(past, hessian=past.hessian.whole())
    problem = parts.objective(new.stats, earlier.levels, design, rows.factors)
    problem = problem.with_datafit(compile=new.data.rows.worth_compiling)
    names = with_offsets(names_of(settings, design, new.with_earlier), design.dense)
    members: Members
    if design.smooths:
        members = update_smooth(problem, past, new, earlier, names, cov_type)
        n_rows = n_rows if is_due(past, n_rows) else int(past.chosen_on)
    else:
        if columns is not new:
            problem = as_linear(problem, columns.stats, settings.standardize)
        if rows.basis is not None:
            problem = _in_basis(problem, rows.basis)
        members = update_dense(problem, past, columns, earlier, names, cov_type)
        members = replace(
            members, objective=members.objective.with_datafit(design=design, impute=True)
        )
    model, after = (
        assemble(settings, members, new.with_earlier, cov_type),
        past_loss(members, n_rows),
    )
    far = long_step_note(earlier, rows, past, after.center, new.data.stats.moments)
    model = replace(model, record=model.record.with_notes(far))
    if not (model.term_fits and earlier.term_fits):
        return replace(model, term_fits=None), members, after
    importance, trained = earlier.term_fits.importance.copy(), model.trained_members
    importance[trained] = importance_after(importance[trained], members, past, after)
    return replace(model, term_fits=model.term_fits._replace(importance=importance)), members, after


def _in_basis(objective: Objective, basis: np.ndarray) -> Objective:
    """A kernel's, in the whitening of its first fit, whose rank may differ by rounding."""
    ones = np.ones(basis.shape[1])
    penalty = replace(objective.penalty, form=ones, least=0.0)
    return replace(objective, basis=basis, penalty=penalty, extent=ones, fixed=ones * np.nan)


def _discriminant(
    earlier: Model, parts: Parts, design: Design, past: PastRows, new: NewRows
) -> tuple[Model, Members]:
    """Its sums simply add up, so its update is exact."""
    assert past.scatter is not None
    objective = parts.objective(new.stats, earlier.levels, design, past.factors)
    scatter = Scatter(past.totals * past.factors, *np.vsplit(past.scatter, [len(past.totals)]))
    scatter += new.data.summed(partial(scatter_of, objective.datafit))
    params = parts.solver.solve(objective, scatter)
    flat = ~params[:, : design.width].any(axis=1)
    notes = no_direction_note(names_of(parts.settings, design, new.with_earlier), flat)
    members = Members(objective, params, scatter, notes=notes)
    return assemble(parts.settings, members, new.with_earlier, None), members
