"""What the curvature of rows that are gone still tells about their scores."""

from typing import Any

import numpy as np

from elor_dask.core import linalg
from elor_dask.core.information import Information
from elor_dask.fitting.members import Members
from elor_dask.model.past import PastLoss

_SLIGHT = 1e-4  # a variance of scores, below which a term has learned nothing
_STRETCHES = (0.5, 2.0)


def _times(members: Members, hessian: Information, vectors: np.ndarray) -> np.ndarray:
    priors = getattr(members.objective, "priors", None)
    return priors.times(hessian, vectors) if priors else hessian.times(vectors)


def _along(members: Members, values: Any, span: slice) -> np.ndarray:
    """Vectors of the parameters that are 0 outside a span."""
    vectors = np.zeros(members.params.shape)
    vectors[:, span] = np.broadcast_to(values, vectors.shape)[:, span]
    return vectors


def importance_after(
    importance: np.ndarray, members: Members, before: PastLoss, after: PastLoss
) -> np.ndarray:
    """(members, terms). It changes as does a term's variance when rows count by their curvature."""
    then, now = (_variances(members, loss) for loss in (before, after))
    return np.sqrt(now * (np.square(importance) + _SLIGHT) / (then + _SLIGHT))


def _variances(members: Members, loss: PastLoss) -> np.ndarray:
    """To lower the thresholds together is to add 1 to every score, which gives a term's mean."""
    objective, found = members.objective, []
    datafit = objective.datafit
    ones = _along(members, -1, slice(-datafit.loss.relabelling.width, None))
    weights = _times(members, loss.hessian, ones)
    total = (weights * ones).sum(axis=1)
    modes = objective.priors.modes if datafit.design.smooths else []
    for span in [*datafit.design.dense.spans, *modes]:
        term = _along(members, loss.center, span)
        square = (term * _times(members, loss.hessian, term)).sum(axis=1) / total
        found.append(square - np.square((weights * term).sum(axis=1) / total))
    return np.column_stack(found).clip(0)


def drift(members: Members, before: PastLoss) -> tuple[np.ndarray, np.ndarray]:
    """How an update has moved the earlier rows as a whole, by least squares on their curvature.

    It is each member's factor on its scores, and what it has added to each threshold.
    """
    n_cuts, size = members.objective.datafit.loss.relabelling.width, members.params.shape[1]
    ways = [_along(members, before.center, slice(-n_cuts))]
    ways += [_along(members, 1, slice(cut, cut + 1)) for cut in range(size - n_cuts, size)]
    pulls = np.array([_times(members, before.hessian, way) for way in ways])
    products = np.einsum("amp,bmp->mab", pulls, np.array(ways))
    moved = np.einsum("amp,mp->ma", pulls, members.params - before.center)
    ridge = np.eye(len(ways))  # for a member that has learned nothing, and for an open end
    found = np.array(list(map(linalg.solve, products + ridge, moved)))
    return np.clip(1 + found[:, :1], *_STRETCHES), found[:, 1:]
