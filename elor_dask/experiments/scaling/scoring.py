"""Predict with a fitted model, and test it. Workers import this, so it has no scikit-learn."""

import operator
from functools import partial
from typing import Any

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.inference.assessment import tally_block


def predict_all(model: Any, rows: Rows) -> int:
    """Compute every row's probabilities, and write none. Returns how many rows there were."""
    return rows.reduce("predict", partial(_predict, model, rows.layout), operator.add)


def _predict(model: Any, layout: Layout, block: Block) -> int:
    check_finite(block.X, range(block.start, block.start + len(block.X)), layout)
    return len(model.level_proba(block.X))


def quality(model: Any, rows: Rows) -> dict[str, float]:
    tally = rows.reduce("evaluate", partial(tally_block, model, rows.layout), operator.add)
    if not tally.n_rows:
        raise ElorError("No held-out row has a label and a weight. Sweep over more rows.")
    return {"test_rows": tally.n_rows, **tally.measures()}
