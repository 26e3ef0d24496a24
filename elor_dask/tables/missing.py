"""Treat NaN in a plain matrix as missing values in a table are treated."""

import operator
from functools import partial

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import UNLABELLED
from elor_dask.core.selection import rows_that_count
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
from elor_dask.tables.arrays import conversion
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.parsing.profile import NUMBER


def with_missing(rows: Rows, policy: str) -> tuple[Rows, Encoding | None]:
    """Look for NaN, in one pass. If there is any, return rows and an encoding that allow for it."""
    if policy == "error":
        return rows, None
    counts = rows.reduce("find missing", partial(_count_missing, rows.layout), operator.add)
    anywhere, absent, present = counts > 0
    if not anywhere.any():
        return rows, None
    names = np.array(rows.layout.feature_names, object)
    if (empty := absent & ~present).any():
        raise ElorError(f"No training row has a value of {listing(names[empty])}. Leave it out.")
    flagged = absent & (policy == "impute")
    if flagged.any():
        warn(
            f"Missing values of {listing(names[flagged])} get the training mean, and a feature "
            "that marks them. To leave such rows out, pass --missing drop (missing= in Python)."
        )
    columns = zip(names, anywhere.tolist(), flagged.tolist(), strict=True)
    encoding = Encoding(tuple(Column(name, NUMBER, *marks) for name, *marks in columns), policy)
    features = tuple(encoding.feature_names)
    return rows.with_layout(
        feature_names=features,
        nullable=encoding.nullable,
        drop_missing=policy == "drop",
        convert=conversion(features, encoding, None, len(names), "X"),
    ), encoding


def _count_missing(layout: Layout, block: Block) -> np.ndarray:
    """For each column: NaN in any row, NaN in the training rows, and values in those rows."""
    assert block.y is not None
    unlabelled = pd.isna(block.y)
    if layout.coded_levels is not None:
        unlabelled |= block.y == UNLABELLED
    rows = np.arange(block.start, block.start + len(block.X))
    held_out = None if layout.split is None else ~layout.split.mask(rows)
    training, _ = rows_that_count(unlabelled, block.weight, held_out)
    holes = np.isnan(block.X)
    absent = holes[training & holes.any(axis=1)].sum(axis=0)
    return np.array([holes.any(axis=0), absent, training.sum() - absent])
