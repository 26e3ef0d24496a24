"""How each solver sums up the rows of a stream.

For Newton's method the summary is a quadratic: the rows' optimum and their curvature. Each block's
own quadratic is added to that (see `visit`). A quadratic taken far from the
final optimum is a poor summary, so while the sample still holds every row they are refitted exactly
each time their number doubles. They are also refitted when a new level appears.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, add_known
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.execution.rows import Rows
from elor_dask.fitting import notes
from elor_dask.fitting.assembly import names_of
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.discriminant import Discriminant, scatter_of
from elor_dask.fitting.members import Members, Newton, doubts
from elor_dask.fitting.parametric import with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.separation import separated_alone
from elor_dask.fitting.shrinkage import Shrinkage
from elor_dask.fitting.smooth import Smoother
from elor_dask.fitting.smooth_stream import SmoothStream
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.updating.limits import check_room
from elor_dask.fitting.visit import Learner, Update, newton_update
from elor_dask.model.record import Note
from elor_dask.solvers.discriminant import Scatter
from elor_dask.solvers.newton import Solution, corrections, minimise, minimise_exactly

_TOL = 0.01
_MAX_EVALUATIONS = 200
_FEW_ROWS = 200  # for each parameter: enough for a start, or for third derivatives


class NewtonStream(Stream):
    past: Quadratic

    @property
    def _order(self) -> Order:
        return Order.MEAT if self.cov_type == "sandwich" else Order.HESSIAN

    def absorb(self, rows: Rows) -> "NewtonStream":
        parts = self.parts
        width = len(self.objective.fitted) if self.objective else rows.n_features * len(parts.terms)
        if parts.settings.has_errors:  # others were checked when their stream began
            check_room(parts, width, len(self.levels), self.cov_type, "partial_fit")
        return super().absorb(rows)

    def _learner(self, objective: Objective) -> Learner:
        return partial(newton_update, objective, self.past, self._order)

    def _updated(self, update: Update | None, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        if self.stats.present.sum() < 2:
            return self
        if new_level or refit or self.past is None:
            return self._rescaled()._refitted()
        stream = self._with(update) if update else self
        rescaled = stream._rescaled()
        assert rescaled.objective
        past, change = (
            stream.past,
            rescaled.objective.quadratic.matrix - self.objective.quadratic.matrix,
        )
        if change.any():
            slope = (change @ past.center[..., None])[..., 0]
            past = Quadratic.around(past.center, slope, past.matrix + change, self.objective.free)
        return replace(rescaled, past=past)

    def _refitted(self) -> Self:
        assert self.stats and self.objective
        stats = self.stats
        # A sample that has dropped rows counts for no more than the rows that it holds.
        sample = stats.sample.standing_for(
            stats.totals * len(stats.sample) / stats.n_rows, stats.plan
        )
        found = self._fit(self.objective.in_memory(sample))
        past = Quadratic(found.params, found.hessian)
        return replace(self, past=past, meat=found.meat, rows_at_refit=stats.n_rows)

    def _fit(self, objective: Objective) -> Solution:
        """Where the rows are many, a few of them give the start and spare most of the Hessians."""
        assert self.stats
        are_many = self.stats.n_rows >= 4 * _FEW_ROWS * objective.free.shape[1]
        if not (are_many and self.stats.is_whole and objective.has_errors):
            return minimise_exactly(objective, _TOL, final=self._order)
        on_few = objective.penalised_at_least(1.0).in_memory(self._few_rows())
        rough = minimise_exactly(on_few, _TOL)
        return minimise(
            objective,
            rough.params,
            tol=_TOL,
            max_evaluations=_MAX_EVALUATIONS,
            final=self._order,
            hessian=rough.hessian,
        )

    def _few_rows(self) -> Labelled:
        """Some of the sample, with weights that make them stand for all the rows."""
        assert self.stats and self.objective
        share = _FEW_ROWS * self.objective.free.shape[1] / len(self.stats.sample)
        return self.stats.weighted_sample(self.stats.plan.part(min(1, share)))

    def _with(self, update: Update) -> Self:
        assert self.stats and self.objective
        hessian = self.past.matrix + update.hessian
        params = Quadratic.around(
            self.past.center, -update.pull, hessian, self.objective.free
        ).center
        cuts, point = slice(len(self.objective.fitted), None), update.points / update.n_blocks
        if update.n_blocks > 1 and self.objective.has_errors:
            # The blocks' quadratics all err to one side, and so their errors would add up.
            few = self.objective.in_memory(self._few_rows())
            params += corrections(few, point, params - point, hessian)
        for member, free in enumerate(self.objective.free):
            if (np.diff(params[member, cuts][free[cuts]]) <= 0).any():
                params[member] = point[member]
        meat = add_known(self.meat, update.meat)
        return replace(self, past=Quadratic(params, hessian), meat=meat)

    @cached_property
    def _members(self) -> Members:
        assert self.objective
        objective, past = self.objective, self.past
        errors = covariance(past.matrix, self.meat, objective.free) if self.cov_type else None
        return Members(objective, past.center, past, self.meat, errors)

    def _notes(self) -> list[Note]:
        """Which coefficients are separated, or moved by the ridge that a stream keeps."""
        objective, errors, stats = self._members.objective, self._members.covariance, self.stats
        assert stats
        design = objective.datafit.design
        if not objective.has_errors:
            return []
        names, columns = (
            with_offsets(names_of(self.parts.settings, design, self.data), design),
            design.column_stats(stats),
        )
        shrinkage = Shrinkage.at(objective, self.past.center, self.past.matrix)
        separated = separated_alone(objective, columns)
        found = notes.separation_note(names, separated)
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


class DiscriminantStream(Stream):
    """The discriminant's sums simply add up, so its stream is exact."""

    def _learner(self, objective: Objective) -> Learner:
        return partial(_block_scatter, objective.datafit)

    def _updated(self, update: Any, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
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


def _block_scatter(datafit: DataFit, rows: Labelled, _: DataStats) -> Scatter:
    return scatter_of(datafit, rows)


_STREAMS: dict[type, Callable[..., Stream]] = {
    Newton: NewtonStream,
    Discriminant: DiscriminantStream,
    Smoother: SmoothStream,
}


def new_stream(parts: Parts, levels: np.ndarray, cov_type: str | None) -> Stream:
    stream = next(own for solver, own in _STREAMS.items() if isinstance(parts.solver, solver))
    return stream(parts, levels, cov_type)
