"""Logit members' log-probabilities from the rows: the twin of `fusion.segment_log_proba`."""

import numpy as np

from elor_dask.core.fusion import FINITE_FLOOR
from elor_dask.core.relabelling import Relabelling
from elor_dask.design.compiled.elementary import decay, log1p
from elor_dask.design.compiled.jit import given, in_order
from elor_dask.design.compiled.tiles import TILE_ROWS, combine, fill, new_tile, padded


def logit_log_proba(
    X: np.ndarray,
    center: np.ndarray,
    coef: np.ndarray,
    thresholds: np.ndarray,
    relabelling: Relabelling,
) -> np.ndarray:
    """In float64, whatever the type of the rows."""
    edges, occupied = relabelling.edges(thresholds), relabelling.occupied
    member, segment = np.nonzero(occupied)
    with np.errstate(divide="ignore"):
        log_inside = np.log(-np.expm1(edges[member, segment] - edges[member, segment + 1]))
    log_proba = np.empty((len(member), len(X)))
    log_proba[:] = log_inside[:, None]
    line_below = (
        np.cumsum(occupied).reshape(occupied.shape) - 1
    )  # of log-probabilities, for each cut
    room = new_tile(len(center), float), new_tile(1, float)[0]
    members = padded(coef, float), edges, line_below
    _sweep(given(X), given(np.arange(len(X))), given(center), *members, *room, log_proba)
    return np.maximum(log_proba, FINITE_FLOOR, out=log_proba)


@in_order
def _sweep(
    X: np.ndarray,
    rows: np.ndarray,
    center: np.ndarray,
    coef: np.ndarray,
    edges: np.ndarray,
    line_below: np.ndarray,
    Z: np.ndarray,
    scores: np.ndarray,
    log_proba: np.ndarray,
) -> None:
    for start in range(0, len(X), TILE_ROWS):
        n = min(TILE_ROWS, len(X) - start)
        fill(Z, X, rows[start : start + n], center)
        for member in range(len(coef)):
            combine(coef[member], Z, n, scores)
            for cut in range(edges.shape[1] - 2):
                edge, line = edges[member, cut + 1], line_below[member, cut]
                if np.isfinite(edge):
                    below, above = log_proba[line, start:], log_proba[line + 1, start:]
                    for i in range(n):
                        x = edge - scores[i]
                        rounded = log1p(decay(abs(x)))
                        below[i] -= rounded + (0.0 if x > 0 else -x)
                        above[i] -= rounded + (x if x > 0 else 0.0)
