"""From the members' group probabilities to one distribution over the levels.

Arrays here have rows last. The evidence is (3K - 2, rows): the log-probability that each member
gives each of its non-empty groups, member by member. Equation numbers are the paper's.
"""

from dataclasses import dataclass

import numpy as np

from elor_dask.core.links import Link
from elor_dask.core.relabelling import Relabelling

FUSIONS = ("learned", "product", "mean", "simple")
DISTRIBUTIONS = ("equal", "frequency", "inverse")

# The learned weights have both signs, so one member that is absurdly sure must not rule them.
LEARNED_FLOOR = -30.0
FINITE_FLOOR = -1e300


def group_log_proba(
    scores: np.ndarray, thresholds: np.ndarray, relabelling: Relabelling, link: Link
) -> np.ndarray:
    """The evidence from (members, rows) scores. For a single model, its levels' log-probability."""
    edges = relabelling.edges(thresholds)
    member, group = np.nonzero(relabelling.occupied)
    lower, upper = edges[member, group, None], edges[member, group + 1, None]
    scores, inside = scores[member], -np.expm1(lower - upper)
    log_proba = link.log_interval(lower - scores, upper - scores, inside)
    return np.maximum(log_proba, FINITE_FLOOR)


def covering(n_levels: int) -> np.ndarray:
    """(evidence, levels): 1 where that member's group holds the level."""
    relabelling = Relabelling.ensemble(n_levels)
    return relabelling.membership[relabelling.occupied]


def own_groups(n_levels: int) -> np.ndarray:
    """(levels, evidence): picks member k's probability of level k itself."""
    return np.eye(3 * n_levels - 2)[::3]


def spread(distribution: str, level_weights: np.ndarray) -> np.ndarray:
    """(evidence, levels): gamma of eq. 4, the share of a group's probability for each level."""
    cover = covering(len(level_weights))
    frequency = cover * level_weights / (cover @ level_weights)[:, None]
    alone = cover.sum(axis=1, keepdims=True) == 1
    inverse = np.where(alone, cover, cover - frequency)
    shares = {"equal": cover, "frequency": frequency, "inverse": inverse}[distribution]
    return shares / shares.sum(axis=1, keepdims=True)


def member_proba(evidence: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """(members, levels, rows): eq. 4."""
    n_levels = gamma.shape[1]
    source = Relabelling.ensemble(n_levels).groups + 3 * np.arange(n_levels)[:, None] - 1
    return np.exp(evidence)[source] * gamma[source, np.arange(n_levels), None]


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the levels, which are the last axis but one."""
    proba = np.exp(logits - logits.max(axis=-2, keepdims=True))
    return proba / proba.sum(axis=-2, keepdims=True)


@dataclass(frozen=True, eq=False)
class Fusion:
    """Every rule but the mean is a softmax of `weights @ evidence + bias`."""

    rule: str
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def from_paper(cls, rule: str, gamma: np.ndarray) -> "Fusion":
        n_levels = gamma.shape[1]
        prominence = gamma.sum(axis=0)  # eq. 7
        if rule == "simple":
            return cls(rule, own_groups(n_levels), np.zeros(n_levels))
        if rule == "mean":
            return cls(rule, (gamma / prominence).T, np.zeros(n_levels))
        cover = covering(n_levels)
        log_gamma = np.log(np.maximum(gamma, np.finfo(float).tiny)) * cover
        return cls(rule, cover.T, log_gamma.sum(axis=0) - np.log(prominence))

    def __call__(self, evidence: np.ndarray) -> np.ndarray:
        """(levels, rows) probabilities."""
        if self.rule == "mean":
            fused = self.weights @ np.exp(evidence)
            return fused / fused.sum(axis=0)
        if self.rule == "learned":
            evidence = np.maximum(evidence, LEARNED_FLOOR)
        return softmax(self.weights @ evidence + self.bias[:, None])
