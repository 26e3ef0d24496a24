"""The margins of curves and pairs. A row touches one or two of a margin's columns.

A margin's last column is for missing and unseen values. A term's coefficients are thus its values
at the knots or categories, which is what a reader wants to see.
"""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from elor_dask.design.expression import Expression
from elor_dask.design.margins import Margin, positions
from elor_dask.design.sparse import SparseBlock

_TAIL = 0.002  # share of the rows beyond the last knot that is not an extreme value
_SPIKE = 0.1  # share of the rows at one value, which may then lie off the curve
_FEW_VALUES = 12  # among so few, a common value is nothing special
_WINDOW = 7  # gaps between knots, whose median is the usual gap there
_GAPS = (0.05, 50)  # times the usual gap, so that near ties and outliers do not rule the penalty


class Modes(NamedTuple):
    """Shapes that average to 0 over the training rows, and on which the penalties are diagonal.

    shapes: (columns, modes). With standard normal coefficients, their sum has a size of about 1.
    roughness: of each, relative to its slope. It is 0 for a straight line.
    apart: whether each is a step at one special value, and so not part of the curve.
    """

    shapes: np.ndarray
    roughness: np.ndarray
    apart: np.ndarray


@dataclass(frozen=True, eq=False)
class SparseMargin(Margin, ABC):
    """`shares` has the training mean of each column."""

    shares: np.ndarray

    @property
    def width(self) -> int:
        return len(self.shares)

    @cached_property
    def key(self) -> bytes:
        """Margins with the same key have the same block."""
        return hashlib.sha256(repr(self.to_json()).encode()).digest()

    @abstractmethod
    def block(self, X: np.ndarray, compiled: bool = False) -> SparseBlock: ...

    @abstractmethod
    def modes(self) -> Modes: ...

    def _with_shares(self, X: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, shares=self.block(X).gradient(weights[None] / weights.sum())[0])

    def _centred(self, shapes: np.ndarray) -> np.ndarray:
        """From the known values' columns to all, with a mean of 0 and a total size of 1."""
        shares = self.shares[:-1] / max(self.shares[:-1].sum(), 1e-300)
        shapes = shapes - shares @ shapes
        size = np.sqrt(shares @ np.square(shapes).sum(axis=1))
        return np.pad(shapes / (size or 1), ((0, 1), (0, 0)))

    def _modes(self, shapes: np.ndarray, roughness: np.ndarray, steps: list[np.ndarray]) -> Modes:
        if 0 < self.shares[-1] and self.shares[:-1].any():
            steps = [*steps, np.eye(self.width)[:, -1:]]
        apart = np.arange(len(roughness) + len(steps)) >= len(roughness)
        return Modes(np.hstack([shapes, *steps]), np.pad(roughness, (0, len(steps))), apart)


@dataclass(frozen=True, eq=False)
class Categories(SparseMargin, kind="categories"):
    """A column for each of a factor's sorted `values`."""

    values: np.ndarray
    labels: np.ndarray

    @classmethod
    def learn(
        cls,
        expression: Expression,
        X: np.ndarray,
        weights: np.ndarray,
        values: np.ndarray,
        labels: list[str],
    ) -> Self:
        margin = cls(expression, np.zeros(len(values) + 1), values, np.array(labels))
        return margin._with_shares(X, weights)

    def block(self, X: np.ndarray, compiled: bool = False) -> SparseBlock:
        values, n_values = self.expression(X), len(self.values)
        if n_values and self.values[-1] == n_values - 1 and self.expression.tree[0] == "variable":
            place = np.where((values >= 0) & (values < n_values), values, n_values)  # codes already
        else:
            place = positions(values, self.values)
        return SparseBlock(place.astype(np.int32)[None], np.ones((1, len(X))), self.width)

    def modes(self) -> Modes:
        contrasts = linalg.helmert(len(self.values)).T
        return self._modes(self._centred(contrasts), np.zeros(contrasts.shape[1]), [])


