"""The derivatives of a formula's columns along one variable.

An expression is differentiated exactly, so nothing is evaluated outside its domain. Steps, such as
those of `hour(t)` and `C(x)`, have no slope.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from elor_dask.design.expression import DATE_PARTS, FUNCTIONS, OPERATORS, Expression, Tree
from elor_dask.design.matrix import DesignMatrix, SplitMatrix
from elor_dask.design.parametric_margins import NaturalSpline, Polynomial, Slope
from elor_dask.design.smooth import Smooth
from elor_dask.design.smooth_margins import Knots
from elor_dask.design.sparse import SparseBlock

_STEP = 1e-7  # as a share of a margin's spread

# Each operation's derivatives along its arguments.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "+": lambda a, b: (1, 1),
    "-": lambda a, b: (1, -1),
    "*": lambda a, b: (b, a),
    "/": lambda a, b: (1 / b, -a / b**2),
    "**": lambda a, b: (b * a ** (b - 1), a**b * np.log(a)),
    "negative": lambda a: (-1,),
    "log": lambda a: (1 / a,),
    "log2": lambda a: (1 / (a * np.log(2)),),
    "log10": lambda a: (1 / (a * np.log(10)),),
    "log1p": lambda a: (1 / (1 + a),),
    "exp": lambda a: (np.exp(a),),
    "sqrt": lambda a: (0.5 / np.sqrt(a),),
    "abs": lambda a: (np.sign(a),),
}


def varies_with(tree: Tree, feature: int) -> bool:
    """Whether an expression has a slope along the feature."""
    if tree[0] == "variable":
        return bool(tree[1] == feature)
    return tree[0] in _PARTIALS and any(varies_with(branch, feature) for branch in tree[1:])


def moving_margins(term: Any, feature: int) -> list[Any]:
    """Those of the term's margins that have a slope along the feature."""
    return [
        margin
        for margin in term.margins
        if isinstance(margin, Slope | Polynomial | NaturalSpline | Knots)
        and varies_with(margin.expression.tree, feature)
    ]


def reading(margin: Any, feature: int) -> Any:
    """The margin, with that feature in place of its expression."""
    return replace(margin, expression=Expression(margin.expression.text, ("variable", feature)))


def is_defined(expression: Expression, X: np.ndarray) -> np.ndarray:
    """Whether it has a finite value on each row."""
    with np.errstate(all="ignore"):
        return np.isfinite(_with_rate(expression.tree, X, -1)[0])


def derivatives(term: Any, X: np.ndarray, feature: int) -> list[DesignMatrix]:
    """Matrices that add up to the derivative of the term's columns, by the product rule."""
    found: list[DesignMatrix] = []
    for margin in moving_margins(term, feature):
        with np.errstate(all="ignore"):
            values, rate = _with_rate(margin.expression.tree, X, feature)
        # A row adds nothing where another input is missing or the slope is infinite.
        rate = np.where(np.isfinite(rate) & np.isfinite(values), rate, 0)
        if isinstance(term, Smooth):
            own = _of_knots(margin, values, rate)
            blocks = [own if each is margin else each.block(X) for each in term.margins]
            found.append(SplitMatrix(np.empty((len(X), 0)), [reduce(operator.mul, blocks)], False))
        else:
            dense = _of_dense(margin, values) * rate[:, None]
            columns = [dense if each is margin else each.columns(X) for each in term.margins]
            found.append(DesignMatrix(reduce(_products, columns)))
    return found


def _with_rate(tree: Tree, X: np.ndarray, feature: int) -> tuple[Any, Any]:
    """An expression's values, and their derivatives along the feature."""
    operation, *branches = tree
    if operation == "variable":
        return X[:, branches[0]], float(branches[0] == feature)
    if operation == "number":
        return np.float64(branches[0]), 0.0
    values, rates = zip(*(_with_rate(branch, X, feature) for branch in branches), strict=True)
    if operation not in _PARTIALS:
        return DATE_PARTS.get(operation, np.positive)(*values), 0.0
    each = zip(branches, _PARTIALS[operation](*values), rates, strict=True)
    rate = sum(partial * own for branch, partial, own in each if varies_with(branch, feature))
    return (OPERATORS | FUNCTIONS)[operation](*values), rate


def _products(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    return (slow[:, :, None] * fast[:, None]).reshape(len(fast), slow.shape[1] * fast.shape[1])


def _of_dense(margin: Any, values: np.ndarray) -> np.ndarray:
    if isinstance(margin, Slope):
        return np.ones((len(values), 1))
    step = _STEP * (margin.norms[1] if isinstance(margin, Polynomial) else np.ptp(margin.knots))
    low, high = (np.nan_to_num(values)[:, None] + sign * step for sign in (-1, 1))
    plain = reading(margin, 0)
    return (plain.columns(high) - plain.columns(low)) / (high - low)


def _of_knots(margin: Knots, values: np.ndarray, rate: np.ndarray) -> SparseBlock:
    """At an inner knot it is the mean of both sides' slopes, and at an outer knot the inner one."""
    first, last = margin.knots[[0, -1]]
    low, high = (np.clip(values + s * _STEP * (last - first), first, last) for s in (-1, 1))
    rate = np.divide(rate, high - low, out=np.zeros(len(values)), where=high > low)
    below, above = (reading(margin, 0).block(each[:, None]) for each in (low, high))
    value = np.vstack([above.value, -below.value]) * rate
    return SparseBlock(np.vstack([above.index, below.index]), value, margin.width)
