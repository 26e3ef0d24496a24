"""The sums behind the joint covariance of the K - 1 binary models "above this cut or not"."""

import numpy as np

from elor_dask.core.links import LINKS
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import weighted_grams
from elor_dask.design.datafit import DataFit


def pair_sums(
    datafit: DataFit, link_name: str, params: np.ndarray, robust: bool, rows: Labelled
) -> np.ndarray:
    """The covariance of two splits' gradients, for each pair in the order of `triu_indices`.

    It is the gradients' observed products if `robust`, and otherwise their expected ones.
    """
    (first, second), link = np.triu_indices(len(params)), LINKS[link_name]
    sums = np.zeros((len(first), params.shape[1], params.shape[1]))
    for matrix, targets in datafit.batches(rows):
        ends = params[:, -1:] - matrix.scores(params[:, :-1])
        log_below, log_above, log_pdf = link.log_cdf(ends), link.log_sf(ends), link.log_pdf(ends)
        if robust:
            below = targets.ranks <= np.arange(len(params))[:, None]
            slope = np.where(below, -1, 1) * np.exp(log_pdf - np.where(below, log_below, log_above))
            products = slope[first] * slope[second]
        else:
            # Brant's pi_l (1 - pi_j). Taking whichever is smaller keeps the matrix positive for
            # rows at which the separately fitted curves cross.
            shared = np.minimum(log_below[first], log_below[second])
            shared += np.minimum(log_above[first], log_above[second])
            gain = log_pdf - log_below - log_above
            products = np.exp(shared + gain[first] + gain[second])
        # A split's gradient is a multiple of this, so every pair's product is a weighted Gram.
        direction = np.pad(-matrix.columns, ((0, 0), (0, 1)), constant_values=1)
        sums += weighted_grams(direction, products * targets.meat_weights)
    return sums


def joined(pairs: np.ndarray, n_splits: int) -> np.ndarray:
    """One square matrix over (split, parameter), from `pair_sums`."""
    index = np.zeros((n_splits, n_splits), np.intp)
    index[np.triu_indices(n_splits)] = np.arange(len(pairs))
    blocks = pairs[np.maximum(index, index.T)]
    return blocks.swapaxes(1, 2).reshape(n_splits * pairs.shape[1], -1)
