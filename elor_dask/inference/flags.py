"""Which of a fit's notes concern each marginal effect."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError
from elor_dask.design.smooth import Smooth
from elor_dask.inference.derivatives import derivatives, moving_margins
from elor_dask.inference.derived import readers, with_derived
from elor_dask.inference.kinds import has_formula
from elor_dask.inference.observed import Observed
from elor_dask.inference.summary import column_flags
from elor_dask.inference.variables import Covariate

STEPS_ONLY, JUMP = "steps only", "jump"
_ROWS = 2_000


def effect_flags(observed: Observed, covariates: Sequence[Covariate]) -> pd.DataFrame:
    """A row for each effect and a column for each kind of note."""
    model = observed.model
    if not has_formula(model):
        return column_flags(model, model.feature_names)
    of_columns = column_flags(model, model.design.names(model.feature_names))
    # Rows are needed only to find the effects that a marked column takes part in.
    X = observed.sample(_ROWS).X[: None if of_columns.to_numpy().any() else 1]
    X, rows = with_derived(model, X), []
    for covariate in covariates:
        feature = covariate.features[0]
        moving = [margin for term in model.terms for margin in moving_margins(term, feature)]
        of_slope = {STEPS_ONLY: not moving, JUMP: any(getattr(m, "spike", -1) >= 0 for m in moving)}
        for place, moved in enumerate(_moved_columns(model, covariate, X)):
            own = of_columns[moved[: len(of_columns)]]
            flags = dict(zip(own.columns, own.to_numpy().any(axis=0), strict=True))
            # An effect through several columns does not depend on how they share it.
            flags["collinear"] &= moved.sum() == 1
            flags["redundant"] &= own["redundant"].to_numpy().sum() == moved.sum()
            is_slope = not place and not covariate.labels
            rows.append(flags | {kind: is_slope and found for kind, found in of_slope.items()})
    return pd.DataFrame(rows, columns=[*of_columns, STEPS_ONLY, JUMP], dtype=bool)


def _moved_columns(model: Any, covariate: Covariate, X: np.ndarray) -> Iterator[np.ndarray]:
    """For each effect, the design's columns that it changes. A smooth term's all count."""
    feature, design = covariate.features[0], model.design
    in_smooths, dense = np.zeros(design.width, bool), []
    for term, span in readers(model, feature):
        if isinstance(term, Smooth):
            in_smooths[span] = True
        else:
            dense.append((term, span))

    def at(state: np.ndarray) -> list[np.ndarray]:
        changed = X.copy()
        changed[:, feature] = state[0]
        try:
            return [t.uncentred(changed[: 1 if len(t.inputs) == 1 else None]) for t, _ in dense]
        except ElorError:  # outside the formula's domain, where the effect is NaN too
            return [np.full((1, len(term.origin)), np.nan) for term, _ in dense]

    if not covariate.labels:
        moved = in_smooths.copy()
        for term, span in dense:
            for matrix in derivatives(term, X, feature):
                moved[span] |= matrix.columns.any(axis=0)
        yield moved
    reference = at(covariate.states[0]) if len(covariate.changes) else []
    for state in covariate.states[1:]:
        moved = in_smooths.copy()
        for (_, span), before, after in zip(dense, reference, at(state), strict=True):
            moved[span] = ~np.isclose(before, after, rtol=1e-4, atol=0).all(axis=0)
        yield moved
