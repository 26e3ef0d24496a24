"""How much of each marginal effect a model has missed, as its residuals tell."""

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import Weighting
from elor_dask.model.model import Model


def missed_effects(
    model: Model, rows: Labelled, weighting: Weighting
) -> tuple[np.ndarray, np.ndarray]:
    """(features, levels) slopes of the residuals on the features, and their sandwich errors.

    A residual is whether a row has the level, less the model's probability of that.
    """
    _, weights, meat_weights = weighting(rows)
    Z = np.pad(
        model.features.centred(rows.X) / model.features.scale, ((0, 0), (0, 1)), constant_values=1
    )
    residuals = (rows.ranks[:, None] == np.arange(len(model.levels))) - model.level_proba(rows.X)
    influence = np.linalg.pinv((Z.T * weights) @ Z, hermitian=True)[:-1] @ Z.T
    influence /= model.features.scale[:, None]
    return (influence * weights) @ residuals, np.sqrt((influence**2 * meat_weights) @ residuals**2)
