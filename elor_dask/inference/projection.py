"""Where each level's rows fall on each member's projection."""

from dataclasses import dataclass

import numpy as np

from elor_dask.inference.kinds import require_thresholds
from elor_dask.inference.observed import Observed, weighted_quantiles

QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_ROWS = 20_000


@dataclass(frozen=True)
class Projection:
    """One member. `quantiles` is (levels, QUANTILES), and NaN for a level without rows."""

    member: str
    quantiles: np.ndarray
    thresholds: np.ndarray


def project(observed: Observed) -> list[Projection]:
    model, sample = require_thresholds(observed.model), observed.sample(_ROWS)
    members, design = model.trained_members, model.design
    coef = model.coef[members]
    scores = design.scores(coef, sample.X) + (coef @ design.origin)[:, None]
    projections = []
    for member, score in zip(members, scores, strict=True):
        thresholds = model.thresholds[member][np.isfinite(model.thresholds[member])]
        quantiles = np.full((len(model.levels), len(QUANTILES)), np.nan)
        for rank in np.unique(sample.ranks):
            own = sample.ranks == rank
            quantiles[rank] = weighted_quantiles(score[own], sample.weights[own], QUANTILES)
        projections.append(Projection(model.member_names[member], quantiles, thresholds))
    return projections
