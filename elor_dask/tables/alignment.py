"""Express a matrix made with one encoding in the features of another."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.tables.encoding import BOOLEAN, REFERENCE, UNKNOWN, Column, Encoding
from elor_dask.tables.matrix import set_slots, unseen_policy
from elor_dask.tables.parsing.text import Header, fold

_CURE = (
    "Give the table file itself in place of the store: it is then read with the model's encoding."
)


@dataclass(frozen=True)
class _Link:
    """Where one column's features are in the data (`source`) and in the model (`target`)."""

    column: Column  # the model's
    source: slice
    target: slice
    # The model's slot for each of the data's, then for UNKNOWN and REFERENCE, which are negative.
    slots: tuple[int, ...] = ()
    unknown_is_exact: bool = True  # whether all that NaN may hide in the data is NaN in the model


@dataclass(frozen=True)
class Alignment:
    links: tuple[_Link, ...]
    n_features: int
    refuse_missing: bool

    def __call__(self, X: np.ndarray) -> np.ndarray:
        out = np.zeros((len(X), self.n_features), X.dtype)
        for link in self.links:
            given, features = X[:, link.source], out[:, link.target]
            if link.column.continuous:
                features[:, 0] = given[:, 0]
                if link.column.flagged:
                    features[:, 1] = np.isnan(given[:, 0])
            else:
                slots = np.full(len(X), REFERENCE)
                rows, columns = np.nonzero(given == 1)
                slots[rows] = columns
                slots[np.isnan(given).any(axis=1)] = UNKNOWN
                if not link.unknown_is_exact and (slots == UNKNOWN).any():
                    raise ElorError(
                        f"The store does not record what some rows have in column "
                        f"{link.column.name!r}, and the model needs to know. {_CURE}"
                    )
                set_slots(features, np.array(link.slots)[slots])
            if self.refuse_missing and np.isnan(features).any():
                raise ElorError(
                    f"Column {link.column.name!r} has missing values or unseen categories, and the "
                    "model's missing-value policy is 'error'. Correct them, or fit with 'impute'."
                )
        return out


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
    links = []
    for column, span in zip(model.inputs, model.spans, strict=True):
        other, source = data.inputs[positions[column.name]], data.spans[positions[column.name]]
        if other.kind != column.kind and (other.continuous or column.continuous):
            raise ElorError(
                f"Column {column.name!r} is a {other.kind} in the store and a {column.kind} in the "
                f"model. {_CURE}"
            )
        link = _Link(column, source, span)
        if not column.continuous:
            link = _with_slots(link, other)
        elif lacking := set(map(fold, column.na)) - set(map(fold, other.na)):
            raise ElorError(
                f"The model takes {listing(sorted(lacking))} in column {column.name!r} as missing, "
                f"but the store was made without that --na. {_CURE}"
            )
        links.append(link)
    return Alignment(tuple(links), model.n_features, model.missing == "error")


def _labels(column: Column) -> tuple[str, ...]:
    return ("false", "true") if column.kind == BOOLEAN else column.categories


def _with_slots(link: _Link, other: Column) -> _Link:
    column, unseen = link.column, []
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
    return replace(link, slots=(*slots, UNKNOWN, reference), unknown_is_exact=possible == {UNKNOWN})
