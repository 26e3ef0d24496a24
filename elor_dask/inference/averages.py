"""Sums of the rows' marginal effects. This is the part of the effects that runs in tasks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.inference.kinds import has_formula
from elor_dask.inference.response import respond
from elor_dask.inference.variables import Covariate, slopes_of
from elor_dask.model.model import Predictor


def effect_sums(model: Any, variables: Sequence[Covariate], rows: Labelled) -> np.ndarray:
    """(3, effects, levels): the sums of w e, w^2 e and w^2 e^2, for weights w and effects e."""
    sums = np.zeros((3, sum(len(each.effects) for each in variables), len(model.levels)))
    n_columns = model.design.dense.width if has_formula(model) else 0
    for batch in batches(len(rows), max(sums[0].size, n_columns)):
        w = rows.weights[batch]
        for places, effects in _row_effects(model, variables, rows.X[batch]):
            sums[:, places] += [effects @ w, effects @ w**2, effects**2 @ w**2]
    return sums


def _row_effects(
    model: Predictor, variables: Sequence[Covariate], X: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of some effects' places and their (effects, levels, rows) values."""
    response = respond(model, X)
    places, features = slopes_of(variables)
    if len(places):
        yield places, response.slopes(features)
    for variable in variables:
        if len(variable.changes):
            proba = np.array([response.at(variable.features, state) for state in variable.states])
            yield variable.changes, proba[1:] - proba[0]
