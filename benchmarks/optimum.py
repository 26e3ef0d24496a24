"""How far a fit is from its own optimum, in standard errors. It uses none of the package's code.

The distance is the Newton decrement, sqrt(g' H^-1 g), in float64. No parameter, nor any combination
of them, is farther from the optimum than that many of its own standard errors. The gradient g is
summed over every row. H is taken from the first 50,000, which suits rows in random order.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, softmax

CURVATURE_ROWS = 50_000
_PIECE_ROWS = 10_000
_NUDGE = 1e-6


def member_groups(n_levels):
    """(members, levels): 0 below the member's level, 1 at it and 2 above it."""
    ranks = np.arange(n_levels)
    return np.sign(ranks - ranks[:, None]) + 1


def threshold_distance(X, ranks, coef, thresholds, groups, C=np.inf):
    """The largest distance among cumulative logit models, with a ridge on standardised columns.

    coef: (models, features). thresholds: (models, cuts), infinite at open ends.
    groups: (models, levels), the group in which each model puts each level.
    """
    ridge = np.zeros(np.hstack([coef, thresholds]).shape)
    ridge[:, : X.shape[1]] = np.var(X[:CURVATURE_ROWS], axis=0, dtype=float) / C
    gradient = partial(_threshold_gradient, groups)
    squares = _squares(gradient, np.hstack([coef, thresholds]), ridge, X, ranks)
    return np.sqrt(squares.sum(axis=1).max())


def multinomial_distance(X, ranks, coef, intercept, C):
    ridge = np.append(np.full(X.shape[1], 1 / C), 0)
    point = np.column_stack([coef, intercept]).astype(float)
    return np.sqrt(_squares(_multinomial_gradient, point, ridge, X, ranks).sum())


def _threshold_gradient(groups, point, X, ranks):
    coef, thresholds = np.hsplit(point, [X.shape[1]])
    slopes, by_edge = coef @ X.T, []
    for score, cuts, group in zip(slopes, thresholds, groups[:, ranks], strict=True):
        edges = np.concatenate([[-np.inf], cuts, [np.inf]])
        lower, upper = edges[group] - score, edges[group + 1] - score
        narrowness = 1 / np.expm1(upper - lower)
        by_lower, by_upper = expit(lower) + narrowness, -expit(-upper) - narrowness
        sums = np.bincount(group, by_lower, len(edges))
        by_edge.append((sums + np.bincount(group + 1, by_upper, len(edges)))[1:-1])
        score[:] = -by_lower - by_upper
    return np.hstack([slopes @ X, by_edge])


def _multinomial_gradient(point, X, ranks):
    errors = softmax(point[:, :-1] @ X.T + point[:, -1:], axis=0)
    errors[ranks, np.arange(len(X))] -= 1
    return np.column_stack([errors @ X, errors.sum(axis=1)])


def _squares(gradient, point, ridge, X, ranks):
    """g * H^-1 g, in the shape of `point`. X is a NumPy or zarr array."""
    height = getattr(X, "chunks", [CURVATURE_ROWS])[0]

    def of_block(start):
        block, labels = X[start : start + height], ranks[start : start + height]
        pieces = [slice(at, at + _PIECE_ROWS) for at in range(0, len(block), _PIECE_ROWS)]
        return sum(gradient(point, block[piece].astype(float), labels[piece]) for piece in pieces)

    with ThreadPoolExecutor(2) as pool:
        total = sum(pool.map(of_block, range(0, len(ranks), height)))
    total = total + ridge * np.nan_to_num(point, posinf=0, neginf=0)

    head = X[:CURVATURE_ROWS].astype(float), ranks[:CURVATURE_ROWS]
    here, scale = gradient(point, *head), len(ranks) / len(head[1])

    def curvature_times(vector):
        vector = vector.reshape(point.shape)
        nudge = _NUDGE / (np.abs(vector).max() or 1)
        change = (gradient(point + nudge * vector, *head) - here) / nudge
        return (scale * change + ridge * vector).ravel()

    hessian = LinearOperator((point.size, point.size), curvature_times, dtype=float)
    step, unfinished = cg(hessian, total.ravel(), rtol=0.003, maxiter=500)
    if unfinished:
        raise ArithmeticError("The Newton step was not found, so the distance is unknown.")
    return total * step.reshape(point.shape)
