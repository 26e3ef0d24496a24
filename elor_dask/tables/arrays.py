"""Matrices whose columns have names or missing values, treated as a table of numbers would be."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import UNLABELLED
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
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
    training = ~pd.isna(block.y)
    if layout.coded_levels is not None:
        training &= block.y != UNLABELLED
    if block.weight is not None:
        training &= block.weight != 0
    if layout.split is not None:
        training &= layout.split.mask(np.arange(block.start, block.start + len(block.X)))
    holes = np.isnan(block.X)
    absent = holes[training & holes.any(axis=1)].sum(axis=0)
    return np.array([holes.any(axis=0), absent, training.sum() - absent])


def conversion(
    features: Sequence[str],
    encoding: Encoding | None,
    names: Sequence[str] | None,
    width: int,
    title: str,
) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from a matrix to a model's features, or None if it is to be taken as it is.

    The matrix holds those features, or else the numbers that they were made from. Its columns are
    matched by their `names`, or without them by position.
    """
    sources, flags = list(features), []
    if encoding and all(column.continuous for column in encoding.inputs):
        encoded = width != len(encoding.inputs) if names is None else set(features) <= set(names)
        if not encoded:
            sources = [column.name for column in encoding.inputs for _ in range(column.width)]
            flags = [span.start + 1 for span in encoding.spans if span.stop > span.start + 1]
            names = names or encoding.columns
    if names is None or list(names) == sources:
        return None
    position = {name: index for index, name in enumerate(names)}
    if lacking := [name for name in dict.fromkeys(sources) if name not in position]:
        raise ElorError(
            f"{title} lacks the feature {listing(lacking)}, which the model needs. "
            "Use data with the columns that the model was fitted on."
        )
    return partial(_convert, [position[name] for name in sources], flags)


def _convert(columns: list[int], flags: list[int], X: np.ndarray) -> np.ndarray:
    features = np.take(X, columns, axis=1)
    features[:, flags] = np.isnan(features[:, flags])
    return features
