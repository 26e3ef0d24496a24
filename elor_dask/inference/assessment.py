"""Score a model against the labels of a block."""

import operator
from functools import reduce

from elor_dask.core.features import pieces
from elor_dask.core.measures import MeasureSums
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.fitting.selection import select_rows
from elor_dask.model.model import Model


def tally_block(model: Model, layout: Layout, block: Block) -> MeasureSums:
    chosen = select_rows(block, layout, model.levels)
    check_finite(chosen.X, chosen.numbers, layout)

    def tally(piece: slice) -> MeasureSums:
        proba = model.level_proba(chosen.X[piece])
        return MeasureSums.of(
            chosen.ranks[piece], model.decide(proba), proba, chosen.weights[piece]
        )

    return reduce(operator.add, map(tally, pieces(max(1, len(chosen.X)), chosen.X.shape[1])))
