"""A bounded, weighted sample of rows that does not depend on how they were chunked.

Each row has a fixed draw in [0, 1), and is kept if that is under the overall rate. So that a fit to
the sample is a good start for the fit to all rows, it also keeps the rows with the least draws:

- of each level;
- of each level on each side of a mostly constant column, such as a dummy or an amount that is
  usually 0. Without them, the sample nearly separates rare categories;
- for their weight, so that no heavy row is missed.

It keeps each column's farthest outliers too. Thinning two blocks and then their union gives the
same rows as thinning the whole. Only a column that looks mostly constant or long-tailed in some
blocks alone can differ, and the rows kept for it serve nothing but that start.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from elor_dask.core.moments import column_range
from elor_dask.core.sparse_rows import dense_part, stacked

LEAST_PER_LEVEL = 32
_PROBE_ROWS = 65
_OUTLYING = 8  # interquartile ranges from the median

Bounds = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class SamplePlan:
    rate: float
    per_level: int
    per_cell: int = 0
    by_weight: int = 0

    @classmethod
    def of(
        cls, size: int, n_rows: int, n_levels: int, n_features: int = 0, weighted: bool = False
    ) -> "SamplePlan":
        """About `size` of `n_rows` rows. Columns get strata if `n_features` is given."""
        per_cell = int(np.clip(size // (2 * n_features * n_levels), 2, 32)) if n_features else 0
        per_level = max(LEAST_PER_LEVEL, size // (20 * n_levels))
        return cls(min(1.0, size / n_rows), per_level, per_cell, weighted * (size // 10))

    def part(self, share: float) -> "SamplePlan":
        """For about this share of the sample, with its strata whole."""
        return replace(self, rate=self.rate * share, by_weight=int(self.by_weight * share))


@dataclass(frozen=True)
class Labelled:
    """Rows with their levels' ranks and their weights."""

    X: np.ndarray
    ranks: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.ranks)


