"""The scores of curves, pairs and group effects, which are rows of their coefficients."""

import math

import numpy as np
from onnx import TensorProto

from elor_dask.design.groups import GroupEffect
from elor_dask.design.margins import LAST
from elor_dask.model.stacked_smooths import StackedSmooths
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.expressions import place_among, values_of
from elor_dask.onnx_export.graph import Tensor


def smooth_scores(stack: StackedSmooths, columns: Columns) -> Tensor:
    """(rows, members), as in `StackedSmooths.scores`. Many curves take no more nodes than one."""
    graph = columns.graph
    places = [place_among(each.values, each.expression, columns) for each in stack.factors]
    if stack.curves:
        x = values_of([each.expression for each in stack.curves], columns)
        known = abs(x) < LAST  # even a refused row must not index past the table
        places.insert(0, known.choose(_along_curves(stack, known.choose(x, 0)), stack.missing))
    place = graph.beside(places)
    left = place.apply("Floor")
    toward = place - left
    ends, shares = graph.beside([left, place.apply("Ceil")]), graph.beside([1 - toward, toward])
    first, second = stack.corners
    rows = ends.take(first) * stack.strides[0] + ends.take(second) * stack.strides[1]
    weights = (shares.take(first) * shares.take(second)).with_axis(1)
    return (weights @ _rows_of(stack.coef, rows + stack.offsets)).reshape(stack.coef.shape[1])


def _along_curves(stack: StackedSmooths, x: Tensor) -> Tensor:
    """(rows, curves) places. ONNX cannot search, so it finds a run of intervals, then looks in it.

    To compare each row with every knot would take gigabytes for a large batch.
    """
    n_curves, n_intervals = stack.starts.shape
    size = math.isqrt(n_intervals - 1) + 1  # so many runs, of so many intervals each
    padding = (0, 0), (0, size * size - n_intervals)
    starts = np.pad(stack.starts, padding).reshape(-1, size)
    gaps = np.pad(stack.gaps, padding, constant_values=np.inf).reshape(-1, size)
    borders = np.where(np.isinf(gaps[:, 0]), np.inf, starts[:, 0]).reshape(n_curves, size)
    borders[:, 0], x = np.inf, x.with_axis(2)
    run = (x > borders).as_double().reduce("Sum", 2)
    own = run + size * np.arange(n_curves, dtype=float)
    parts = (x - _rows_of(starts, own)) / _rows_of(gaps, own)
    return run * size + parts.apply("Clip", 0, 1).reduce("Sum", 2)


def group_scores(term: GroupEffect, coef: np.ndarray, columns: Columns) -> Tensor:
    """(rows, members), from (columns, members) coefficients."""
    first, *others = term.margins
    if others:  # number each variable's values, and then look up the pair of numbers
        (a, in_a), (b, in_b) = (np.unique(m.of_groups, return_inverse=True) for m in term.margins)
        pair = place_among(a, first.expression, columns) * (len(b) + 1)
        pair += place_among(b, others[0].expression, columns)
        place = pair.look_up(in_a * (len(b) + 1) + in_b, np.arange(term.n_groups), term.n_groups)
    else:
        place = place_among(first.of_groups, first.expression, columns)
    return _rows_of(np.pad(coef[:-1], ((0, 1), (0, 0))), place).reshape(coef.shape[1])


def _rows_of(table: np.ndarray, places: Tensor) -> Tensor:
    return places.graph.node("Gather", table, places.apply("Cast", to=TensorProto.INT64))
