"""One measure from true labels and predictions, in one pass over them."""

import operator
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import (
    MAX_LEVELS,
    UNLABELLED,
    as_levels,
    check_inferred_levels,
    distinct_labels,
    infer_levels,
    to_ranks,
)
from elor_dask.core.measures import FROM_CONFUSION, FROM_PROBABILITIES, confusion_matrix
from elor_dask.estimators.inputs import as_array, native
from elor_dask.estimators.lazy import as_vector, frame_values, order_of
from elor_dask.estimators.pairing import check_pairing
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.decoding import Stored
from elor_dask.execution.on_demand import da, is_dask_array
from elor_dask.execution.partitions import is_lazy_frame
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays, with_known_length
from elor_dask.fitting.selection import checked_weights

_SUM_TOLERANCE = 1e-3


def measure(name: str, y_true: Any, output: Any, levels: Any, sample_weight: Any) -> float:
    """`output` is labels or level probabilities, as the measure needs."""
    output = native(output)
    check_pairing(y_true=y_true, y_pred=output, sample_weight=sample_weight)
    if levels is None:
        levels = order_of(y_true)
    y, weight = with_known_length(as_vector(y_true, "y")), as_vector(sample_weight, "weight")
    if name in FROM_PROBABILITIES:
        output = frame_values(output) if is_lazy_frame(output) else as_array(output)
        lazy = is_dask_array(output) or isinstance(output, Stored)
        proba = with_known_length(output if lazy else np.asarray(output))
        _check_shape("level_proba", proba, y, 2)
        rows = rows_from_arrays(proba, Layout(()), y=y, weight=weight)
        levels = _scale(rows, levels, proba.shape[1], warn_of_gaps=False)
        total, weight_sum = rows.reduce(name, partial(_losses, name, levels), operator.add)
        return float(total / _positive(weight_sum))
    predicted = with_known_length(as_vector(output, "y"))
    _check_shape("y_pred", predicted, y, 1)
    # `Rows` has no place for predicted labels, so they go in as the groups, and X is a placeholder.
    X: Any = np.broadcast_to(np.float32(0), (y.shape[0], 1))
    if chunks := next((v.chunks for v in (predicted, y) if is_dask_array(v)), None):
        X = da.zeros(X.shape, chunks=(*chunks, 1), dtype=X.dtype)
    rows = rows_from_arrays(X, Layout(()), y=y, weight=weight, group=predicted)
    if name == "accuracy" and levels is None:  # accuracy needs no order of the labels
        hits, weight_sum = rows.reduce_labels(name, _hits, operator.add)
        return float(hits / _positive(weight_sum))
    levels = _scale(rows, levels, None, warn_of_gaps=name != "kendall_tau_b")
    confusion = rows.reduce_labels(name, partial(_confusion, levels), operator.add)
    _positive(confusion.sum())
    return float(FROM_CONFUSION[name](confusion))


def _check_shape(name: str, output: Any, y: Any, ndim: int) -> None:
    if y is None or y.ndim != 1 or output.ndim != ndim or output.shape[0] != y.shape[0]:
        wanted = "one label" if ndim == 1 else "one row of probabilities"
        raise ElorError(
            f"{name} must have {wanted} for each label in y_true, but their shapes are "
            f"{output.shape} and {np.shape(y)}."
        )


def _positive(total_weight: float) -> float:
    if total_weight <= 0:
        raise ElorError("There is nothing to score: no row has both a label and a weight above 0.")
    return total_weight


def _scale(rows: Rows, stated: Any, n_columns: int | None, warn_of_gaps: bool) -> np.ndarray:
    if stated is not None:
        levels = as_levels(stated)
    else:
        labels = rows.reduce_labels("levels", _labels, operator.or_)
        lone = len(labels) == 1  # with one label, every scale gives the same measures
        levels = np.array([*labels], object) if lone else infer_levels(labels, np.iinfo(int).max)
        steps = np.diff(levels.astype(float)) if len(levels) > 2 else np.ones(1)
        if warn_of_gaps and not np.allclose(steps, steps[0]):
            warn(
                f"The labels {listing(levels)} are unevenly spaced, and count as one step apart. "
                "If the scale has levels that do not occur here, pass them all as levels=."
            )
    if n_columns is not None and n_columns != len(levels):
        raise ElorError(
            f"level_proba has {n_columns} columns, but there are {len(levels)} levels "
            f"({listing(levels)}). Pass the whole scale, as in levels=model.levels_."
        )
    return levels


def _labels(block: Block) -> set[Any]:
    vectors = [vector for vector in (block.y, block.group) if vector is not None]
    return {label for vector in vectors for label in distinct_labels(vector)}


def _losses(name: str, levels: np.ndarray, block: Block) -> np.ndarray:
    assert block.y is not None
    ranks, proba = to_ranks(block.y, levels, block.start), block.X
    valid = (proba >= 0).all(axis=1) & (np.abs(proba.sum(axis=1) - 1) <= _SUM_TOLERANCE)
    if not valid.all():
        raise ElorError(
            f"Row {block.start + valid.argmin():,} of level_proba is {proba[valid.argmin()]}, "
            "which is not a distribution. Pass the output of predict_level_proba."
        )
    labelled = ranks != UNLABELLED
    weights = checked_weights(block)[labelled]
    losses = FROM_PROBABILITIES[name](ranks[labelled], proba[labelled])
    return np.array([weights @ losses, weights.sum()])


def _confusion(levels: np.ndarray, block: Block) -> np.ndarray:
    assert block.y is not None and block.group is not None
    true, predicted = (to_ranks(vector, levels, block.start) for vector in (block.y, block.group))
    labelled = true != UNLABELLED
    if (unanswered := labelled & (predicted == UNLABELLED)).any():
        raise ElorError(
            f"y_pred is missing at row {block.start + unanswered.argmax():,}. Predict every row."
        )
    weights = checked_weights(block)[labelled]
    return confusion_matrix(true[labelled], predicted[labelled], weights, len(levels))


def _hits(block: Block) -> np.ndarray:
    labels = _labels(block)
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ElorError(f"The labels mix text and numbers: {listing(labels)}. Use one type.")
    if len(labels) > MAX_LEVELS:
        check_inferred_levels(labels, len(block.X))
    confusion = _confusion(np.array([*labels], object), block)
    return np.array([np.trace(confusion), confusion.sum()])
