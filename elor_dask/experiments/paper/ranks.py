"""Compare several methods over several data sets by their ranks, as the paper does."""

import numpy as np
import pandas as pd
from scipy import special, stats

ALPHA = 0.05
_DIGITS = 10  # rounding lets means tie when the same scores were summed in another order


def rank_rows(losses: np.ndarray) -> np.ndarray:
    """For (sets, methods) losses, 1 is a set's lowest. Ties share their ranks, and NaN is last."""
    return stats.rankdata(np.where(np.isnan(losses), np.inf, losses.round(_DIGITS)), axis=1)


def friedman(mean_ranks: np.ndarray, n_sets: int) -> dict[str, float]:
    """Friedman's test in its F form. Unlike SciPy's, the paper's has no correction for ties."""
    k = len(mean_ranks)
    chi2 = 12 * n_sets / (k * (k + 1)) * np.square(mean_ranks - (k + 1) / 2).sum()
    disagreement = n_sets * (k - 1) - chi2
    f = (n_sets - 1) * chi2 / disagreement if disagreement > 1e-9 else np.inf
    null = stats.f(k - 1, (k - 1) * (n_sets - 1))
    # No outcome is rarer than the same ranking on every set, so its probability bounds p.
    smallest_p = np.exp((1 - n_sets) * special.gammaln(k + 1))
    return {"f": f, "critical": null.isf(ALPHA), "p": max(null.sf(f), smallest_p)}


def _standard_error(n_methods: int, n_sets: int) -> float:
    """The standard error of the difference of two mean ranks, if all methods are equally good."""
    return (n_methods * (n_methods + 1) / (6 * n_sets)) ** 0.5


def critical_difference(n_methods: int, n_sets: int) -> float:
    """Nemenyi's: how far apart two mean ranks must be to differ, when all pairs are compared."""
    q = stats.studentized_range.ppf(1 - ALPHA, n_methods, np.inf) / 2**0.5
    return float(q * _standard_error(n_methods, n_sets))


def cliques(sorted_ranks: np.ndarray, difference: float) -> list[tuple[int, int]]:
    """The first and last of each longest run of methods that lie within `difference`."""
    lasts = np.searchsorted(sorted_ranks, sorted_ranks + difference) - 1
    return [
        (first, int(last))
        for first, last in enumerate(lasts)
        if last > first and (first == 0 or last > lasts[first - 1])
    ]


def holm(mean_ranks: pd.Series, control: str, n_sets: int) -> pd.DataFrame:
    """Test each other method against the control. z is positive for a method that is worse."""
    z = (mean_ranks.drop(control) - mean_ranks[control]) / _standard_error(len(mean_ranks), n_sets)
    p = pd.Series(2 * stats.norm.sf(z.abs()), z.index)
    adjusted = (p.sort_values() * np.arange(len(p), 0, -1)).cummax().clip(upper=1)
    return pd.DataFrame({"z": z, "p": p, "adjusted_p": adjusted}, z.index)
