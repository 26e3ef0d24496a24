"""Sums of the rows' marginal effects. This is the part of the effects that runs in tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.inference.response import Response, respond
from elor_dask.model.model import Predictor


@dataclass(frozen=True, eq=False)
class Switches:
    """Sets `features` to `states[0]`, and then to each later state, which turns on one of `on`."""

    features: np.ndarray
    states: np.ndarray
    on: np.ndarray


@dataclass(frozen=True, eq=False)
class Changes:
    """How each feature is changed: along a slope, or as one of some switches."""

    slopes: np.ndarray
    switches: Sequence[Switches]

    def row_effects(self, response: Response) -> list[tuple[np.ndarray, np.ndarray]]:
        """Pairs of features and their (features, levels, rows) effects."""
        found = [(self.slopes, response.slopes(self.slopes))] if len(self.slopes) else []
        for switches in self.switches:
            proba = np.array([response.at(switches.features, state) for state in switches.states])
            found.append((switches.on, proba[1:] - proba[0]))
        return found


def effect_sums(
    model: Predictor, changes: Changes, X: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(3, features, levels): the sums over the rows of w e, w^2 e and w^2 e^2."""
    sums = np.zeros((3, X.shape[1], len(model.levels)))
    for batch in batches(len(X), sums[0].size):
        w = weights[batch]
        for features, effects in changes.row_effects(respond(model, X[batch])):
            sums[:, features] += [effects @ w, effects @ w**2, effects**2 @ w**2]
    return sums


def all_effect_sums(model: Predictor, changes: Changes, rows: Labelled) -> np.ndarray:
    return effect_sums(model, changes, rows.X, rows.weights)
