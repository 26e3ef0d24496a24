"""The stream of the models that Newton's method fits.

Ordinary rows are summed up as a quadratic, block by block (see `visit`), and the few influential
ones are held as they are (see `influence`). The penalty is kept apart, so that it can change.

A quadratic taken far from the final optimum is a poor summary. So while the sample still holds
every row, the rows are refitted exactly each time their number doubles, or the optimum moves far.
Later, the stream can only say that it has. The sample is also refitted when a new level appears.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order, add_known
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.execution.rows import Rows
from elor_dask.fitting import notes
from elor_dask.fitting.assembly import names_of
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.influence import Held, Influence, room_in_block
from elor_dask.fitting.members import Members, doubts
from elor_dask.fitting.parametric import with_offsets
from elor_dask.fitting.separation import separated_alone, without_penalty
from elor_dask.fitting.shrinkage import Shrinkage, has_few_rows, has_little_information
from elor_dask.fitting.stream import LEAST_STRENGTH, Stream
from elor_dask.fitting.updating.limits import check_room
from elor_dask.fitting.visit import Learner, Summary, Update, newton_update, times, with_summary
from elor_dask.model.record import Note
from elor_dask.solvers.newton import Solution, corrections, minimise, minimise_exactly

_TOL = 0.01
_MAX_EVALUATIONS = 200
_FEW_ROWS = 200  # for each parameter: enough for a start, or for third derivatives
_BEND = 0.25  # half of a row's typical third derivative over its second
_MENDED = 0.3  # of a corrected step, which leaves half its drift: a correction rests on few rows
_FAR = 0.5  # a threshold's move, past which the curvature where it was tells little
_BEYOND_CHANCE = 5.0  # standard errors of the sample's slope
_MOST_LOST = 0.2  # of the rows; without so many, estimates move by half a standard error


@dataclass(frozen=True, eq=False)
class NewtonStream(Stream):
    """`past` is the optimum and curvature of the `summary`, the `held` rows and the penalty.

    meat: of all the rows.
    separated: (members, columns), by one column alone.
    rows_lost: those that the sample lacked when it was last refitted.
    refit_optimum: the parameters that it then gave.
    stalled: whether the optimum with the held rows was not reached.
    """

    summary: Any = None
    held: Any = None
    meat: np.ndarray | None = None
    separated: Any = None
    rows_lost: int = 0
    refit_optimum: Any = None
    stalled: bool = False

    @property
    def _order(self) -> Order:
        return Order.MEAT if self.cov_type == "sandwich" else Order.HESSIAN

    def after(self, rows: Rows) -> "NewtonStream":
        parts = self.parts
        width = len(self.objective.fitted) if self.objective else rows.n_features * len(parts.terms)
        if parts.settings.has_errors:  # others were checked when their stream began
            check_room(parts, width, len(self.levels), self.cov_type, "partial_fit")
        return super().after(rows)

    def _learner(self, objective: Objective, n_blocks: int) -> Learner:
        assert self.stats
        earlier = self.stats.moments, self.stats.n_rows
        return partial(
            newton_update, objective, self.past, self._order, earlier, room_in_block(n_blocks)
        )

    def _updated(self, update: Update | None, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        if self.stats.present.sum() < 2:
            return self
        stream = self._rescaled()._with_separated()
        if new_level or refit or self.past is None:
            return stream._refitted()
        if update is None:
            return self
        stream = stream._penalised(self.past.matrix + update.summary.hessian)._with(update)
        is_stale = self.stats.is_whole and (stream._has_drifted() or stream._far_cuts().any())
        return stream._refitted() if is_stale else stream

    def _with_separated(self) -> Self:
        assert self.stats
        if not self.objective.has_errors:
            return self
        columns = self.objective.datafit.design.column_stats(self.stats)
        return replace(self, separated=separated_alone(self.objective, columns))

    def _penalised(self, hessian: np.ndarray | None = None) -> Self:
        """With `C` unset, the ridge is kept where the exact solver keeps it; see `separation`."""
        objective, stats = self.objective, self.stats
        assert stats
        if not objective.penalty.adaptive:
            return self
        few = has_few_rows(objective, stats)
        if hessian is not None:
            few |= has_little_information(objective, stats, hessian)
        # A column that is constant so far may be separated in the first block where it is not.
        constant = objective.datafit.design.column_stats(stats).moments.constant
        ridge = objective.penalty.only_on(few[:, None] | self.separated | constant)
        return replace(self, objective=replace(objective, penalty=ridge.at_least(LEAST_STRENGTH)))

    def _refitted(self) -> Self:
        assert self.stats and self.objective
        stats, stream = self.stats, self._penalised()
        # A sample that has dropped rows counts for no more than the rows that it holds.
        share = len(stats.sample) / stats.n_rows
        sample = stats.sample.standing_for(stats.totals * share, stats.plan)
        found = self._fit(stream._to_solve.in_memory(sample))
        informed = self._penalised(found.hessian / share)
        if (informed.objective.penalty.strength != stream.objective.penalty.strength).any():
            stream, found = informed, self._fit(informed._to_solve.in_memory(sample))
        influence = Influence.among(self.objective, sample, stats.moments, sample.weights.mean())
        held, ordinary = influence.split(sample)
        params, ridge = found.params, stream.objective.quadratic.matrix
        if len(held.rows):
            summary = Summary.of(stream.objective, ordinary, params, self._order)
        else:
            summary = Summary.at(params, -times(ridge, params), found.hessian - ridge, found.meat)
        stream = replace(
            stream,
            past=Quadratic(params, found.hessian),
            summary=summary,
            held=held,
            meat=found.meat,
            rows_at_refit=stats.n_rows,
            refit_optimum=params,
            stalled=False,
            rows_lost=stats.n_rows - len(sample),
        )
        return stream._solved() if len(held.rows) else stream

    @property
    def _to_solve(self) -> Objective:
        """The objective with the extent of all rows so far, by which a solver judges its steps."""
        assert self.stats
        objective, design = self.objective, self.objective.datafit.design
        if not design.is_linear:
            return objective
        return replace(objective, extent=self.stats.moments.extent(design.features.center))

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

    def _few_rows(self, held: Held | None = None) -> Labelled:
        """Some of the sample, with weights that make them stand for all the rows but `held`."""
        assert self.stats and self.objective
        stats = self.stats
        share = _FEW_ROWS * self.objective.free.shape[1] / len(stats.sample)
        if held and len(held.rows):
            mean_weight = stats.totals.sum() / stats.n_rows
            influence = Influence.among(self.objective, stats.sample, stats.moments, mean_weight)
            stats = influence.without(held, stats)
        return stats.weighted_sample(stats.plan.part(min(1, share)))

    def _solved(self) -> Self:
        """With the `past` that the summary, the held rows and the penalty now give."""
        objective, summary, start = self._to_solve, self.summary, self.past.center
        if len(self.held.rows):
            whole = with_summary(objective, summary, self.held.rows, start)
            found = minimise_exactly(whole, _TOL / 10, start, self._order)
            if not (found.decrement <= _TOL).all():
                # A wild row's loss is a wall that short steps reach only from slopes of 0.
                level = np.where(np.arange(start.shape[1]) < len(objective.fitted), 0, start)
                level = np.where(objective.free, level, start)
                found = minimise_exactly(whole, _TOL / 10, level, self._order)
            past, meat = Quadratic(found.params, found.hessian), add_known(summary.meat, found.meat)
            return replace(self, past=past, meat=meat, stalled=not (found.decrement <= 1).all())
        ridge = objective.quadratic.matrix
        slope = summary.gradient(start) + times(ridge, start)
        past = Quadratic.around(start, slope, summary.hessian + ridge, objective.free)
        return replace(self, past=past, meat=summary.meat)

    def _with(self, update: Update) -> Self:
        objective, earlier = self.objective, self.summary
        held = self.held + update.held
        stream = replace(self, summary=earlier + update.summary, held=held)._solved()
        optimum, hessian = stream.past.center, stream.past.matrix
        params, added = optimum.copy(), update.summary
        cuts, point = slice(len(objective.fitted), None), update.points / update.n_blocks
        if update.n_blocks > 1 and objective.has_errors:
            # The blocks' quadratics all err to one side, and so their errors would add up.
            few = objective.in_memory(self._few_rows(held))
            change = corrections(few, point, params - point, hessian)
            mended = _MENDED * (params - point) * change.any(axis=1, keepdims=True)
            added = added.with_points_moved(mended)
            params += change
        for member, free in enumerate(objective.free):
            if (np.diff(params[member, cuts][free[cuts]]) <= 0).any():
                params[member] = point[member]
        summary = earlier + replace(added, slope=added.slope - times(hessian, params - optimum))
        held, others = held.trimmed()
        if len(others):
            summary += Summary.of(objective, others, params, self._order)
        return replace(stream, past=Quadratic(params, hessian), summary=summary, held=held)

    def _has_drifted(self) -> bool:
        """Whether the quadratics were taken so far from the optimum as to cost a standard error.

        Where a row's score has since moved by d, its quadratic misses the slope by about
        _BEND * curvature * d^2. The summed slope's own error is the root of the summed curvature.
        """
        objective, stats, p = self.objective, self.stats, len(self.objective.fitted)
        assert stats
        if not objective.has_errors:
            return False
        variance = self.past.matrix[:, p:, p:].sum(axis=(1, 2))
        if (weighting := objective.datafit.weighting).sampling:
            factors = weighting.factors
            variance = variance * (stats.squares @ factors**2) / (stats.totals @ factors)
        return not ((_BEND * self.summary.drift(self.past.center)) ** 2 <= variance).all()

    def _far_cuts(self) -> np.ndarray:
        """(members, parameters): the thresholds that have moved far since the last refit.

        That of a level which was rare then had almost no curvature, so its drift does not show.
        """
        far = self.objective.free & self.objective.has_errors
        far[:, : len(self.objective.fitted)] = False
        far[far] = np.abs(self.past.center[far] - self.refit_optimum[far]) > _FAR
        return far

    @cached_property
    def _sample_disagrees(self) -> bool:
        """Whether the sample's slope shows that such a threshold is not at its optimum."""
        assert self.stats
        if not (far := self._far_cuts()).any():
            return False
        sample, params = self.stats.weighted_sample(), self.past.center
        sums = self.objective.in_memory(sample)(np.arange(len(params)), params, Order.GRADIENT)
        weights = self.objective.datafit.weighting(sample).weights
        variance = self.past.matrix.diagonal(axis1=1, axis2=2) * (weights @ weights) / weights.sum()
        return bool((sums.gradient**2 > _BEYOND_CHANCE**2 * variance)[far].any())

    def _shortfall(self) -> list[Note]:
        assert self.stats
        restarted = self.rows_lost > _MOST_LOST * self.stats.n_rows
        cannot_tell = self.unshuffled and not self.objective.has_errors
        is_off = self.stalled or self._has_drifted() or self._sample_disagrees
        if not (restarted or cannot_tell or is_off):
            return []
        return notes.stream_note(self.unshuffled, restarted, len(self.held.rows) > 0)

    def _redundant(self) -> np.ndarray:
        """The columns that the thresholds and earlier columns can stand in for, in every member."""
        objective, stats, p = self.objective, self.stats, len(self.objective.fitted)
        assert stats
        noise = np.zeros(objective.free.shape[1])
        if objective.datafit.design.is_linear:  # see `check_columns`
            rounding = np.finfo(stats.sample.X.dtype).eps * stats.moments.mean
            noise[:p] = np.where(stats.moments.two_valued, 0, rounding / stats.features.scale) ** 2
        redundant = objective.fitted.copy()
        for member, free in enumerate(objective.free):
            own = np.append(p + np.flatnonzero(free[p:]), np.flatnonzero(free[:p]))
            information = self.past.matrix[member] - objective.quadratic.matrix[member]
            found = np.zeros(len(free), bool)
            found[own] = redundant_columns(information[np.ix_(own, own)], noise[own])
            if not (redundant := redundant & found[:p]).any():
                break
        return redundant

    @cached_property
    def _members(self) -> Members:
        """Redundant columns get a coefficient of 0, unless a penalty shares out their effect."""
        objective, past, found = self.objective, self.past, []
        if objective.has_errors and (redundant := self._redundant()).any():
            assert self.stats
            strength = objective.penalty.strength
            is_shared = (strength > LEAST_STRENGTH).all()
            constant = objective.datafit.design.column_stats(self.stats).moments.constant
            dropped = redundant & constant if is_shared else redundant
            found = notes.redundancy_note(self._names, dropped, dropped=True)
            if self.stats.n_rows > len(redundant):
                found += notes.redundancy_note(self._names, redundant & ~dropped, dropped=False)
            # Its ridge goes too, or setting it to 0 would pull the other coefficients along.
            penalty = replace(objective.penalty, strength=strength * ~dropped)
            before, point = objective.quadratic.matrix, past.center.copy()
            objective = replace(objective, fitted=objective.fitted & ~dropped, penalty=penalty)
            change, point[:, np.flatnonzero(dropped)] = objective.quadratic.matrix - before, 0
            slope = times(past.matrix, point - past.center) + times(change, point)
            past = Quadratic.around(point, slope, past.matrix + change, objective.free)
        errors = None
        if self.cov_type:
            errors = covariance(past.matrix, self.meat, objective.free, self.separated)
        return Members(objective, past.center, past, self.meat, errors, notes=found)

    @property
    def _names(self) -> notes.Names:
        design = self.objective.datafit.design
        return with_offsets(names_of(self.parts.settings, design, self.data), design)

    def _notes(self) -> list[Note]:
        """Which coefficients are separated, or moved by the penalty."""
        members, stats, names = self._members, self.stats, self._names
        objective, hessian, errors = members.objective, members.summary.matrix, members.covariance
        assert stats
        if not objective.has_errors:
            return []
        shrinkage, separated = Shrinkage.at(objective, members.params, hessian), self.separated
        columns = objective.datafit.design.column_stats(stats)
        unbounded = (objective.penalty.strength <= LEAST_STRENGTH) & objective.fitted
        if (suspects := shrinkage.is_separated(columns) & unbounded & ~separated).any():
            together = without_penalty(objective, stats, members.params, separated)[0]
            separated = separated | (suspects & together)
        found = notes.separation_note(names, separated)
        if objective.penalty.adaptive:
            found += notes.few_rows_note(names, has_few_rows(objective, stats))
        if errors is not None:
            cov_type = str(self.cov_type)
            found += doubts(
                objective, stats, names, hessian, errors, shrinkage, separated, cov_type
            )
        return found
