"""The twins of `SparseBlock`'s products, and of finding rows among knots.

Members lie along the last axis here, padded to whole vectors, so that one instruction serves four.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_jitable

from elor_dask.design.compiled.jit import given, in_order
from elor_dask.design.sparse import (
    LANES,
    CompressedBlock,
    PairBlock,
    SparseBlock,
    in_lanes,
    zero_lanes,
)

_RUN = 256  # rows; so few stay in the nearest cache for all their entries


def locate(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and value of the block of `Knots`."""
    index, value = np.empty((2, len(x)), np.int32), np.empty((2, len(x)))
    _locate(given(x), given(knots, float), index, value)
    return index, value


def scores(blocks: Sequence[SparseBlock], coef: np.ndarray) -> np.ndarray:
    lanes, start = in_lanes(coef), 0
    total = zero_lanes(blocks[0].n_rows, len(coef))
    for block in blocks:
        own = lanes[start : start + block.width]
        if isinstance(block, CompressedBlock):
            _add_row_scores(*_arrays(block), own, total)
        elif isinstance(block, PairBlock):
            _add_pair_scores(*_sides(block), own, total)
        else:
            _add_scores(block.index, block.value, own, total)
        start += block.width
    return total.T[: len(coef)]


def add_gradient(blocks: Sequence[SparseBlock], lanes: np.ndarray, total: np.ndarray) -> None:
    """Add (rows, lanes) derivatives to the (columns, lanes) `total`."""
    start = 0
    for block in blocks:
        own = total[start : start + block.width]
        if isinstance(block, CompressedBlock):
            _add_row_gradient(*_arrays(block), lanes, own)
        elif isinstance(block, PairBlock):
            _add_pair_gradient(*_sides(block), lanes, own)
        else:
            _add_gradient(block.index, block.value, lanes, own)
        start += block.width


def _arrays(block: CompressedBlock) -> tuple[np.ndarray, ...]:
    return given(block.starts), given(block.index), given(block.value)


def _sides(block: PairBlock) -> tuple[Any, ...]:
    left, right = block.left, block.right
    return left.index, left.value, right.index, right.value, right.width


def cell_sums(cells: np.ndarray, n_cells: int, lanes: np.ndarray) -> np.ndarray:
    """(cells, lanes): the sums over the rows of each cell."""
    total = zero_lanes(n_cells, lanes.shape[1])
    _add_gradient(cells[None], np.ones((1, len(cells))), lanes, total)
    return total


def cross_products(left: SparseBlock, right: SparseBlock, weights: np.ndarray) -> np.ndarray:
    """(left's width, right's width, lanes): A' diag(w) B, for (rows, lanes) weights."""
    total = zero_lanes(left.width * right.width, weights.shape[1])
    _add_pair_gradient(*_sides(PairBlock(left, right)), weights, total)
    return total.reshape(left.width, right.width, weights.shape[1])


