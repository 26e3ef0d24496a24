"""From the members' probabilities of their segments to one distribution over the levels.

Arrays here have rows last. `log_proba` is (3K - 2, rows): the log-probability that each member
gives each of its segments that has levels, member by member. Equation numbers are the paper's.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from elor_dask.core.links import LINKS
from elor_dask.core.relabelling import Relabelling

FUSIONS = ("learned", "product", "mean", "simple")
DISTRIBUTIONS = ("equal", "frequency", "inverse")

# The learned weights have both signs, so one member that is absurdly sure must not rule them.
LEARNED_FLOOR = -30.0
FINITE_FLOOR = -1e300
_SMALLEST_GAP = 1e-9


class Segments(NamedTuple):
    """Where each segment that has levels lies, as (segments, 1) columns.

    A row is in it if its latent value, around `(score - middle) * stretch` for the score of its
    `member`, is between `lower` and `upper`. `inside` is as in `core.links`.
    """

    member: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    inside: np.ndarray
    middle: np.ndarray
    stretch: np.ndarray

    @classmethod
    def of(cls, thresholds: np.ndarray, relabelling: Relabelling, gap: float) -> Self:
        """Members with thresholds under `gap` apart are stretched."""
        # An SVM's thresholds may be equal, and then be crossed by rounding.
        edges = np.maximum.accumulate(relabelling.edges(thresholds), axis=1)
        middle, stretch = np.zeros((len(edges), 1)), np.ones((len(edges), 1))
        if gap:
            closed = relabelling.used.all(axis=1)
            ends = edges[closed, 1:-1]
            middle[closed], apart = ends.mean(axis=1, keepdims=True), np.diff(ends, axis=1)
            stretch[closed] = np.maximum(gap / np.maximum(apart, _SMALLEST_GAP), 1)
            edges[closed, 1:-1] = np.maximum(apart, gap) * [-0.5, 0.5]
        member, segment = np.nonzero(relabelling.occupied)
        lower, upper = edges[member, segment, None], edges[member, segment + 1, None]
        return cls(member, lower, upper, -np.expm1(lower - upper), middle[member], stretch[member])

    def log_proba(self, scores: np.ndarray, link: str) -> np.ndarray:
        """From (members, rows) scores."""
        scores = scores[self.member]
        if self.middle.any() or (self.stretch != 1).any():
            scores = (scores - self.middle) * self.stretch
        log_proba = LINKS[link].log_interval(self.lower - scores, self.upper - scores, self.inside)
        return np.maximum(log_proba, FINITE_FLOOR)


def segment_log_proba(
    scores: np.ndarray, thresholds: np.ndarray, relabelling: Relabelling, link: str, gap: float = 0
) -> np.ndarray:
    return Segments.of(thresholds, relabelling, gap).log_proba(scores, link)


def covering(n_levels: int) -> np.ndarray:
    """(segments, levels): 1 where that member's segment holds the level."""
    relabelling = Relabelling.ensemble(n_levels)
    return relabelling.membership[relabelling.occupied]


def own_segments(n_levels: int) -> np.ndarray:
    """(levels, segments): picks member k's probability of level k itself."""
    return np.eye(3 * n_levels - 2)[::3]


def spread(distribution: str, level_weights: np.ndarray) -> np.ndarray:
    """(segments, levels): gamma of eq. 4, the share of a segment's probability for each level."""
    cover = covering(len(level_weights))
    frequency = cover * level_weights / (cover @ level_weights)[:, None]
    alone = cover.sum(axis=1, keepdims=True) == 1
    inverse = np.where(alone, cover, cover - frequency)
    shares = {"equal": cover, "frequency": frequency, "inverse": inverse}[distribution]
    return shares / shares.sum(axis=1, keepdims=True)


def member_proba(log_proba: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """(members, levels, rows): eq. 4."""
    n_levels = gamma.shape[1]
    source = Relabelling.ensemble(n_levels).segments + 3 * np.arange(n_levels)[:, None] - 1
    return np.exp(log_proba)[source] * gamma[source, np.arange(n_levels), None]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the levels, which are the last axis but one."""
    proba = np.exp(logits - logits.max(axis=-2, keepdims=True))
    return proba / proba.sum(axis=-2, keepdims=True)


@dataclass(frozen=True, eq=False)
class Fusion:
    """Every rule but the mean is a softmax of `weights @ log_proba + bias`.

    ridge: what a learned fusion was fitted with, if that is known. Its errors depend on it.
    """

    rule: str
    weights: np.ndarray
    bias: np.ndarray
    ridge: float | None = None

    @classmethod
    def from_paper(cls, rule: str, gamma: np.ndarray) -> "Fusion":
        n_levels = gamma.shape[1]
        prominence = gamma.sum(axis=0)  # eq. 7
        if rule == "simple":
            return cls(rule, own_segments(n_levels), np.zeros(n_levels))
        if rule == "mean":
            return cls(rule, (gamma / prominence).T, np.zeros(n_levels))
        cover = covering(n_levels)
        log_gamma = np.log(np.maximum(gamma, np.finfo(float).tiny)) * cover
        return cls(rule, cover.T, log_gamma.sum(axis=0) - np.log(prominence))

    def __call__(self, log_proba: np.ndarray) -> np.ndarray:
        """(levels, rows) probabilities."""
        if self.rule == "mean":
            fused = self.weights @ np.exp(log_proba)
            return fused / fused.sum(axis=0)
        if self.rule == "learned":
            log_proba = np.maximum(log_proba, LEARNED_FLOOR)
        return softmax(self.weights @ log_proba + self.bias[:, None])


def learned_inputs(log_proba: np.ndarray) -> np.ndarray:
    """What a learned fusion is linear in: the floored log-probabilities, and a row of ones."""
    return np.vstack([np.maximum(log_proba, LEARNED_FLOOR), np.ones(log_proba.shape[1])])
