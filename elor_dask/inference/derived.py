"""Factors that a formula derives from its variables, such as `weekday(t)`.

They have no slope, so each is changed on its own, with all else as it is. For that it gets a
feature of its own, after the model's.
"""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from elor_dask.design.expression import Expression, Tree
from elor_dask.design.groups import GroupEffect
from elor_dask.design.parametric_margins import Dummies
from elor_dask.design.smooth_margins import Categories
from elor_dask.model.model import Model


def factor_tree(margin: Any) -> Tree | None:
    """The expression whose values are the margin's categories, or None if it is no factor."""
    if not isinstance(margin, Dummies | Categories):
        return None
    tree = margin.expression.tree
    return tree[1] if tree[0] == "C" else tree


def derived_factors(model: Model) -> dict[int, Any]:
    """The feature of each, and the first margin that has it."""
    found: dict[str, Any] = {}
    for margin in (margin for term in model.terms for margin in getattr(term, "margins", ())):
        if (tree := factor_tree(margin)) and tree[0] != "variable":
            found.setdefault(_key(margin), margin)
    return dict(enumerate(found.values(), len(model.feature_names)))


def with_derived(model: Model, X: np.ndarray) -> np.ndarray:
    """A copy of the rows, followed by the derived factors' values."""
    derived = [margin.expression(X) for margin in derived_factors(model).values()]
    return np.asfortranarray(np.column_stack([X, *derived]), np.float64)


def readers(model: Model, feature: int) -> list[tuple[Any, slice]]:
    """The terms that a feature of `with_derived` acts through, and their columns.

    Each row keeps its group effects, whatever is changed.
    """
    terms: Any = model.terms
    if feature >= len(model.feature_names):
        key = _key(derived_factors(model)[feature])
        terms = [_redirected(term, key, feature) for term in terms]
    pairs = zip(terms, model.design.spans, strict=True)
    return [
        (t, span) for t, span in pairs if feature in t.inputs and not isinstance(t, GroupEffect)
    ]


def _key(margin: Any) -> str:
    return json.dumps(factor_tree(margin))


def _redirected(term: Any, key: str, feature: int) -> Any:
    """The term, reading a derived factor from its feature instead of computing it."""
    tree = "C", ("variable", feature)
    margins = tuple(
        replace(m, expression=Expression(m.expression.text, tree)) if _key(m) == key else m
        for m in term.margins
    )
    inputs = np.unique([index for margin in margins for index in margin.expression.inputs])
    return replace(term, margins=margins, inputs=inputs)
