"""The learned fusion: a softmax on the members' log-probabilities, shrunk to a blend of rules.

The log-probabilities are first taken relative to each segment's share of the rows, so that members
which know nothing give back the level shares. The blend weighs the product rule (all members'
log-probabilities on a level) and the simple rule (its own member's). A ridge holds back any
departure from the blend.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, optimize

from elor_dask.core.batches import batches
from elor_dask.core.fusion import (
    LEARNED_FLOOR,
    Fusion,
    covering,
    learned_inputs,
    own_segments,
    softmax,
)
from elor_dask.core.measures import row_rps
from elor_dask.core.sums import weighted_grams

_RIDGES = (1000.0, 100.0, 10.0, 1.0, 0.1)
RIDGE_ON_MANY_ROWS = 1.0
_BLEND_RIDGE = 4.0  # the blend's two weights are known beforehand to about +-1/2
_MAX_ITERATIONS = 200
_ROUGH_TOL = 0.5  # standard errors, for a fit that only has to tell whether it beats the safe rule
_ENOUGH_JUDGED = 5000  # held-out rows, for choosing among so few ridges
_TOL = 1e-3  # standard errors
_FAINT, _FAINT_IN_FOLDS = 1e-6, 1e-3  # see `_Departure.fit`
_BATCH_LOGITS, _FEWEST_BATCHED = 2**16, 64  # what stays in the processor's cache, and in rows


@dataclass(frozen=True)
class Contest:
    """The mean held-out RPS of the learned fusion and of a safe rule.

    best_share: the learned fusion's share in the mixture of the two that has the least RPS.
    """

    learned: float
    safe: float
    best_share: float

    @classmethod
    def of(
        cls, learned: np.ndarray, safe: np.ndarray, ranks: np.ndarray, weights: np.ndarray
    ) -> "Contest":
        """From (..., rows, levels) probabilities and (..., rows) weights."""
        of_learned, of_safe, halfway = (
            float((weights * row_rps(ranks, proba)).sum() / weights.sum())
            for proba in (learned, safe, (learned + safe) / 2)
        )
        # RPS is quadratic in the share, so three points give its least.
        curvature = 4 * (of_learned + of_safe - 2 * halfway)
        share = 0.5 + (of_safe - of_learned) / max(curvature, 1e-300)
        return cls(of_learned, of_safe, float(np.clip(share, 0, 1)))

    @property
    def is_won(self) -> bool:
        return self.learned < self.safe


def learn_fusion(
    log_proba: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    safe: np.ndarray,
    many_rows: bool,
) -> tuple[Fusion, Contest]:
    """The fusion, and how it fares on held-out rows against the (levels, rows) `safe` answers.

    `folds` has each row's share in each fold. The ridge is chosen there, unless `many_rows`.
    """
    totals = np.bincount(ranks, weights)
    n_levels, shares = len(totals), totals / totals.sum()
    neutral, rules = np.log(covering(n_levels) @ shares), _rules(n_levels)
    relative = np.maximum(log_proba, LEARNED_FLOOR) - neutral[:, None]
    blend = np.tensordot(_blend(rules @ relative, np.log(shares), ranks, weights), rules, 1)
    departure = _Departure(relative, blend @ relative + np.log(shares)[:, None], ranks, weights)
    tol = _TOL
    if len(ranks) > _ENOUGH_JUDGED:  # a few folds and rough fits then tell as much
        judged = (folds @ weights).cumsum()
        folds, tol = folds[: np.searchsorted(judged, _ENOUGH_JUDGED) + 1], 0.05
    if many_rows:
        ridge = RIDGE_ON_MANY_ROWS
        by_fold = departure.fit(
            (1 - folds) * weights, ridge, departure.none(len(folds)), _ROUGH_TOL, _FAINT_IN_FOLDS
        )
    else:
        ridge, by_fold = departure.best_ridge(folds, tol)
    contest = Contest.of(departure.proba(by_fold), safe.T, ranks, folds * weights)
    extra = departure.none(1)
    if np.isfinite(ridge):
        extra = departure.fit(
            weights[None], ridge, by_fold.mean(axis=0, keepdims=True), _TOL, _FAINT
        )
    total = blend + extra[0, :, :-1]
    bias = np.log(shares) + extra[0, :, -1] - total @ neutral
    return Fusion("learned", total, bias, ridge), contest


def fusion_bread(hessian: np.ndarray, shares: np.ndarray, ridge: float) -> np.ndarray:
    """How far `learn_fusion` moves the parameters for each unit of the log-loss's gradient.

    Without penalties it would be the inverse of that loss's `hessian`. The parameters are (levels,
    segments and the bias), flattened. The blend moves first, and the departure takes what is left.
    """
    n_levels = len(shares)
    absolute = np.eye(3 * n_levels - 1)  # from weights on the relative log-probabilities
    absolute[:-1, -1] = -np.log(covering(n_levels) @ shares)

    def within(directions: np.ndarray, penalty: float) -> np.ndarray:
        curvature = directions @ hessian @ directions.T + penalty * np.eye(len(directions))
        return directions.T @ np.linalg.solve(curvature, directions)

    blend = within((_rules(n_levels) @ absolute[:-1]).reshape(2, -1), _BLEND_RIDGE)
    if np.isinf(ridge):
        return blend
    departure = within(np.kron(np.eye(n_levels), absolute), ridge)
    return blend + departure - departure @ hessian @ blend


def fusion_information(design: np.ndarray, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A softmax regression's: the weighted sum of (diag(p) - p p') x (d d')."""
    spread = (proba[:, None] * design * np.sqrt(weights)).reshape(-1, len(weights))
    return linalg.block_diag(*weighted_grams(design.T, proba * weights)) - spread @ spread.T


