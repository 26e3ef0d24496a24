"""What the solver of smooth models sees: the members' loss and its curvature along the modes.

The penalty is not in it, since the solver changes that as it goes.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.losses import Curvature, Derivatives, Loss, Targets
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order, add_known
from elor_dask.design import crowding
from elor_dask.design.datafit import DataFit
from elor_dask.design.matrix import SplitMatrix
from elor_dask.design.priors import Priors
from elor_dask.design.sparse import in_lanes, zero_lanes

_BATCH_ROWS = 8192
_ROUGH_BATCHES = 4
_SHARES = 4  # of the held rows, each summed apart; as many on any machine, so that sums round alike


@dataclass(frozen=True)
class Slope:
    """Each member's summed loss and its gradient, and on request the Hessian's diagonal."""

    value: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray | None = None

    def __add__(self, other: "Slope") -> "Slope":
        diagonal = add_known(self.diagonal, other.diagonal)
        return Slope(self.value + other.value, self.gradient + other.gradient, diagonal)


class SplitBatch(NamedTuple):
    matrix: SplitMatrix
    targets: Targets


class Past(NamedTuple):
    """Rows that are gone, summed up as a quadratic about `center`."""

    center: np.ndarray
    gradient: np.ndarray
    information: Information


def shuffled(n_rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(n_rows)


def split_batches(datafit: DataFit, X: np.ndarray, targets: Targets) -> Iterator[SplitBatch]:
    """There is one even if there are no rows."""
    for start in range(0, max(1, len(X)), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        matrix = datafit.design.matrix(X[rows], compiled=datafit.compile)
        assert isinstance(matrix, SplitMatrix)
        yield SplitBatch(matrix, Targets(*(vector[rows] for vector in targets)))


def derivatives(
    datafit: DataFit, columns: np.ndarray, batch: SplitBatch, order: Order
) -> Derivatives:
    """At the (members, columns and thresholds) coefficients `columns`."""
    coef, thresholds = np.hsplit(columns, [-datafit.loss.relabelling.width])
    return datafit.loss.derivatives(batch.matrix.scores(coef), thresholds, batch.targets, order)


def curvature(datafit: DataFit, columns: np.ndarray, batch: SplitBatch) -> Curvature:
    coef, thresholds = np.hsplit(columns, [-datafit.loss.relabelling.width])
    return _curvature(datafit.loss, batch.matrix.scores(coef), thresholds, batch.targets)


def _curvature(
    loss: Loss, scores: np.ndarray, thresholds: np.ndarray, targets: Targets
) -> Curvature:
    """The Hessian's form, or where that may be negative, the gradients' outer products."""
    if loss.is_convex:
        return loss.derivatives(scores, thresholds, targets, Order.HESSIAN).curvatures[0]
    targets = targets._replace(meat_weights=targets.weights)
    return loss.derivatives(scores, thresholds, targets, Order.MEAT).curvatures[1]


def summed_slope(
    datafit: DataFit, columns: np.ndarray, diagonal: bool, batches: Iterable[SplitBatch]
) -> Slope:
    loss, n_members = datafit.loss, len(columns)
    coef, thresholds = np.hsplit(columns, [-loss.relabelling.width])
    lanes = in_lanes(coef)
    value, on_thresholds = np.zeros(n_members), np.zeros(thresholds.shape)
    gradient, squares = zero_lanes(*lanes.shape), zero_lanes(len(lanes) * diagonal, n_members)
    for matrix, targets in batches:
        scores = matrix.scores(lanes.T if matrix.compiled else coef)[:n_members]
        found = loss.derivatives(scores, thresholds, targets, Order.GRADIENT)
        value, on_thresholds = value + found.value, on_thresholds + found.on_thresholds
        matrix.add_gradient(found.on_scores, gradient)
        if diagonal:
            bend = _curvature(loss, scores, thresholds, targets).scores
            matrix.squared().add_gradient(bend, squares)
    whole = np.hstack([gradient.T[:n_members], on_thresholds])
    return Slope(value, whole, squares.T[:n_members].copy() if diagonal else None)


def form_times(
    form: Curvature, scores: np.ndarray, cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From moves of the (..., members, rows) scores and of the thresholds, to the pulls on both."""
    on_scores = form.scores * scores + np.einsum("...mc,mcr->...mr", cuts, form.mixed)
    on_cuts = np.einsum("...mr,mcr->...mc", scores, form.mixed)
    return on_scores, on_cuts + np.einsum("...mk,mck->...mc", cuts, form.thresholds)


def summed_products(
    datafit: DataFit, columns: np.ndarray, directions: np.ndarray, batches: Iterable[SplitBatch]
) -> np.ndarray:
    """The loss's curvature at `columns`, times each of the (directions, members, columns)."""
    loss, (n, n_members, _) = datafit.loss, directions.shape
    coef, thresholds = np.hsplit(columns, [-loss.relabelling.width])
    along, along_cuts = np.split(directions, [coef.shape[1]], axis=2)
    lanes = in_lanes(np.vstack([*along, coef]))
    total, on_cuts = np.zeros_like(in_lanes(np.vstack([*along]))), np.zeros(along_cuts.shape)
    for matrix, targets in batches:
        every = matrix.scores(lanes.T)[: (n + 1) * n_members].reshape(n + 1, n_members, -1)
        form = _curvature(loss, every[-1], thresholds, targets)
        on_scores, own = form_times(form, every[:-1], along_cuts)
        matrix.add_gradient(np.vstack([*on_scores]), total)
        on_cuts += own
    return np.concatenate([total.T[: n * n_members].reshape(along.shape), on_cuts], axis=2)


