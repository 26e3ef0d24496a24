"""An unpenalised term of a formula: a slope, dummies, a polynomial, or a product of those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any, Self

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.moments import Moments
from elor_dask.core.stats import DataStats
from elor_dask.design.formula_term import FormulaTerm
from elor_dask.design.parametric_margins import DenseMargin
from elor_dask.design.term import Coefficients, Inputs


@dataclass(frozen=True, eq=False)
class Parametric(FormulaTerm):
    """`calls` has each margin as the formula has it. `unit` is as in `Linear`.

    scale: each column's standard deviation in training.
    bounds: the lowest value of each input in training, and then the highest.
    """

    margins: tuple[DenseMargin, ...]
    calls: Sequence[str]
    unit: np.ndarray
    extent: np.ndarray
    scale: np.ndarray
    bounds: np.ndarray

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        margins, calls, (sample, copies) = options["margins"], options["calls"], stats.even_sample
        zeros = np.zeros(np.prod([len(margin.fill) for margin in margins]))
        bounds = np.array([stats.moments.low, stats.moments.high])[:, inputs]
        bounds = np.where(np.isfinite(bounds), bounds, 0)
        term, weights = (
            cls(inputs, zeros, options["label"], margins, calls, zeros, zeros, zeros, bounds),
            sample.weights * copies,
        )
        each = (
            Moments.of(term.uncentred(sample.X[rows]), weights[rows])
            for rows in batches(len(sample), len(zeros))
        )
        moments = reduce(Moments.__add__, each)
        origin = np.where(moments.constant, moments.low, moments.mean)
        scale = moments.scale(weights.sum())
        unit = scale if options["standardize"] else zeros + 1
        extent = np.maximum(moments.high - origin, origin - moments.low)
        return replace(term, origin=origin, unit=unit, extent=extent, scale=scale)

    def coefficients(self, extent: np.ndarray) -> Coefficients:
        return Coefficients(self.unit**2, self.extent)

    def uncentred(self, X: np.ndarray) -> np.ndarray:
        """As in R, the first margin's columns run fastest."""
        columns = self.margins[0].columns(X)
        for margin in self.margins[1:]:
            products = margin.columns(X)[:, :, None] * columns[:, None]
            columns = products.reshape(len(X), len(margin.fill) * columns.shape[1])
        return columns

    def block(self, rows: Inputs) -> np.ndarray:
        return (self.uncentred(rows.X) - self.origin).astype(rows.dtype, copy=False)

    def names(self, feature_names: Sequence[str]) -> list[str]:
        each = [m.names(str(call)) for m, call in zip(self.margins, self.calls, strict=True)]
        return [":".join(reversed(names)) for names in product(*reversed(each))]
