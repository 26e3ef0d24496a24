"""All of a model's curves and pairs as one table, for a few rows and for export.

`Design.scores` takes each margin in turn, which on one row costs far more than the arithmetic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from elor_dask.core.sparse_rows import dense_part
from elor_dask.design.design import Design
from elor_dask.design.smooth import Smooth
from elor_dask.design.smooth_margins import Categories, Knots


@dataclass(frozen=True, eq=False)
class StackedSmooths:
    """A row has a *place* on each margin, `curves` first: 2.5 is halfway from column 2 to 3.

    A term's score mixes four rows of `coef`, at the corners around the row's two places. A curve
    counts as a pair of its margin with itself, whose second stride is 0.

    starts, gaps: (curves, intervals) between knots. The gaps that pad a short curve are infinite.
    missing: each curve's place for a missing value.
    corners: (2, corners), among the columns of [places rounded down, places rounded up].
    strides, offsets: from each corner's two whole places to its row of `coef`.
    """

    curves: list[Knots]
    factors: list[Categories]
    starts: np.ndarray
    gaps: np.ndarray
    missing: np.ndarray
    corners: np.ndarray
    strides: np.ndarray
    offsets: np.ndarray
    coef: np.ndarray

    @classmethod
    def of(cls, terms: Sequence[tuple[Smooth, np.ndarray]]) -> Self:
        """From each term and its (columns, members) coefficients."""
        margins = dict.fromkeys(margin for term, _ in terms for margin in term.margins)
        curves = [margin for margin in margins if isinstance(margin, Knots)]
        factors = [margin for margin in margins if isinstance(margin, Categories)]
        number = {margin: place for place, margin in enumerate([*curves, *factors])}
        sizes = np.array([len(curve.knots) for curve in curves], float)
        starts = np.zeros((len(curves), int(sizes.max(initial=2)) - 1))
        gaps = np.full(starts.shape, np.inf)
        for row, curve in enumerate(curves):
            own = slice(len(curve.knots) - 1)
            starts[row, own], gaps[row, own] = curve.knots[:-1], np.diff(curve.knots)
        corners: list[tuple[int, ...]] = []
        strides, offsets, start = [], [], 0
        for term, coef in terms:
            a, b = term.margins[0], term.margins[-1]
            corners += product(*((number[m], number[m] + len(number)) for m in (a, b)))
            strides += 4 * [(b.width, 1) if len(term.margins) > 1 else (1, 0)]
            offsets += 4 * [start]
            start += len(coef)
        steps = np.array(corners).T, np.array(strides, float).T, np.array(offsets, float)
        return cls(curves, factors, starts, gaps, sizes, *steps, np.vstack([c for _, c in terms]))

    def scores(self, X: np.ndarray) -> np.ndarray:
        """(rows, members)."""
        places = [factor.block(X).index.T for factor in self.factors]
        if self.curves:
            x = np.array([_value(curve, X) for curve in self.curves], float).T
            with np.errstate(over="ignore"):
                along = ((x[:, :, None] - self.starts) / self.gaps).clip(0, 1).sum(axis=2)
            places.insert(0, np.where(np.isnan(x), self.missing, along))
        place = np.concatenate(places, axis=1, dtype=float)
        left = np.floor(place)
        ends = np.concatenate([left, np.ceil(place)], axis=1)[:, self.corners]
        shares = np.concatenate([1 - (place - left), place - left], axis=1)[:, self.corners]
        rows = (ends * self.strides).sum(axis=1) + self.offsets
        return (shares.prod(axis=1, keepdims=True) @ self.coef[rows.astype(np.intp)])[:, 0]


def _value(curve: Knots, X: np.ndarray) -> np.ndarray:
    operation, first, *_ = curve.expression.tree
    return X[:, first] if operation == "variable" else curve.expression(X)


@dataclass(frozen=True, eq=False)
class StackedDesign:
    """A design and its coefficients, with the curves and pairs apart from the `rest`."""

    smooths: StackedSmooths | None
    rest: Design
    rest_coef: np.ndarray

    @classmethod
    def of(cls, design: Design, coef: np.ndarray) -> Self:
        smooths, rest, kept = [], [], np.ones(coef.shape[1], bool)
        for term, span in zip(design.terms, design.spans, strict=True):
            if type(term) is Smooth:  # its subclasses have other margins
                smooths.append((term, coef[:, span].T))
                kept[span] = False
            else:
                rest.append(term)
        if not smooths:
            return cls(None, design, coef)
        return cls(StackedSmooths.of(smooths), Design(design.features, tuple(rest)), coef[:, kept])

    def scores(self, X: np.ndarray) -> np.ndarray:
        """(members, rows), as `Design.scores` gives them."""
        if self.smooths is None:
            return self.rest.scores(self.rest_coef, X)
        scores = self.smooths.scores(dense_part(X)).T
        return scores + self.rest.scores(self.rest_coef, X) if self.rest.terms else scores
