"""One column of a dataset store: an array of its own, a feature, codes, or the clusters."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.sides import ReadRows
from elor_dask.execution.decoding import Stored, decoded, read_rows, undecoded
from elor_dask.execution.sources import check_workers_see
from elor_dask.store.codes import open_codes
from elor_dask.store.dataset import Dataset, array_keys, has_array
from elor_dask.store.reading import open_array, open_group
from elor_dask.store.schema import SCHEMAS
from elor_dask.tables.column_values import TIME, ColumnValues, times_of
from elor_dask.tables.encoding import BOOLEAN, Column, Encoding
from elor_dask.tables.parsing.profile import DATE
from elor_dask.tables.parsing.text import Header

NOT_RECORDED = "(not recorded)"  # a category that the store's training rows lacked, or none


def stored_column(dataset: Dataset, name: str, exact: bool) -> ColumnValues | None:
    """None if the store does not hold it. The dataset must be as it was opened.

    If it must be `exact`, reading refuses the rows whose category the store has not recorded.
    """
    check_workers_see(dataset.arrays["X"])
    read: ReadRows | None = _own_array(dataset, name)
    is_hashed = False
    if read is None and dataset.encoding:
        encoding = Encoding.from_json(dataset.encoding)
        read = _table_column(dataset, encoding, name, exact)
        group = encoding.target.group if encoding.target else None
        if read is None and group and _find([group], name) and "group" in dataset.arrays:
            read, is_hashed = partial(read_rows, dataset.arrays["group"]), True
    elif read is None and (feature := _find(dataset.layout.feature_names, name)):
        read = partial(_feature, dataset.arrays["X"], dataset.layout.feature_names.index(feature))
    if read is None:
        return None
    return ColumnValues(name, read, dataset.shape[0], dataset.block_height, is_hashed)


def lacks_column(dataset: Dataset, name: str, option: str, cure: str) -> ElorError:
    """`cure` is for a store that came from a table."""
    if dataset.encoding:
        return ElorError(f"{dataset.path} does not hold the column {name!r} for {option}. {cure}")
    return ElorError(
        f"{dataset.path} has no array or feature {name!r} for {option}. Its arrays are "
        f"{listing(array_keys(open_group(dataset.path)))}, and its features "
        f"{listing(dataset.layout.feature_names)}. Name one, or add an array with a value a row."
    )


def _find(names: Any, name: str) -> str | None:
    header = Header(names, "The store")
    return header.spelling(name) if header.matches(name) else None


def _own_array(dataset: Dataset, name: str) -> ReadRows | None:
    group = open_group(dataset.path)
    if not has_array(group, name) or (dataset.encoding and name in SCHEMAS["dataset"]):
        return None
    array = open_array(dataset.path, group, name)
    if array.shape != dataset.shape[:1]:
        raise ElorError(
            f"The array {name!r} in {dataset.path} must have one value for each of the "
            f"{dataset.shape[0]:,} rows, but its shape is {array.shape}. Name another."
        )
    return partial(_vector, decoded(array))


def _vector(array: Stored, start: int, stop: int) -> np.ndarray:
    values, attributes = read_rows(array, start, stop), undecoded(array).attrs
    if " since " in str(attributes.get("units")):
        values = _cf_times(undecoded(array).basename, values, attributes)
    if values.dtype.kind == "M":
        return values.astype(TIME)
    return values if values.dtype.kind in "iuf" else values.astype(object)


def _cf_times(name: str, values: np.ndarray, attributes: Any) -> np.ndarray:
    """Times as xarray writes them: counts of some unit since a date."""
    import xarray

    coding = {key: attributes[key] for key in ("units", "calendar") if key in attributes}
    coder = xarray.coders.CFDatetimeCoder(use_cftime=False, time_unit="us")
    try:
        return coder.decode(xarray.Variable("row", values, coding)).to_numpy()
    except (ValueError, OverflowError) as error:
        raise ElorError(
            f"The times in the array {name!r} cannot be read as ordinary dates, with {coding}. "
            "Store them in the standard calendar, or as plain numbers."
        ) from error


def _feature(X: Stored, feature: int, start: int, stop: int) -> np.ndarray:
    return read_rows(X, start, stop)[:, feature]


def _date_feature(X: Stored, feature: int, start: int, stop: int) -> np.ndarray:
    return times_of(_feature(X, feature, start, stop))


def _table_column(dataset: Dataset, encoding: Encoding, name: str, exact: bool) -> ReadRows | None:
    header, X = dataset.header, dataset.arrays["X"]
    # NaN stands for a missing cell, and also for a category that no training row had.
    has_unseen = any(map(header.get, ("holdout", "holdout_column", "drop_missing")))
    categories = partial(_Categories, name, has_unseen, exact)
    if coded := _find(dataset.coded_columns, name):
        place = dataset.coded_columns.index(coded)
        if not (span := header["codes"]["columns"][place].get("ids")):
            return None  # it is held as tokens
        codes = open_codes(dataset.path, dataset.shape[0], dataset.coded_columns)
        # There may be millions of labels, so each task reads them.
        labels = open_array(dataset.path, open_group(dataset.path), "code_label")
        return categories(
            partial(_feature, codes, place), partial(read_rows, labels, span["start"], span["stop"])
        )
    if not (found := _find(encoding.columns, name)):
        return None
    place = encoding.columns.index(found)
    column, features = encoding.inputs[place], encoding.spans[place]
    if column.continuous:
        return partial(_date_feature if column.kind == DATE else _feature, X, features.start)
    if column.pooled or column.coded or not column.width:
        return None
    return categories(partial(_dummy_codes, X, features), partial(_labels, column))


def _dummy_codes(X: Stored, features: slice, start: int, stop: int) -> np.ndarray:
    """At most one dummy is 1, or else all are NaN."""
    dummies = read_rows(X, start, stop)[:, features]
    return dummies @ np.arange(1, dummies.shape[1] + 1, dtype=dummies.dtype)


def _labels(column: Column) -> np.ndarray:
    return np.array(["false", "true"] if column.kind == BOOLEAN else column.categories, object)


@dataclass(frozen=True)
class _Categories:
    """A code indexes the labels, and is one past them for a missing cell."""

    name: str
    has_unseen: bool
    exact: bool
    codes: ReadRows
    labels: Callable[[], np.ndarray]

    def __call__(self, start: int, stop: int) -> np.ndarray:
        codes = self.codes(start, stop)
        if self.has_unseen and self.exact and np.isnan(codes).any():
            raise ElorError(
                f"The store does not record what some rows have in column {self.name!r}, since it "
                "learned no categories from them. Give the table file itself."
            )
        for_nan = NOT_RECORDED if self.has_unseen else None
        labels = np.append(self.labels().astype(object), np.array([None, for_nan], object))
        return labels[np.nan_to_num(codes, nan=-1).astype(np.intp)]
