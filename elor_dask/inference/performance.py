"""How well a model predicts: the measures and the calibration of each level, in one pass."""

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.features import pieces
from elor_dask.core.measures import MeasureSums
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import select_rows
from elor_dask.model.model import Predictor

N_BINS = 10


@dataclass(frozen=True)
class Performance:
    """`bins` is (4, levels, bins), by predicted probability of the level.

    It holds the rows, their weight, their predicted weight in the level, and their weight in it.
    """

    tally: MeasureSums
    bins: np.ndarray

    @classmethod
    def of(
        cls, model: Predictor, X: np.ndarray, ranks: np.ndarray, weights: np.ndarray
    ) -> "Performance":
        n_levels = len(model.levels)
        proba = model.level_proba(X)
        tally = MeasureSums.of(ranks, model.decide(proba), proba, weights)
        cell = np.minimum(proba * N_BINS, N_BINS - 1).astype(np.intp) + N_BINS * np.arange(n_levels)
        total = partial(np.bincount, minlength=n_levels * N_BINS)
        bins = [
            total(cell.ravel()),
            total(cell.ravel(), np.repeat(weights, n_levels)),
            total(cell.ravel(), (proba * weights[:, None]).ravel()),
            total(cell[np.arange(len(ranks)), ranks], weights),
        ]
        return cls(tally, np.reshape(bins, (4, n_levels, N_BINS)))

    def __add__(self, other: "Performance") -> "Performance":
        return Performance(self.tally + other.tally, self.bins + other.bins)


def assess(model: Predictor, rows: Rows) -> Performance:
    performance = rows.reduce("evaluate", partial(_on_block, model, rows.layout), operator.add)
    if not performance.tally.n_rows:
        raise ElorError(
            "There is nothing to score: no row has a label and a weight above 0. "
            "Check the target, or hold out more rows."
        )
    return performance


def _on_block(model: Predictor, layout: Layout, block: Block) -> Performance:
    rows = select_rows(block, layout, model.levels)
    check_finite(rows.X, rows.numbers, layout)
    runs = pieces(max(1, len(rows.X)), rows.X.shape[1])
    each = (Performance.of(model, rows.X[run], rows.ranks[run], rows.weights[run]) for run in runs)
    return reduce(operator.add, each)
