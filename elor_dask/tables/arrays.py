"""Match the columns of a plain matrix to a model's features."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.tables.encoding import Encoding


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
    if encoding and (factors := [c.name for c in encoding.inputs if c.coded and not c.continuous]):
        what = "text or factor" if encoding.bags else "factor"
        raise ElorError(
            f"{title} is a matrix of numbers, but the formula has the {what} {listing(factors)}. "
            "Pass a DataFrame or a table with the columns that the model was fitted on."
        )
    if encoding and encoding.matrix_columns and names is None:
        names = encoding.matrix_columns
        if width != len(names):
            raise ElorError(
                f"{title} has {width} features, but the model was fitted on {len(names)}. Use data "
                "with the same columns."
            )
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
