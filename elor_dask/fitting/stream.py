"""A stream looks at each row once: it is the incremental solver, and the state of an estimator that
began with `partial_fit`. One that began with `fit` carries on in `updating`.

This module has what all streams share. `stream_summaries` says which one each solver has.
"""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from elor_dask.core.errors import warn
from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.stats import DataStats
from elor_dask.design.design import Design
from elor_dask.design.objective import Objective
from elor_dask.execution.blocks import Layout
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.rows import Rows
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.assembly import assemble
from elor_dask.fitting.first_pass import TrainingData, block_stats, on_selection, sample_plan
from elor_dask.fitting.fusion import with_fusion
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import stream_note
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.updating.past import past_rows
from elor_dask.fitting.visit import WINDOW, Learner, shares_differ, visit
from elor_dask.model.model import Model
from elor_dask.model.past import PastRows
from elor_dask.model.record import Note

LEAST_STRENGTH = 1e-6  # a stream cannot know which columns are redundant, so it keeps some ridge
_NO_LAYOUT = Layout(())


@dataclass(frozen=True, eq=False)
class Stream(ABC):
    """The state after some rows. `absorb` returns the next, so a refused batch changes nothing.

    factors: multiply the weights, by level. Where not given, the first batch fixes them.
    past: the summary of the rows so far.
    unshuffled: whether the level shares have changed sharply from batch to batch.
    """

    parts: Parts
    levels: np.ndarray
    cov_type: str | None
    factors: np.ndarray | None = None
    layout: Layout = _NO_LAYOUT
    rows_offered: int = 0
    stats: DataStats | None = None
    objective: Any = None
    past: Any = None
    rows_at_refit: int = 0
    window: np.ndarray | None = None
    unshuffled: bool = False
    warned: bool = False
    n_passes: int = 1

    @abstractmethod
    def _learner(self, objective: Objective, n_blocks: int) -> Learner:
        """What a task does with the rows of one of a round's blocks. The results add up."""

    @abstractmethod
    def _updated(self, update: Any, refit: bool, new_level: bool) -> Self:
        """With the update, or if `refit`, with a summary of the whole sample."""

    @property
    @abstractmethod
    def _members(self) -> Members: ...

    def _notes(self) -> list[Note]:
        """Those that take too long to find after every batch."""
        return []

    def _shortfall(self) -> list[Note]:
        """A note if the fit may be far from the exact one. By default, only the order tells."""
        return stream_note(self.unshuffled) if self.unshuffled else []

    def new_objective(self, stats: DataStats, design: Design | None = None) -> Any:
        design = design or self.parts.design(replace(self, stats=stats).data)
        objective = self.parts.objective(stats, self.levels, design, self.factors)
        return objective.with_datafit(impute=True).penalised_at_least(LEAST_STRENGTH)

    def absorb(self, rows: Rows) -> Self:
        """For `partial_fit`, which warns the first time that the fit falls short."""
        stream = self.after(rows)
        if self.warned or not (stream.is_ready and (found := stream._shortfall())):
            return stream
        warn(found[0].message)
        return replace(stream, warned=True)

    def after(self, rows: Rows) -> Self:
        """Visit the blocks in random order, in rounds whose blocks run in parallel."""
        draws = uniform(np.arange(len(rows.blocks)), self.parts.settings.seed, Purpose.FOLD)
        layout = (
            self.layout if self.objective and self.stats else replace(rows.layout, convert=None)
        )
        order, stream, done = np.argsort(draws).tolist(), replace(self, layout=layout), 0
        compile = worth_compiling(self.rows_offered + rows.n_rows, rows.n_features)
        while done < len(order):
            blocks = order[done : done + stream._round_size(done, rows.n_rows / len(order))]
            done += len(blocks)
            offered = self.rows_offered + rows.n_rows * done // len(order)
            about = rows.n_rows * len(blocks) // len(order)  # for the progress reports
            with one_blas_thread():
                stream = stream._round(rows.subset(blocks, about), offered, compile)
        offered = self.rows_offered + rows.n_rows
        return replace(stream, rows_offered=offered)

    def _round_size(self, done: int, block_rows: float) -> int:
        """How many blocks to take next: as many as are `done`, or all that the fit so far can lead.

        One Newton step from the optimum of n rows comes within about half a standard error of that
        of `reach` more, unless some column rests on few of them, as a rare dummy does. Nothing here
        depends on the workers, so neither does the result.
        """
        if self.past is None or self.stats is None or self.unshuffled:
            return max(done, 1)
        stats, moments = self.stats, self.stats.moments
        n = stats.effective_counts(sampling_weights=True).min() * len(self.levels)
        # For a rare dummy, its share of the rows. For a column that is constant so far, 0.
        farthest = moments.extent(moments.mean) ** 2 * stats.totals.sum()
        shares = np.divide(moments.squares, farthest, out=0 * farthest, where=farthest > 0)
        # A dummy's rows all lie at its farthest value, where a step bends the loss most.
        by_column = n * n * (shares / np.where(moments.two_valued, 16, 4)).min(initial=1)
        reach = min((n / self.objective.free.shape[1]) ** 2 / 2, by_column) - stats.n_rows
        return max(done, 1, int(reach / max(block_rows, 1)))

    def _round(self, rows: Rows, offered: int, compile: bool) -> Self:
        plan = sample_plan(rows, max(offered, 1), len(self.levels))
        if self.stats is None or not self.stats.n_rows:
            plan = replace(plan, rate=1.0)  # the first block is fitted whole
        objective = self.objective and self.objective.with_datafit(compile=compile)
        seed, n_levels = self.parts.settings.seed, len(self.levels)
        describe = partial(
            block_stats, rows.layout, n_levels, plan, seed, self.rows_offered, compile
        )
        learn = self._learner(objective, len(rows.blocks)) if objective and self.past else None
        on_block = partial(on_selection, partial(visit, describe, learn), rows.layout, self.levels)
        found = rows.reduce(f"rows to {offered:,}", on_block, operator.add)

        stats = self.stats + found.stats if self.stats else found.stats
        stream = replace(self._checked_for_sorting(found.counts), stats=stats)
        if not stats.n_rows:
            return stream
        refit = stats.is_whole and stats.n_rows >= 2 * self.rows_at_refit
        new_level = (
            objective is None or (stats.present != objective.datafit.weighting.present).any()
        )
        if objective is None or (refit and self._is_provisional(objective.datafit.design)):
            objective = self.new_objective(stats)
        elif new_level:
            same_factors = replace(self, factors=objective.datafit.weighting.factors)
            objective = same_factors.new_objective(stats, objective.datafit.design)
        objective = objective.with_datafit(compile=compile)
        return replace(stream, objective=objective)._updated(found.update, refit, bool(new_level))

    def _is_provisional(self, design: Design) -> bool:
        """Whether to take new means or landmarks. A formula's terms stay, as do all landmarks."""
        if design.kernel is None:
            return design.is_linear
        return len(design.kernel.landmarks) < self.parts.n_landmarks

    def _rescaled(self) -> Self:
        """With the penalty on the scale of all rows so far. A column may be constant at first."""
        assert self.stats and self.objective
        design = self.objective.datafit.design
        if not design.is_linear:
            return self
        features = replace(design.features, scale=self.stats.features.scale)
        unit = features.unit(self.parts.settings.standardize)
        penalty = replace(self.objective.penalty, form=unit**2)
        objective = self.objective.with_datafit(design=replace(design, features=features))
        return replace(self, objective=replace(objective, penalty=penalty))

    def _checked_for_sorting(self, counts: list[np.ndarray]) -> Self:
        """Compare the level shares of the latest rows with those of all before them."""
        seen = self.stats.counts if self.stats else np.zeros(len(self.levels), int)
        window, unshuffled = 0 * seen if self.window is None else self.window, self.unshuffled
        for block in counts:
            seen, window = seen + block, window + block
            if window.sum() >= WINDOW:
                unshuffled = unshuffled or shares_differ(window, seen - window)
                window = 0 * seen
        return replace(self, window=window, unshuffled=unshuffled)

    @property
    def is_ready(self) -> bool:
        """Whether two levels have been seen, so that there is a model."""
        return self.past is not None and self.stats is not None and self.stats.present.sum() >= 2

    @property
    def data(self) -> TrainingData:
        """The rows so far. Only their sample can be looked at again."""
        assert self.stats
        rows = Rows([], [], self.stats.n_rows, self.stats.sample.X.dtype, self.layout)
        return TrainingData(rows, self.levels, self.stats, self.n_passes)

    @cached_property
    def unfused(self) -> Model:
        """The model so far without its fusion, which takes longer to learn than a batch."""
        members, late = self._members, self._shortfall()
        members = replace(members, notes=members.notes + late, converged=not late)
        return assemble(self.parts.settings, members, self.data, self.cov_type)

    @cached_property
    def fused(self) -> tuple[Model, Members]:
        with one_blas_thread():
            model = replace(self.unfused, record=self.unfused.record.with_notes(self._notes()))
            return with_fusion(model, self._members, self.parts, self.data)

    @property
    def model(self) -> Model:
        return self.fused[0]

    def past_rows(self) -> PastRows | None:
        assert self.stats
        return past_rows(*self.fused, self.stats)
