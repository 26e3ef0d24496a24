"""The objective of a model with nominal or scale terms, which keeps its solver among valid steps.

Nominal terms give each row thresholds of its own. A row has a likelihood only while the two around
its own level are in order. That is one linear constraint for each row, known here as its *form*.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.design.objective import Objective
from elor_dask.design.varying import LOG_SCALE, crossed, row_thresholds
from elor_dask.design.varying_fit import VaryingFit
from elor_dask.fitting.first_pass import TrainingData

_TIGHTEST = 2000  # forms that are kept from a pass
_ROOMY = 0.2  # of the room at the mean row; no polishing step takes away so much
_ROOM_KEPT = 0.01  # of the same, by the tightest row, when a start has to be drawn in
_LONGEST_END = 5  # about the largest threshold minus score that bears on the curvature


@dataclass(frozen=True, eq=False)
class VaryingObjective(Objective):
    """Its `data` hold the design's columns. `forms` are those that steps are checked against."""

    datafit: VaryingFit
    data: TrainingData = field(kw_only=True)
    forms: np.ndarray | None = None

    @property
    def _nominal(self) -> np.ndarray:
        return np.flatnonzero(self.datafit.feeds[1:-1].any(axis=0))

    def in_memory(self, rows: Labelled) -> Self:
        forms = self.datafit.gap_forms(rows) if len(self._nominal) else None
        return replace(super().in_memory(rows), forms=forms)

    def starting_at(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        """A start from a sample may leave some other row no room, and is then drawn in."""
        params, forms = start[0], self.forms
        room = np.diff(params[len(self.fitted) :])
        if self.rows is None and (self._least_room(params) < _ROOMY * room).any():
            tightest = partial(_tightest, params)
            forms = self.data.one_pass(partial(_tightest_of, self.datafit, params), tightest)
        if forms is not None and (forms @ params <= 0).any():
            # Where each nominal column shifts all cuts alike, all rows have the mean row's room.
            safe, by_cut = params.copy(), self.datafit.feeds[1:-1]
            columns = np.array([np.flatnonzero(own) for own in by_cut])
            safe[columns] = params[columns].mean(axis=0)
            had, most = forms @ params, forms @ safe
            share = ((1 - _ROOM_KEPT) * most[had <= 0] / (most - had)[had <= 0]).min()
            start = (safe + share * (params - safe))[None]
        return replace(self, forms=forms), start

    def _least_room(self, params: np.ndarray) -> np.ndarray:
        """For each inner level, a bound on its room in any row, from the columns' ranges."""
        moments, origin = self.data.stats.moments, self.datafit.design.origin
        by_cut = np.array([np.flatnonzero(own) for own in self.datafit.feeds[1:-1]])
        slopes, columns = np.diff(params[by_cut], axis=0), by_cut[0]
        ends = [slopes * (end - origin)[columns] for end in (moments.low, moments.high)]
        return np.diff(params[len(origin) :]) + np.minimum(*ends).sum(axis=1)

    def count_crossed(self, params: np.ndarray) -> int:
        """How many training rows have thresholds that cross. It takes a pass, if any can."""
        if (self._least_room(params[0]) >= 0).all():
            return 0
        return self.data.summed(partial(_count_crossed, self.datafit, params))

    def curvature_change(self, member: int, params: np.ndarray, step: np.ndarray) -> float:
        on_scale = np.flatnonzero(self.datafit.feeds[LOG_SCALE])
        stretch = np.abs(step[on_scale]) @ self.extent[on_scale]
        return super().curvature_change(member, params, step) + _LONGEST_END * stretch

    def _gaps(self, member: int, params: np.ndarray) -> np.ndarray:
        of_mean_row = super()._gaps(member, params)
        return of_mean_row if self.forms is None else np.append(of_mean_row, self.forms @ params)


def _tightest(params: np.ndarray, *some: np.ndarray) -> np.ndarray:
    forms = np.vstack(some)
    return forms[np.argsort(forms @ params, kind="stable")[:_TIGHTEST]]


def _tightest_of(datafit: VaryingFit, params: np.ndarray, rows: Labelled) -> np.ndarray:
    return _tightest(params, datafit.gap_forms(rows))


def _count_crossed(datafit: VaryingFit, params: np.ndarray, rows: Labelled) -> int:
    coef, thresholds = np.hsplit(params, [datafit.design.width])
    predictors = datafit.design.scores(datafit.feeds * coef, rows.X)
    return int(crossed(row_thresholds(predictors, thresholds)).sum())
