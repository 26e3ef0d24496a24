"""The members' summed loss on some rows. This is all that a task needs to turn rows into sums.

A member's parameters are its coefficients followed by its thresholds, taken at centred features.
`params` is (members, parameters).
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.losses import CumulativeLoss, Loss, Targets
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order, Sums
from elor_dask.design.compiled import WIDEST_TILE
from elor_dask.design.design import Design
from elor_dask.design.matrix import DesignMatrix

_WIDE = 400


class Batch(NamedTuple):
    matrix: DesignMatrix
    targets: Targets


@dataclass(frozen=True, eq=False)
class Weighting:
    """How rows' labels and weights become a loss's targets.

    present: whether each level has rows. Members know only those that do.
    factors: multiply the rows' weights, by level.
    sampling: whether weights are sampling weights, and not frequencies.
    """

    present: np.ndarray
    factors: np.ndarray
    sampling: bool

    def __call__(self, rows: Labelled) -> Targets:
        ranks = rows.ranks if self.present.all() else (np.cumsum(self.present) - 1)[rows.ranks]
        factors = self.factors[rows.ranks]
        weights = rows.weights * factors
        # A frequency stands for so many rows. Any other weight scales one row's gradient.
        return Targets(ranks, weights, weights * (weights if self.sampling else factors))


def has_compiled_code(design: Design, link: str) -> bool:
    return link == "logit" and design.is_linear and design.width <= WIDEST_TILE


@dataclass(frozen=True, eq=False)
class DataFit:
    """A design and a loss.

    impute: whether rows may have missing values.
    dtype: the type in which products with the rows are taken. Sums are always float64.
    compile: whether the rows are many enough to repay loading compiled code, where there is any.
    """

    design: Design
    loss: Loss
    weighting: Weighting
    impute: bool = True
    dtype: type[np.floating] = np.float64
    compile: bool = False

    @property
    def is_compiled(self) -> bool:
        link = self.loss.link if isinstance(self.loss, CumulativeLoss) else ""
        return self.compile and has_compiled_code(self.design, link)

    @property
    def is_wide(self) -> bool:
        """Whether features are so many that a Hessian costs as much as dozens of gradients."""
        return self.design.kernel is None and self.design.width >= _WIDE

    def batches(self, rows: Labelled) -> Iterator[Batch]:
        """There is one even if there are no rows."""
        targets = self.weighting(rows)
        for batch in batches(max(1, len(rows)), self.design.width):
            matrix = self.design.matrix(rows.X[batch], self.dtype, self.impute)
            yield Batch(matrix, Targets(*(vector[batch] for vector in targets)))

    def sums(self, rows: Labelled, members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
        if not self.is_compiled:
            return self.batch_sums(self.batches(rows), members, params, order)
        from elor_dask.design.compiled.logit import logit_sums

        loss, center = self.loss.of_members(members), self.design.features.center.astype(self.dtype)
        assert isinstance(loss, CumulativeLoss)
        return logit_sums(loss, rows.X, center, *self.weighting(rows), params, order)

    def batch_sums(
        self, each: Iterable[Batch], members: np.ndarray, params: np.ndarray, order: Order
    ) -> Sums:
        loss = self.loss.of_members(members)
        coef, thresholds = (
            params[:, : -loss.relabelling.width],
            params[:, -loss.relabelling.width :],
        )
        sums = (
            matrix.sums(loss.derivatives(matrix.scores(coef), thresholds, targets, order))
            for matrix, targets in each
        )
        return reduce(operator.iadd, sums)

    def row_gradients(self, params: np.ndarray, rows: Labelled) -> np.ndarray:
        """(rows, members, parameters): each row's own unweighted gradient of a likelihood."""
        assert isinstance(self.loss, CumulativeLoss)
        matrix, ranks = self.design.matrix(rows.X), self.weighting(rows).ranks
        coef, thresholds = np.hsplit(params, [self.design.width])
        on_scores, on_thresholds = self.loss.row_gradients(matrix.scores(coef), thresholds, ranks)
        on_coefs = on_scores.T[..., None] * matrix.columns[:, None]
        return np.concatenate([on_coefs, on_thresholds.transpose(2, 0, 1)], axis=2)
