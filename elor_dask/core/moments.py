"""Column summaries that merge exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from elor_dask.core.batches import batches

_PROBE_ROWS = 64
_SIDE_BY_SIDE = 32


def column_range(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value that is not NaN, or inf and -inf if it has none."""

    def extreme(reduce: Any, initial: float) -> np.ndarray:
        # NumPy is several times faster on long rows, so lay many side by side.
        whole = len(X) - len(X) % _SIDE_BY_SIDE
        wide = X[:whole].reshape(-1, _SIDE_BY_SIDE * X.shape[1])
        rest = np.vstack([reduce(wide, initial=initial).reshape(_SIDE_BY_SIDE, -1), X[whole:]])
        return reduce(rest).astype(np.float64)

    return extreme(np.fmin.reduce, np.inf), extreme(np.fmax.reduce, -np.inf)


def _two_valued(X: np.ndarray) -> np.ndarray:
    """Whether each column holds at most two distinct values, and no NaN."""

    def check(rows: np.ndarray) -> np.ndarray:
        return ((rows == rows.min(axis=0)) | (rows == rows.max(axis=0))).all(axis=0)

    found = check(X[:_PROBE_ROWS])
    if found.any():
        found[found] = check(X if found.all() else X[:, found])
    return found


class ColumnSums(NamedTuple):
    """Where x is not NaN: weighted sums of 1, x - origin and its square, and the range of x."""

    weight: np.ndarray
    first: np.ndarray
    second: np.ndarray
    low: np.ndarray
    high: np.ndarray
    has_missing: bool  # whether any value is NaN


def column_sums(X: np.ndarray, weights: np.ndarray, origin: np.ndarray) -> ColumnSums:
    (weight, first, second), has_missing = np.zeros((3, X.shape[1])), bool(np.isnan(X.max()))
    for batch in batches(*X.shape):
        Z, w = X[batch] - origin, weights[batch]
        if has_missing:
            known = ~np.isnan(Z)
            Z = np.where(known, Z, 0)
        weight += w @ known if has_missing else w.sum()
        first += w @ Z
        second += w @ np.square(Z, out=Z)
    return ColumnSums(weight, first, second, *column_range(X), has_missing)


@dataclass(frozen=True)
class Moments:
    """Per column, over the values that are not NaN. `squares` is taken about the mean."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    two_valued: np.ndarray
    has_missing: bool = False  # whether any value is NaN

    @classmethod
    def of(
        cls, X: np.ndarray, weights: np.ndarray, sums: Callable[..., ColumnSums] = column_sums
    ) -> "Moments":
        d, origin = X.shape[1], np.zeros(X.shape[1])
        if not len(X):
            return cls(origin, origin, origin, origin + np.inf, origin - np.inf, origin == 0)
        # A value from the column itself keeps the sums small, whatever the column's offset.
        origin[:] = X[0]
        if (unknown := np.isnan(origin)).any():
            origin[unknown] = np.nan_to_num(np.fmin.reduce(X[:, unknown]))
        with np.errstate(over="ignore", invalid="ignore"):
            weight, first, second, low, high, has_missing = sums(X, weights, origin)
            shift = np.divide(first, weight, out=np.zeros(d), where=weight > 0)
            mean, squares = origin + shift, np.maximum(second - shift * first, 0)
        return cls(weight, mean, squares, low, high, _two_valued(X), has_missing)

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = np.divide(other.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        step = other.mean - self.mean
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        two_valued = self.two_valued & other.two_valued
        for end in (self.low, self.high, other.low, other.high):
            two_valued &= (end == low) | (end == high) | np.isinf(end)
        squares = self.squares + other.squares + step * step * self.weight * share
        mean, has_missing = self.mean + share * step, self.has_missing or other.has_missing
        return Moments(weight, mean, squares, low, high, two_valued, has_missing)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high

    @property
    def range(self) -> np.ndarray:
        return (self.high - self.low).clip(0)

    @property
    def constant(self) -> np.ndarray:
        return self.low >= self.high

    def extent(self, center: np.ndarray) -> np.ndarray:
        """How far each column's values go from `center`."""
        return np.maximum(self.high - center, center - self.low).clip(0)

    def scale(self, total_weight: float) -> np.ndarray:
        """Standard deviations once missing values are set to the mean, and 1 for a constant."""
        deviation = np.sqrt(self.squares / total_weight)
        return np.where(self.constant | (deviation == 0), 1.0, deviation)
