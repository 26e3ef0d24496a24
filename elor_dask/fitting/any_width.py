"""The solver of linear logistic models, which chooses a method by the penalty and the width.

| The fit, by the first row that applies         | Method                                       |
| ---------------------------------------------- | -------------------------------------------- |
| Has a lasso                                    | Descent, with exact Hessians if it is narrow |
| Wants standard errors, and has room for them   | Newton                                       |
| Is very wide, or has no room for Hessians      | Descent                                      |
| Is wide, and in passes                         | Descent, unless the columns are awkward      |
| Any other                                      | Newton                                       |
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.objective import Objective
from elor_dask.execution.cluster import memory_per_task
from elor_dask.fitting import notes
from elor_dask.fitting.columns import check_columns, in_float32, without_constants
from elor_dask.fitting.descent import (
    DescendedMembers,
    ExactCurvature,
    MembersBeyondSample,
    ThinCurvature,
    fit_by_descent,
    fit_rows,
    unit_columns,
)
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import FOLD_TOL, Members, Newton, for_fold
from elor_dask.fitting.notes import Names, unchecked_note
from elor_dask.fitting.separation import SUSPECT_STRENGTH, separated_alone
from elor_dask.fitting.shrinkage import has_few_rows, tells_too_little
from elor_dask.fitting.width import WIDEST_CHECKED, square_bytes, too_large
from elor_dask.model.record import Note
from elor_dask.model.settings import Settings

_KEPT = 10  # passes
_RARE = 100  # rows of the sample, at a dummy's rarer value


@dataclass(frozen=True)
class AnyWidth(Newton):
    """`start` is for a lasso: the members' parameters under a similar penalty."""

    settings: Settings = field(default=Settings(), kw_only=True)
    start: np.ndarray | None = field(default=None, kw_only=True)

    def n_matrices(self, n_members: int, cov_type: str | None) -> int:
        """How many square matrices a pass cannot do without."""
        insists = self.settings.cov_type not in ("auto", None)
        needed = insists or self.settings.solver == "incremental"
        return super().n_matrices(n_members, cov_type) * needed

    def fit(
        self, objective: Objective, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        if self.settings.l1_ratio:
            return self._lasso(objective, data, names)
        if cov_type and (needed := self._bytes(objective, data, cov_type)) > memory_per_task():
            members = self.fit(objective, data, names, None)
            message = (
                f"The model has no standard errors: for those, "
                f"{too_large(len(objective.fitted), len(data.levels), needed)} Give the workers "
                "more memory (--memory-limit), or silence this with cov_type=None (--cov none)."
            )
            return replace(members, notes=[*members.notes, Note("no errors", message)])
        if cov_type:
            return super().fit(objective, data, names, cov_type)
        if len(objective.fitted) > WIDEST_CHECKED or not self._has_room(objective, data):
            return self._unchecked(objective, data, names)
        if objective.datafit.is_wide and not data.stats.is_whole:
            return self._wide(objective, data, names)
        return super().fit(objective, data, names, None)

    def refit(self, members: Members, rows: Labelled) -> np.ndarray:
        if not isinstance(members, DescendedMembers):
            return super().refit(members, rows)
        objective = for_fold(members.objective, rows)
        start = replace(objective, rows=rows).start()
        if self.settings.l1_ratio:  # the penalty bounds every column, so any start gives one answer
            start = members.params
        return fit_rows(objective, members.curvature, rows, start, FOLD_TOL).params

    def _bytes(self, objective: Objective, data: TrainingData, cov_type: str | None) -> int:
        """By the model that was asked for, so that a single one inside an ensemble follows it."""
        relabelling = self.settings.scheme.relabelling(len(data.levels))
        n_matrices = Newton.n_matrices(self, relabelling.n_members, cov_type)
        return square_bytes(n_matrices, len(objective.fitted) + relabelling.width)

    def _has_room(self, objective: Objective, data: TrainingData) -> bool:
        return self._bytes(objective, data, None) <= memory_per_task()

    def _lasso(self, objective: Objective, data: TrainingData, names: Names) -> Members:
        objective, found = without_constants(objective, data.stats, names)
        fit = partial(fit_by_descent, data=data, names=names, tol=self.tol, start=self.start)
        if len(objective.fitted) > WIDEST_CHECKED or not self._has_room(objective, data):
            members = fit(*self._thin(objective, data), max_passes=self.max_passes)
        elif objective.datafit.is_wide:
            # Awkward correlations make cheap steps too slow, so some passes are kept for Hessians.
            most = self.max_passes - _KEPT * (self.max_passes >= 3 * _KEPT)
            members = fit(*self._thin(objective, data), max_passes=most)
            if not members.converged and data.n_passes < self.max_passes:
                start, history = members.params, members.history
                members = fit(objective, ExactCurvature(), max_passes=self.max_passes, start=start)
                members = replace(members, history=history + members.history)
        else:
            members = fit(objective, ExactCurvature(), max_passes=self.max_passes)
        kept = (members.params[:, : len(objective.fitted)] != 0) & objective.fitted
        found += _lasso_note(self.settings, kept.any(axis=0).sum(), np.isnan(objective.fixed).sum())
        members = replace(members, notes=found + members.notes)
        return _judged_without_refit(members, data.stats)

    def _unchecked(self, objective: Objective, data: TrainingData, names: Names) -> Members:
        """Redundancy and joint separation show only in a square matrix. A ridge bounds both."""
        objective, found = without_constants(objective, data.stats, names)
        objective, curvature = self._thin(objective, data)
        least, penalty = SUSPECT_STRENGTH, objective.penalty
        members = self._descend(objective, curvature, data, names, least, self.max_passes)
        if penalty.adaptive or not penalty.strength.any():
            found.append(unchecked_note(least * penalty.adaptive))
        members = replace(members, notes=found + members.notes)
        return _judged_without_refit(members, data.stats)

    def _wide(self, objective: Objective, data: TrainingData, names: Names) -> Members:
        """There is room for Newton's method, which takes over wherever descent would be slow."""
        stats = data.stats
        columns = unit_columns(objective, stats)
        curvature = ThinCurvature.of(stats, *columns)
        if _has_rare_dummy(stats) or not curvature.correlation.explains(*columns):
            return super().fit(objective, data, names, None)
        del columns
        own, found = check_columns(objective, data, names, self.tol)
        least = SUSPECT_STRENGTH * stats.moments.two_valued
        members = self._descend(own, curvature, data, names, least, self.max_passes)
        if not members.summary or (not members.converged and data.n_passes < self.max_passes):
            return super().fit(objective, data, names, None)
        return replace(members, notes=found + members.notes)

    def _thin(self, objective: Objective, data: TrainingData) -> tuple[Objective, ThinCurvature]:
        if data.rows.dtype == np.float32 and not data.stats.is_whole:
            objective = in_float32(objective, data.stats, self.tol)
        return objective, ThinCurvature.of(data.stats, *unit_columns(objective, data.stats))

    def _descend(
        self,
        objective: Objective,
        curvature: ThinCurvature,
        data: TrainingData,
        names: Names,
        least: np.ndarray | float,
        max_passes: int,
    ) -> DescendedMembers:
        """With `C` unset, the penalty is that of `separation`, and of a strength of `least`."""
        stats, penalty = data.stats, objective.penalty
        alone = separated_alone(objective, stats)
        few_rows = has_few_rows(objective, stats) & penalty.adaptive
        if penalty.adaptive:
            ridge = penalty.only_on(few_rows[:, None] | alone).at_least(least)
            objective = replace(objective, penalty=ridge)
        members = fit_by_descent(objective, curvature, data, names, self.tol, max_passes)
        if penalty.adaptive and members.summary and (stats.is_whole or data.n_passes < max_passes):
            on_thresholds = np.array([own.bend.thresholds.sum() for own in members.summary])
            if (more := tells_too_little(objective, stats, on_thresholds) & ~few_rows).any():
                few_rows, objective = few_rows | more, objective.penalised_at_least(more[:, None])
                members = fit_by_descent(
                    objective, curvature, data, names, self.tol, max_passes, members.params
                )
        found = notes.few_rows_note(names, few_rows) + notes.separation_note(names, alone)
        return replace(members, notes=found + members.notes)


def _has_rare_dummy(stats: DataStats) -> bool:
    """Whether such a column separates the levels together with others takes Hessians to tell."""
    moments = stats.moments
    dummies = moments.two_valued & ~moments.constant
    share = (moments.mean - moments.low)[dummies] / moments.range[dummies]
    return bool((np.minimum(share, 1 - share) * len(stats.sample) < _RARE).any())


def _judged_without_refit(members: DescendedMembers, stats: DataStats) -> DescendedMembers:
    if stats.is_whole or not members.summary:
        return members
    return MembersBeyondSample(**vars(members))


def _lasso_note(settings: Settings, kept: int, total: int) -> list[Note]:
    message = (
        f"The penalty (l1_ratio={settings.l1_ratio:g}, C={settings.C or 1:g}) keeps {kept:,} of "
        f"{total:,} columns{'' if settings.single else ' in one member or more'}."
    )
    cure = " Raise C, or choose it with tune." * (not kept)
    return [Note("lasso", message + cure, warns=not kept)]
