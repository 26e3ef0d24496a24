"""The few rows that a stream holds as they are, because a quadratic would sum them up badly.

A row that is very heavy, or far out in some column, can decide a coefficient almost alone. Its
curvature then changes greatly as the fit moves. The ones of a rare dummy are such rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.design import Design
from elor_dask.design.objective import Objective

_INFLUENTIAL = 100.0  # ten standard deviations out, or a one of a dummy with under 1% of ones
_MOST_HELD = 2000


def part_of(rows: Labelled, chosen: np.ndarray) -> Labelled:
    return Labelled(rows.X[chosen], rows.ranks[chosen], rows.weights[chosen])


def _cutoff(influence: np.ndarray, room: int = _MOST_HELD) -> float:
    """Rows with more influence than this are held."""
    large = np.sort(influence[influence > _INFLUENTIAL])
    return float(large[-room - 1]) if len(large) > room else _INFLUENTIAL


def room_in_block(n_blocks: int) -> int:
    """How many rows each block of a round may hold, so that few reach the client in all."""
    return int(np.clip(4 * _MOST_HELD // n_blocks, 8, _MOST_HELD))


@dataclass(frozen=True)
class Held:
    """Rows, and the influence that each had when it came."""

    rows: Labelled
    influence: np.ndarray

    def __add__(self, other: "Held") -> "Held":
        pairs = zip(vars(self.rows).values(), vars(other.rows).values(), strict=True)
        rows = Labelled(*map(np.concatenate, pairs))
        return Held(rows, np.append(self.influence, other.influence))

    def trimmed(self) -> tuple["Held", Labelled]:
        """As many as there is room for, and the others."""
        kept = self.influence > _cutoff(self.influence)
        return Held(part_of(self.rows, kept), self.influence[kept]), part_of(self.rows, ~kept)


@dataclass(frozen=True)
class Influence:
    """A row's weight over the mean one, times its largest squared z-score if that is over 1."""

    design: Design
    columns: Moments
    mean_weight: float

    @classmethod
    def among(
        cls, objective: Objective, rows: Labelled, features: Moments, mean_weight: float
    ) -> "Influence":
        """`features` and `mean_weight` are of these rows together with any earlier ones."""
        design = objective.datafit.design
        if not objective.has_errors:
            return cls(design, features, np.inf)
        if not design.is_linear:
            features = Moments.of(design.in_columns(rows).X, rows.weights)
        return cls(design, features, mean_weight)

    @property
    def _scale(self) -> np.ndarray:
        return self.columns.scale(self.columns.weight.max() or 1)

    def _tailed(self, rows: Labelled) -> np.ndarray:
        """The columns that can make one of these rows influential. Most data have none."""
        farthest = self.columns.extent(self.columns.mean) / self._scale
        most = rows.weights.max(initial=0) / self.mean_weight * np.maximum(farthest, 1) ** 2
        return np.flatnonzero(most > _INFLUENTIAL)

    def of(self, rows: Labelled) -> np.ndarray:
        """It may be understated for a row that is not influential."""
        X, mean, scale = self.design.in_columns(rows).X, self.columns.mean, self._scale
        farthest = np.ones(len(rows))
        for j in self._tailed(rows):
            farthest = np.fmax(farthest, ((X[:, j] - mean[j]) / scale[j]) ** 2)
        return rows.weights / self.mean_weight * farthest

    def split(self, rows: Labelled, room: int = _MOST_HELD) -> tuple[Held, Labelled]:
        """The rows to hold, and the ordinary ones."""
        if not len(self._tailed(rows)):
            return Held(part_of(rows, np.arange(0)), np.zeros(0)), rows
        influence = self.of(rows)
        held = influence > _cutoff(influence, room)
        ordinary = part_of(rows, ~held) if held.any() else rows
        return Held(part_of(rows, held), influence[held]), ordinary

    def without(self, held: Held, stats: DataStats) -> DataStats:
        """With a sample and totals that stand for the rows other than the `held` ones."""
        if not len(held.rows):
            return stats
        influence = self.of(stats.sample)
        ordinary = influence <= _cutoff(influence, len(held.rows))
        weights = np.bincount(held.rows.ranks, held.rows.weights, len(stats.totals))
        return replace(stats, sample=stats.sample[ordinary], totals=stats.totals - weights)
