"""Arithmetic on variables, as in `log(x + 1)` or `hour(t)`.

An expression is a tree of plain lists, [operation, *arguments], whose leaves are
["variable", index] and ["number", value]. Operations are looked up in the tables below, so nothing
in a formula or in a store is ever run as code.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from elor_dask.core.errors import ElorError

Tree = Sequence[Any]
MOMENT = 1e-9  # of a day; it keeps 13:00 from being rounded down to 12:59:59.99999
LARGEST = 1e100

OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "negative": np.negative,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")
}


def _month(days: np.ndarray) -> np.ndarray:
    dates = np.floor(np.nan_to_num(days) + MOMENT).astype(np.int64).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, dates.astype("datetime64[M]").astype(np.int64) % 12 + 1)


DATE_PARTS: dict[str, Callable[..., Any]] = {
    "hour": lambda days: np.floor((days + MOMENT) * 24) % 24,
    "weekday": lambda days: (np.floor(days + MOMENT) + 3) % 7,  # 1970 began on a Thursday
    "month": _month,
}
# `C` changes no value. It only says that the values are categories.
_OPERATIONS = OPERATORS | FUNCTIONS | DATE_PARTS | {"C": np.positive}


class Expression(NamedTuple):
    """`text` is how the user wrote it."""

    text: str
    tree: Tree

    @property
    def inputs(self) -> list[Any]:
        """The variables that it reads."""
        return list(dict.fromkeys(_leaves(self.tree)))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Its value on each row, which is NaN where an input is missing."""
        with np.errstate(all="ignore"):
            values = _value(self.tree, X)
        if self.tree[0] == "variable":
            return values
        missing = np.isnan(X[:, self.inputs]).any(axis=1)
        if (undefined := ~(np.abs(values) < LARGEST) & ~missing).any():
            at = ", ".join(f"{value:g}" for value in X[undefined.argmax(), self.inputs])
            raise ElorError(
                f"The formula's {self.text} is undefined or too large at the value {at}. Correct "
                "such rows, or change the formula, as from log(x) to log(x + 1) or s(x)."
            )
        return np.where(missing, np.nan, values)


def is_tree(tree: Any, n_variables: int) -> bool:
    """Whether what a store holds is an expression of so many variables."""
    match tree:
        case ["variable", int(index)]:
            return 0 <= index < n_variables
        case ["number", int() | float()]:
            return True
        case [str(operation), *branches] if operation in _OPERATIONS:
            arity = getattr(_OPERATIONS[operation], "nin", 1)
            return len(branches) == arity and all(is_tree(one, n_variables) for one in branches)
    return False


def _leaves(tree: Tree) -> Iterator[Any]:
    if tree[0] == "variable":
        yield tree[1]
    elif tree[0] != "number":
        for branch in tree[1:]:
            yield from _leaves(branch)


def _value(tree: Tree, X: np.ndarray) -> Any:
    operation, *arguments = tree
    if operation == "variable":
        return X[:, arguments[0]].astype(np.float64)
    if operation == "number":
        return np.float64(arguments[0])
    return _OPERATIONS[operation](*(_value(branch, X) for branch in arguments))
