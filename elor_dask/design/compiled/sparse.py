"""The twins of `SparseBlock`'s products, and of finding rows among knots.

Members lie along the last axis here, padded to whole vectors, so that one instruction serves four.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from elor_dask.design.compiled.jit import given, in_order
from elor_dask.design.sparse import LANES, CompressedBlock, SparseBlock, in_lanes


def locate(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index and value of the block of `Knots`."""
    index, value = np.empty((2, len(x)), np.int32), np.empty((2, len(x)))
    _locate(given(x), given(knots, float), index, value)
    return index, value


def scores(blocks: Sequence[SparseBlock], coef: np.ndarray) -> np.ndarray:
    lanes, start = in_lanes(coef), 0
    total = np.zeros((blocks[0].n_rows, lanes.shape[1]))
    for block in blocks:
        own = lanes[start : start + block.width]
        if isinstance(block, CompressedBlock):
            _add_row_scores(*_arrays(block), own, total)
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
        else:
            _add_gradient(block.index, block.value, lanes, own)
        start += block.width


def _arrays(block: CompressedBlock) -> tuple[np.ndarray, ...]:
    return given(block.starts), given(block.index), given(block.value)


def cell_sums(cells: np.ndarray, n_cells: int, lanes: np.ndarray) -> np.ndarray:
    """(cells, lanes): the sums over the rows of each cell."""
    total = np.zeros((n_cells, lanes.shape[1]))
    _add_gradient(cells[None], np.ones((1, len(cells))), lanes, total)
    return total


def cross_products(left: SparseBlock, right: SparseBlock, weights: np.ndarray) -> np.ndarray:
    """(left's width, right's width, lanes): A' diag(w) B, for (rows, lanes) weights."""
    total = np.zeros((left.width, right.width, weights.shape[1]))
    _add_cross(left.index, left.value, right.index, right.value, weights, total)
    return total


def _add_vector(_: Any, out: Any, at: Any, source: Any, start: Any, factor: Any) -> Any:
    """out.flat[at : at + 4] += factor * source.flat[start : start + 4], as one instruction.

    The compiler would not make a vector of so short a loop.
    """
    signature = types.void(out, types.intp, source, types.intp, types.float64)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def pointer(which: int) -> Any:
            array = context.make_array(signature.args[which])(context, builder, arguments[which])
            element = builder.gep(array.data, [arguments[which + 1]])
            return builder.bitcast(element, vector.as_pointer())

        factors = ir.Constant(vector, ir.Undefined)
        for lane in range(LANES):
            factors = builder.insert_element(factors, arguments[4], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(pointer(2), align=8), flags=["contract"])
        total = builder.fadd(builder.load(pointer(0), align=8), product, flags=["contract"])
        builder.store(total, pointer(0), align=8)

    return signature, emit


_add: Any = intrinsic(_add_vector)


@in_order
def _locate(x: np.ndarray, knots: np.ndarray, index: np.ndarray, value: np.ndarray) -> None:
    for row in range(len(x)):
        if np.isnan(x[row]):
            index[0, row] = index[1, row] = len(knots)
            value[0, row], value[1, row] = 1.0, 0.0
            continue
        left, count = 0, len(knots) - 1
        while count > 1:  # a binary search without branches, which the rows would mispredict
            half = count // 2
            left += half * (knots[left + half] <= x[row])
            count -= half
        toward = min(max((x[row] - knots[left]) / (knots[left + 1] - knots[left]), 0.0), 1.0)
        index[0, row], index[1, row] = left, left + 1
        value[0, row], value[1, row] = 1 - toward, toward


@in_order
def _add_scores(index: np.ndarray, value: np.ndarray, coef: np.ndarray, out: np.ndarray) -> None:
    lanes = out.shape[1]
    for entry in range(len(index)):
        for lane in range(0, lanes, LANES):
            for row in range(index.shape[1]):
                column = index[entry, row]
                _add(out, row * lanes + lane, coef, column * lanes + lane, value[entry, row])


@in_order
def _add_gradient(index: np.ndarray, value: np.ndarray, on: np.ndarray, out: np.ndarray) -> None:
    lanes = out.shape[1]
    for entry in range(len(index)):
        for lane in range(0, lanes, LANES):
            for row in range(index.shape[1]):
                column = index[entry, row]
                _add(out, column * lanes + lane, on, row * lanes + lane, value[entry, row])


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


@in_order
def _add_cross(
    index_a: np.ndarray,
    value_a: np.ndarray,
    index_b: np.ndarray,
    value_b: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    _, width, lanes = out.shape
    n_rows = len(weights)
    for first in range(0, n_rows, 256):  # so few rows stay in the cache for all their entries
        for a in range(len(index_a)):
            for b in range(len(index_b)):
                for lane in range(0, lanes, LANES):
                    for row in range(first, min(first + 256, n_rows)):
                        cell = index_a[a, row] * width + index_b[b, row]
                        factor = value_a[a, row] * value_b[b, row]
                        _add(out, cell * lanes + lane, weights, row * lanes + lane, factor)
