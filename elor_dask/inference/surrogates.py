"""Surrogate residuals (Liu and Zhang, 2018).

A row's level says only that its latent noise lay between two quantiles of the link's distribution.
Its residual is a draw from between them. If the model is right, the residuals therefore have that
distribution, whatever the features are. The quantiles are read from the model's probabilities, so
this holds for a fused ensemble as it does for one model.
"""

from typing import Any

import numpy as np

from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.levels import UNLABELLED, to_ranks
from elor_dask.core.links import LINKS

_MEANS = {"cloglog": -np.euler_gamma, "loglog": np.euler_gamma}  # the others are symmetric


def noise_quantiles(link: str, shares: Any) -> np.ndarray:
    """Of the link's distribution, less its mean."""
    shares = np.clip(shares, np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
    return LINKS[link].quantile(shares) - _MEANS.get(link, 0.0)


def surrogates(
    link: str, levels: np.ndarray, seed: int, proba: np.ndarray, y: np.ndarray, numbers: Any
) -> np.ndarray:
    """From (rows, levels) probabilities. Draws follow the rows' `numbers`. NaN for no label."""
    ranks = to_ranks(y, levels, int(numbers[0]) if len(y) else 0)
    below = np.where(np.arange(len(levels)) < ranks[:, None], proba, 0).sum(axis=1)
    within = proba[np.arange(len(y)), ranks] * uniform(numbers, seed, Purpose.RESIDUAL)
    return np.where(ranks == UNLABELLED, np.nan, noise_quantiles(link, below + within))
