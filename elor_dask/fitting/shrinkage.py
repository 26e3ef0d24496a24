"""Where the default penalty applies, and which coefficients a penalty has moved too far to test.

With `C` unset, a linear logistic member is fitted by maximum likelihood. The ridge of C=1 is kept
only where that would go wrong: on a member with few rows, and on a coefficient that is separated.
"""

from dataclasses import dataclass, replace

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.linalg import unit_diagonal
from elor_dask.fitting.assembly import active_names
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.problem import Problem
from elor_dask.model.record import Note

ROWS_PER_COEFFICIENT = 5  # with fewer, maximum likelihood overfits and Wald intervals fail
_TOLERATED_SHIFT = 0.25  # standard errors; a 95% interval then still covers 94.3%
_LOOSE_ERROR = 2.0  # even a category of two rows has a smaller standard error, unless separated
_SINGULAR = 1e-12  # an eigenvalue of a matrix with a unit diagonal


def has_few_rows(problem: Problem, survey: Survey) -> np.ndarray:
    """For each member. Only the rows outside its largest group tell a member much."""
    rows = survey.effective_counts(problem.settings.weight_type)[problem.present]
    by_group = problem.loss.relabelling.membership @ rows
    return by_group.sum(axis=1) - by_group.max(axis=1) < ROWS_PER_COEFFICIENT * problem.kept.sum()


def few_rows_note(problem: Problem, few: np.ndarray) -> list[Note]:
    members = tuple(np.array(active_names(problem), dtype=object)[few])
    if not members:
        return []
    who = "The model has" if problem.settings.single else f"Member {listing(members)} has"
    message = (
        f"{who} fewer than {ROWS_PER_COEFFICIENT} rows outside the commonest "
        f"{'level' if problem.settings.single else 'group'} for each coefficient, and so keeps a "
        "ridge penalty (C=1)."
    )
    return [Note("few rows", message, members=members, warns=False)]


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
    def at(cls, problem: Problem, params: np.ndarray, hessian: np.ndarray) -> "Shrinkage":
        """At a penalised optimum, where the data's slope is minus the penalty's."""
        ridge, (shift, variance, share) = problem.ridge, np.zeros((3, *params.shape))
        for member, free in enumerate(problem.free):
            information = (hessian[member] - ridge.matrix[member])[np.ix_(free, free)]
            if not np.isfinite(information).all():
                continue
            scaled, scale = unit_diagonal(information)
            values, vectors = np.linalg.eigh(scaled)
            share[member, free] = np.square(vectors[:, np.abs(values) < _SINGULAR]).sum(axis=1)
            root = vectors / np.sqrt(np.maximum(np.abs(values), _SINGULAR)) / scale[:, None]
            shift[member, free] = root @ (ridge.slope(member, params[member])[free] @ root)
            variance[member, free] = np.square(root).sum(axis=1)
        p = len(problem.kept)
        return cls(shift[:, :p], variance[:, :p], share[:, :p] > 1e-8)

    def may_be_separated(self, ranges: np.ndarray) -> np.ndarray:
        """Along a separating direction, Newton's steps never get small, and the curvature fades."""
        return (np.abs(self.shift) * ranges > 0.1) | (self.variance * ranges**2 > _LOOSE_ERROR**2)


def penalised_note(
    problem: Problem, shrinkage: Shrinkage, covariance: np.ndarray, separated: np.ndarray
) -> list[Note]:
    se = np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)))[:, : len(problem.kept)]
    moved = (np.abs(shrinkage.shift) > _TOLERATED_SHIFT * se) | shrinkage.unidentified
    moved &= np.isfinite(se) & ~separated & problem.strengths.any(axis=1, keepdims=True)
    if not moved.any():
        return []
    names = problem.layout.feature_names
    message = (
        f"The penalty moves the coefficient of {listing(np.array(names, object)[moved.any(0)])} "
        "by over a quarter of its standard error, so it has no p-value or interval. "
        "C=inf (-C inf) fits without a penalty."
    )
    note = Note.on_coefficients("penalised", message, moved, names, active_names(problem))
    return [replace(note, warns=problem.settings.C is None)]
