"""The ordered scale: which labels it has, and each label's rank, counted from 0."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing

MAX_LEVELS = 200
MAX_INFERRED_LEVELS = 50
UNLABELLED = -1
_FEW_LEVELS = 20
_RECODED = (
    " Some tools, such as cross_val_predict, replace text labels with their alphabetical positions."
    " Give those ranks as labels: 0 for the lowest level, and so on."
)
_TO_ORDER = "levels=[...] in Python, or --levels a,b,c"


def as_levels(labels: Iterable[Any]) -> np.ndarray:
    """Check a stated order. Numbers keep their type, and text becomes an object array."""
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ElorError(f"levels must be a list of labels from lowest to highest, not {labels!r}.")
    items = [item.item() if isinstance(item, np.generic) else item for item in _plain(labels)]
    if all(isinstance(item, str) for item in items):
        levels = np.array(items, dtype=object)
    elif all(isinstance(item, Real) for item in items):
        levels = np.array(items)
    else:
        raise ElorError(
            f"Levels must be all numbers or all text, but they are {listing(items)}. "
            "Convert the labels to one type, for instance with astype(str)."
        )
    index = pd.Index(levels)
    if index.hasnans or (levels.dtype.kind == "f" and np.isinf(levels).any()):
        raise ElorError(
            f"The labels include NaN or infinity ({listing(items)}), which cannot be a level. "
            "Mark unlabelled rows with NaN in y, and leave it out of the levels."
        )
    if index.has_duplicates:
        raise ElorError(f"Level {listing(index[index.duplicated()])} is listed twice. Drop one.")
    if len(levels) < 2:
        raise ElorError(
            f"The target has only one class ({listing(items)}), and a model needs at least two "
            "levels. Check that it is the right column."
            if items
            else "No row has a label: y is all NaN or missing, or every weight is zero. Check them."
        )
    if len(levels) > MAX_LEVELS:
        raise ElorError(
            f"There are {len(levels):,} levels and the limit is {MAX_LEVELS}. "
            "Merge neighbouring ones, with --bins or --cuts."
        )
    return levels


def check_inferred_levels(labels: Iterable[Any], n_rows: int) -> None:
    """Refuse distinct labels that look like a measurement or an id rather than a scale."""
    items = list(labels)
    fractional = any(isinstance(item, float | np.floating) and item % 1 > 0 for item in items)
    many, mostly_unique = len(items) > _FEW_LEVELS, len(items) > max(2, n_rows / 2)
    if len(items) > MAX_INFERRED_LEVELS or fractional + many + mostly_unique >= 2:
        raise ElorError(
            f"The target looks continuous, or like an id: it has at least {len(items):,} distinct "
            f"values ({listing(items, 4)}). Cut it into levels with --bins or --cuts (pandas.qcut "
            f"or pandas.cut in Python). If each value really is a level, list them: {_TO_ORDER}."
        )


def infer_levels(labels: Iterable[Any], n_rows: int) -> np.ndarray:
    """The scale for distinct labels with no stated order, which only numbers have."""
    items = list(labels)
    check_inferred_levels(items, n_rows)
    if len(items) > 1 and any(isinstance(item, str) for item in items):
        names = sorted(map(str, items))
        raise ElorError(
            f"The labels are text with no stated order: {listing(names, MAX_INFERRED_LEVELS)}. "
            f"List them from lowest to highest ({_TO_ORDER}), or pass an ordered Categorical."
        )
    return np.sort(as_levels(items))


def stated_order(y: Any) -> np.ndarray | None:
    """The levels of an ordered Categorical, or None for any other labels."""
    dtype = getattr(y, "dtype", None)
    if not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return None
    return as_levels(dtype.categories)


def _plain(labels: Any) -> Any:
    """Intervals, as `pandas.cut` makes them, stand for their text."""
    if isinstance(labels, pd.IntervalIndex):
        return labels.astype(str)
    return labels


def as_labels(y: Any) -> np.ndarray:
    """Labels held in memory as a NumPy array, with NaN or None where one is missing."""
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        categorical = pd.Categorical(y)
        return np.asarray(categorical.rename_categories(_plain(categorical.categories)))
    if isinstance(y, list | tuple):
        # NumPy would turn a NaN among text labels into the text "nan".
        labels = np.asarray(y)
        return np.asarray(y, dtype=object) if labels.dtype.kind in "US" else labels
    return np.asarray(y)


def distinct_labels(y: np.ndarray) -> list[Any]:
    """The labels that occur, without the missing ones."""
    found = pd.unique(_searchable(y))
    return found[~pd.isna(found)].tolist()


def _searchable(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind == "b":
        return y.astype(object)
    if y.dtype == np.float16:
        return y.astype(np.float32)
    if y.dtype.kind == "S":
        y = y.astype(str)
    return y.astype(object) if y.dtype.kind in "UT" else y


def to_ranks(y: np.ndarray, levels: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Each label's position in `levels`, and UNLABELLED where it is missing."""
    codes, found = pd.factorize(_searchable(y))
    position = {label: rank for rank, label in enumerate(levels.tolist())}
    if y.dtype.kind == "f" and levels.dtype.kind == "f":  # 0.1 in float32 is still the level 0.1
        position = {label: rank for rank, label in enumerate(levels.astype(y.dtype).tolist())}
    found = found.tolist()
    unknown = [code for code, label in enumerate(found) if label not in position]
    if unknown:
        row = first_row + int(np.argmax(codes == unknown[0]))
        coded = levels.dtype == object and all(label in range(len(levels)) for label in found)
        raise ElorError(
            f"Row {row:,} has the label {found[unknown[0]]!r}, which is not among the levels "
            f"{listing(levels.tolist(), 20)}. Add it to the levels, or mark it as missing "
            "(NaN in Python, --na for a file)." + _RECODED * coded
        )
    return np.array([*(position[label] for label in found), UNLABELLED], np.intp)[codes]
