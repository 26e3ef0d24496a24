"""The loss of the ordinal SVM with implicit constraints (Chu and Keerthi), smoothed.

Every row pays a hinge loss at every threshold, unless it is on the right side by a margin of 1.
max(0, z) is replaced by h log(1 + exp(z / h)), so that Newton's method applies; h is the smoothing.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from elor_dask.core.losses import Curvature, Derivatives, Loss, Targets
from elor_dask.core.sums import Order

_SMOOTHINGS = (1.0, 0.25, 0.05, 0.01, 0.002)  # each is started from the optimum of the one before
SHARPEST = _SMOOTHINGS[-1]  # gives the exact hinge's solution, for practical purposes
SMOOTHING_IN_PASSES = 0.25  # converges in few passes
_FLAT = 40.0  # smoothing widths from the corner; beyond, exp(-z) would soon be denormal and slow


@dataclass(frozen=True, eq=False)
class HingeLoss(Loss):
    smoothing: float = field(default=SMOOTHING_IN_PASSES, kw_only=True)
    is_likelihood: ClassVar = False

    def start(self, level_weights: np.ndarray) -> np.ndarray:
        return 2 * self.relabelling.shares_below(level_weights) - 1

    def path(self, tol: float, strength: float, cold: bool) -> list[tuple[Self, float]]:
        # A weak penalty leaves a tiny objective on separable rows, and so tiny decrements.
        size = min(1.0, strength) ** 0.5
        blunter = [h for h in _SMOOTHINGS if cold and h > self.smoothing]
        steps = [(replace(self, smoothing=h), max(tol, h / 2) * size) for h in blunter]
        return [*steps, (self, max(tol, self.smoothing / 10) * size)]

    def derivatives(
        self, scores: np.ndarray, thresholds: np.ndarray, targets: Targets, order: Order
    ) -> Derivatives:
        h, dtype, width = self.smoothing, scores.dtype, self.relabelling.width
        # Arrays are (members, thresholds, rows). `side` is 1 for a row that belongs below.
        below = self.relabelling.segments[:, None] <= np.arange(width)[:, None]
        side = np.where(below, 1, -1).astype(dtype).take(targets.ranks, axis=2, mode="clip")
        weights = self.relabelling.used[..., None] * targets.weights.astype(dtype)
        shortfall = (1 - side * (thresholds.astype(dtype)[..., None] - scores[:, None])) / h
        tail = np.exp(-np.minimum(np.abs(shortfall), _FLAT))
        bulk = 1 / (1 + tail)
        value = h * (weights * (np.maximum(shortfall, 0) - np.log(bulk))).sum(axis=(1, 2))
        push = weights * side * np.maximum(tail, shortfall > 0) * bulk
        curvatures = []
        if order >= Order.HESSIAN:
            bend = weights * tail * bulk**2 / h
            # With little smoothing only the few rows near a margin bend, and the rest are skipped.
            near = (np.abs(shortfall) < _FLAT / 2).any(axis=1)
            on_thresholds = bend.sum(axis=2)[..., None] * np.eye(width)
            curvatures.append(Curvature(bend.sum(axis=1) * near, -bend, on_thresholds))
        return Derivatives(value, push.sum(axis=1), -push.sum(axis=2), curvatures)
