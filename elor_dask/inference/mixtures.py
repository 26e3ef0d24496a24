"""The error of an estimate from an ensemble that is mixed with one model."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def mixture_variance(parts: Sequence[tuple[float, Any, np.ndarray]]) -> np.ndarray:
    """From the share, estimate and variance of each part of `Model.mixture`.

    The parts count as perfectly correlated. They are fitted to the same rows, so this overstates
    the errors only a little. Where proportional odds fails, the one model is biased, and pulls the
    mixture away from the ensemble's estimate. The square of that pull is added.
    """
    error = sum(share * np.sqrt(variance) for share, _, variance in parts)
    pull = sum(share * (estimate - parts[0][1]) for share, estimate, _ in parts)
    return np.square(error) + np.square(pull)
