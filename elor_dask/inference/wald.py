"""Intervals and p-values from an estimate and its standard error.

They are normal, or with the `df` of a survey design, from Student's t.
"""

import numpy as np
from scipy import special

from elor_dask.core.errors import check_number

CONFIDENCE = 0.95


def critical_value(confidence: float, df: float = np.inf) -> float:
    check_number("confidence", confidence, "between 0 and 1, such as 0.95", lambda c: 0 < c < 1)
    share = (1 + confidence) / 2
    return float(special.ndtri(share) if df == np.inf else special.stdtrit(df, share))


def interval(
    estimate: np.ndarray, se: np.ndarray, confidence: float, df: float
) -> dict[str, np.ndarray]:
    margin = critical_value(confidence, df) * se
    return {"ci_low": estimate - margin, "ci_high": estimate + margin}


def against_zero(estimate: np.ndarray, se: np.ndarray, df: float) -> dict[str, np.ndarray]:
    z = np.divide(estimate, se, out=np.full(se.shape, np.nan), where=se > 0)
    tail = special.ndtr(-np.abs(z)) if df == np.inf else special.stdtr(df, -np.abs(z))
    return {"z": z, "p_value": 2 * tail}
