"""Sums of the rows' marginal effects. This is the part of the effects that runs in tasks."""

from collections.abc import Iterator, Sequence

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.inference.response import respond
from elor_dask.inference.variables import Variable, numeric_features
from elor_dask.model.model import Predictor


def effect_sums(model: Predictor, variables: Sequence[Variable], rows: Labelled) -> np.ndarray:
    """(3, features, levels): the sums of w e, w^2 e and w^2 e^2, for weights w and effects e."""
    sums = np.zeros((3, rows.X.shape[1], len(model.levels)))
    for batch in batches(len(rows), sums[0].size):
        w = rows.weights[batch]
        for features, effects in _row_effects(model, variables, rows.X[batch]):
            sums[:, features] += [effects @ w, effects @ w**2, effects**2 @ w**2]
    return sums


def _row_effects(
    model: Predictor, variables: Sequence[Variable], X: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pairs of features and their (features, levels, rows) effects."""
    response = respond(model, X)
    if len(numeric := numeric_features(variables)):
        yield numeric, response.slopes(numeric)
    for variable in variables:
        if len(variable.dummies):
            states = variable.states(model.features.center)
            proba = np.array([response.at(variable.features, state) for state in states])
            yield variable.dummies, proba[1:] - proba[0]
