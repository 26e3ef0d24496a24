"""Summed losses of threshold models, and their derivatives, on a piece of rows.

A member's parameters are its p coefficients followed by its thresholds. `params` is
(members, p + width), and all members are evaluated together. Products with the rows run in the
rows' float type; sums come back as float64.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from elor_dask.core.grouping import Grouping
from elor_dask.core.links import Link, Terms


class Need(IntEnum):
    """How much to compute. Each includes the ones before it."""

    GRADIENT = 1
    HESSIAN = 2
    MEAT = 3  # the summed outer products of the rows' gradients, for sandwich errors


def add_known(left: np.ndarray | None, right: np.ndarray | None) -> np.ndarray | None:
    return None if left is None or right is None else left + right


@dataclass
class Sums:
    """Per member: the loss, its gradient, and on request its Hessian and meat."""

    value: np.ndarray
    gradient: np.ndarray
    hessian: np.ndarray | None = None
    meat: np.ndarray | None = None

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(
            self.value + other.value,
            self.gradient + other.gradient,
            add_known(self.hessian, other.hessian),
            add_known(self.meat, other.meat),
        )

    def __iadd__(self, other: "Sums") -> "Sums":
        """For sums that had the same `Need`."""
        for name, total in vars(self).items():
            if total is not None:
                total += getattr(other, name)
        return self

    @classmethod
    def stacked(cls, members: list["Sums"]) -> "Sums":
        fields = zip(*(vars(sums).values() for sums in members), strict=True)
        found: list[Any] = [None if each[0] is None else np.concatenate(each) for each in fields]
        return cls(*found)

    def packed(self) -> "Sums":
        """With half of each symmetric matrix. They still add up, in half the memory."""
        lower = np.tri(self.gradient.shape[1], dtype=bool)
        return self._with_matrices(lambda matrices: np.array([one[lower] for one in matrices]))

    def unpacked(self) -> "Sums":
        index = np.arange(self.gradient.shape[1])
        down, across = np.maximum.outer(index, index), np.minimum.outer(index, index)
        places = down * (down + 1) // 2 + across
        return self._with_matrices(lambda halves: halves.take(places, axis=1))

    def _with_matrices(self, change: Callable[[np.ndarray], np.ndarray]) -> "Sums":
        changed = (None if one is None else change(one) for one in (self.hessian, self.meat))
        return Sums(self.value, self.gradient, *changed)


def weighted_grams(Z: np.ndarray, weights: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """Z' diag(w) Z for each row w of `weights`."""
    grams = np.empty((len(weights), Z.shape[1], Z.shape[1]), dtype)
    scaled = np.empty_like(Z)
    for gram, w in zip(grams, weights.astype(Z.dtype, copy=False), strict=True):
        if w.min(initial=0) >= 0:  # the symmetric product takes half the work
            np.multiply(Z, np.sqrt(w)[:, None], out=scaled)
            np.matmul(scaled.T, scaled, out=gram)
        else:
            gram[:] = (Z * w[:, None]).T @ Z
    return grams


