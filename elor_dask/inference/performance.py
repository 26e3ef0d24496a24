"""How well a model predicts: the measures and the calibration of each level, in one pass."""

import operator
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
        cls, ranks: np.ndarray, predicted: np.ndarray, proba: np.ndarray, weights: np.ndarray
    ) -> "Performance":
        sums, n_levels = MeasureSums.of(ranks, predicted, proba, weights), proba.shape[1]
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

    @property
    def n_rows(self) -> int:
        return self.sums.n_rows


Kind = TypeVar("Kind", Performance, MeasureSums)


def assess(kind: type[Kind], model: Predictor, rows: Rows) -> Kind:
    """`MeasureSums` is the quicker kind, since the calibration takes longer than the measures."""
    found = rows.reduce("evaluate", partial(_on_block, kind, model, rows.layout), operator.add)
    check_scored(found.n_rows)
    return found


def check_scored(n_rows: int) -> None:
    if not n_rows:
        raise ElorError(
            "There is nothing to score: no row has a label and a weight above 0. "
            "Check the target, or hold out more rows."
        )


def _on_block(kind: type[Kind], model: Predictor, layout: Layout, block: Block) -> Kind:
    rows = select_rows(block, layout, model.levels)
    check_finite(rows.X, rows.numbers, layout)

    def on_batch(batch: slice) -> Kind:
        proba = model.level_proba(rows.X[batch])
        return kind.of(rows.ranks[batch], model.decide(proba), proba, rows.weights[batch])

    return reduce(operator.add, map(on_batch, batches(max(1, len(rows)), rows.X.shape[1])))
