"""Relabelling: how each member of an ensemble merges the levels into ordered groups."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Grouping:
    """`groups[m, k]` is the group, counted from 0, in which member m puts level k.

    Members' thresholds are held in one (members, width) array. A member with fewer thresholds than
    the width uses the first columns, and the rest is padding.
    """

    groups: np.ndarray
    width: int

    @classmethod
    def single(cls, n_levels: int) -> "Grouping":
        """One model in which each level is a group."""
        return cls(np.arange(n_levels)[None], n_levels - 1)

    @classmethod
    def ensemble(cls, n_levels: int) -> "Grouping":
        """ELOR: member k tells below k, k and above k apart."""
        ranks = np.arange(n_levels)
        groups = np.sign(ranks - ranks[:, None])
        return cls(groups - groups[:, :1], min(2, n_levels - 1))

    @classmethod
    def cumulative(cls, n_levels: int) -> "Grouping":
        """Member k tells the levels up to k from those above."""
        ranks = np.arange(n_levels)
        return cls((ranks > ranks[:-1, None]).astype(np.intp), 1)

    @property
    def n_members(self) -> int:
        return self.groups.shape[0]

    @property
    def n_levels(self) -> int:
        return self.groups.shape[1]

    def subset(self, members: np.ndarray) -> "Grouping":
        return Grouping(self.groups[members], self.width)

    @cached_property
    def used(self) -> np.ndarray:
        """(members, width): True for a threshold, False for padding."""
        return np.arange(self.width) < self.groups[:, -1:]

    @cached_property
    def membership(self) -> np.ndarray:
        """(members, groups, levels): 1 where the level is in the group."""
        return (self.groups[:, None] == np.arange(self.width + 1)[:, None]).astype(np.float64)

    def edges(self, thresholds: np.ndarray) -> np.ndarray:
        """(members, width + 2): group g lies between columns g and g + 1."""
        edges = np.full((self.n_members, self.width + 2), np.inf)
        edges[:, 0] = -np.inf
        edges[:, 1:-1][self.used] = thresholds[self.used]
        return edges

    def shares_below(self, level_weights: np.ndarray) -> np.ndarray:
        """(members, width): the share of the weight under each threshold, and 1/2 for padding."""
        below = np.cumsum(self.membership @ level_weights, axis=1)
        return np.where(self.used, below[:, :-1] / below[:, -1:], 0.5)

    def is_ordered(self, thresholds: np.ndarray) -> np.ndarray:
        """For each member, whether its thresholds strictly increase."""
        return ((np.diff(thresholds, axis=1) > 0) | ~self.used[:, 1:]).all(axis=1)
