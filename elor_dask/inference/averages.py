"""Sums of the rows' marginal effects. This is the part of the effects that runs in tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elor_dask.core.features import Features, pieces
from elor_dask.execution.blocks import Block, Layout
from elor_dask.fitting.selection import select_rows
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

    columns: Features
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
    for piece in pieces(len(X), sums[0].size):
        w = weights[piece]
        for features, effects in changes.row_effects(respond(model, changes.columns, X[piece])):
            sums[:, features] += [effects @ w, effects @ w**2, effects**2 @ w**2]
    return sums


def block_effect_sums(
    model: Predictor, changes: Changes, layout: Layout, block: Block
) -> np.ndarray:
    chosen = select_rows(block, layout, model.levels)
    return effect_sums(model, changes, chosen.X, chosen.weights)
