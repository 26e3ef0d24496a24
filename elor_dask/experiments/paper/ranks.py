"""Compare several methods over several data sets by their ranks, as the paper does."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

ALPHA = 0.05
_DIGITS = 10  # means of the same scores in another order must tie


def rank_rows(losses: np.ndarray) -> np.ndarray:
    """For (sets, methods) losses, 1 is a set's lowest. Ties share their ranks, and NaN is last."""
    return stats.rankdata(np.where(np.isnan(losses), np.inf, losses.round(_DIGITS)), axis=1)


@dataclass(frozen=True)
class Friedman:
    f: float
    critical: float
    p: float


def friedman(mean_ranks: np.ndarray, n_sets: int) -> Friedman:
    """The test's F form. As in the paper, there is no correction for ties."""
    k = len(mean_ranks)
    chi2 = 12 * n_sets / (k * (k + 1)) * np.square(mean_ranks - (k + 1) / 2).sum()
    disagreement = n_sets * (k - 1) - chi2
    f = (n_sets - 1) * chi2 / disagreement if disagreement > 1e-9 else np.inf
    null = stats.f(k - 1, (k - 1) * (n_sets - 1))
    full_agreement = float(np.exp((1 - n_sets) * special.gammaln(k + 1)))  # nothing is rarer
    return Friedman(float(f), float(null.isf(ALPHA)), max(float(null.sf(f)), full_agreement))


def _standard_error(n_methods: int, n_sets: int) -> float:
    """Of the difference of two mean ranks, if the methods are alike."""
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


def holm(mean_ranks: np.ndarray, control: int, n_sets: int) -> tuple[np.ndarray, ...]:
    """For each method but the control: z, which is positive if worse, p, and Holm's adjusted p."""
    gaps = np.delete(mean_ranks, control) - mean_ranks[control]
    z = gaps / _standard_error(len(mean_ranks), n_sets)
    p = 2 * stats.norm.sf(np.abs(z))
    order, adjusted = np.argsort(p), np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return z, p, np.minimum(adjusted, 1)