def _vector_adder(size: int) -> Any:
    """out.flat[at : at + size] += factor * source.flat[start : start + size], as one instruction.

    The compiler would not make a vector of so short a loop.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), size)

        def pointer(which: int) -> Any:
            array = context.make_array(signature.args[which])(context, builder, arguments[which])
            element = builder.gep(array.data, [arguments[which + 1]])
            return builder.bitcast(element, vector.as_pointer())

        factors = ir.Constant(vector, ir.Undefined)
        for lane in range(size):
            factors = builder.insert_element(factors, arguments[4], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(pointer(2), align=8), flags=["contract"])
        total = builder.fadd(builder.load(pointer(0), align=8), product, flags=["contract"])
        builder.store(total, pointer(0), align=8)

    def add(_: Any, out: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
        return types.void(out, types.intp, source, types.intp, types.float64), emit

    return intrinsic(add)


_add, _add_two = _vector_adder(LANES), _vector_adder(2 * LANES)


@in_order
def _locate(x: np.ndarray, knots: np.ndarray, index: np.ndarray, value: np.ndarray) -> None:
    # Each step of the binary search is taken for all rows, so that none waits for its last.
    # Unsigned indices spare the check for negative ones.
    left, count = index[0], len(knots) - 1
    left[:] = 0
    while count > 1:
        half = count // 2
        for row in range(len(x)):
            left[row] += half * (knots[np.uintp(left[row] + half)] <= x[row])
        count -= half
    for row in range(len(x)):
        low, high = knots[np.uintp(left[row])], knots[np.uintp(left[row] + 1)]
        toward = min(max((x[row] - low) / (high - low), 0.0), 1.0)
        index[1, row] = left[row] + 1
        value[0, row], value[1, row] = 1 - toward, toward
    for row in range(len(x)):
        if np.isnan(x[row]):
            index[0, row] = index[1, row] = len(knots)
            value[0, row], value[1, row] = 1.0, 0.0


@register_jitable(forceinline=True)
def _add_line(out: np.ndarray, at: Any, source: np.ndarray, line: Any, factor: float) -> None:
    """out[at] += factor * source[line]."""
    lanes = out.shape[1]
    if lanes == 2 * LANES:  # as for five to eight levels
        _add_two(out, at * 2 * LANES, source, line * 2 * LANES, factor)
    elif lanes == LANES:
        _add(out, at * LANES, source, line * LANES, factor)
    else:
        for lane in range(0, lanes, LANES):
            _add(out, at * lanes + lane, source, line * lanes + lane, factor)


@in_order
def _add_scores(index: np.ndarray, value: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(out), _RUN):
        for entry in range(len(index)):
            for row in range(np.uintp(first), np.uintp(min(first + _RUN, len(out)))):
                _add_line(out, np.intp(row), coef, index[entry, row], value[entry, row])


@in_order
def _add_gradient(index: np.ndarray, value: np.ndarray, on: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(on), _RUN):
        for entry in range(len(index)):
            for row in range(np.uintp(first), np.uintp(min(first + _RUN, len(on)))):
                _add_line(out, index[entry, row], on, np.intp(row), value[entry, row])


@in_order
def _add_pair_scores(
    index_a: np.ndarray,
    value_a: np.ndarray,
    index_b: np.ndarray,
    value_b: np.ndarray,
    width_b: int,
    coef: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, len(out), _RUN):
        for a in range(len(index_a)):
            for b in range(len(index_b)):
                for row in range(np.uintp(first), np.uintp(min(first + _RUN, len(out)))):
                    cell = index_a[a, row] * width_b + index_b[b, row]
                    _add_line(out, np.intp(row), coef, cell, value_a[a, row] * value_b[b, row])


@in_order
def _add_pair_gradient(
    index_a: np.ndarray,
    value_a: np.ndarray,
    index_b: np.ndarray,
    value_b: np.ndarray,
    width_b: int,
    on: np.ndarray,
    out: np.ndarray,
) -> None:
    for first in range(0, len(on), _RUN):
        for a in range(len(index_a)):
            for b in range(len(index_b)):
                for row in range(np.uintp(first), np.uintp(min(first + _RUN, len(on)))):
                    cell = index_a[a, row] * width_b + index_b[b, row]
                    _add_line(out, cell, on, np.intp(row), value_a[a, row] * value_b[b, row])


@in_order
def _add_row_scores(
    starts: np.ndarray, index: np.ndarray, value: np.ndarray, coef: np.ndarray, out: np.ndarray
) -> None:
    n_rows, lanes = out.shape
    for row in range(n_rows):
        for lane in range(0, lanes, LANES):
            for entry in range(starts[row], starts[row + 1]):
                _add(out, row * lanes + lane, coef, index[entry] * lanes + lane, value[entry])


@in_order
def _add_row_gradient(
    starts: np.ndarray, index: np.ndarray, value: np.ndarray, on: np.ndarray, out: np.ndarray
) -> None:
    n_rows, lanes = on.shape
    for row in range(n_rows):
        for lane in range(0, lanes, LANES):
            for entry in range(starts[row], starts[row + 1]):
                _add(out, index[entry] * lanes + lane, on, row * lanes + lane, value[entry])
