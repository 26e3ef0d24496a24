"""A row's expected level as a function of its scores, and its mean slope along each of them.

The mean is taken on the straight path from scores of 0, those of the average row, to the row's own.
Scores times their mean slopes add up to the change in the expected level. These are Aumann-Shapley
values, also known as integrated gradients.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from elor_dask.core.fusion import LEARNED_FLOOR, Fusion
from elor_dask.model.model import Model

_STEP = 1e-6  # in a score
_NODES = (5, 20, 80)  # of Gauss-Legendre rules; a row moves on to the next while its sum is off
_TOLERANCE = 1e-3  # levels
_NEAR = 2.0  # scores of about this size are among the thresholds


@dataclass(frozen=True, eq=False)
class ExpectedLevel:
    """Of an unmixed model, as a rank. Scores are (members, rows), or else a row's predictors."""

    model: Model
    thresholds: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self._ranks @ self.model.fuse(self.model.log_proba_at(scores, self.thresholds))

    @property
    def _ranks(self) -> np.ndarray:
        return np.flatnonzero(self.model.present).astype(float)

    def mean_slopes(self, scores: np.ndarray) -> np.ndarray:
        change = self(scores) - self(np.zeros((len(scores), 1)))
        slopes, rows = np.empty(scores.shape), np.arange(scores.shape[1])
        for n_nodes in _NODES:
            slopes[:, rows] = self._integral(scores[:, rows], n_nodes)
            error = change - (slopes * scores).sum(axis=0)
            if not len(rows := np.flatnonzero(np.abs(error) > _TOLERANCE)):
                break
        # The least change to the slopes that makes the sum exact.
        return slopes + scores * (error / (np.square(scores).sum(axis=0) + 1e-20))

    def _integral(self, scores: np.ndarray, n_nodes: int) -> np.ndarray:
        """Nodes crowd toward the start of a long path, since little changes far from the cuts."""
        bend = np.arcsinh(np.abs(scores).max(axis=0) / _NEAR).clip(1e-3)
        total = np.zeros(scores.shape)
        for node, weight in zip(*_gauss_legendre(n_nodes), strict=True):
            along, pace = np.array([np.sinh(bend * node), bend * np.cosh(bend * node)])
            total += weight * pace * self._slopes(scores * (along / np.sinh(bend)))
        return total / np.sinh(bend)

    def _slopes(self, scores: np.ndarray) -> np.ndarray:
        if (fusion := self.model.fusion) is None:
            moves, here = _STEP * np.eye(len(scores))[..., None], self(scores)
            return np.array([self(scores + move) - here for move in moves]) / _STEP
        # A segment depends on its own member's score alone, so one step serves all members.
        here, moved = (
            self.model.log_proba_at(s, self.thresholds) for s in (scores, scores + _STEP)
        )
        changes = _along_log_proba(fusion, here, self._ranks) * (moved - here)
        members = np.nonzero(self.model.relabelling.occupied)[0]
        return (members == np.arange(len(scores))[:, None]) @ changes / _STEP


def _along_log_proba(fusion: Fusion, log_proba: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(segments, rows): the slope of the expected level along each input of the fusion."""
    proba = fusion(log_proba)
    apart = ranks[:, None] - ranks @ proba
    if fusion.rule == "mean":
        inputs = np.exp(log_proba)
        return fusion.weights.T @ apart * inputs / (fusion.weights.sum(axis=0) @ inputs)
    slopes = fusion.weights.T @ (proba * apart)
    return slopes * (log_proba > LEARNED_FLOOR) if fusion.rule == "learned" else slopes


@cache
def _gauss_legendre(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
    return (nodes + 1) / 2, weights / 2
