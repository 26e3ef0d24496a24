"""Tables and residuals of each row: at once for data in memory, and otherwise lazily."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, check_number, listing
from elor_dask.core.sparse_rows import dense_part, is_sparse
from elor_dask.estimators.inputs import as_matrix, encoded, is_frame, native, on_checked_rows
from elor_dask.estimators.lazy import as_lazy, as_vector, map_rows, order_of
from elor_dask.estimators.pairing import check_pairing
from elor_dask.execution.blocks import Block, default_feature_names, has_sparse_blocks, is_in_memory
from elor_dask.execution.cluster import watched
from elor_dask.execution.decoding import Stored
from elor_dask.execution.on_demand import da, dask
from elor_dask.execution.partitions import is_lazy_frame, partitions
from elor_dask.execution.sources import as_dask, block_height, with_known_length
from elor_dask.fitting.selection import checked_weights
from elor_dask.inference.surrogates import surrogates
from elor_dask.model.model import Model, Predictor
from elor_dask.store.model import Provenance
from elor_dask.tables.unseen import noticing_unseen

_PLOTTED = 20_000  # rows


def lazy_table(table: Callable[[Any, Any], pd.DataFrame], values: da.Array, X: Any) -> Any:
    """A Dask frame, with the partition `table(block, rows)` for each block of `values`."""
    import dask.dataframe as dd

    names: list[Any]
    if is_lazy_frame(X):
        names, index = [part.index for part in partitions(X)], X._meta.index
    else:
        values, index = with_known_length(values), range(0)
        names = [range(*ends) for ends in pairwise(np.cumsum([0, *values.chunks[0]]).tolist())]
    task = dask.delayed(table, name="table", pure=False)
    blocks = zip(values.to_delayed(optimize_graph=False).ravel(), names, strict=True)
    empty = table(np.empty((0, *values.shape[1:])), index)
    with dask.config.set({"dataframe.convert-string": False}):  # labels stay as they are
        return dd.from_delayed([task(*block) for block in blocks], empty)


def aligned(model: Predictor, provenance: Provenance, X: Any, y: Any, **others: Any) -> list[Any]:
    """The rows' probabilities and labels, and any `others`: all in memory, or chunked alike."""
    if y is None:
        raise ElorError("Residuals need the labels. Pass y.")
    X = native(X)
    check_pairing(X=X, y=y, **others)
    matrix, layout = encoded(X, model.feature_names, provenance, "the model", y, counted=True)
    matrix, vectors = with_known_length(matrix), {}
    for name, vector in {"y": y, **others}.items():
        vectors[name] = vector = with_known_length(as_vector(vector, name))
        if vector.shape != matrix.shape[:1]:
            raise ElorError(
                f"{name} must have one value for each of the {matrix.shape[0]:,} rows of X, but "
                f"its shape is {vector.shape}."
            )
    if isinstance(model, Model):
        layout = noticing_unseen(layout, model.terms, refuse=False)
    predict = partial(_of_complete, model) if provenance.missing == "drop" else model.level_proba
    if is_in_memory(matrix):
        proba = on_checked_rows(predict, layout, matrix)
        return [proba, *map(_in_memory, vectors.values())]
    proba = map_rows(predict, matrix, layout)
    return [proba, *(as_dask(each, proba.chunks[0]) for each in vectors.values())]


def _of_complete(model: Predictor, X: np.ndarray) -> np.ndarray:
    """NaN for the rows that a fit drops, which then have no residual."""
    return np.where(np.isnan(dense_part(X)).any(axis=1)[:, None], np.nan, model.level_proba(X))


def _in_memory(vector: Any) -> np.ndarray:
    return vector if is_in_memory(vector) else watched(as_lazy(vector).compute)


def drawing(model: Predictor, seed: int) -> Callable[..., np.ndarray]:
    """Gives residuals from probabilities, labels and row numbers."""
    check_number("random_state", seed, "from 0 to 2**63 - 1", lambda n: 0 <= n < 2**63, Integral)
    return partial(surrogates, model.settings.link, model.levels, seed)


def residuals_of(model: Predictor, provenance: Provenance, X: Any, y: Any, seed: int) -> Any:
    draw = drawing(model, seed)
    proba, y = aligned(model, provenance, X, y)
    if is_in_memory(proba):
        return draw(proba, y, np.arange(len(y)))
    numbers = da.arange(len(y), chunks=y.chunks)
    return da.blockwise(
        draw, "r", proba, "rl", y, "r", numbers, "r", concatenate=True, meta=np.empty(0)
    )


def sampled_residuals(
    model: Predictor, provenance: Provenance, X: Any, y: Any, seed: int, **others: Any
) -> pd.DataFrame:
    """For plots: a bounded sample's `residual`, expected `rank` and `others`, from one pass.

    With a `sample_weight`, rows are drawn again in proportion to it, each with its own residual.
    Counts give as many draws as they add up to, and other weights their effective number.
    """
    draw, others = drawing(model, seed), {k: v for k, v in others.items() if v is not None}
    order = None
    with suppress(ElorError):  # categories that could be no scale, such as dates, are sorted
        order = order_of(others.get("against"))
    arrays = aligned(model, provenance, X, y, **others)
    if (n_rows := len(arrays[0])) > _PLOTTED:
        chosen = np.sort(np.random.default_rng(seed).choice(n_rows, _PLOTTED, replace=False))
        arrays = [array[chosen] for array in arrays]
    if not is_in_memory(arrays[0]):
        arrays = watched(partial(dask.compute, *arrays))
    proba, y, *rest = arrays
    found = dict(zip(others, rest, strict=True))
    weights = checked_weights(Block(0, proba, weight=found.pop("sample_weight", None)))
    weights = weights * ~np.isnan(draw(proba, y, np.arange(len(y))))
    ends = np.cumsum(weights)
    if not len(ends) or not ends[-1]:
        raise ElorError("There is nothing to plot: no row has a label and a weight above 0.")
    are_counts = model.settings.weight_type == "frequency" and not (weights % 1).any()
    size = round(min(ends[-1] if are_counts else 1 / np.square(weights / ends[-1]).sum(), _PLOTTED))
    rows = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
    found["rank"] = proba @ np.arange(proba.shape[1])
    table = pd.DataFrame({name: values[rows] for name, values in found.items()}).infer_objects()
    if order is not None:
        table["against"] = pd.Categorical(table["against"], order, ordered=True)
    return table.assign(residual=draw(proba[rows], y[rows], np.arange(size)))


def column_of(X: Any, name: str) -> Any:
    """One column of a frame or of a dense array, whether or not the model uses it."""
    if is_frame(X := native(X)):
        names = list(map(str, X.columns))
        if name in names:
            return X[X.columns[names.index(name)]]
    else:
        matrix, given, _ = as_matrix(X)
        names = list(given or default_feature_names(matrix.shape[1]))
        if is_sparse(matrix) or has_sparse_blocks(matrix):
            raise ElorError("X is sparse. Pass the column's values in place of its name.")
        if name in names:
            lazy = as_dask(matrix, block_height(matrix)) if isinstance(matrix, Stored) else matrix
            return lazy[:, names.index(name)]
    raise ElorError(f"X has no column {name!r}. Choose from {listing(names)}, or pass the values.")
