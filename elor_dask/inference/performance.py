"""How well a model predicts: the measures and the calibration of each level, in one pass."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeVar

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError
from elor_dask.core.measures import MeasureSums
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import select_rows
from elor_dask.model.model import Predictor

T = TypeVar("T")
N_BINS = 10


@dataclass(frozen=True)
class Performance:
    """`bins` is (4, levels, bins), by predicted probability of the level.

    It holds the rows, their weight, their predicted weight in the level, and their weight in it.
    """

    sums: MeasureSums
    bins: np.ndarray

    @classmethod
    def of(
        cls, model: Predictor, X: np.ndarray, ranks: np.ndarray, weights: np.ndarray
    ) -> "Performance":
        n_levels = len(model.levels)
        proba = model.level_proba(X)
        sums = MeasureSums.of(ranks, model.decide(proba), proba, weights)
        cell = np.minimum(proba * N_BINS, N_BINS - 1).astype(np.intp) + N_BINS * np.arange(n_levels)
        total = partial(np.bincount, minlength=n_levels * N_BINS)
        bins = [
            total(cell.ravel()),
            total(cell.ravel(), np.repeat(weights, n_levels)),
            total(cell.ravel(), (proba * weights[:, None]).ravel()),
            total(cell[np.arange(len(ranks)), ranks], weights),
        ]
        return cls(sums, np.reshape(bins, (4, n_levels, N_BINS)))

    def __add__(self, other: "Performance") -> "Performance":
        return Performance(self.sums + other.sums, self.bins + other.bins)


def assess(model: Predictor, rows: Rows) -> Performance:
    return _scored(partial(Performance.of, model), model, rows, lambda found: found.sums)


def measure_sums(model: Predictor, rows: Rows) -> MeasureSums:
    """The same without the calibration, which takes longer than the measures."""
    return _scored(partial(_sums, model), model, rows, lambda found: found)


def _sums(model: Predictor, X: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> MeasureSums:
    proba = model.level_proba(X)
    return MeasureSums.of(ranks, model.decide(proba), proba, weights)


def _scored(
    score: Callable[..., T], model: Predictor, rows: Rows, sums: Callable[[T], MeasureSums]
) -> T:
    found = rows.reduce(
        "evaluate", partial(_on_block, score, model.levels, rows.layout), operator.add
    )
    if not sums(found).n_rows:
        raise ElorError(
            "There is nothing to score: no row has a label and a weight above 0. "
            "Check the target, or hold out more rows."
        )
    return found


def _on_block(score: Callable[..., T], levels: np.ndarray, layout: Layout, block: Block) -> T:
    rows = select_rows(block, layout, levels)
    check_finite(rows.X, rows.numbers, layout)
    each = batches(max(1, len(rows)), rows.X.shape[1])
    return reduce(
        operator.add, (score(rows.X[at], rows.ranks[at], rows.weights[at]) for at in each)
    )
