"""The margins of unpenalised terms. Their columns are those that R makes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.variables import MISSING
from elor_dask.design.expression import LARGEST, Expression
from elor_dask.design.margins import Margin, positions


@dataclass(frozen=True, eq=False)
class DenseMargin(Margin, ABC):
    """`fill` has its columns' training means, which stand in for a missing or unseen value."""

    fill: np.ndarray

    @abstractmethod
    def _columns(self, values: np.ndarray) -> np.ndarray:
        """(rows, columns), with NaN in the rows whose value is not known."""

    def names(self, call: str) -> list[str]:
        """`call` is how the formula has this margin."""
        return [f"{call}{number + 1}" for number in range(len(self.fill))]

    def columns(self, X: np.ndarray) -> np.ndarray:
        values = self.expression(X)
        with np.errstate(over="ignore", invalid="ignore"):
            columns = self._columns(values)
        if (huge := np.abs(columns) > LARGEST).any():
            raise ElorError(
                f"The value {values[huge.any(axis=1)][0]:g} of {self.expression.text} is too large "
                "for the formula. If it stands for a missing value, mark it so."
            )
        return np.where(np.isnan(columns), self.fill, columns)

    def filled(self, X: np.ndarray, weights: np.ndarray) -> Self:
        """With the means of these training rows."""
        total, known = 0.0, 0.0
        for start in range(0, len(X), 4096):
            rows = slice(start, start + 4096)
            columns = self._columns(self.expression(X[rows]))
            total += weights[rows] @ np.nan_to_num(columns)
            known += weights[rows] @ ~np.isnan(columns)
        return replace(self, fill=np.asarray(total / np.maximum(known, 1e-300)))


@dataclass(frozen=True, eq=False)
class Slope(DenseMargin, kind="slope"):
    def _columns(self, values: np.ndarray) -> np.ndarray:
        return values[:, None]

    def names(self, call: str) -> list[str]:
        return [call]


@dataclass(frozen=True, eq=False)
class IsMissing(DenseMargin, kind="is missing"):
    def _columns(self, values: np.ndarray) -> np.ndarray:
        return 1.0 * np.isnan(values)[:, None]

    def names(self, call: str) -> list[str]:
        return [f"{self.expression.text}={MISSING}"]


@dataclass(frozen=True, eq=False)
class Dummies(DenseMargin, kind="dummies"):
    """A column for each of the last `values`, as many as there are `suffixes` for their names.

    The value `LAST` stands for "missing", where that is a category of its own.
    """

    values: np.ndarray
    suffixes: np.ndarray
    labels: np.ndarray

    def _columns(self, values: np.ndarray) -> np.ndarray:
        n_values = len(self.values)
        place = positions(values, self.values)
        columns = 1.0 * (place[:, None] == np.arange(n_values - len(self.suffixes), n_values))
        columns[place == n_values] = np.nan
        return columns

    def names(self, call: str) -> list[str]:
        return [f"{call}{suffix}" for suffix in self.suffixes]


@dataclass(frozen=True, eq=False)
class Polynomial(DenseMargin, kind="polynomial"):
    """R's poly(): orthonormal over the training rows, by a three-term recurrence.

    Column j + 1 is ((x - shifts[j]) column j - norms[j] column (j - 1)) / norms[j + 1], and
    column 0 is 1 / norms[0].
    """

    shifts: np.ndarray
    norms: np.ndarray

    @classmethod
    def learn(cls, expression: Expression, x: np.ndarray, copies: np.ndarray, degree: int) -> Self:
        """`x` has the known values, each of which stands for so many `copies`."""
        _check_distinct(expression, x, degree)
        shifts, norms = [], [np.sqrt(copies.sum())]
        before, last = np.zeros(len(x)), np.full(len(x), 1 / norms[0])
        for _ in range(degree):
            shifts.append(copies @ (x * last**2))
            column = (x - shifts[-1]) * last - norms[-1] * before
            norms.append(np.sqrt(copies @ column**2))
            before, last = last, column / norms[-1]
        return cls(expression, np.zeros(degree), np.array(shifts), np.array(norms))

    def _columns(self, values: np.ndarray) -> np.ndarray:
        columns = [np.zeros(len(values)), np.full(len(values), 1 / self.norms[0])]
        for shift, norm, following in zip(self.shifts, self.norms, self.norms[1:], strict=False):
            columns.append(((values - shift) * columns[-1] - norm * columns[-2]) / following)
        return np.column_stack(columns[2:])


@dataclass(frozen=True, eq=False)
class NaturalSpline(DenseMargin, kind="natural spline"):
    """R's ns(): cubic between its `knots`, and a straight line beyond the outer two."""

    knots: np.ndarray

    @classmethod
    def learn(cls, expression: Expression, x: np.ndarray, copies: np.ndarray, df: int) -> Self:
        """The knots are R's quantiles, as if each value were there `copies` times."""
        _check_distinct(expression, x, df)
        order = np.argsort(x)
        ends = np.cumsum(copies[order])
        places = ends - copies[order] - (ends[0] - copies[order][0])
        knots = np.interp(np.linspace(0, places[-1], df + 1), places, x[order])
        if knots[0] == knots[1] or knots[-2] == knots[-1] or (knots[3:] == knots[:-3]).any():
            raise ElorError(
                f"{expression.text} has too many ties for ns() with {df} degrees of freedom. Use "
                f"fewer, or s({expression.text})."
            )
        return cls(expression, np.zeros(df), knots)

    def _columns(self, values: np.ndarray) -> np.ndarray:
        from scipy.interpolate import BSpline  # takes long to import, and few models need it

        padded, ends = np.pad(self.knots, 3, "edge"), self.knots[[0, -1]]
        each = np.eye(len(padded) - 4)[:, 1:]
        # Keep the combinations of B-splines that have no curvature at either end.
        curvature = BSpline(padded, each, 3)(ends, 2)
        spline = BSpline(padded, each @ np.linalg.qr(curvature.T, "complete")[0][:, 2:], 3)
        inside = np.clip(values, *ends)
        return spline(inside) + (values - inside)[:, None] * spline(inside, 1)


def _check_distinct(expression: Expression, x: np.ndarray, n_columns: int) -> None:
    if (count := len(np.unique(x))) <= n_columns:
        raise ElorError(
            f"{expression.text} has only {count} distinct values, too few for {n_columns} columns. "
            f"Ask for fewer, or use C({expression.text})."
        )