@dataclass(frozen=True, eq=False)
class Knots(SparseMargin, kind="knots"):
    """A line from each knot to the next, which is flat beyond the outer two.

    spike: the knot at a value that many rows share, such as an amount of 0, or else -1.
    """

    knots: np.ndarray
    is_date: bool
    spike: int = -1

    @classmethod
    def learn(
        cls,
        expression: Expression,
        X: np.ndarray,
        weights: np.ndarray,
        most: int,
        *,
        is_date: bool,
        alone: bool,
    ) -> Self:
        """A margin that is `alone` in its term can afford knots at its extremes, and a spike."""
        x = expression(X)
        values, which = np.unique(x[~np.isnan(x)], return_inverse=True)
        shares = np.bincount(which, weights[~np.isnan(x)], 1)
        shares = shares / (shares.sum() or 1)
        knots, spike = values if len(values) else np.zeros(1), -1
        if len(values) > most:
            knots = values[_evenly(_spread(values, shares), most, alone)]
        knots = _without_near_ties(knots)
        if (
            alone
            and len(values) > _FEW_VALUES
            and shares.max() > max(_SPIKE, 4 * np.sort(shares)[-2])
        ):
            spike = int(np.abs(knots - values[shares.argmax()]).argmin())
        margin = cls(expression, np.zeros(len(knots) + 1), knots, is_date, spike)
        return margin._with_shares(X, weights)

    def block(self, X: np.ndarray, compiled: bool = False) -> SparseBlock:
        x, knots = self.expression(X), self.knots
        if compiled and len(knots) > 1:
            from elor_dask.design.compiled.sparse import locate

            return SparseBlock(*locate(x, knots), self.width)
        place = np.nan_to_num(np.interp(x, knots, np.arange(len(knots))))
        left = np.minimum(place.astype(np.int32), max(len(knots) - 2, 0))
        index, toward = np.stack([left, left + 1]), place - left
        index[:, np.isnan(x)] = len(knots)
        return SparseBlock(index, np.stack([1 - toward, toward]), self.width)

    def modes(self) -> Modes:
        """One penalty is on the rise from knot to knot, and another on changes in the slope."""
        if len(self.knots) < 2:
            return self._modes(np.zeros((self.width, 0)), np.zeros(0), [])
        gaps = np.diff(self.knots)
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(gaps, _WINDOW // 2, "symmetric"), _WINDOW
        )
        usual = np.median(windows, axis=1)
        slopes = np.diag(1 / (usual * np.clip(gaps / usual, *_GAPS)))  # per unit of each rise
        # Measured over the usual gap, a bend costs as much where rows are dense as in the tails.
        bends = np.diff(slopes, axis=0) * np.sqrt(usual[1:] * usual[:-1])[:, None]
        roughness, rises = np.linalg.eigh(bends.T @ bends)
        # Rounding must not choose their signs, since a store holds curvatures along them.
        rises *= np.sign(rises[(np.abs(rises) > 1e-6).argmax(axis=0), np.arange(len(rises))])
        roughness[0] = 0
        roughness[1:] = np.maximum(roughness[1:], 1e-12 * roughness[-1])
        roughness[1:] /= roughness[1:2]
        shapes = self._centred(np.cumsum(np.pad(rises, ((1, 0), (0, 0))), axis=0))
        steps = [self._centred(np.eye(len(self.knots))[:, [self.spike]])] * (self.spike >= 0)
        return self._modes(shapes, roughness, steps)


def _without_near_ties(knots: np.ndarray) -> np.ndarray:
    """Arithmetic such as x - y gives values that differ by rounding alone. They get one knot."""
    if len(gaps := np.diff(knots)) < 2:
        return knots
    wide = np.quantile(gaps, 0.9)
    is_tie = gaps < np.minimum(1e-4 * wide, 1e-3 * np.abs(knots[1:]) + 1e-12 * wide)
    return knots[np.append(True, ~is_tie)]


def _spread(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Shares that give the tails more knots: in part, the square root of the density."""
    below = np.cumsum(shares)
    inside = (below > _TAIL) & (below - shares < 1 - _TAIL)
    roots = np.sqrt(shares * np.gradient(values)) * inside
    return (shares + roots / roots.sum()) / 2


def _evenly(shares: np.ndarray, most: int, with_extremes: bool) -> np.ndarray:
    """Which of the sorted values are knots, so that about equal shares lie between them."""
    for _ in range(10):  # a common value gets one knot, and leaves the others to the rest
        shares = np.minimum(shares, 1 / most)
        shares /= shares.sum()
    with_extremes &= most > 8
    marks = np.linspace(_TAIL, 1 - _TAIL, most - 2 * with_extremes)
    # The nudge keeps rounding from deciding where equal weights put a mark between two values.
    chosen = np.searchsorted(np.cumsum(shares), marks + 1e-9)
    return np.unique(np.append(chosen, [0, len(shares) - 1] * with_extremes)).astype(int)