def continue_fusion(fusion: Fusion, log_proba: np.ndarray, targets: np.ndarray) -> Fusion:
    """Fit a learned fusion to rows that give the (levels, rows) weights `targets` to the levels.

    Its ridge is on the move from the present `fusion`.
    """
    design, proba, weights = learned_inputs(log_proba), fusion(log_proba), targets.sum(axis=0)
    start = np.column_stack([fusion.weights, fusion.bias])
    each = batches(len(weights), fusion.weights.size)
    curvature = sum(fusion_information(design[:, at], proba[:, at], weights[at]) for at in each)
    # A unit in the coordinates that this root whitens is about one standard error.
    root = linalg.cholesky(curvature + RIDGE_ON_MANY_ROWS * np.eye(start.size))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        move = linalg.solve_triangular(root, flat)
        value, on_logits = _log_loss((start + move.reshape(start.shape)) @ design, targets, weights)
        pull = RIDGE_ON_MANY_ROWS * move
        gradient = (on_logits @ design.T).ravel() + pull
        return value + pull @ move / 2, linalg.solve_triangular(root, gradient, trans="T")

    move = linalg.solve_triangular(root, _descend(loss, np.zeros(start.size), _TOL))
    found = start + move.reshape(start.shape)
    return replace(fusion, weights=found[:, :-1], bias=found[:, -1], ridge=RIDGE_ON_MANY_ROWS)


def _rules(n_levels: int) -> np.ndarray:
    """(2, levels, segments): the weights of the product rule and of the simple rule."""
    return np.array([covering(n_levels).T * 2 / n_levels, own_segments(n_levels)])


def _targets(ranks: np.ndarray, weights: np.ndarray, n_levels: int) -> np.ndarray:
    """(..., levels, rows): each row's weight, at its own level."""
    return (ranks == np.arange(n_levels)[:, None]) * weights[..., None, :]


