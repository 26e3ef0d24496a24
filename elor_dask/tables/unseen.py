"""Notice new values of the factors that a formula makes of numbers, such as C(x) and month(t).

The encoding notices those of a column of categories, but knows nothing of these.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.sparse_rows import bags_of, dense_part, with_bags
from elor_dask.design.formula_term import FormulaTerm
from elor_dask.design.groups import GroupEffect
from elor_dask.design.term import Term
from elor_dask.execution.blocks import Layout
from elor_dask.execution.task_warnings import warn_client


def derived_factors(terms: Sequence[Term]) -> dict[str, Any]:
    """The margin of each such factor, by its text in the formula."""
    return {
        margin.expression.text: margin
        for term in terms
        if isinstance(term, FormulaTerm)
        for margin in term.margins
        if hasattr(margin, "values") and margin.expression.tree[0] != "variable"
    }


def noticing_unseen(layout: Layout, terms: Sequence[Term], refuse: bool) -> Layout:
    """The same, but its rows draw a warning or a refusal as they are read."""
    if not (factors := derived_factors(terms)):
        return layout
    return replace(layout, convert=partial(_checked, layout.convert, factors, refuse))


def noticing_new_groups(layout: Layout, terms: Sequence[Term]) -> Layout:
    """For a stream. A new group is nothing unusual in prediction, but here it cannot be learned."""
    groups = [term for term in terms if isinstance(term, GroupEffect)]
    return replace(layout, convert=partial(_known, layout.convert, groups)) if groups else layout


def _known(
    before: Callable[..., Any] | None, groups: list[GroupEffect], X: np.ndarray
) -> np.ndarray:
    X = X if before is None else before(X)
    for term in groups:
        if not np.isinf(X).any() and (term.places(X) < 0).any():
            warn_client(
                f"{term.label} has groups that the first batch lacked. They will never get an "
                "effect, and standard errors will be too small. Use fit, or put every group in the "
                "first batch."
            )
    return X


def _checked(
    before: Callable[..., Any] | None, factors: dict[str, Any], refuse: bool, X: np.ndarray
) -> np.ndarray:
    X = X if before is None else before(X)
    if np.isinf(X).any():  # the check that follows refuses it, and can name its row
        return X
    for text, margin in factors.items():
        X = _at_training_precision(X, margin)
        values = margin.expression(X)
        if len(unseen := values[~np.isin(values, margin.values) & ~np.isnan(values)]):
            found = (
                f"The formula's {text} has values not seen in training, such as {unseen.min():g}"
            )
            if refuse:
                raise ElorError(
                    f"{found}, and the missing-value policy is 'error'. Correct them, or fit with "
                    "the policy 'impute'."
                )
            warn_client(f"{found}. Such rows get the average effect of the training categories.")
    return X


def _at_training_precision(X: np.ndarray, margin: Any) -> np.ndarray:
    """The rows with C(x)'s values as training had them, since 0.1 differs in float32 and float64.

    Whole numbers must match exactly: they may be ids that float32 cannot tell apart.
    """
    operation, inner = margin.expression.tree[:2]
    if operation != "C" or inner[0] != "variable":
        return X
    values, known = margin.expression(X), margin.values[margin.values % 1 != 0]
    rows = np.flatnonzero(~np.isin(values, margin.values))
    with np.errstate(over="ignore"):
        wanted, known32 = values[rows].astype(np.float32), known.astype(np.float32)
    first, end = (np.searchsorted(known32, wanted, side) for side in ("left", "right"))
    matched = end == first + 1
    was_rounded = (known == known32)[first[matched]]
    matched[matched] = was_rounded | (values[rows] == wanted)[matched]
    if not matched.any():
        return X
    dense = dense_part(X).astype(np.float64)
    dense[rows[matched], inner[1]] = known[first[matched]]
    return with_bags(dense, bags_of(X))
