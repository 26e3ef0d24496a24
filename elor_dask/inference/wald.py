"""Intervals and p-values from an estimate and its standard error.

They are normal, or with the `df` of a survey design, from Student's t.
"""

import numpy as np
from scipy import linalg, special

from elor_dask.core.errors import check_number
from elor_dask.core.linalg import unit_diagonal

CONFIDENCE = 0.95
_SINGULAR = 1e-10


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


def all_zero(estimate: np.ndarray, joint: np.ndarray, n_groups: int) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and its p-value. `n_groups` is 0 without clusters."""
    df = len(estimate)
    scaled, scale = unit_diagonal(joint)
    factor, failed = linalg.lapack.dpotrf(scaled, lower=True) if df else (scaled, True)
    if failed or np.diagonal(factor).min() ** 2 < _SINGULAR or 0 < n_groups <= df:
        return np.nan, df, np.nan
    statistic = np.square(linalg.solve_triangular(factor, estimate / scale, lower=True)).sum()
    if not n_groups:
        return statistic, df, special.chdtrc(df, statistic)
    # Hotelling's correction: a covariance from few clusters makes the chi-square far too eager.
    rest = n_groups - df
    return statistic, df, special.fdtrc(df, rest, statistic * rest / (df * (n_groups - 1)))
