"""Relabelling: how each member of an ensemble merges the levels into ordered groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Relabelling:
    """`groups[m, k]` is the group, counted from 0, in which member m puts level k.

    Members' thresholds are held in one (members, width) array, in which threshold t lies between
    groups t and t + 1. ELOR's end members have an empty outer group, and so an unused threshold.
    """

    groups: np.ndarray
    width: int

    @classmethod
    def single(cls, n_levels: int) -> "Relabelling":
        """One model in which each level is a group."""
        return cls(np.arange(n_levels)[None], n_levels - 1)

    @classmethod
    def ensemble(cls, n_levels: int) -> "Relabelling":
        """ELOR: member k has the groups below k, k, and above k."""
        ranks = np.arange(n_levels)
        return cls(np.sign(ranks - ranks[:, None]) + 1, 2)

    @property
    def n_members(self) -> int:
        return self.groups.shape[0]

    @property
    def n_levels(self) -> int:
        return self.groups.shape[1]

    def subset(self, members: np.ndarray) -> "Relabelling":
        return Relabelling(self.groups[members], self.width)

    @cached_property
    def used(self) -> np.ndarray:
        """(members, width): whether a threshold has levels on both sides."""
        cuts = np.arange(self.width)
        return (cuts >= self.groups[:, :1]) & (cuts < self.groups[:, -1:])

    @cached_property
    def membership(self) -> np.ndarray:
        """(members, groups, levels): 1 where the level is in the group."""
        return (self.groups[:, None] == np.arange(self.width + 1)[:, None]).astype(np.float64)

    @cached_property
    def occupied(self) -> np.ndarray:
        """(members, groups): whether a group has any level."""
        return self.membership.sum(axis=2) > 0

    def edges(self, thresholds: np.ndarray) -> np.ndarray:
        """(members, width + 2): group g lies between columns g and g + 1, infinite if open."""
        edges = np.where(np.arange(self.width + 2) <= self.groups[:, :1], -np.inf, np.inf)
        edges[:, 1:-1][self.used] = thresholds[self.used]
        return edges

    def shares_below(self, level_weights: np.ndarray) -> np.ndarray:
        """(members, width): the share of the weight under each threshold, or 1/2 if unused."""
        below = np.cumsum(self.membership @ level_weights, axis=1)
        return np.where(self.used, below[:, :-1] / below[:, -1:], 0.5)
