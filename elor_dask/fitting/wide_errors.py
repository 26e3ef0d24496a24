"""The errors of parametric coefficients beside wide terms.

The solver's curvature leaves out what wide terms share with other columns. It would take a property
of groups, such as a rater's age, to be known from every row and not just from every rater.
"""

import operator
from functools import partial, reduce

import numpy as np

from elor_dask.core.information import Posterior
from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import DataFit
from elor_dask.design.smooth_objective import SmoothObjective, split_batches, summed_products
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.solvers.conjugate import inverse_among

_MOST_CELLS = 20_000_000  # of the directions, which each task holds three times
_MOST_IN_MEMORY, _MOST_PASSES = 300, 40


def missed_covariance(
    objective: SmoothObjective,
    params: np.ndarray,
    precision: np.ndarray,
    posteriors: list[Posterior],
    data: TrainingData,
) -> np.ndarray:
    """(members, unpenalised, unpenalised): what the posteriors' blocks lack. NaN if too costly."""
    priors, columns = objective.priors, objective.on_columns(params)
    index = priors.unpenalised
    if not priors.n_dense or objective.past:  # a stream's rows are gone
        shifts = np.array([posterior.shifts[:, index] for posterior in posteriors])
        missed = shifts.swapaxes(1, 2) @ shifts
        missed[:, : priors.n_dense] = missed[..., : priors.n_dense] = np.nan
        return missed

    def times(directions: np.ndarray) -> np.ndarray:
        arguments = objective.datafit, columns, priors.to_columns(directions)
        if objective.one_pass:
            found = data.one_pass(partial(_block_products, *arguments), few_tasks=True)
        else:
            each = objective.map(partial(summed_products, *arguments), objective.shares)
            found = reduce(operator.add, each)
        return (
            objective.per_weight * priors.to_modes(found) + precision * directions
        ) * priors.free

    def roughly_inverse(vectors: np.ndarray) -> np.ndarray:
        return np.array([list(map(Posterior.times, posteriors, own)) for own in vectors])

    most = _MOST_PASSES if objective.one_pass else _MOST_IN_MEMORY
    fits = len(index) * columns.size <= _MOST_CELLS
    exact = inverse_among(times, roughly_inverse, priors.free, index, most) if fits else None
    if exact is None:
        return np.full((len(params), len(index), len(index)), np.nan)
    roots = np.array([own.root[:, np.searchsorted(own.index, index)] for own in posteriors])
    return exact - roots.swapaxes(1, 2) @ roots


def _block_products(
    datafit: DataFit, columns: np.ndarray, directions: np.ndarray, rows: Labelled
) -> np.ndarray:
    batches = split_batches(datafit, rows.X, datafit.weighting(rows))
    return summed_products(datafit, columns, directions, batches)
