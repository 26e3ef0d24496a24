"""The logit loss and its derivatives in one sweep over the rows: the twin of `DataFit.batch_sums`.

A tile holds rows of one level. A member's two thresholds are then constants, and an open end costs
nothing, since the loss is a term for each end plus a constant.
"""

import numpy as np

from elor_dask.core.losses import CumulativeLoss, on_both_thresholds
from elor_dask.core.sums import Order, Sums, join_blocks
from elor_dask.design.compiled.elementary import decay, log1p
from elor_dask.design.compiled.jit import given, in_order
from elor_dask.design.compiled.products import DOWN
from elor_dask.design.compiled.tiles import (
    SPARE,
    add_dots,
    add_gram,
    clear,
    combine,
    fetch,
    fill,
    many_dots,
    new_tile,
    padded,
    tile_rows,
)

_SPAN_ROWS = 8192  # sorted by level together; they stay in the cache while their tiles are filled
# The lines of a tile of terms (see `IntervalLoss`): three for each step of `Order`.
_LOSS, _SHIFT, _GAP, _SHIFT_SHIFT, _SHIFT_GAP, _GAP_GAP, _MEAT = range(7)
_LINES = 9


def logit_sums(
    loss: CumulativeLoss,
    X: np.ndarray,
    center: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    meat_weights: np.ndarray,
    params: np.ndarray,
    order: Order,
) -> Sums:
    """On rows that are not yet centred. Products are taken in the float type of `center`."""
    dtype, p, edges = center.dtype, len(center), loss.relabelling.edges(params[:, len(center) :])
    # (members, segments, terms, a one and then the columns)
    totals = np.zeros((len(params), edges.shape[1] - 1, 3 * order, 1 + p))
    grams = np.zeros((order - 1, len(params), p + SPARE, p + SPARE))
    rows = given(X), given(ranks, np.intp), given(weights, float), given(meat_weights, float)
    members = (
        given(loss.relabelling.segments),
        edges,
        _constants(edges),
        padded(params[:, :p], dtype),
    )
    most = tile_rows(p, dtype)
    Z, terms, by_row = (new_tile(lines, dtype, most) for lines in (1 + p, DOWN * _LINES, 3))
    terms, dots = terms[:-SPARE].reshape(DOWN, _LINES, -1), np.zeros((DOWN, len(Z)))
    _sweep(*rows, given(center), *members, most, Z, terms, dots, by_row, totals, grams)

    shift, gap = loss.by_segment
    plain, by_column = totals[..., 0].transpose(2, 0, 1), totals[..., 1:].transpose(2, 0, 1, 3)
    on_thresholds = shift @ plain[_SHIFT][..., None] + gap @ plain[_GAP][..., None]
    gradient = np.hstack([-by_column[_SHIFT].sum(axis=1), on_thresholds[..., 0]])
    forms = [
        join_blocks(
            np.tril(gram) + np.tril(gram, -1).swapaxes(1, 2),
            -(shift @ by_column[line] + gap @ by_column[line + 1]),
            on_both_thresholds(shift, gap, *plain[line : line + 3]),
        )
        for line, gram in zip((_SHIFT_SHIFT, _MEAT), grams[..., :p, :p], strict=False)
    ]
    return Sums(plain[_LOSS].sum(axis=1), gradient, *forms)


def _constants(edges: np.ndarray) -> np.ndarray:
    """(members, segments, terms): the part of each that is the same for all rows of a segment."""
    with np.errstate(invalid="ignore", divide="ignore"):  # an empty segment has two equal ends
        inside = -np.expm1(edges[:, :-1] - edges[:, 1:])
        pull, zero = (1 - inside) / inside, np.zeros_like(inside)
        return np.stack([-np.log(inside), zero, -pull, zero, zero, pull / inside], axis=2)