def block_slope(datafit: DataFit, columns: np.ndarray, diagonal: bool, rows: Labelled) -> Slope:
    """What a task computes in a pass."""
    batches = split_batches(datafit, rows.X, datafit.weighting(rows))
    return summed_slope(datafit, columns, diagonal, batches)


@dataclass(frozen=True, eq=False)
class SmoothObjective:
    """`held` rows give the curvature, and unless there are passes, the loss too.

    per_weight: multiplies the weights, so that they sum to as many rows as they are worth.
    map: runs a function on several things, perhaps in threads.
    one_pass: (columns, whether to take the diagonal) -> the unscaled `Slope` of all the rows.
    per_row: multiplies a held row's weight to give its own, without the rows that it stands for.
    """

    datafit: DataFit
    priors: Priors
    held: list[SplitBatch]
    per_weight: float
    map: Any
    one_pass: Callable[[np.ndarray, bool], Slope] | None = None
    past: Past | None = None
    per_row: float = 1.0

    @property
    def fitted(self) -> np.ndarray:
        return self.priors.free[0, : self.priors.modes[-1].stop]

    @property
    def shares(self) -> list[list[SplitBatch]]:
        return [self.held[first::_SHARES] for first in range(min(_SHARES, len(self.held)))]

    def on_columns(self, params: np.ndarray) -> np.ndarray:
        return self.priors.to_columns(params)

    def holding(self, X: np.ndarray, targets: Targets) -> Self:
        """They are held in the order of `shuffled`, so that any batch is a fair sample."""
        order = shuffled(len(X))
        targets = Targets(*(vector[order] for vector in targets))
        return replace(self, held=list(split_batches(self.datafit, X[order], targets)))

    def is_feasible(self, params: np.ndarray) -> np.ndarray:
        """For each member: whether its thresholds are in order."""
        relabelling = self.datafit.loss.relabelling
        thresholds = np.where(relabelling.used, params[:, -relabelling.width :], np.nan)
        return ~(np.diff(thresholds) <= 0).any(axis=1) & np.isfinite(params).all(axis=1)

    def __call__(self, params: np.ndarray, diagonal: bool = False) -> Slope:
        """The `diagonal`, which is along the columns, comes only from a pass."""
        columns, scale = self.on_columns(params), self.per_weight
        found = self.one_pass(columns, diagonal) if self.one_pass else self.summed(columns, False)
        value, gradient = scale * found.value, scale * self.priors.to_modes(found.gradient)
        if self.past:
            moved = params - self.past.center
            pull = self.priors.times(self.past.information, moved)
            value = value + ((self.past.gradient + pull / 2) * moved).sum(axis=1)
            gradient = gradient + self.past.gradient + pull
        return Slope(value, gradient * self.priors.free, found.diagonal)

    def summed(self, columns: np.ndarray, diagonal: bool) -> Slope:
        each = self.map(partial(summed_slope, self.datafit, columns, diagonal), self.shares)
        return reduce(operator.add, each)

    def rough_information(
        self, params: np.ndarray, precision: np.ndarray, exact: np.ndarray | None
    ) -> Information:
        """Good enough to steer a solver. Where steps are cheap, the first held rows will do."""
        if self.one_pass or len(self.held) <= 1.5 * _ROUGH_BATCHES:
            return self.information(params, precision, exact)
        weights = [batch.targets.weights.sum() for batch in self.held]
        factor = sum(weights) / sum(weights[:_ROUGH_BATCHES])
        diagonal = self.summed(self.on_columns(params), True).diagonal
        assert diagonal is not None
        fewer = replace(self, held=self.held[:_ROUGH_BATCHES], per_weight=self.per_weight * factor)
        return fewer.information(params, precision, diagonal / factor)

    def information(
        self, params: np.ndarray, precision: np.ndarray, exact: np.ndarray | None
    ) -> Information:
        """The loss's curvature, with a block that suits a penalty of this `precision`."""
        columns, scale = self.on_columns(params), self.per_weight
        earlier = self.past.information.diagonal if self.past else 0
        found = self._products(
            lambda batch: curvature(self.datafit, columns, batch),
            lambda diagonal: self.priors.block_of(scale * diagonal + earlier, precision),
            exact,
        )
        found = found.scaled(scale)
        if crowding.has_bags(matrix := self.held[0].matrix):
            bend = curvature(self.datafit, columns, self.held[0]).scores * self.per_row
            diagonal = crowding.discounted(self.priors, matrix, bend, found.diagonal, precision)
            found = replace(found, diagonal=diagonal)
        return found + self.past.information if self.past else found

    def meat(self, params: np.ndarray, index: np.ndarray) -> Information:
        """The summed outer products of the held rows' gradients."""
        columns = self.on_columns(params)
        found = self._products(
            lambda batch: derivatives(self.datafit, columns, batch, Order.MEAT).curvatures[1],
            lambda diagonal: index,
            None,
        )
        return found.scaled(self.per_weight**2)

    def _products(self, form: Any, choose: Any, exact: np.ndarray | None) -> Information:
        from elor_dask.design.cross_products import CrossProducts  # tasks may do without numba

        matrices, forms = [batch.matrix for batch in self.held], list(self.map(form, self.held))
        return CrossProducts(self.priors, matrices, forms, self.map, exact).information(choose)
