"""Terms that `formula="auto"` might add, and how much each would gain.

A candidate cuts the rows into cells. If each cell had an effect of variance v, then with g and w
the sums of its rows' gradients and curvatures, the log marginal likelihood would rise by
(g^2 v / (1 + w v) - log(1 + w v)) / 2. The gain is the sum of that over the cells, at the best v.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from elor_dask.design.smooth import WIDE_TERM
from elor_dask.design.smooth_margins import Knots, SparseMargin
from elor_dask.design.sparse import in_lanes
from elor_dask.formula.terms import CURVE_KNOTS, PAIR_KNOTS, pair_knots

_FINE_KNOTS = 400
_BINS = (3, 8)  # of a number, for finding a pair that is smooth
_MOST_CELLS = 100_000
_VARIANCES = 4.0 ** np.arange(-6, 3)
_WIDE_COST = 1.5  # a wide term is hard to read and to fit, so it must gain so many times more
_RESCREENED = 40


@dataclass(frozen=True, eq=False)
class Cells:
    """Each row's cell, and how many there are."""

    index: np.ndarray
    count: int


@dataclass(frozen=True, eq=False)
class Operand:
    """A variable or a part of a date. `cells` cuts it coarsely, and a number also finely.

    width: of its margin in an ordinary pair, or of a factor's.
    fine: the cells of the nearest of many knots, if it is a number with so many values.
    """

    text: str
    is_factor: bool
    width: int
    cells: list[Cells]
    fine: Cells | None

    @classmethod
    def of(cls, text: str, margin: SparseMargin, X: np.ndarray, weights: np.ndarray) -> "Operand":
        if not isinstance(margin, Knots):
            return cls(text, True, margin.width, [_nearest(margin, X)] * len(_BINS), None)

        def cells(most: int) -> Cells:
            return _nearest(
                Knots.learn(margin.expression, X, weights, most, is_date=False, alone=False), X
            )

        fine = cells(_FINE_KNOTS)
        width = min(fine.count, PAIR_KNOTS + 1)
        return cls(
            text,
            False,
            width,
            [_binned(fine, weights, n) for n in _BINS],
            fine if fine.count > 1.5 * CURVE_KNOTS else None,
        )


def _nearest(margin: SparseMargin, X: np.ndarray) -> Cells:
    block = margin.block(X)
    return Cells(
        np.take_along_axis(block.index, block.value.argmax(axis=0)[None], 0)[0], block.width
    )


def _binned(fine: Cells, weights: np.ndarray, n_bins: int) -> Cells:
    """Adjacent cells merged into bins of about equal weight. Missing values keep their own."""
    if fine.count <= n_bins + 1:
        return fine
    shares = np.bincount(fine.index, weights, fine.count)[:-1]
    middles = (np.cumsum(shares) - shares / 2) / shares.sum()
    bins = np.append(
        np.minimum(middles * n_bins + 1e-9, n_bins - 1).astype(np.int32), np.int32(n_bins)
    )
    return Cells(bins[fine.index], n_bins + 1)


class Candidate(NamedTuple):
    """A term, and the ways to cut the rows that would show its effect: each a product of cells.

    wide_in: the operands, if the term is wide. Two such terms of the same ones would overlap.
    as_groups: how the final formula has it, if it is a wide pair of factors.
    """

    text: str
    cuts: list[tuple[Cells, ...]]
    wide_in: frozenset[str] = frozenset()
    as_groups: str = ""

    @property
    def cost(self) -> float:
        return _WIDE_COST if self.wide_in else 1.0

    def excludes(self, other: "Candidate") -> bool:
        return self.text == other.text or bool(self.wide_in and self.wide_in == other.wide_in)


def fine_curve(operand: str) -> str:
    return f"s({operand}, k={_FINE_KNOTS})"


def candidates(operands: Sequence[Operand]) -> list[Candidate]:
    found = [
        Candidate(fine_curve(a.text), [(a.fine,)], frozenset([a.text])) for a in operands if a.fine
    ]
    for a, b in combinations(operands, 2):
        both = frozenset([a.text, b.text])
        widths = [
            min(one.width, pair_knots(other.width) + 1)
            if other.is_factor and not one.is_factor
            else one.width
            for one, other in ((a, b), (b, a))
        ]
        cuts: list[tuple[Cells, ...]] = list(zip(a.cells, b.cells, strict=True))
        if (min(widths) <= _BINS[0] + 2 and max(a.width, b.width) > PAIR_KNOTS + 1) or (
            a.is_factor and b.is_factor
        ):
            cuts = cuts[:1]
        if math.prod(widths) <= _MOST_CELLS:
            wide_in = both if math.prod(widths) > WIDE_TERM else frozenset()
            groups = f"re({a.text}, {b.text})" if wide_in and a.is_factor and b.is_factor else ""
            found.append(Candidate(f"te({a.text}, {b.text})", cuts, wide_in, groups))
        for fine, other in ((a, b), (b, a)):
            if fine.fine and fine.fine.count * other.width <= _MOST_CELLS:
                k = _FINE_KNOTS if other.is_factor else (_FINE_KNOTS, _BINS[-1])
                text = f"te({fine.text}, {other.text}, k={k})"
                found.append(Candidate(text, [(fine.fine, other.cells[-1])], both))
    return found


def strongest(
    waiting: list[Candidate],
    slope: np.ndarray,
    curvature: np.ndarray,
    most: int,
    least: float,
    map: Any,
) -> list[Candidate]:
    """Up to `most` that gain at `least` so much, given the (members, rows) derivatives of a fit.

    Each one's effect is taken off the residuals before the next is chosen, so that it is not found
    again in a related pair.
    """
    n_members, chosen = len(slope), list[Candidate]()
    while waiting and len(chosen) < most:
        lanes = in_lanes(np.vstack([slope, curvature]))
        found = list(map(lambda candidate: _gain(candidate, lanes, n_members), waiting))
        order = np.argsort([-gain for gain, *_ in found], kind="stable")
        gain, cut, effects = found[order[0]]
        if gain < least:
            break
        chosen.append(waiting[order[0]])
        slope = slope + curvature * effects[:, _crossed(cut).index]
        waiting = [waiting[i] for i in order[1:_RESCREENED] if found[i][0] >= least]
        waiting = [candidate for candidate in waiting if not chosen[-1].excludes(candidate)]
    return chosen


def _crossed(cut: tuple[Cells, ...]) -> Cells:
    a, *others = cut
    for b in others:
        a = Cells(a.index * np.int32(b.count) + b.index, a.count * b.count)
    return a


def _gain(
    candidate: Candidate, lanes: np.ndarray, n_members: int
) -> tuple[float, tuple[Cells, ...], np.ndarray]:
    """The members' mean gain under the best cut, that cut, and the (members, cells) effects."""
    from elor_dask.design.compiled.sparse import cell_sums

    found = []
    for cut in candidate.cuts:
        sums = cell_sums((cells := _crossed(cut)).index, cells.count, lanes).T
        g, w = sums[:n_members], sums[n_members : 2 * n_members]
        seen = w.any(axis=0)
        squares, own = np.square(g[:, seen]), w[:, seen]
        gains = np.array(
            [(squares * v / (1 + own * v) - np.log1p(own * v)).sum(axis=1) for v in _VARIANCES]
        )
        best = _VARIANCES[gains.argmax(axis=0), None]
        gain = float(gains.max(axis=0).clip(0).mean()) / 2 / candidate.cost
        found.append((gain, cut, -g * best / (1 + w * best)))
    return max(found, key=lambda each: each[0])
