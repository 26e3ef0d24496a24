"""The score to beat: that of giving every row the shares that the levels had in training."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elor_dask.core.measures import MeasureSums
from elor_dask.fitting.selection import level_factors
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance

_ROUNDING = 1e-9  # a model that has learned nothing ties with the shares, and does not lose


def training_shares(model: Predictor, provenance: Provenance) -> np.ndarray:
    """By the rows' weights, without the class weights. By rows, where those cannot be undone."""
    settings, totals = model.settings, model.level_weights
    if isinstance(settings.class_weight, Mapping):
        totals = totals / level_factors(settings, model.levels, totals, 1)
    elif settings.class_weight is not None:  # "balanced" has made the levels' weights equal
        totals = past.totals if (past := provenance.past_rows) else model.level_counts
    return totals / totals.sum()


def beside_baseline(model: Predictor, shares: np.ndarray, sums: MeasureSums) -> dict[str, Any]:
    """The model's measures, with the baseline's on the same rows.

    The baseline treats all rows of one true level alike, so it needs only their total weight.
    """
    n_levels = len(model.levels)
    proba = np.tile(shares, (n_levels, 1))
    totals = sums.confusion.sum(axis=1)
    baseline = MeasureSums.of(np.arange(n_levels), model.decide(proba), proba, totals).measures()
    own = sums.measures()
    loses = own["rps"] > baseline["rps"] + _ROUNDING
    return {**own, "baseline": baseline, "loses_to_baseline": loses}
