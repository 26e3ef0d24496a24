"""Express a matrix made with one encoding in the features of another."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.sparse_rows import with_moved_bags
from elor_dask.execution.task_warnings import warn_client
from elor_dask.tables.encoding import BOOLEAN, REFERENCE, UNKNOWN, Column, Encoding
from elor_dask.tables.ids import TEXT, IdLabels
from elor_dask.tables.matrix import set_slots, unseen_policy
from elor_dask.tables.parsing.cells import as_ids, as_strings
from elor_dask.tables.parsing.numbers import LEADING_ZEROS
from elor_dask.tables.parsing.profile import NUMBER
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
        numeric_ids = other.kind == NUMBER and _are_plain_numbers(column)
        if (
            other.kind != column.kind
            and not numeric_ids
            and (other.continuous or column.continuous or other.is_bag or column.is_bag)
        ):
            raise ElorError(
                f"Column {column.name!r} is a {other.kind} in the store and a {column.kind} in the "
                f"model. {_CURE}"
            )
        if other.separator != column.separator:
            raise ElorError(
                f"Column {column.name!r} is split at {other.separator!r} in the store, and at "
                f"{column.separator!r} in the model. {_CURE}"
            )
        if (other.continuous or other.is_bag) and (lacking := column.rules.na - other.rules.na):
            raise ElorError(
                f"The model takes {listing(sorted(lacking))} in column {column.name!r} as missing, "
                f"but the store was made without that --na. {_CURE}"
            )
        if numeric_ids:
            fills.append((source, partial(_fill_ids, column)))
        elif column.continuous or column.is_bag:
            fills.append((source, _fill_number))
        else:
            fills.append((source, _filler(column, other)))
    # Every task gets the result, so it holds no labels that it does not need.
    inputs = tuple(replace(c, categories=(), tokens=()) if c.coded else c for c in model.inputs)
    return partial(_align, replace(model, inputs=inputs), fills)


def _align(model: Encoding, fills: list[tuple[slice, Fill]], X: np.ndarray) -> np.ndarray:
    out = np.zeros((len(X), model.n_features), X.dtype)
    for name, span, (source, fill) in zip(model.columns, model.spans, fills, strict=True):
        fill(out[:, span], X[:, source])
        if model.missing == "error" and np.isnan(out[:, span]).any():
            raise ElorError(
                f"Column {name!r} has missing values or unseen categories, and the "
                "model's missing-value policy is 'error'. Correct them, or fit with 'impute'."
            )
    sources = {span.start: own.start for span, (own, _) in zip(model.spans, fills, strict=True)}
    return with_moved_bags(out, X, sources)


def _fill_number(features: np.ndarray, given: np.ndarray) -> None:
    features[:, 0] = given[:, 0]
    features[:, 1:] = np.isnan(given[:, :1])  # the indicator, if the model has one


def _are_plain_numbers(column: Column) -> bool:
    """Whether it has ids that a column of numbers could tell apart, as it cannot 007 and 7."""
    ids = column.categories
    return (
        isinstance(ids, IdLabels)
        and not pc.any(pc.match_substring_regex(ids.texts, LEADING_ZEROS)).as_py()
    )


def _fill_ids(column: Column, features: np.ndarray, given: np.ndarray) -> None:
    """From ids that the store holds as numbers. It has float32 only where that rounds nothing."""
    values = given[:, 0].astype(float)
    present = ~np.isnan(values)
    slots = np.full(len(values), column.missing_slot)
    ids = as_ids(column.name, pa.array(values[present]))
    slots[present] = column.slots(as_strings(column.name, ids))
    if (slots[present] == UNKNOWN).any():
        warn_client(f"Column {column.name!r} has ids not seen in training. {unseen_policy(column)}")
    set_slots(True, features, slots)


def _fill_dummies(
    name: str,
    coded: tuple[bool, bool],
    slots: np.ndarray,
    nan_is_unknown: bool,
    features: np.ndarray,
    given: np.ndarray,
) -> None:
    """`coded` is of the model's column and of the data's.

    `slots` has the model's for each of the data's, then for UNKNOWN and REFERENCE.
    """
    own = np.full(len(given), REFERENCE)
    if coded[1]:
        own[:] = np.nan_to_num(given[:, 0]) - 1
    else:
        rows, columns = np.nonzero(given == 1)
        own[rows] = columns
    own[np.isnan(given).any(axis=1)] = UNKNOWN
    if not nan_is_unknown and (own == UNKNOWN).any():
        raise ElorError(
            f"The store does not record what some rows have in column {name!r}, and the "
            f"model needs to know. {_CURE}"
        )
    set_slots(coded[0], features, slots[own])


def _labels(column: Column) -> pa.Array:
    return IdLabels.of(("false", "true") if column.kind == BOOLEAN else column.categories).texts


def _filler(column: Column, other: Column) -> Fill:
    """From the dummies or codes of the data's column, `other`, to those of the model's."""
    if column.has_ids and replace(column, nullable=other.nullable) == other:
        return _fill_number  # the codes are the same
    unseen: list[str] = []
    if column.match_case and not (other.match_case or other.has_ids):
        raise ElorError(
            f"Letter case matters in the model's column {column.name!r}, but the store was made "
            f"without --match-case. {_CURE}"
        )
    if not other.width and other.nullable:
        raise ElorError(f"The store has no feature for column {column.name!r}. {_CURE}")

    def slots_of(labels: pa.Array) -> np.ndarray:
        found, absent = column.slots(labels), np.zeros(len(labels), bool)
        if column.rules.na:
            absent[:] = [fold(label) in column.rules.na for label in labels.to_pylist()]
        unseen.extend(labels.filter((found == UNKNOWN) & ~absent).to_pylist())
        found = np.where(found == UNKNOWN, column.unseen_slot, found)
        return np.where(absent, column.missing_slot, found)

    own = slots_of(_labels(other))
    pool = np.unique(slots_of(pa.array(other.pooled, TEXT))).tolist()
    if len(pool) > 1:
        raise ElorError(
            f"The store pools categories of {column.name!r} that the model tells apart. {_CURE}"
        )
    if unseen:
        what = "ids" if column.has_ids else "categories"
        warn(
            f"Column {column.name!r} has {len(unseen):,} {what} not seen in training: "
            f"{listing(unseen)}. {unseen_policy(column)}"
        )
    # NaN in the store is a missing cell, or a label that the store's own training rows lacked.
    nan_is_unknown = (
        column.unseen_slot == UNKNOWN
        and (other.flagged or not column.flagged)
        and bool((other.slots(_labels(column)) != UNKNOWN).all())
    )
    rest = [*pool, *[column.missing_slot] * other.flagged, UNKNOWN, own[0]]
    slots = np.append(own[1:], rest).astype(np.int32)
    return partial(_fill_dummies, column.name, (column.coded, other.coded), slots, nan_is_unknown)