def join_blocks(coefs: np.ndarray, cross: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Symmetric matrices from their (p, p), (width, p) and (width, width) parts."""
    n_members, width, p = cross.shape
    whole = np.empty((n_members, p + width, p + width))
    whole[:, :p, :p], whole[:, p:, p:] = coefs, thresholds
    whole[:, p:, :p], whole[:, :p, p:] = cross, cross.swapaxes(1, 2)
    return whole


def on_both_thresholds(
    shift: np.ndarray,
    gap: np.ndarray,
    shift_shift: np.ndarray,
    shift_gap: np.ndarray,
    gap_gap: np.ndarray,
) -> np.ndarray:
    """(members, width, width), from a 2 x 2 form that is summed within each level or group."""

    def part(left: np.ndarray, form: np.ndarray, right: np.ndarray) -> np.ndarray:
        return (left * form[:, None]) @ right.swapaxes(1, 2)

    mixed = part(shift, shift_gap, gap)
    return part(shift, shift_shift, shift) + mixed + mixed.swapaxes(1, 2) + part(gap, gap_gap, gap)


class CumulativeLoss:
    """The negative log-likelihood of cumulative link models."""

    def __init__(self, grouping: Grouping, link: Link) -> None:
        self.grouping, self.link = grouping, link
        # How a group's `shift` and `gap` (see `Terms`) depend on the thresholds: the shift follows
        # its lower threshold, or its upper one where there is no lower.
        group, cut = np.arange(grouping.width + 1), np.arange(grouping.width)[:, None]
        lowest, highest = grouping.groups[:, None, :1], grouping.groups[:, None, -1:]
        closed = (group > lowest) & (group < highest)
        shift = 1.0 * (cut == np.maximum(group - 1, lowest))
        self.by_group = shift, closed * ((cut == group) - shift)  # (member, cut, group)
        self._shift, self._gap = (along @ grouping.membership for along in self.by_group)

    def of_members(self, members: np.ndarray) -> "CumulativeLoss":
        return CumulativeLoss(self.grouping.subset(members), self.link)

    def start(self, level_weights: np.ndarray) -> np.ndarray:
        """The best thresholds when all coefficients are zero."""
        return self.link.quantile(self.grouping.shares_below(level_weights)) * self.grouping.used

    def _terms(self, Z: np.ndarray, ranks: np.ndarray, params: np.ndarray, second: bool) -> Terms:
        p, groups = Z.shape[1], self.grouping.groups
        edges, member = self.grouping.edges(params[:, p:]), np.arange(len(groups))[:, None]
        lower, upper = edges[member, groups], edges[member, groups + 1]
        by_level = np.stack([lower, upper, -np.expm1(lower - upper)]).astype(Z.dtype)
        lower, upper, inside = by_level.take(ranks, axis=2, mode="clip")
        scores = params[:, :p].astype(Z.dtype) @ Z.T
        return self.link.terms(lower - scores, upper - scores, inside, second)

    def sums(
        self,
        Z: np.ndarray,
        ranks: np.ndarray,
        weights: np.ndarray,
        params: np.ndarray,
        need: Need,
        meat_weights: np.ndarray | None = None,
    ) -> Sums:
        terms = self._terms(Z, ranks, params, need >= Need.HESSIAN)
        weights = weights.astype(terms.loss.dtype, copy=False)
        by_level = self._by_level(ranks, weights)
        on_thresholds = self._shift @ (terms.shift @ by_level)[..., None]
        on_thresholds += self._gap @ (terms.gap @ by_level)[..., None]
        on_coefs = (terms.shift * weights).astype(Z.dtype, copy=False) @ Z
        value = (terms.loss * weights).sum(axis=1).astype(np.float64)
        sums = Sums(value, np.concatenate([-on_coefs, on_thresholds[..., 0]], axis=1))
        if terms.second is not None:
            sums.hessian = self._quadratic(Z, ranks, weights, *terms.second)
        if need >= Need.MEAT:
            shift, gap = terms.shift, terms.gap
            weights = weights if meat_weights is None else meat_weights.astype(weights.dtype)
            sums.meat = self._quadratic(Z, ranks, weights, shift * shift, shift * gap, gap * gap)
        return sums

    def row_gradients(self, Z: np.ndarray, ranks: np.ndarray, params: np.ndarray) -> np.ndarray:
        """(rows, members, parameters): each row's own unweighted gradient."""
        terms = self._terms(Z, ranks, params, second=False)
        on_thresholds = self._on_thresholds(ranks, terms.shift, terms.gap).transpose(2, 0, 1)
        return np.concatenate([-terms.shift.T[..., None] * Z[:, None], on_thresholds], axis=2)

    def _by_level(self, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(rows, levels). A product with it is a weighted sum within each level."""
        return ((ranks == np.arange(self.grouping.n_levels)[:, None]) * weights).T

    def _on_thresholds(self, ranks: np.ndarray, shift: np.ndarray, gap: np.ndarray) -> np.ndarray:
        """(members, width, rows): derivatives along shift and gap, carried to the thresholds."""
        along_shift = self._shift.astype(shift.dtype).take(ranks, axis=2, mode="clip")
        along_gap = self._gap.astype(shift.dtype).take(ranks, axis=2, mode="clip")
        return along_shift * shift[:, None] + along_gap * gap[:, None]

    def _quadratic(
        self,
        Z: np.ndarray,
        ranks: np.ndarray,
        weights: np.ndarray,
        shift_shift: np.ndarray,
        shift_gap: np.ndarray,
        gap_gap: np.ndarray,
    ) -> np.ndarray:
        """The matrix over the parameters of each row's 2 x 2 form over shift and gap."""
        by_level = self._by_level(ranks, weights)
        totals = (form @ by_level for form in (shift_shift, shift_gap, gap_gap))
        thresholds = on_both_thresholds(self._shift, self._gap, *totals)
        shift_shift = shift_shift * weights
        cross = self._on_thresholds(ranks, shift_shift, shift_gap * weights)
        products = np.concatenate(cross).astype(Z.dtype, copy=False) @ Z
        cross = -products.reshape(*cross.shape[:2], Z.shape[1])
        return join_blocks(weighted_grams(Z, shift_shift, Z.dtype), cross, thresholds)
