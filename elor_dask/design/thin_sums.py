"""What a pass sums for wide dense columns: the gradient, and a few vectors for the Hessian."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.losses import Loss, Targets
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import Order
from elor_dask.design.datafit import DataFit
from elor_dask.design.matrix import DesignMatrix


@dataclass(frozen=True)
class ThinSums:
    """Each is by member. `curvature`, where it was asked for, holds the arrays of a `Bend`."""

    value: np.ndarray
    gradient: np.ndarray
    curvature: list[np.ndarray] = field(default_factory=list)

    def __add__(self, other: "ThinSums") -> "ThinSums":
        curvature = list(map(operator.add, self.curvature, other.curvature))
        return ThinSums(self.value + other.value, self.gradient + other.gradient, curvature)


class Bend(NamedTuple):
    """Parts of one member's Hessian.

    diagonal: its diagonal among the coefficients.
    thresholds: its block among the thresholds.
    times_shift, times_coef: its products with a common shift of the thresholds, and with the
        coefficients themselves. Rows' curvatures depend on their scores, so the Hessian departs
        from the columns' covariance most in these two directions.
    """

    diagonal: np.ndarray
    thresholds: np.ndarray
    times_shift: np.ndarray
    times_coef: np.ndarray


class ThinBatch(NamedTuple):
    """`squares` may be left to be made when needed."""

    matrix: Any
    squares: Any
    targets: Targets


def thin_batches(datafit: DataFit, rows: Labelled) -> Iterator[ThinBatch]:
    design, X = datafit.design, rows.X
    if not (datafit.compile and design.is_linear and X.dtype in (np.float32, datafit.dtype)):
        yield from (ThinBatch(matrix, None, targets) for matrix, targets in datafit.batches(rows))
        return
    from elor_dask.design.compiled.centred import CentredRows

    center, targets = design.features.center.astype(datafit.dtype), datafit.weighting(rows)
    for batch in batches(max(1, len(rows)), design.width):
        own = Targets(*(vector[batch] for vector in targets))
        yield ThinBatch(CentredRows(X[batch], center), CentredRows(X[batch], center, True), own)


def thin_sums(
    loss: Loss, members: np.ndarray, params: np.ndarray, curved: bool, each: Iterable[ThinBatch]
) -> ThinSums:
    loss = loss.of_members(members)
    return reduce(operator.add, (_of_batch(loss, params, curved, batch) for batch in each))


def _of_batch(loss: Loss, params: np.ndarray, curved: bool, batch: ThinBatch) -> ThinSums:
    coef, thresholds = np.hsplit(params, [-loss.relabelling.width])
    matrix, squares, targets = batch
    scores = matrix.scores(coef)
    found = loss.derivatives(scores, thresholds, targets, Order(1 + curved))
    value = found.value.astype(float)
    if not curved:
        on_coefs = matrix.gradient(found.on_scores)
        return ThinSums(value, np.hstack([on_coefs, found.on_thresholds], dtype=float))
    (form,) = found.curvatures
    # Raising all thresholds is the same as lowering all scores.
    lines = np.array([found.on_scores, -form.scores, form.scores * scores])
    along_scores = (form.mixed @ scores[..., None])[..., 0]
    on_thresholds = np.array([found.on_thresholds, form.thresholds.sum(axis=2), along_scores])
    gradient, *products = np.concatenate([matrix.gradient(lines), on_thresholds], 2, dtype=float)
    squares = squares or DesignMatrix(np.square(matrix.columns))
    diagonal = squares.gradient(np.maximum(form.scores, 0))  # the cauchit's may be negative
    return ThinSums(value, gradient, [diagonal.astype(float), form.thresholds, *products])
