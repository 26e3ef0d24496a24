"""A sample of the rows that the members' errors rest on. Part of this runs in tasks.

It is a priority sample: a row's chance is in proportion to its influence, g' V g for its gradient g
and the members' covariances V. The rows of any rare category share the influence of a whole
coefficient, so they get as much room as the many rows behind a common one.
"""

from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Sample
from elor_dask.design.datafit import Weighting
from elor_dask.fitting.covariance import RowGradients
from elor_dask.fitting.first_pass import TrainingData

Drawn = tuple[Sample, np.ndarray]  # with each row's influence, in the order of priority


def influential_sample(
    gradients: RowGradients,
    weighting: Weighting,
    covariances: np.ndarray,
    size: int,
    seed: int,
    data: TrainingData,
) -> tuple[Sample, np.ndarray]:
    """`size` rows, which must be fewer than all, and how many rows each stands for."""
    draw = partial(_drawn, gradients, weighting, covariances, size + 1, seed)
    sample, influence = data.summed(draw, partial(_merged, size + 1))
    cutoff = sample.draw[-1] / influence[-1]  # of the first row that is left out
    return sample[:-1], 1 / np.minimum(1, cutoff * influence[:-1])


def _drawn(
    gradients: RowGradients,
    weighting: Weighting,
    covariances: np.ndarray,
    size: int,
    seed: int,
    rows: Any,
) -> Drawn:
    sample = rows if isinstance(rows, Sample) else rows.sample(seed)
    influence = np.empty(len(sample))
    for batch in batches(len(sample), covariances[:, 0].size):
        each = gradients(sample[batch]).swapaxes(0, 1)
        influence[batch] = (each @ covariances * each).sum(axis=(0, 2))
    return _first(size, sample, np.maximum(influence * weighting(sample).meat_weights, 1e-100))


def _merged(size: int, left: Drawn, right: Drawn) -> Drawn:
    return _first(size, left[0] + right[0], np.append(left[1], right[1]))


def _first(size: int, sample: Sample, influence: np.ndarray) -> Drawn:
    kept = np.argsort(sample.draw / influence)[:size]
    return sample[kept], influence[kept]
