"""Express a matrix made with one encoding in the features of another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.tables.encoding import BOOLEAN, REFERENCE, UNKNOWN, Column, Encoding
from elor_dask.tables.matrix import set_slots, unseen_policy
from elor_dask.tables.parsing.text import Header, fold

# Fills one column's features in the model, given its features in the data.
Fill = Callable[[np.ndarray, np.ndarray], None]

_CURE = (
    "Give the table file itself in place of the store: it is then read with the model's encoding."
)


def alignment(model: Encoding, data: Encoding) -> Callable[[np.ndarray], np.ndarray] | None:
    """A function from the data's features to the model's, or None if they are the same.

    NaN in its result stands for the model's training mean, in any feature.
    """
    if [replace(c, nullable=False) for c in model.inputs] == [
        replace(c, nullable=False) for c in data.inputs
    ]:
        return None
    try:
        positions = Header(data.columns, "The store").positions(
            model.columns, ", which the model needs"
        )
    except ElorError as error:
        raise ElorError(f"{error} {_CURE}") from None
    units = {name: data.inputs[position].unit for name, position in positions.items()}
    for message in model.unit_warnings(units):
        warn(message)
    fills: list[tuple[slice, Fill]] = []
    for column in model.inputs:
        other, source = data.inputs[positions[column.name]], data.spans[positions[column.name]]
        if other.kind != column.kind and (other.continuous or column.continuous):
            raise ElorError(
                f"Column {column.name!r} is a {other.kind} in the store and a {column.kind} in the "
                f"model. {_CURE}"
            )
        if column.continuous and (lacking := column.rules.na - other.rules.na):
            raise ElorError(
                f"The model takes {listing(sorted(lacking))} in column {column.name!r} as missing, "
                f"but the store was made without that --na. {_CURE}"
            )
        fills.append((source, _fill_number if column.continuous else _filler(column, other)))
    return partial(_align, model, fills)


def _align(model: Encoding, fills: list[tuple[slice, Fill]], X: np.ndarray) -> np.ndarray:
    out = np.zeros((len(X), model.n_features), X.dtype)
    for name, span, (source, fill) in zip(model.columns, model.spans, fills, strict=True):
        fill(out[:, span], X[:, source])
        if model.missing == "error" and np.isnan(out[:, span]).any():
            raise ElorError(
                f"Column {name!r} has missing values or unseen categories, and the "
                "model's missing-value policy is 'error'. Correct them, or fit with 'impute'."
            )
    return out


def _fill_number(features: np.ndarray, given: np.ndarray) -> None:
    features[:, 0] = given[:, 0]
    features[:, 1:] = np.isnan(given[:, :1])  # the indicator, if the model has one


def _fill_dummies(
    column: Column, slots: np.ndarray, nan_is_unknown: bool, features: np.ndarray, given: np.ndarray
) -> None:
    """`slots` has the model's for each of the data's, then for UNKNOWN and REFERENCE."""
    own = np.full(len(given), REFERENCE)
    rows, columns = np.nonzero(given == 1)
    own[rows] = columns
    own[np.isnan(given).any(axis=1)] = UNKNOWN
    if not nan_is_unknown and (own == UNKNOWN).any():
        raise ElorError(
            f"The store does not record what some rows have in column {column.name!r}, and the "
            f"model needs to know. {_CURE}"
        )
    set_slots(column, features, slots[own])


def _labels(column: Column) -> tuple[str, ...]:
    return ("false", "true") if column.kind == BOOLEAN else column.categories


def _filler(column: Column, other: Column) -> Fill:
    """From the dummies of the data's column, `other`, to those of the model's."""
    unseen = []
    if column.match_case and not other.match_case:
        raise ElorError(
            f"Letter case matters in the model's column {column.name!r}, but the store was made "
            f"without --match-case. {_CURE}"
        )
    if not other.width and other.nullable:
        raise ElorError(f"The store has no feature for column {column.name!r}. {_CURE}")

    def slot(label: str) -> int:
        if fold(label) in column.rules.na:
            return column.missing_slot
        if (found := column.slot(label)) is None:
            unseen.append(label)
        return column.unseen_slot if found is None else found

    reference, *slots = map(slot, _labels(other))
    if other.pooled:
        pool = set(map(slot, other.pooled))
        if len(pool) > 1:
            raise ElorError(
                f"The store pools categories of {column.name!r} that the model tells apart. {_CURE}"
            )
        slots += pool
    if other.flagged:
        slots.append(column.missing_slot)
    if unseen:
        warn(
            f"Column {column.name!r} has {len(unseen):,} categories not seen in training: "
            f"{listing(unseen)}. {unseen_policy(column)}"
        )
    # NaN in the store is a missing cell, or a label that the store's own training rows lacked.
    possible: set[int | None] = {column.unseen_slot, column.missing_slot}
    possible |= {column.slot(label) for label in _labels(column) if other.slot(label) is None}
    slots += [UNKNOWN, reference]
    return partial(_fill_dummies, column, np.array(slots), possible == {UNKNOWN})
