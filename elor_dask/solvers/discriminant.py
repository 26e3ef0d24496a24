"""Discriminant learning for ordinal regression (Sun et al., 2010), from sums over the rows.

With D the differences of adjacent segment means and H the within-segment scatter plus a ridge, it
minimises a' D H^-1 D' a over a >= 0 with sum(a) = C. The direction is H^-1 D' a / 2, and the
thresholds lie midway between the projected means.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from elor_dask.core.linalg import solve
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import weighted_grams

_RIDGE_FLOOR = 1e-8  # of the mean scatter: a fixed ridge fades to nothing as the rows grow
_NO_DIRECTION = 1e-12  # squared distance between adjacent segments, in within-segment deviations


@dataclass(frozen=True)
class Scatter:
    """Weighted sums of centred rows: by level the weight and the total, and overall Z'WZ."""

    weights: np.ndarray
    totals: np.ndarray
    gram: np.ndarray

    @classmethod
    def of(cls, Z: np.ndarray, ranks: np.ndarray, weights: np.ndarray, n_levels: int) -> "Scatter":
        by_level = (ranks == np.arange(n_levels)[:, None]) * weights
        return cls(by_level.sum(axis=1), by_level @ Z, weighted_grams(Z, weights[None])[0])

    def __add__(self, other: "Scatter") -> "Scatter":
        return Scatter(
            self.weights + other.weights, self.totals + other.totals, self.gram + other.gram
        )


def discriminate(
    scatter: Scatter, relabelling: Relabelling, units: np.ndarray, u: float, C: float | None
) -> np.ndarray:
    """Each member's direction and thresholds. The ridge is `u` on columns measured in `units`.

    Without `C`, projections are scaled to a within-segment variance of 1. A member whose segments
    no direction puts in order gets none, and the thresholds at which a probit gives the segment
    shares.
    """
    present, p = scatter.weights > 0, len(units)
    level_weights, totals = scatter.weights[present], scatter.totals[present] / units
    gram = scatter.gram / units / units[:, None]
    params = np.zeros((relabelling.n_members, p + relabelling.width))
    params[:, p:] = special.ndtri(relabelling.shares_below(level_weights))
    for member, occupied in enumerate(relabelling.occupied):
        membership = relabelling.membership[member, occupied]
        weights = membership @ level_weights
        means = membership @ totals / weights[:, None]
        within = gram - (means.T * weights) @ means
        within[np.diag_indices(p)] += max(u, _RIDGE_FLOOR * np.trace(gram) / p)
        steps = np.diff(means, axis=0)
        pulls = solve(within, steps.T)
        direction = pulls @ _simplex_minimum(steps @ pulls)
        variance = direction @ within @ direction / weights.sum()
        if variance * weights.sum() ** 2 > _NO_DIRECTION:
            direction *= variance**-0.5 if C is None else C / 2
            projected = means @ direction
            params[member, :p] = direction / units
            params[member, p:][relabelling.used[member]] = (projected[1:] + projected[:-1]) / 2
    return params


def _simplex_minimum(Q: np.ndarray) -> np.ndarray:
    """The a >= 0 with sum 1 that minimises a'Qa: the direction of a non-negative least squares."""
    values, vectors = np.linalg.eigh(Q / max(np.trace(Q), np.finfo(float).tiny))
    root = (vectors * np.sqrt(values.clip(0))).T
    a = optimize.nnls(np.vstack([root, np.ones(len(Q))]), np.append(np.zeros(len(Q)), 1))[0]
    return a / a.sum()
