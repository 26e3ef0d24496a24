"""Notice rows whose thresholds cross, as a model with nominal terms is about to score them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.execution.blocks import Layout
from elor_dask.execution.task_warnings import warn_client
from elor_dask.model.model import Predictor
from elor_dask.model.varying import thresholds_cross


def noticing_crossed(layout: Layout, model: Predictor) -> Layout:
    """The same, but its rows draw a warning as they are read."""
    if not model.settings.nominal:
        return layout
    return replace(layout, convert=partial(_checked, layout.convert, model))


def _checked(before: Callable[..., Any] | None, model: Predictor, X: np.ndarray) -> np.ndarray:
    X = X if before is None else before(X)
    # The check that follows refuses an infinite value, and can name its row.
    if not np.isinf(X).any() and thresholds_cross(model, X).any():
        warn_client(
            "The thresholds cross in some of these rows, so a level between them gets a "
            "probability of practically 0. In Python, thresholds_cross(X) tells which rows."
        )
    return X
