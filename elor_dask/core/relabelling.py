"""Relabelling: how each member merges the levels into segments of the scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Relabelling:
    """`segments[m, k]` is the segment, counted from 0, in which member m puts level k.

    Members' thresholds are held in one (members, width) array, in which threshold t lies between
    segments t and t + 1. ELOR's end members have an empty outer segment, and so an unused
    threshold.
    """

    segments: np.ndarray
    width: int

    @classmethod
    def single(cls, n_levels: int) -> "Relabelling":
        """One model in which each level is a segment."""
        return cls(np.arange(n_levels)[None], n_levels - 1)

    @classmethod
    def ensemble(cls, n_levels: int) -> "Relabelling":
        """ELOR: member k has the segments below k, k, and above k."""
        ranks = np.arange(n_levels)
        return cls(np.sign(ranks - ranks[:, None]) + 1, 2)

    @classmethod
    def binary(cls, n_levels: int) -> "Relabelling":
        """One member for each cut of the scale, with the segments below it and above it."""
        ranks = np.arange(n_levels)
        return cls((ranks > ranks[:-1, None]).astype(np.intp), 1)

    @property
    def n_members(self) -> int:
        return self.segments.shape[0]

    @property
    def n_levels(self) -> int:
        return self.segments.shape[1]

    def subset(self, members: np.ndarray) -> "Relabelling":
        return Relabelling(self.segments[members], self.width)

    @cached_property
    def used(self) -> np.ndarray:
        """(members, width): whether a threshold has levels on both sides."""
        cuts = np.arange(self.width)
        return (cuts >= self.segments[:, :1]) & (cuts < self.segments[:, -1:])

    @cached_property
    def membership(self) -> np.ndarray:
        """(members, segments, levels): 1 where the level is in the segment."""
        return (self.segments[:, None] == np.arange(self.width + 1)[:, None]).astype(np.float64)

    @cached_property
    def occupied(self) -> np.ndarray:
        """(members, segments): whether a segment has any level."""
        return self.membership.sum(axis=2) > 0

    def edges(self, thresholds: np.ndarray) -> np.ndarray:
        """(members, width + 2): segment s lies between columns s and s + 1, infinite if open."""
        edges = np.where(np.arange(self.width + 2) <= self.segments[:, :1], -np.inf, np.inf)
        edges[:, 1:-1][self.used] = thresholds[self.used]
        return edges

    def shares_below(self, level_weights: np.ndarray) -> np.ndarray:
        """(members, width): the share of the weight under each threshold, or 1/2 if unused."""
        below = np.cumsum(self.membership @ level_weights, axis=1)
        return np.where(self.used, below[:, :-1] / below[:, -1:], 0.5)
