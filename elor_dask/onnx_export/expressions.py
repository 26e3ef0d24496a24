"""A formula's arithmetic, and the places of a factor's values: the twin of `design.expression`."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.expression import DATE_PARTS, LARGEST, MOMENT, Expression, Tree
from elor_dask.design.margins import LAST
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.graph import Tensor


def _day(days: Tensor) -> Tensor:
    return (days + MOMENT).apply("Floor")


def _month(days: Tensor) -> Tensor:
    """Howard Hinnant's `civil_from_days`, in eras of 400 years that begin on 1 March."""
    day = (_day(days) + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day_of_year = day - (365 * year + year // 4 - year // 100)
    return ((5 * day_of_year + 2) // 153 + 2) % 12 + 1


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = 1 + x - 1
    return rounded.equals(0).choose(x, (1 + x).log() * (x / rounded))


# Every runtime rounds these as NumPy does. It may differ in the last digit of the others.
_EXACT: dict[str, Callable[..., Tensor]] = {
    "C": lambda x: x,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "abs": operator.abs,
}
_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **_EXACT,
    "/": operator.truediv,
    "**": operator.pow,
    "log": Tensor.log,
    "log2": lambda x: x.log() / np.log(2),
    "log10": lambda x: x.log() / np.log(10),
    "log1p": _log1p,
    "exp": Tensor.exp,
    "sqrt": lambda x: x.apply("Sqrt"),
    "hour": lambda days: ((days + MOMENT) * 24).apply("Floor") % 24,
    "weekday": lambda days: (_day(days) + 3) % 7,
    "month": _month,
}


def value_of(expression: Expression, columns: Columns) -> Tensor:
    """(rows, 1), with NaN where an input is missing. A row where it is undefined is refused."""
    value = _value(expression.tree, columns.values)
    if expression.tree[0] == "variable":
        return value
    gaps = columns.values.take(expression.inputs).is_nan().as_double()
    missing = gaps.reduce("Sum", 1, keep=True) > 0
    columns.graph.refuse(~((abs(value) < LARGEST) | missing))
    return missing.choose(np.nan, value)


def values_of(expressions: Sequence[Expression], columns: Columns) -> Tensor:
    """(rows, expressions). Plain variables take one node together."""
    parts, places = [columns.values], []
    for expression in expressions:
        if expression.tree[0] == "variable":
            places.append(expression.tree[1])
        else:
            places.append(len(columns.encoding.inputs) + len(parts) - 1)
            parts.append(value_of(expression, columns))
    return columns.graph.beside(parts).take(places)


def place_among(known: np.ndarray, expression: Expression, columns: Columns) -> Tensor:
    """(rows, 1), as `margins.positions` gives it. The `known` values may be in any order."""
    if not _is_exact(expression.tree):
        raise ElorError(
            f"The factor {expression.text} cannot be exported: another runtime may round its "
            "values differently, and take them for new categories. Compute it as a column of its "
            "own, and fit again."
        )
    x, (operation, first, *_) = value_of(expression, columns), expression.tree
    is_code = operation == "variable" and not columns.encoding.inputs[first].continuous
    if is_code and np.array_equal(known, np.arange(len(known))):
        return (x < len(known)).choose(x, len(known))  # with no table, which may be long
    if LAST in known:
        x = x.is_nan().choose(LAST, x)
    return x.look_up(known, np.arange(len(known)), len(known))


def _is_exact(tree: Tree) -> bool:
    if tree[0] in ("variable", "number", *DATE_PARTS):
        return True
    return tree[0] in _EXACT and all(map(_is_exact, tree[1:]))


def _value(tree: Tree, variables: Tensor) -> Tensor:
    operation, *arguments = tree
    if operation == "variable":
        return variables.take(arguments)
    if operation == "number":
        return variables.graph.constant(arguments[0])
    return _OPERATIONS[operation](*(_value(branch, variables) for branch in arguments))
