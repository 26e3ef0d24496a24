"""Intervals and p-values from an estimate and its standard error."""

import numpy as np
from scipy import special

from elor_dask.core.errors import check_number

CONFIDENCE = 0.95


def critical_value(confidence: float) -> float:
    check_number("confidence", confidence, "between 0 and 1, such as 0.95", lambda c: 0 < c < 1)
    return float(special.ndtri((1 + confidence) / 2))


def interval(estimate: np.ndarray, se: np.ndarray, confidence: float) -> dict[str, np.ndarray]:
    margin = critical_value(confidence) * se
    return {"ci_low": estimate - margin, "ci_high": estimate + margin}


def against_zero(estimate: np.ndarray, se: np.ndarray) -> dict[str, np.ndarray]:
    z = np.divide(estimate, se, out=np.full(se.shape, np.nan), where=se > 0)
    return {"z": z, "p_value": 2 * special.ndtr(-np.abs(z))}
