"""The summed loss of one model with nominal or scale terms.

A row's loss depends on the *shift* and the *gap* of its level's interval; see `IntervalLoss`. Each
is linear in the parameters, and then divided by the row's scale.
"""

import operator
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from elor_dask.core.links import LINKS, IntervalLoss
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order, Sums
from elor_dask.design.datafit import Batch, DataFit
from elor_dask.design.varying import LOG_SCALE, SCORE, inverse_scale


class _Rows(NamedTuple):
    """The rows' losses, and the (rows, parameters) derivatives of what those depend on."""

    loss: IntervalLoss
    shift: np.ndarray
    gap: np.ndarray
    of_shift: np.ndarray
    of_gap: np.ndarray
    scale_columns: np.ndarray

    @property
    def gradients(self) -> np.ndarray:
        return self.loss.shift[:, None] * self.of_shift + self.loss.gap[:, None] * self.of_gap


@dataclass(frozen=True, eq=False)
class VaryingFit(DataFit):
    """`feeds` is as `varying.feeds` gives it."""

    loss: CumulativeLoss
    feeds: np.ndarray = field(kw_only=True)

    @property
    def is_compiled(self) -> bool:
        return False

    @cached_property
    def _signs(self) -> tuple[np.ndarray, np.ndarray]:
        """(levels, parameters): the sign with which each enters a level's shift, and its gap."""
        shift, gap = (along[0].T for along in self.loss.by_segment)
        return (
            np.hstack([shift @ self.feeds[1:-1] - self.feeds[SCORE], shift]),
            np.hstack([gap @ self.feeds[1:-1], gap]),
        )

    @cached_property
    def _on_scale(self) -> np.ndarray:
        return np.flatnonzero(self.feeds[LOG_SCALE])

    def _with_ones(self, columns: np.ndarray) -> np.ndarray:
        """A threshold's column is all ones."""
        return np.hstack([columns, np.ones((len(columns), self.loss.relabelling.width))])

    def gap_forms(self, rows: Labelled) -> np.ndarray:
        """(rows, parameters): times the parameters, the room that each row's own level has.

        It leaves out the rows of the end levels, whose room has no bound.
        """
        ranks = self.weighting(rows).ranks
        closed = (ranks > 0) & (ranks < self.loss.relabelling.width)
        columns = self.design.matrix(rows.X[closed]).columns
        return self._with_ones(columns) * self._signs[1][ranks[closed]]

    def _rows(
        self, columns: np.ndarray, ranks: np.ndarray, params: np.ndarray, second: bool
    ) -> _Rows:
        on_scale, n_cuts = self._on_scale, self.loss.relabelling.width
        scale_columns = columns[:, on_scale]
        columns = self._with_ones(columns)
        columns *= inverse_scale((scale_columns @ params[on_scale])[None])[:, None]
        of_shift, of_gap = (columns * signs[ranks] for signs in self._signs)
        shift, gap = of_shift @ params, of_gap @ params
        of_shift[:, on_scale] = -shift[:, None] * scale_columns
        of_gap[:, on_scale] = -gap[:, None] * scale_columns
        lower = np.where(ranks > 0, shift, -np.inf)
        upper = np.where(ranks < n_cuts, shift + gap, np.inf)
        inside = np.where((ranks > 0) & (ranks < n_cuts), -np.expm1(-gap), 1)
        loss = LINKS[self.loss.link].interval_loss(lower, upper, inside, second)
        return _Rows(loss, shift, gap, of_shift, of_gap, scale_columns)

    def batch_sums(
        self, each: Iterable[Batch], members: np.ndarray, params: np.ndarray, order: Order
    ) -> Sums:
        # A trial step may leave a row no room. The loss is then not finite, and it is undone.
        with np.errstate(all="ignore"):
            return reduce(operator.iadd, (self._sums(batch, params[0], order) for batch in each))

    def _sums(self, batch: Batch, params: np.ndarray, order: Order) -> Sums:
        ranks, weights, meat_weights = batch.targets
        rows = self._rows(batch.matrix.columns, ranks, params, order >= Order.HESSIAN)
        gradients = rows.gradients
        sums = Sums(np.array([weights @ rows.loss.loss]), (weights @ gradients)[None])
        if order >= Order.HESSIAN:
            sums.hessian = self._hessian(rows, gradients, weights)[None]
        if order >= Order.MEAT:
            sums.meat = ((gradients * meat_weights[:, None]).T @ gradients)[None]
        return sums

    def _hessian(self, rows: _Rows, gradients: np.ndarray, weights: np.ndarray) -> np.ndarray:
        assert rows.loss.second
        shift_shift, shift_gap, gap_gap = ((weights * form)[:, None] for form in rows.loss.second)
        half = rows.of_shift.T @ (shift_shift / 2 * rows.of_shift + shift_gap * rows.of_gap)
        half += rows.of_gap.T @ (gap_gap / 2 * rows.of_gap)
        # The shift and the gap are themselves curved along the log scale.
        on_scale, Z = self._on_scale, rows.scale_columns
        weighted = Z * weights[:, None]
        pull = rows.loss.shift * rows.shift + rows.loss.gap * rows.gap
        half[on_scale] -= weighted.T @ gradients
        half[np.ix_(on_scale, on_scale)] -= weighted.T @ (Z * pull[:, None] / 2)
        return half + half.T

    def row_gradients(self, params: np.ndarray, rows: Labelled) -> np.ndarray:
        columns, ranks = self.design.matrix(rows.X).columns, self.weighting(rows).ranks
        return self._rows(columns, ranks, params[0], second=False).gradients[:, None]
