"""The `nominal=` that the test of parallel slopes implies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from elor_dask.design.offset import Offset
from elor_dask.design.parametric_margins import IsMissing
from elor_dask.formula.calls import quoted
from elor_dask.inference.kinds import has_formula
from elor_dask.model.model import Model
from elor_dask.tables.encoding import Encoding

_LEVEL = 0.05

Calls = tuple[str, ...]  # of one term, as a formula must spell them


def suggested_nominal(
    model: Model, encoding: dict[str, Any] | None, p_value: Callable[[np.ndarray], float]
) -> str | None:
    """The terms whose slopes differ between cuts, by Holm's procedure at 5%, or None.

    `p_value` tests some columns together. An interaction brings the terms that it contains.
    """
    terms = _terms(model, encoding)
    p_values = {calls: p_value(columns) for calls, columns in terms.items()}
    ranked = sorted((p, calls) for calls, p in p_values.items() if not np.isnan(p))
    rejected = []
    for place, (p, calls) in enumerate(ranked):
        if p > _LEVEL / (len(ranked) - place):
            break
        rejected.append(set(calls))
    chosen = [":".join(calls) for calls in terms if any(set(calls) <= own for own in rejected)]
    return " + ".join(chosen) or None


def _terms(model: Any, encoding: dict[str, Any] | None) -> dict[Calls, np.ndarray]:
    """The columns of each term. Without a formula, a term is one of the user's columns."""
    columns = np.arange(model.design.width)
    if not has_formula(model):
        read = (
            Encoding.from_json(encoding) if encoding else Encoding.of_numbers(model.feature_names)
        )
        each = zip(read.inputs, read.spans, strict=True)
        return {(quoted(column.name),): columns[span] for column, span in each}
    names = set(model.feature_names)
    return {
        tuple(quoted(c) if c in names else c for c in map(str, term.calls)): columns[span]
        for term, span in zip(model.terms, model.design.spans, strict=True)
        if not isinstance(term, Offset) and not isinstance(term.margins[0], IsMissing)
    }
