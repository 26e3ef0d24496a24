"""The K - 1 binary models "above this cut or not", and the sums behind their joint covariance."""

from dataclasses import dataclass

import numpy as np

from elor_dask.core.links import LINKS
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import weighted_grams
from elor_dask.execution.blocks import Block
from elor_dask.fitting.problem import Problem
from elor_dask.model.settings import Settings


@dataclass(frozen=True, eq=False)
class SplitSettings(Settings):
    """Settings whose members are the binary splits, without a penalty, which would bias them."""

    @classmethod
    def like(cls, settings: Settings) -> "SplitSettings":
        shared = ("link", "weight_type", "tol", "max_passes", "seed")
        return cls(C=np.inf, **{name: getattr(settings, name) for name in shared})

    def relabelling(self, n_levels: int) -> Relabelling:
        ranks = np.arange(n_levels)
        return Relabelling((ranks > ranks[:-1, None]).astype(np.intp), 1)


def pair_sums(
    problem: Problem, params: np.ndarray, robust: bool, rows: Block | Sample
) -> np.ndarray:
    """The covariance of two splits' gradients, for each pair in the order of `triu_indices`.

    It is the gradients' observed products if `robust`, and otherwise their expected ones.
    """
    first, second = np.triu_indices(len(params))
    sums = np.zeros((len(first), params.shape[1], params.shape[1]))
    for part in problem.parts(rows if isinstance(rows, Sample) else problem.choose(rows)):
        # A split's gradient is a multiple of this, so every pair's product is a weighted Gram.
        design = np.hstack([-part.Z, np.ones((len(part.Z), 1), part.Z.dtype)])
        ends = (params.astype(design.dtype) @ design.T).astype(np.float64)
        link = LINKS[problem.settings.link]
        log_below, log_above, log_pdf = link.log_cdf(ends), link.log_sf(ends), link.log_pdf(ends)
        if robust:
            below = part.ranks <= np.arange(len(params))[:, None]
            slope = np.where(below, -1, 1) * np.exp(log_pdf - np.where(below, log_below, log_above))
            products = slope[first] * slope[second]
        else:
            # Brant's pi_l (1 - pi_j). Taking whichever is smaller keeps the matrix positive for
            # rows at which the separately fitted curves cross.
            shared = np.minimum(log_below[first], log_below[second])
            shared += np.minimum(log_above[first], log_above[second])
            gain = log_pdf - log_below - log_above
            products = np.exp(shared + gain[first] + gain[second])
        sums += weighted_grams(design, products * part.meat_weights)
    return sums


def joined(pairs: np.ndarray, n_splits: int) -> np.ndarray:
    """One square matrix over (split, parameter), from `pair_sums`."""
    index = np.zeros((n_splits, n_splits), np.intp)
    index[np.triu_indices(n_splits)] = np.arange(len(pairs))
    blocks = pairs[np.maximum(index, index.T)]
    return blocks.swapaxes(1, 2).reshape(n_splits * pairs.shape[1], -1)
