"""Predict with a fitted model, and test it. Workers import this, so it has no scikit-learn."""

import operator
from functools import partial
from typing import Any

from elor_dask.core.measures import MeasureSums
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.inference.performance import assess


def predict_all(model: Any, rows: Rows) -> int:
    """Compute every row's probabilities, and write none. Returns how many rows there were."""
    return rows.reduce("predict", partial(_predict, model, rows.layout), operator.add)


def _predict(model: Any, layout: Layout, block: Block) -> int:
    check_finite(block.X, range(block.start, block.start + len(block.X)), layout)
    return len(model.level_proba(block.X))


def quality(model: Any, rows: Rows) -> dict[str, float]:
    sums = assess(MeasureSums, model, rows)
    return {"test_rows": sums.n_rows, **sums.measures()}