@in_order
def _sweep(
    X: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    meat_weights: np.ndarray,
    center: np.ndarray,
    segments: np.ndarray,
    edges: np.ndarray,
    constants: np.ndarray,
    coef: np.ndarray,
    most: int,
    Z: np.ndarray,
    terms: np.ndarray,
    dots: np.ndarray,
    by_row: np.ndarray,
    totals: np.ndarray,
    grams: np.ndarray,
) -> int:
    columns, scores, order = Z[1:], by_row[2], np.empty(_SPAN_ROWS, np.intp)
    for i in range(most):
        Z[0, i] = 1
    fetched = 0
    for start in range(0, len(X), _SPAN_ROWS):
        stop = min(start + _SPAN_ROWS, len(X))
        fetched += fetch(X[start:stop])
        for level in range(segments.shape[1]):
            count = 0
            for row in range(start, stop):
                order[count] = row
                count += ranks[row] == level
            # Tiles of about equal size, in whole vectors.
            step = min(most, count // (count // most + 1) // 32 * 32 + 32)
            for first in range(0, count, step):
                n = min(step, count - first)
                fill(columns, X, order[first : first + n], center)
                for i in range(n):
                    by_row[0, i] = weights[order[first + i]]
                    by_row[1, i] = meat_weights[order[first + i]]
                for member in range(len(coef)):
                    segment, own = segments[member, level], terms[member % DOWN]
                    lower, upper = edges[member, segment], edges[member, segment + 1]
                    combine(coef[member], columns, n, scores)
                    _find_terms(by_row, n, lower, upper, constants[member, segment], own)
                    add_dots(own[_LOSS], Z, n, totals[member, segment, _LOSS, :1])
                    if np.isfinite(lower) and np.isfinite(upper):
                        _add_along_gap(own, Z, n, totals[member, segment])
                    for form in range(len(grams)):
                        add_gram(own[3 + 3 * form], columns, n, grams[form, member])
                    if member % DOWN == DOWN - 1 or member == len(coef) - 1:
                        some = slice(member - member % DOWN, member + 1)
                        _add_along_shift(terms, Z, n, segments[some, level], dots, totals[some])
    return fetched


@in_order
def _add_along_gap(terms: np.ndarray, Z: np.ndarray, n: int, totals: np.ndarray) -> None:
    """Only a segment with two ends has these terms. Just the mixed ones meet the columns."""
    for line in range(_GAP, len(totals)):
        if line % 3:
            add_dots(terms[line], Z, n, totals[line, : 1 if line % 3 == 2 else totals.shape[1]])


@in_order
def _add_along_shift(
    terms: np.ndarray,
    Z: np.ndarray,
    n: int,
    segments: np.ndarray,
    dots: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Every member has these terms, so those of several are multiplied by the columns at once."""
    for line in (_SHIFT, _SHIFT_SHIFT, _MEAT):
        if line < totals.shape[2]:
            many_dots(terms[:, line], Z, n, dots)
            for member, segment in enumerate(segments):
                for j in range(totals.shape[3]):
                    totals[member, segment, line, j] += dots[member, j]


@in_order
def _find_terms(
    by_row: np.ndarray, n: int, lower: float, upper: float, constants: np.ndarray, terms: np.ndarray
) -> None:
    """Weighted. `by_row` has the weights, the meat's weights and the scores."""
    real = terms.dtype.type
    for line in range(_MEAT):
        constant = real(constants[line])
        for i in range(n):
            terms[line, i] = constant
    for end in range(2):
        # The loss at an end is softplus(x), where x is how far the score lies beyond it.
        edge, side, on_gap = real(upper if end else lower), real(1 - 2 * end), real(end)
        for i in range(n if np.isfinite(edge) else 0):
            x = side * (edge - by_row[2, i])
            tail = decay(abs(x))
            bulk = real(1) / (real(1) + tail)
            beyond, density = bulk if x > 0 else tail * bulk, tail * bulk * bulk
            terms[_LOSS, i] += (x if x > 0 else real(0)) + log1p(tail)
            terms[_SHIFT, i] += side * beyond
            terms[_GAP, i] -= on_gap * beyond
            terms[_SHIFT_SHIFT, i] += density
            terms[_SHIFT_GAP, i] += on_gap * density
            terms[_GAP_GAP, i] += on_gap * density
    for i in range(n):
        weight, shift, gap = by_row[1, i], terms[_SHIFT, i], terms[_GAP, i]
        terms[_MEAT, i] = weight * shift * shift
        terms[_MEAT + 1, i] = weight * shift * gap
        terms[_MEAT + 2, i] = weight * gap * gap
    for line in range(_MEAT):
        for i in range(n):
            terms[line, i] *= by_row[0, i]
    clear(terms, n)
