"""Column summaries that merge exactly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.features import pieces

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


@dataclass(frozen=True)
class Moments:
    """Per column, over the values that are not NaN. `squares` is taken about the mean."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    two_valued: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray) -> "Moments":
        d = X.shape[1]
        weight, first, second = np.zeros((3, d))
        if not len(X):
            return cls(weight, first, second, np.full(d, np.inf), np.full(d, -np.inf), weight == 0)
        (low, high), holes = column_range(X), bool(np.isnan(X.max()))
        # A value from the column itself keeps the sums small, whatever the column's offset.
        origin = np.where(np.isnan(X[0]), np.where(low > high, 0, low), X[0]).astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            for piece in pieces(*X.shape):
                Z, w = X[piece] - origin, weights[piece]
                if holes:
                    known = ~np.isnan(Z)
                    Z = np.where(known, Z, 0)
                weight += w @ known if holes else w.sum()
                first += w @ Z
                second += w @ np.square(Z, out=Z)
            shift = np.divide(first, weight, out=np.zeros(d), where=weight > 0)
            squares = np.maximum(second - shift * first, 0)
        return cls(weight, origin + shift, squares, low, high, _two_valued(X))

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = np.divide(other.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        step = other.mean - self.mean
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        two_valued = self.two_valued & other.two_valued
        for end in (self.low, self.high, other.low, other.high):
            two_valued &= (end == low) | (end == high) | np.isinf(end)
        squares = self.squares + other.squares + step * step * self.weight * share
        return Moments(weight, self.mean + share * step, squares, low, high, two_valued)

    @property
    def constant(self) -> np.ndarray:
        return self.low >= self.high

    def scale(self, total_weight: float) -> np.ndarray:
        """Standard deviations once missing values are set to the mean, and 1 for a constant."""
        deviation = np.sqrt(self.squares / total_weight)
        return np.where(self.constant | (deviation == 0), 1.0, deviation)
