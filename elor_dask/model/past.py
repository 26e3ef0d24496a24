"""All that an update needs of the rows that a model has learned from. It holds none of them."""

from dataclasses import dataclass

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.moments import Moments


@dataclass(frozen=True, eq=False)
class PastLoss:
    """Each member's summed loss, without its penalty, as a quadratic about `center`.

    Arrays are (members, the solver's parameters). With smooth terms, those are the modes.

    hessian: after a quasi-Newton fit, a stand-in that can be made `whole`, and is never stored.
    meat: for sandwich errors.
    penalty: the strength on each parametric coefficient. Beside smooth terms, its whole ridge.
    fitted: which of those coefficients are neither redundant nor offsets.
    strengths: of the smooth terms' penalties, which were last chosen on `chosen_on` rows.
    """

    center: np.ndarray
    gradient: np.ndarray
    hessian: Information
    penalty: np.ndarray
    fitted: np.ndarray
    meat: Information | None = None
    strengths: np.ndarray | None = None
    chosen_on: float = 0.0


@dataclass(frozen=True, eq=False)
class PastRows:
    """`totals` and `squares` are as in `DataStats`, and `factors` as in `Weighting`.

    window: by level, the latest rows, which are still too few to tell whether they are sorted.
    features, columns: the moments of the features, and of a parametric formula's columns.
    members, single: of the members, and of the one model that they are mixed with.
    scatter: in their place for the discriminant: each level's sum of the columns, and then Z'WZ.
    basis: a kernel's whitening, which rounding would make otherwise on another machine.
    scores: for a learned fusion, the mean products among a 1 and the members' scores.
    contrast: the curvature of the mean RPS along the single model's share.
    """

    totals: np.ndarray
    squares: np.ndarray
    factors: np.ndarray
    window: np.ndarray
    features: Moments
    columns: Moments | None = None
    members: PastLoss | None = None
    single: PastLoss | None = None
    scatter: np.ndarray | None = None
    basis: np.ndarray | None = None
    scores: np.ndarray | None = None
    contrast: float = 0.0
