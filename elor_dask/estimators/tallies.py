"""Know again, in any order, the rows that a model has learned from in several batches.

A tally is a few sums over all the rows so far, and one is kept after each batch. The difference of
two is that of the batches between them.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.moments import Moments
from elor_dask.core.selection import MISSING_FEATURE
from elor_dask.estimators.rows import as_in_training
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.inference.calibrating import TRAINING_ROWS
from elor_dask.model.model import Predictor
from elor_dask.store.model import Provenance

_FEATURES = 8  # the first so many are summed
_LATEST = 100  # batches, beside the first
_FLOAT32 = 1e-6  # the rows may have had that type on one of the two occasions


def tally(counts: np.ndarray, left_out: Mapping[str, int], moments: Moments) -> list[float]:
    """The labelled rows, those that count of each level, and the features' weighted sums."""
    n_labelled = counts.sum() + left_out.get(MISSING_FEATURE, 0)
    sums = (moments.mean * moments.weight)[:_FEATURES]
    return np.concatenate([[n_labelled], counts, sums]).tolist()


def with_tally(provenance: Provenance, latest: list[float]) -> Provenance:
    tallies = [*(provenance.tallies or []), latest]
    return replace(provenance, tallies=tallies[:1] + tallies[1:][-_LATEST:])


def check_not_learned(model: Predictor, provenance: Provenance, rows: Rows, n_rows: int) -> None:
    """Refuse to calibrate on a run of batches. `n_rows` of the `rows` are labelled and count.

    Only if some run had just as many does this take a pass.
    """
    if not provenance.tallies:
        return
    tallies = np.pad(provenance.tallies, ((1, 0), (0, 0)))
    last, first = np.nonzero(tallies[:, None, 0] - tallies[:, 0] == n_rows)
    if not len(last):
        return
    rows = as_in_training(rows, provenance)
    stats = TrainingData.read(rows, model.levels, model.settings.seed).stats
    moments, own = stats.moments, tally(stats.counts, stats.left_out, stats.moments)
    sizes = ((np.abs(moments.mean) + model.features.scale) * moments.weight)[:_FEATURES]
    slack = np.pad(_FLOAT32 * sizes, (len(own) - len(sizes), 0))
    if (np.abs(tallies[last] - tallies[first] - own) <= slack).all(axis=1).any():
        raise ElorError(TRAINING_ROWS)