@dataclass(frozen=True)
class Sample(Labelled):
    """`group` holds the hashes of the rows' groups, or zeros where there are none.

    `second` holds those of their strata, or with two-way clusters, of their other groups.
    """

    draw: np.ndarray
    group: np.ndarray
    second: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray | slice) -> "Sample":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)  # once, and not again for each field
        values = (getattr(self, field.name) for field in fields(self))
        return Sample(*(own[rows] for own in values if own is not None))

    def __add__(self, other: "Sample") -> "Sample":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Sample(*(stacked(pair) for pair in pairs if all(own is not None for own in pair)))

    def thinned(self, plan: SamplePlan, bounds: Bounds | None = None) -> "Sample":
        """Known `bounds` on the columns save a look at every cell, and change nothing."""
        if plan.rate >= 1 or not len(self):
            return self
        keep = self.draw <= self.inclusion(plan, bounds)
        return self if keep.all() else self[keep]

    def standing_for(
        self, level_weights: np.ndarray, plan: SamplePlan, bounds: Bounds | None = None
    ) -> "Sample":
        """Thinned, and reweighted so that each level has the given total weight."""
        inclusion = self.inclusion(plan, bounds)
        keep = self.draw <= inclusion
        kept = self if keep.all() else self[keep]
        weights = kept.weights / inclusion[keep]
        totals = np.bincount(kept.ranks, weights, len(level_weights))
        return replace(kept, weights=weights * level_weights[kept.ranks] / totals[kept.ranks])

    def inclusion(self, plan: SamplePlan, bounds: Bounds | None = None) -> np.ndarray:
        """The largest draw with which each row would be kept: its chance of being in the sample."""
        if plan.rate >= 1 or len(self) <= plan.by_weight:
            return np.ones(len(self))
        inclusion = np.maximum(plan.rate, self._level_cutoffs(plan.per_level))[self.ranks]
        if plan.by_weight:  # priority sampling: the rows with the least draw for their weight
            cutoff = np.partition(self.draw / self.weights, plan.by_weight)[plan.by_weight]
            inclusion = np.maximum(inclusion, np.minimum(1, cutoff * (1 + 1e-12) * self.weights))
        if not plan.per_cell:
            return inclusion
        X = dense_part(self.X)
        probe = np.sort(X[np.linspace(0, len(self) - 1, _PROBE_ROWS).astype(int)], axis=0)
        for rows, cutoffs in self._cell_cutoffs(probe, plan):
            inclusion[rows] = np.maximum(inclusion[rows], cutoffs)
        for rows in self._outliers(probe, 4 * plan.per_cell, bounds or column_range(X)):
            inclusion[rows] = 1
        return inclusion

    def _level_cutoffs(self, most: int) -> np.ndarray:
        """For each level, the draw under which it has `most` rows."""
        order = np.argsort(self.ranks.astype(np.int16), kind="stable")
        levels = np.split(self.draw[order], np.cumsum(np.bincount(self.ranks))[:-1])
        return np.array(
            [np.partition(draw, most - 1)[most - 1] if len(draw) >= most else 1 for draw in levels]
        )

    def _cell_cutoffs(
        self, probe: np.ndarray, plan: SamplePlan
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """The same by row, on each side of a column's usual value, where above the rate."""
        at_usual_value, most = self._at_usual_value(probe), plan.per_cell
        if not at_usual_value.size:
            return
        order = np.argsort(self.ranks + self.draw / 2)
        level_starts = np.searchsorted(self.ranks[order], np.arange(self.ranks.max() + 2))
        draw = self.draw[order]
        for usual in np.ascontiguousarray(at_usual_value[order].T):
            for stratum in (np.flatnonzero(usual), np.flatnonzero(~usual)):
                if 0 < len(stratum) < len(self):
                    starts = np.searchsorted(stratum, level_starts)
                    sizes, last = np.diff(starts), np.minimum(starts[:-1] + most, len(stratum)) - 1
                    cutoffs = np.where(sizes >= most, draw[stratum[last]], 1.0)
                    if cutoffs[sizes > 0].max() > plan.rate:
                        yield order[stratum], np.repeat(cutoffs, sizes)

    def _outliers(self, probe: np.ndarray, most: int, bounds: Bounds) -> Iterator[np.ndarray]:
        """For each column with a long tail, its farthest rows. A few of those can decide a fit."""
        first, median, third = probe[np.arange(1, 4) * (_PROBE_ROWS // 4)].astype(np.float64)
        (low, high), far = bounds, _OUTLYING * (third - first)
        tailed = (np.maximum(high - median, median - low) > far) & (far > 0)
        for column in np.flatnonzero(tailed):
            distance = np.abs(self.X[:, column] - median[column])
            rows = np.flatnonzero(distance > far[column])
            yield rows[np.argsort(-distance[rows])[:most]]

    def _at_usual_value(self, probe: np.ndarray) -> np.ndarray:
        """(rows, mostly constant columns): whether the row has the column's commonest value."""
        usual = probe[_PROBE_ROWS // 2]  # a value that fills half of a column is its median

        def matches(X: np.ndarray) -> np.ndarray:
            return (usual == X) | (np.isnan(X) & np.isnan(usual))

        chosen = matches(probe).mean(axis=0) > 0.5
        if not chosen.any():
            return np.empty((len(self), 0), bool)
        return matches(dense_part(self.X))[:, chosen]


def deal_folds(
    ranks: np.ndarray,
    draw: np.ndarray,
    copies: np.ndarray,
    n_folds: int,
    ties: np.ndarray | None = None,
) -> np.ndarray:
    """(folds, rows): the share of each row in each fold.

    Rows are sorted by level and draw, and their copies dealt out in turn. So folds are stratified,
    and a row that counts three times is dealt exactly as three equal rows are.
    """
    order = np.lexsort((draw if ties is None else ties, draw, ranks))
    dealt = np.concatenate([[0], np.cumsum(copies[order])])
    received = np.ceil((dealt - np.arange(n_folds)[:, None]) / n_folds)
    shares = np.empty((n_folds, len(ranks)))
    shares[:, order] = np.diff(received, axis=1) / copies[order]
    return shares
