"""Summed losses of threshold models, and their derivatives, on a piece of rows.

A member's parameters are its p coefficients followed by its thresholds. `params` is
(members, p + width), and all members are evaluated together. Products with the rows run in the
rows' float type; sums come back as float64.
"""

import numpy as np

from elor_dask.core.links import Link, Terms
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order, Sums, join_blocks, weighted_grams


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

    def __init__(self, relabelling: Relabelling, link: Link) -> None:
        self.relabelling, self.link = relabelling, link
        # How a group's `shift` and `gap` (see `Terms`) depend on the thresholds: the shift follows
        # its lower threshold, or its upper one where there is no lower.
        group, cut = np.arange(relabelling.width + 1), np.arange(relabelling.width)[:, None]
        lowest, highest = relabelling.groups[:, None, :1], relabelling.groups[:, None, -1:]
        closed = (group > lowest) & (group < highest)
        shift = 1.0 * (cut == np.maximum(group - 1, lowest))
        self.by_group = shift, closed * ((cut == group) - shift)  # (member, cut, group)
        self._shift, self._gap = (along @ relabelling.membership for along in self.by_group)

    def of_members(self, members: np.ndarray) -> "CumulativeLoss":
        return CumulativeLoss(self.relabelling.subset(members), self.link)

    def start(self, level_weights: np.ndarray) -> np.ndarray:
        """The best thresholds when all coefficients are zero."""
        return (
            self.link.quantile(self.relabelling.shares_below(level_weights)) * self.relabelling.used
        )

    def _terms(self, Z: np.ndarray, ranks: np.ndarray, params: np.ndarray, second: bool) -> Terms:
        p, groups = Z.shape[1], self.relabelling.groups
        edges, member = self.relabelling.edges(params[:, p:]), np.arange(len(groups))[:, None]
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
        order: Order,
        meat_weights: np.ndarray | None = None,
    ) -> Sums:
        terms = self._terms(Z, ranks, params, order >= Order.HESSIAN)
        weights = weights.astype(terms.loss.dtype, copy=False)
        by_level = self._by_level(ranks, weights)
        on_thresholds = self._shift @ (terms.shift @ by_level)[..., None]
        on_thresholds += self._gap @ (terms.gap @ by_level)[..., None]
        on_coefs = (terms.shift * weights).astype(Z.dtype, copy=False) @ Z
        value = (terms.loss * weights).sum(axis=1).astype(np.float64)
        sums = Sums(value, np.concatenate([-on_coefs, on_thresholds[..., 0]], axis=1))
        if terms.second is not None:
            sums.hessian = self._quadratic(Z, ranks, weights, *terms.second)
        if order >= Order.MEAT:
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
        return ((ranks == np.arange(self.relabelling.n_levels)[:, None]) * weights).T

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
