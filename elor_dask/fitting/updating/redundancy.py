"""New rows may be the first to vary a column, or to tell it from the others."""

from functools import partial

import numpy as np

from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sums import Order
from elor_dask.design.objective import Objective
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.model.past import PastLoss

_ROUNDING = 1e-6  # the share of a curvature that may be noise, since a fit may sum it in float32


def set_aside(objective: Objective, fitted: np.ndarray) -> np.ndarray:
    """The coefficients that are held at 0 as redundant. An offset is not fitted either."""
    return ~fitted & np.isnan(objective.fixed)


def still_redundant(
    objective: Objective, past: PastLoss, new: TrainingData, suspects: np.ndarray
) -> np.ndarray:
    """Those of the `suspects`, redundant in the earlier rows, that are so in all the rows too.

    `objective` is that of the parametric terms.
    """
    if not suspects.any():
        return suspects
    p, size = len(suspects), past.center.shape[1]
    own = np.r_[:p, size - objective.datafit.loss.relabelling.width : size]
    members, params = np.arange(len(past.center)), past.center[:, own]
    sums = new.summed(
        partial(objective.datafit.sums, members=members, params=params, order=Order.HESSIAN)
    )
    # The thresholds go first, since they stand for the constant, and the suspects last.
    order = np.r_[p : len(own), np.flatnonzero(past.fitted & ~suspects), np.flatnonzero(suspects)]

    def redundant(hessian: np.ndarray) -> np.ndarray:
        noise = np.full(len(order), _ROUNDING)
        return redundant_columns(hessian[np.ix_(order, order)], noise)[-suspects.sum() :]

    found = np.zeros(p, bool)
    for earlier, added in zip(past.hessian.on(own).block, np.asarray(sums.hessian), strict=True):
        # A curvature from a sample is padded along rare columns, and can then hide a redundancy.
        found[suspects] |= redundant(earlier + added if redundant(earlier).all() else added)
    return found
