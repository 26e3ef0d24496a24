"""Losses of threshold models, and their derivatives along the scores and the thresholds.

A loss knows nothing of columns. It gets (members, rows) scores and (members, width) thresholds, and
evaluates all members together, in the float type of the scores.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from elor_dask.core.links import LINKS, IntervalLoss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order


class Targets(NamedTuple):
    """Some rows' ranks among the levels that have rows, their weights, and those for the meat."""

    ranks: np.ndarray
    weights: np.ndarray
    meat_weights: np.ndarray


class Curvature(NamedTuple):
    """A weighted symmetric form over scores and thresholds: the Hessian's, or the meat's."""

    scores: np.ndarray  # (members, rows)
    mixed: np.ndarray  # (members, width, rows)
    thresholds: np.ndarray  # (members, width, width), summed over the rows


class Derivatives(NamedTuple):
    """A weighted loss. `curvatures` has the Hessian's and then the meat's, as far as asked for."""

    value: np.ndarray  # (members,)
    on_scores: np.ndarray  # (members, rows)
    on_thresholds: np.ndarray  # (members, width)
    curvatures: list[Curvature]


@dataclass(frozen=True, eq=False)
class Loss(ABC):
    """`smoothing` is the width over which a corner of the loss is rounded, if it has one."""

    relabelling: Relabelling
    smoothing: float = field(default=0.0, kw_only=True)

    # A likelihood gives standard errors, and its thresholds must stay in increasing order.
    is_likelihood: ClassVar[bool]

    @abstractmethod
    def start(self, level_weights: np.ndarray) -> np.ndarray:
        """Good thresholds for when all scores are zero."""

    @abstractmethod
    def derivatives(
        self, scores: np.ndarray, thresholds: np.ndarray, targets: Targets, order: Order
    ) -> Derivatives: ...

    @property
    def is_convex(self) -> bool:
        return True

    def of_members(self, members: np.ndarray) -> Self:
        if len(members) == self.relabelling.n_members:
            return self
        return replace(self, relabelling=self.relabelling.subset(members))

    def path(self, tol: float, strength: float, cold: bool) -> list[tuple[Self, float]]:
        """The losses to minimise in turn, ending with this one, each with its tolerance.

        `strength` is the penalty's, and `cold` says that there is no good start.
        """
        return [(self, tol)]


def on_both_thresholds(
    shift: np.ndarray,
    gap: np.ndarray,
    shift_shift: np.ndarray,
    shift_gap: np.ndarray,
    gap_gap: np.ndarray,
) -> np.ndarray:
    """(members, width, width), from a 2 x 2 form that is summed within each level or segment."""

    def part(left: np.ndarray, form: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left * form[:, None]) @ right.swapaxes(1, 2)

    mixed = part(shift, shift_gap, gap)
    return part(shift, shift_shift, shift) + mixed + mixed.swapaxes(1, 2) + part(gap, gap_gap, gap)


@dataclass(frozen=True, eq=False)
class CumulativeLoss(Loss):
    """The negative log-likelihood of cumulative link models."""

    link: str
    is_likelihood: ClassVar = True

    @property
    def is_convex(self) -> bool:
        return LINKS[self.link].is_log_concave

    @cached_property
    def by_segment(self) -> tuple[np.ndarray, np.ndarray]:
        """(members, width, segments): how each segment's shift and gap follow the thresholds.

        See `IntervalLoss`. The shift follows the lower threshold, or the upper if there is no
        lower.
        """
        segments, width = self.relabelling.segments, self.relabelling.width
        segment, cut = np.arange(width + 1), np.arange(width)[:, None]
        lowest, highest = segments[:, None, :1], segments[:, None, -1:]
        closed = (segment > lowest) & (segment < highest)
        shift = 1.0 * (cut == np.maximum(segment - 1, lowest))
        return shift, closed * ((cut == segment) - shift)

    @cached_property
    def _by_level(self) -> tuple[np.ndarray, np.ndarray]:
        shift, gap = self.by_segment
        return shift @ self.relabelling.membership, gap @ self.relabelling.membership

    def start(self, level_weights: np.ndarray) -> np.ndarray:
        shares = self.relabelling.shares_below(level_weights)
        return LINKS[self.link].quantile(shares) * self.relabelling.used

    def derivatives(
        self, scores: np.ndarray, thresholds: np.ndarray, targets: Targets, order: Order
    ) -> Derivatives:
        rows = self._of_rows(scores, thresholds, targets.ranks, order >= Order.HESSIAN)
        ranks, weights = targets.ranks, targets.weights.astype(rows.loss.dtype, copy=False)
        (shift, gap), in_level = self._by_level, self._in_level(ranks, weights)
        on_thresholds = shift @ (rows.shift @ in_level)[..., None]
        on_thresholds += gap @ (rows.gap @ in_level)[..., None]
        curvatures = [] if rows.second is None else [self._curvature(ranks, weights, *rows.second)]
        if order >= Order.MEAT:
            products = rows.shift * rows.shift, rows.shift * rows.gap, rows.gap * rows.gap
            meat_weights = targets.meat_weights.astype(weights.dtype)
            curvatures.append(self._curvature(ranks, meat_weights, *products))
        value = (rows.loss * weights).sum(axis=1)
        # A higher score is a lower shift.
        return Derivatives(value, rows.shift * -weights, on_thresholds[..., 0], curvatures)

    def row_gradients(
        self, scores: np.ndarray, thresholds: np.ndarray, ranks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Unweighted: (members, rows) along scores, and (members, width, rows) along thresholds."""
        rows = self._of_rows(scores, thresholds, ranks, second=False)
        return -rows.shift, self._on_thresholds(ranks, rows.shift, rows.gap)

    def _of_rows(
        self, scores: np.ndarray, thresholds: np.ndarray, ranks: np.ndarray, second: bool
    ) -> IntervalLoss:
        segments, edges = self.relabelling.segments, self.relabelling.edges(thresholds)
        member = np.arange(len(segments))[:, None]
        lower, upper = edges[member, segments], edges[member, segments + 1]
        by_level = np.stack([lower, upper, -np.expm1(lower - upper)]).astype(scores.dtype)
        lower, upper, inside = by_level.take(ranks, axis=2, mode="clip")
        return LINKS[self.link].interval_loss(lower - scores, upper - scores, inside, second)

    def _in_level(self, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, levels). A product with it is a weighted sum within each level."""
        return ((ranks == np.arange(self.relabelling.n_levels)[:, None]) * weights).T

    def _on_thresholds(self, ranks: np.ndarray, shift: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """(members, width, rows): derivatives along shift and gap, carried to the thresholds."""
        along_shift, along_gap = (
            along.astype(shift.dtype).take(ranks, axis=2, mode="clip") for along in self._by_level
        )
        return along_shift * shift[:, None] + along_gap * gap[:, None]

    def _curvature(
        self,
        ranks: np.ndarray,
        weights: np.ndarray,
        shift_shift: np.ndarray,
        shift_gap: np.ndarray,
        gap_gap: np.ndarray,
    ) -> Curvature:
        """From each row's 2 x 2 form over shift and gap."""
        in_level = self._in_level(ranks, weights)
        totals = (form @ in_level for form in (shift_shift, shift_gap, gap_gap))
        on_scores = shift_shift * weights
        mixed = self._on_thresholds(ranks, -on_scores, shift_gap * -weights)
        return Curvature(on_scores, mixed, on_both_thresholds(*self._by_level, *totals))
