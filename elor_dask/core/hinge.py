"""The loss of the ordinal SVM with implicit constraints (Chu and Keerthi), smoothed.

Every row pays a hinge loss at every threshold, unless it is on the right side by a margin of 1.
max(0, z) is replaced by h log(1 + exp(z / h)), so that Newton's method applies; h is the smoothing.
"""

import numpy as np

from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order, Sums, join_blocks, weighted_grams

_FLAT = 40.0  # smoothing widths from the corner; beyond, exp(-z) would soon be denormal and slow


class HingeLoss:
    def __init__(self, relabelling: Relabelling, smoothing: float) -> None:
        self.relabelling, self.smoothing = relabelling, smoothing
        below = relabelling.groups[:, None] <= np.arange(relabelling.width)[:, None]
        self._side = np.where(below, 1.0, -1.0)  # (member, cut, level)

    def of_members(self, members: np.ndarray) -> "HingeLoss":
        return HingeLoss(self.relabelling.subset(members), self.smoothing)

    def start(self, level_weights: np.ndarray) -> np.ndarray:
        return 2 * self.relabelling.shares_below(level_weights) - 1

    def sums(
        self,
        Z: np.ndarray,
        ranks: np.ndarray,
        weights: np.ndarray,
        params: np.ndarray,
        order: Order,
        meat_weights: np.ndarray | None = None,
    ) -> Sums:
        p, h, params = Z.shape[1], self.smoothing, params.astype(Z.dtype)
        side = self._side.astype(Z.dtype).take(ranks, axis=2, mode="clip")
        weights = self.relabelling.used[..., None] * weights.astype(Z.dtype)
        shortfall = (1 - side * (params[:, p:, None] - (params[:, :p] @ Z.T)[:, None])) / h
        tail = np.exp(-np.minimum(np.abs(shortfall), _FLAT))
        bulk = 1 / (1 + tail)
        value = h * (weights * (np.maximum(shortfall, 0) - np.log(bulk))).sum(axis=(1, 2))
        push = weights * side * np.maximum(tail, shortfall > 0) * bulk
        gradient = np.hstack([push.sum(axis=1) @ Z, -push.sum(axis=2)])
        sums = Sums(value.astype(np.float64), gradient.astype(np.float64))
        if order >= Order.HESSIAN:
            curvature = weights * tail * bulk**2 / h
            cross = -(np.concatenate(curvature) @ Z).reshape(*curvature.shape[:2], p)
            on_thresholds = curvature.sum(axis=2)[..., None] * np.eye(self.relabelling.width)
            # With little smoothing, only the few rows near a margin have any curvature.
            near = (np.abs(shortfall) < _FLAT / 2).any(axis=1)
            grams = [
                weighted_grams(Z[rows], total[None, rows])[0]
                for rows, total in zip(near, curvature.sum(axis=1), strict=True)
            ]
            sums.hessian = join_blocks(np.array(grams), cross, on_thresholds)
        return sums
