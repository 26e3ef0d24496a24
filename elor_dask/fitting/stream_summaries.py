"""How each solver sums up the rows of a stream.

For Newton's method the summary is a quadratic: the rows' optimum and their curvature. Each block is
fitted with that as its prior, and its own quadratic is then added. A quadratic taken far from the
final optimum is a poor summary, so while the sample still holds every row they are refitted exactly
each time their number doubles. They are also refitted when a new level appears.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np

from elor_dask.core import linalg
from elor_dask.core.errors import ElorError
from elor_dask.core.hinge import SMOOTHING_IN_PASSES
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order, add_known
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.execution.cluster import memory_per_task
from elor_dask.execution.rows import Rows
from elor_dask.fitting import notes
from elor_dask.fitting.assembly import names_of
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.descent import DescendedMembers
from elor_dask.fitting.discriminant import Discriminant, scatter_of
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members, Newton, doubts
from elor_dask.fitting.parametric import with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.separation import separated_alone
from elor_dask.fitting.shrinkage import Shrinkage
from elor_dask.fitting.smooth import Smoother
from elor_dask.fitting.smooth_members import SmoothMembers
from elor_dask.fitting.smooth_stream import SmoothStream, pruned
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.visit import Update, newton_update
from elor_dask.fitting.width import square_bytes, too_large
from elor_dask.model.model import Model
from elor_dask.model.record import Note
from elor_dask.solvers.newton import minimise_exactly

_ALIAS_STRENGTH = 0.01
AnyStream = TypeVar("AnyStream", bound=Stream)


class NewtonStream(Stream):
    past: Quadratic

    @property
    def _order(self) -> Order:
        return Order.MEAT if self.cov_type == "sandwich" else Order.HESSIAN

    def absorb(self, rows: Rows) -> "NewtonStream":
        self._check_request(rows)
        return super().absorb(rows)

    def _check_request(self, rows: Rows) -> None:
        """A fit can do without square matrices, and can have a lasso. A stream cannot."""
        parts, settings = self.parts, self.parts.settings
        if settings.l1_ratio:
            raise ElorError(
                "partial_fit cannot fit a model with l1_ratio, since a stream cannot tell which "
                "coefficients are 0. Pass all the rows to fit, which takes data of any length."
            )
        if not settings.has_errors:  # others were checked when their stream began
            return
        width = len(self.objective.fitted) if self.objective else rows.n_features * len(parts.terms)
        relabelling = parts.relabelling(len(self.levels))
        n_matrices = Newton.n_matrices(parts.solver, relabelling.n_members, self.cov_type)
        if (needed := square_bytes(n_matrices, width + relabelling.width)) > memory_per_task():
            raise ElorError(
                f"For partial_fit, {too_large(width, len(self.levels), needed)} Pass all the rows "
                "to fit, which needs far less, or give the workers more memory (--memory-limit)."
            )

    def _learner(self, objective: Objective) -> Callable[[Labelled], Any]:
        return partial(newton_update, objective, self.past, self._order)

    def _updated(self, update: Update | None, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        if new_level:
            self._refuse_new_level()
        if self.stats.present.sum() < 2:
            return self
        if new_level or refit or self.past is None:
            return self._rescaled()._refitted()
        stream = self._with(update) if update else self
        rescaled = stream._rescaled()
        assert rescaled.objective
        return replace(
            rescaled, past=_with_penalty(stream.past, self.objective, rescaled.objective)
        )

    def _refitted(self) -> Self:
        assert self.stats and self.objective
        stats = self.stats
        # A sample that has dropped rows counts for no more than the rows that it holds.
        sample = stats.sample.standing_for(
            stats.totals * len(stats.sample) / stats.n_rows, stats.plan
        )
        found = minimise_exactly(self.objective.in_memory(sample), tol=0.01, final=self._order)
        past = Quadratic(found.params, found.hessian)
        return replace(self, past=past, meat=found.meat, rows_at_refit=stats.n_rows)

    def _with(self, update: Update) -> Self:
        assert self.objective
        hessian = self.past.matrix + update.hessian
        params = self.past.center + _solved(hessian, update.pull, self.objective.free)
        cuts = slice(len(self.objective.fitted), None)
        for member, free in enumerate(self.objective.free):
            if (np.diff(params[member, cuts][free[cuts]]) <= 0).any():
                params[member] = update.optima[:, member].mean(axis=0)
        meat = add_known(self.meat, update.meat)
        return replace(self, past=Quadratic(params, hessian), meat=meat)

    @cached_property
    def _members(self) -> Members:
        """Columns that `fit` found redundant are left out for as long as they still are."""
        assert self.objective
        objective, past = self.objective, self.past
        if np.any(self.aliased):
            information = past.matrix[0] - objective.quadratic.matrix[0]
            # The thresholds go first, since they stand for the constant.
            order = np.roll(np.arange(len(information)), -len(objective.fitted))
            redundant = linalg.redundant_columns(information[np.ix_(order, order)])[
                -len(objective.fitted) :
            ]
            objective = replace(objective, fitted=objective.fitted & ~(self.aliased & redundant))
        errors = covariance(past.matrix, self.meat, objective.free) if self.cov_type else None
        return Members(objective, past.center, past, self.meat, errors)

    def _notes(self) -> list[Note]:
        """Which coefficients are separated, or moved by the ridge that a stream keeps."""
        objective, errors, stats = self._members.objective, self._members.covariance, self.stats
        assert stats
        design = objective.datafit.design
        if not objective.has_errors or (self.earlier_fit and not design.is_linear):
            return []
        names, columns = (
            with_offsets(names_of(self.parts.settings, design, self._data), design),
            design.column_stats(stats),
        )
        shrinkage, found = Shrinkage.at(objective, self.past.center, self.past.matrix), []
        if (
            self.earlier_fit
        ):  # new rows can separate only a column that the earlier rows did not vary
            suspects = self.earlier_fit.record.marked("separated", *names) | self.aliased
            separated = suspects & shrinkage.is_separated(columns)
            found += self.earlier_fit.record.of_kind("collinear", "few rows")
            found += notes.redundancy_note(names, ~objective.fitted, dropped=True)
        else:
            separated = separated_alone(objective, columns)
        found += notes.separation_note(names, separated)
        if errors is not None:
            found += doubts(
                objective,
                stats,
                names,
                self.past.matrix,
                errors,
                shrinkage,
                separated,
                str(self.cov_type),
            )
        return found


@dataclass(frozen=True, eq=False)
class WaitingStream(NewtonStream):
    """After a fit that formed no square matrices. They are made only if more rows come."""

    members: Members = field(kw_only=True)

    def absorb(self, rows: Rows) -> NewtonStream:  # type: ignore[override]
        self._check_request(rows)
        if not self.members.summary:
            raise ElorError("The fit made no step, so it cannot be carried on. Raise max_passes.")
        matrices = np.array([hessian.dense() for hessian in self.members.summary])
        members = replace(self.members, summary=Quadratic(self.members.params, matrices))
        stream = NewtonStream(**{own.name: getattr(self, own.name) for own in fields(Stream)})
        return _carrying_on(stream, members).absorb(rows)


class DiscriminantStream(Stream):
    """The discriminant's sums simply add up, so its stream is exact."""

    def _learner(self, objective: Objective) -> Callable[[Labelled], Any]:
        return partial(scatter_of, objective.datafit)

    def _updated(self, update: Any, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        if new_level and self.parts.settings.fusion == "learned" and not self.parts.settings.single:
            self._refuse_new_level()
        if refit or self.past is None:
            whole = scatter_of(self.objective.datafit, self.stats.sample)
            return replace(self, past=whole, rows_at_refit=self.stats.n_rows)._rescaled()
        return replace(self, past=self.past + update)._rescaled()

    @cached_property
    def _members(self) -> Members:
        assert self.objective and isinstance(self.parts.solver, Discriminant)
        return Members(
            self.objective, self.parts.solver.solve(self.objective, self.past), self.past
        )


_STREAMS: dict[type, Callable[..., Stream]] = {
    Newton: NewtonStream,
    Discriminant: DiscriminantStream,
    Smoother: SmoothStream,
}


def new_stream(parts: Parts, levels: np.ndarray, cov_type: str | None) -> Stream:
    stream = next(own for solver, own in _STREAMS.items() if isinstance(parts.solver, solver))
    return stream(parts, levels, cov_type)


def stream_after(model: Model, members: Members, parts: Parts, data: TrainingData) -> Stream:
    """The state in which to carry on from an exact fit."""
    cov_type = None if model.record.cov_type == "cluster" else model.record.cov_type
    if model.record.of_kind("no errors"):
        cov_type = None
    stream = replace(
        new_stream(parts, data.levels, cov_type),
        layout=replace(data.rows.layout, convert=None),
        rows_offered=data.stats.n_rows,
        stats=data.stats,
    )
    if isinstance(members, SmoothMembers):
        problem = stream.new_objective(data.stats, model.design)
        return replace(stream, objective=problem, past=pruned(members)).after_fit(model)
    if isinstance(members, DescendedMembers):
        state = {own.name: getattr(stream, own.name) for own in fields(Stream)}
        waiting = WaitingStream(**state | {"objective": members.objective}, members=members)
        return waiting.after_fit(model)
    return _carrying_on(stream, members).after_fit(model)


def _carrying_on(stream: AnyStream, members: Members) -> AnyStream:
    past, objective = members.summary, members.objective.smoothed(SMOOTHING_IN_PASSES)
    objective = objective.with_datafit(dtype=np.float64, impute=True)
    aliased = ~objective.fitted & np.isnan(objective.fixed)
    if aliased.any() and isinstance(past, Quadratic):
        # Later rows may tell redundant columns apart, so those are fitted again, under a ridge.
        freed = objective.penalised_at_least(_ALIAS_STRENGTH * aliased)
        freed = replace(freed, fitted=objective.fitted | aliased)
        past, objective = _with_penalty(past, objective, freed), freed
    return replace(stream, objective=objective, past=past, meat=members.meat, aliased=aliased)


def _with_penalty(past: Quadratic, old: Objective, new: Objective) -> Quadratic:
    """The same rows' summary, with the penalty of `new` in place of that of `old`."""
    change = new.quadratic.matrix - old.quadratic.matrix
    if not change.any():
        return past
    matrix, pull = past.matrix + change, (change @ past.center[..., None])[..., 0]
    return Quadratic(past.center - _solved(matrix, pull, new.free), matrix)


def _solved(matrices: np.ndarray, right: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Each member's matrix^-1 @ right over its free parameters, and 0 for the others."""
    result = np.zeros_like(right)
    for member, own in enumerate(free):
        if right[member].any():
            result[member, own] = linalg.solve(
                matrices[member][np.ix_(own, own)], right[member, own]
            )
    return result
