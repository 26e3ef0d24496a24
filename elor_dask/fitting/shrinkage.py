"""Which members need the default penalty, and which coefficients a penalty moves too far."""

from dataclasses import dataclass

import numpy as np

from elor_dask.core.linalg import unit_diagonal
from elor_dask.core.stats import DataStats
from elor_dask.design.objective import Objective

_ROWS_PER_COEFFICIENT = 5  # with fewer, maximum likelihood overfits and Wald intervals fail
_INFORMATION_PER_COEFFICIENT = 2.5  # as much as 10 rows that could go either way
_TOLERATED_SHIFT = 0.25  # standard errors; a 95% interval then still covers 94.3%
_LOOSE_ERROR = 2.0  # even a category of two rows has a smaller standard error, unless separated
_SINGULAR = 1e-12  # an eigenvalue of a matrix with a unit diagonal


def has_few_rows(objective: Objective, stats: DataStats) -> np.ndarray:
    """For each member. Only the rows outside its largest segment tell a member much."""
    datafit = objective.datafit
    rows = stats.effective_counts(datafit.weighting.sampling)[stats.present]
    by_segment = datafit.loss.relabelling.membership @ rows
    telling = by_segment.sum(axis=1) - by_segment.max(axis=1)
    return telling < _ROWS_PER_COEFFICIENT * objective.fitted.sum()


def has_little_information(
    objective: Objective, stats: DataStats, hessian: np.ndarray
) -> np.ndarray:
    """For each member, once it is fitted. Rows that it is sure of tell it nothing more.

    The curvature along all its thresholds together is, for a binary logit, the sum of p (1 - p).
    """
    p = len(objective.fitted)
    return tells_too_little(objective, stats, hessian[:, p:, p:].sum(axis=(1, 2)))


def tells_too_little(objective: Objective, stats: DataStats, curvature: np.ndarray) -> np.ndarray:
    """The same, given each member's curvature along all its thresholds together."""
    weighting = objective.datafit.weighting
    per_weight = stats.effective_counts(weighting.sampling).sum() / (
        stats.totals @ weighting.factors
    )
    return curvature * per_weight < _INFORMATION_PER_COEFFICIENT * objective.fitted.sum()


@dataclass(frozen=True)
class Shrinkage:
    """What the penalty does to each coefficient. Arrays are (members, coefficients).

    shift: how far one Newton step would move it, were the penalty lifted.
    variance: its classical variance without the penalty.
    unidentified: whether other columns can stand in for it exactly, so that only the penalty
        decides it.
    """

    shift: np.ndarray
    variance: np.ndarray
    unidentified: np.ndarray

    @classmethod
    def at(cls, objective: Objective, params: np.ndarray, hessian: np.ndarray) -> "Shrinkage":
        """At a penalised optimum, where the data's slope is minus the penalty's."""
        ridge, (shift, variance, share) = objective.quadratic, np.zeros((3, *params.shape))
        for member, free in enumerate(objective.free):
            information = (hessian[member] - ridge.matrix[member])[np.ix_(free, free)]
            if not np.isfinite(information).all():
                continue
            scaled, scale = unit_diagonal(information)
            values, vectors = np.linalg.eigh(scaled)
            share[member, free] = np.square(vectors[:, np.abs(values) < _SINGULAR]).sum(axis=1)
            root = vectors / np.sqrt(np.maximum(np.abs(values), _SINGULAR)) / scale[:, None]
            shift[member, free] = root @ (ridge.slope(member, params[member])[free] @ root)
            variance[member, free] = np.square(root).sum(axis=1)
        p = len(objective.fitted)
        return cls(shift[:, :p], variance[:, :p], share[:, :p] > 1e-8)

    def may_be_separated(self, ranges: np.ndarray) -> np.ndarray:
        """Along a separating direction, Newton's steps never get small, and the curvature fades."""
        return (np.abs(self.shift) * ranges > 0.1) | (self.variance * ranges**2 > _LOOSE_ERROR**2)

    def is_separated(self, columns: DataStats) -> np.ndarray:
        """For coefficients that are suspect already. A number that nearly repeats another has a
        large error too, so numbers must be far looser than dummies."""
        moments = columns.moments
        return self.may_be_separated(
            np.where(moments.two_valued, moments.range, columns.features.scale / 5)
        )

    def moved(self, objective: Objective, covariance: np.ndarray) -> np.ndarray:
        """Whether the penalty makes a coefficient's test and interval misleading."""
        se = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))[:, : len(objective.fitted)]
        moved = (np.abs(self.shift) > _TOLERATED_SHIFT * se) | self.unidentified
        return moved & np.isfinite(se) & objective.penalty.strength.any(axis=1, keepdims=True)
