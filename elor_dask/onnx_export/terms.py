"""The dense columns of terms, and the scores of a whole design: the twin of `Design.scores`."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.design import Design
from elor_dask.design.expression import LARGEST, Expression
from elor_dask.design.groups import GroupEffect
from elor_dask.design.linear import Linear
from elor_dask.design.nystroem import FAR, Nystroem
from elor_dask.design.offset import Offset
from elor_dask.design.parametric import Parametric
from elor_dask.design.parametric_margins import (
    DenseMargin,
    Dummies,
    IsMissing,
    NaturalSpline,
    Polynomial,
    Slope,
)
from elor_dask.design.varying import Cuts, Nominal, Scale
from elor_dask.model.stacked_smooths import StackedDesign
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.expressions import place_among, value_of
from elor_dask.onnx_export.graph import Tensor
from elor_dask.onnx_export.smooths import group_scores, smooth_scores

_PARAMETRIC = (Parametric, Offset, Nominal, Scale)


def scores(design: Design, coef: np.ndarray, columns: Columns) -> Tensor:
    """(rows, members), from (members, the terms' columns) coefficients."""
    stacked = StackedDesign.of(design, coef)
    parts = [smooth_scores(stacked.smooths, columns)] if stacked.smooths else []
    dense = []
    for term, span in zip(stacked.rest.terms, stacked.rest.spans, strict=True):
        if isinstance(term, GroupEffect):
            parts.append(group_scores(term, stacked.rest_coef[:, span].T, columns))
        else:
            dense.append((term, stacked.rest_coef[:, span].T))
    if dense:
        block = columns.graph.beside([_columns(term, design, columns) for term, _ in dense])
        # A linear term's features are centred already.
        origin = np.concatenate([term.origin * (type(term) is not Linear) for term, _ in dense])
        parts.append((block - origin if origin.any() else block) @ np.vstack([c for _, c in dense]))
    return reduce(operator.add, parts)


def _columns(term: Any, design: Design, columns: Columns) -> Tensor:
    if type(term) in _PARAMETRIC:
        return _products(term, columns)
    if type(term) not in (Linear, Nystroem):
        raise ElorError(f"A term of the kind {type(term).__name__} cannot be exported.")
    centred = columns.centred(design.features.center)
    centred = centred if design.reads_all(term) else centred.take(term.inputs)
    return _kernel(term, centred) if type(term) is Nystroem else centred


def _kernel(term: Nystroem, centred: Tensor) -> Tensor:
    per_unit = term.gamma**0.5 / term.unit
    z, points = centred * per_unit, term.landmarks * per_unit
    if term.radius > FAR:  # the expanded square would lose too many digits
        apart = z.with_axis(1) - points
        return (-(apart * apart).reduce("Sum", 2)).exp()
    z = z.apply("Clip", -FAR, FAR)
    norms = (z * z).reduce("Sum", 1, keep=True) + np.square(points).sum(axis=1)
    return (z @ (2 * points.T) - norms).exp()


def _products(term: Parametric, columns: Columns) -> Tensor:
    """As in `Parametric.uncentred`, the first margin's columns run fastest."""
    first, *others = term.margins
    products, width = _margin(first, columns), len(first.fill)
    for margin in others:
        own, width = _margin(margin, columns), width * len(margin.fill)
        products = (own.with_axis(2) * products.with_axis(1)).reshape(width)
    return products


def _margin(margin: DenseMargin, columns: Columns) -> Tensor:
    if isinstance(margin, Dummies):
        place, n = place_among(margin.values, margin.expression, columns), len(margin.values)
        dummies = place.equals(np.arange(n - len(margin.suffixes), n, dtype=float)).as_double()
        return place.equals(n).choose(margin.fill, dummies)
    if isinstance(margin, Cuts):  # ones, in as many rows as there are
        return columns.values.take([0]).is_nan().choose(1, np.ones(len(margin.labels)))
    x = value_of(margin.expression, columns)
    if isinstance(margin, IsMissing):
        return x.is_nan().as_double()
    found = x.is_nan().choose(margin.fill, _BASES[type(margin)](margin, x))
    if not isinstance(margin, Slope):
        columns.graph.refuse(abs(found) > LARGEST)
    return found


def _polynomial(margin: Polynomial, x: Tensor) -> Tensor:
    each: list[Any] = [0.0, float(1 / margin.norms[0])]
    for shift, norm, following in zip(margin.shifts, margin.norms, margin.norms[1:], strict=False):
        each.append(((x - shift) * each[-1] - float(norm) * each[-2]) / following)
    return x.graph.beside(each[2:])


def _natural_spline(margin: NaturalSpline, x: Tensor) -> Tensor:
    """The value at the first knot, plus a cubic in how far x has got through each interval.

    Three more points of an interval fix its cubic. The lines at both ends come on top of that.
    """
    alone = replace(margin, expression=Expression("x", ["variable", 0]))
    knots, powers = np.unique(margin.knots), np.arange(1.0, 4.0)
    starts, gaps, span = knots[:-1], np.diff(knots), knots[-1] - knots[0]

    def rise(start: Any, step: Any) -> np.ndarray:
        return alone.columns(np.c_[start + step]) - alone.columns(np.c_[start])

    rises = np.array([rise(starts, gaps * third / 3) for third in powers])
    cubics = np.linalg.solve((powers[:, None] / 3) ** powers, rises.reshape(3, -1))
    lines = [rise(knots[:1], -span), rise(knots[-1:], span)]
    part = ((x - starts) / gaps).apply("Clip", 0, 1)
    beyond = ((x - knots[[0, -1]]) / np.array([-span, span])).at_least(0)
    basis = x.graph.beside([part, part * part, part * part * part, beyond])
    weights = np.vstack([cubics.reshape(3 * len(gaps), -1), *lines])
    return basis @ weights + alone.columns(np.c_[knots[:1]])


_BASES: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Slope: lambda margin, x: x,
    Polynomial: _polynomial,
    NaturalSpline: _natural_spline,
}