def _log_loss(
    logits: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """The summed loss of (..., levels, rows) logits, and its derivative, which overwrites them."""
    logits -= logits.max(axis=-2, keepdims=True)
    own, slope = np.vdot(targets, logits), np.exp(logits, out=logits)
    total = slope.sum(axis=-2)
    slope *= (weights / total)[..., None, :]
    slope -= targets
    return float(np.vdot(weights, np.log(total)) - own), slope


def _softmax_loss(
    design: np.ndarray, offset: np.ndarray, ranks: np.ndarray, weights: np.ndarray
) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    """The log-loss of the logits `coefs @ design + offset`, up to a constant, and its gradient.

    `coefs` is (weightings, levels, columns). The loss is a log-sum-exp less each row's own logit.
    That is linear in them, so its rows are summed just once.
    """
    n_levels = len(offset)
    own = np.array([_targets(ranks, each, n_levels) @ design.T for each in weights])
    step = max(_FEWEST_BATCHED, _BATCH_LOGITS // (len(weights) * n_levels))
    parts = [
        [
            np.ascontiguousarray(array[:, first : first + step])
            for array in (design, offset, weights)
        ]
        for first in range(0, len(ranks), step)
    ]

    def loss(coefs: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = -np.vdot(own, coefs), -own
        for columns, fixed, weight in parts:
            logits = coefs @ columns
            logits += fixed
            top = logits.max(axis=1)
            logits -= top[:, None]
            odds = np.exp(logits, out=logits)
            total = odds.sum(axis=1)
            value += np.vdot(weight, top + np.log(total))
            gradient += odds @ (columns * (weight / total)[:, None]).swapaxes(1, 2)
        return float(value), gradient

    return loss


def _descend(
    loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    tol: float,
    bounds: list[tuple[float, None]] | None = None,
) -> np.ndarray:
    options = {"gtol": tol, "ftol": 0, "maxiter": _MAX_ITERATIONS, "maxcor": 20}
    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return found.x


def _blend(
    by_rule: np.ndarray, offset: np.ndarray, ranks: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The non-negative weights of the two rules, whose logits are (2, levels, rows)."""
    halves, total = np.full(2, 0.5), weights.sum()
    targets = _targets(ranks, weights, len(offset))

    def loss(mix: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = _log_loss(np.tensordot(mix, by_rule, 1) + offset[:, None], targets, weights)
        pull = _BLEND_RIDGE * (mix - halves)
        gradient = np.tensordot(by_rule, slope, 2) + pull
        return (value + pull @ (mix - halves) / 2) / total, gradient / total

    return _descend(loss, halves, 1e-7, [(0, None)] * 2)


class _Departure:
    """Ridge softmax regression on top of fixed logits, for several weightings of the rows at once.

    The log-probabilities are nearly collinear, so L-BFGS runs in coordinates that whiten the
    Hessian's Kronecker approximation, (mean covariance of the levels) x (Gram matrix) + ridge.
    The `components` are the design along the Gram matrix's eigenvectors.
    """

    def __init__(
        self, log_proba: np.ndarray, offset: np.ndarray, ranks: np.ndarray, weights: np.ndarray
    ) -> None:
        self.offset, self.ranks, self.weights = offset, ranks, weights
        self.design = np.vstack([log_proba, np.ones(len(ranks))])
        proba = softmax(offset)
        doubt = weights * (1 - np.square(proba).sum(axis=0))
        covariance = np.diag(proba @ weights) - (proba * weights) @ proba.T
        across, self.levels = np.linalg.eigh(covariance / max(doubt.sum(), 1e-300))
        along, self.columns = np.linalg.eigh((self.design * doubt) @ self.design.T)
        self.curvature = np.maximum(np.outer(across, along), 0)
        self.components = self.columns.T @ self.design
        # About the most curvature that each has, were the fixed logits in doubt about every row.
        self.reach = across[-1] * (np.square(self.components) @ weights)

    def fit(
        self, weights: np.ndarray, ridge: float, start: np.ndarray, tol: float, faint: float
    ) -> np.ndarray:
        """(weightings, levels, segments + 1) coefficients.

        The ridge shrinks a component to curvature / (curvature + ridge) of its free fit. Those
        that would keep less than the share `faint` stay at 0, which with many levels is most.
        """
        kept = self.reach >= min(faint * ridge, self.reach.max())
        columns, root = self.columns[:, kept], np.sqrt(self.curvature[:, kept] + ridge)
        log_loss = _softmax_loss(self.components[kept], self.offset, self.ranks, weights)

        def coefficients(flat: np.ndarray) -> np.ndarray:
            return self.levels @ (flat.reshape(-1, *root.shape) / root)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            coefs = coefficients(flat)
            value, gradient = log_loss(coefs)
            value += ridge * float(np.vdot(coefs, coefs)) / 2
            return value, (self.levels.T @ (gradient + ridge * coefs) / root).ravel()

        # A unit in these coordinates is about one standard error.
        whitened = self.levels.T @ (start @ columns) * root
        return coefficients(_descend(loss, whitened.ravel(), tol)) @ columns.T

    def none(self, n_weightings: int) -> np.ndarray:
        return np.zeros((n_weightings, len(self.offset), len(self.design)))

    def proba(self, coefs: np.ndarray) -> np.ndarray:
        """(weightings, rows, levels)."""
        return softmax(coefs @ self.design + self.offset).swapaxes(1, 2)

    def best_ridge(self, folds: np.ndarray, tol: float) -> tuple[float, np.ndarray]:
        """Weaken the ridge from infinity while held-out RPS improves. Returns its folds' fits."""

        def held_out_rps(coefs: np.ndarray) -> float:
            return float(np.vdot(folds * self.weights, row_rps(self.ranks, self.proba(coefs))))

        coefs = self.none(len(folds))
        best, best_rps = (np.inf, coefs), held_out_rps(coefs)
        for ridge in _RIDGES:
            coefs = self.fit((1 - folds) * self.weights, ridge, coefs, tol, _FAINT_IN_FOLDS)
            rps = held_out_rps(coefs)
            if rps < best_rps:
                best, best_rps = (ridge, coefs), rps
            elif rps > 1.02 * best_rps:
                break
        return best
