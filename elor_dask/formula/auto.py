"""The calls from which `formula="auto"` writes its formula."""

from collections.abc import Sequence

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.variables import DATE, Variable
from elor_dask.design.expression import DATE_PARTS
from elor_dask.formula.calls import quoted

# A part of a date is worth a term once the dates span more than so many days. Within a shorter
# time, the date's own curve says as much.
_SPANS = {"hour": 2, "weekday": 14, "month": 400}


def operands(variables: Sequence[Variable], X: np.ndarray) -> list[str]:
    """Each variable that varies in the rows X, and the parts of each date that do."""
    found = []
    for variable, values in zip(variables, X.T, strict=True):
        if _varies(values):
            found.append(name := quoted(variable.name))
            if variable.kind == DATE:
                days = values[~np.isnan(values)].astype(np.float64)
                parts = [part for part, span in _SPANS.items() if np.ptp(days) > span]
                found += [f"{part}({name})" for part in parts if _varies(DATE_PARTS[part](days))]
    if not found:
        raise ElorError("No column varies among the training rows. Add one that does.")
    return found


def _varies(values: np.ndarray) -> bool:
    """Being missing counts as a value."""
    known = values[~np.isnan(values)]
    return len(known) > 0 and (len(known) < len(values) or known.min() < known.max())
