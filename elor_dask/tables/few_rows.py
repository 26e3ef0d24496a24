"""A few rows as a model's features, cell by cell: the fast twin of `frames.encode_frame`.

That costs milliseconds however few the rows. Here only plain cells are read. Any other cell, and
any that would be refused, sends all the rows that way, so each refusal is written only once.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.sparse_rows import is_sparse
from elor_dask.core.variables import BOOLEAN, DATE, NUMBER
from elor_dask.tables.encoding import UNKNOWN, Column, Encoding
from elor_dask.tables.ids import IdLabels
from elor_dask.tables.matrix import EXAMPLES, Gaps
from elor_dask.tables.parsing.cells import MICROSECONDS_PER_DAY, prepare
from elor_dask.tables.parsing.text import BLANKS, MISSING, Header, fold

_MOST_ROWS = 100  # beyond which whole columns are read, as in any frame
_MARK = "elor: from dicts"  # among a frame's attrs
_REMEMBERED_LABELS = 4096  # of each column
_INTEGERS, _FLOATS = (int, np.int64, np.int32), (float, np.float64)
_TRUTHS = (bool, np.bool_)
_EXACT_ID = 2**24  # larger floats may be refused as ids, depending on the type that they had
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|\+00:00)?)?", re.ASCII)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def is_dicts(data: Any) -> bool:
    """Whether it is a dict, or a list that starts with one. SciPy's DOK matrices do not count."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, dict) and not is_sparse(first)


def frame_of_dicts(data: Any) -> pd.DataFrame:
    """A dict is one row, unless all its values are columns, of any library."""
    if not isinstance(data, dict):
        if strays := [row for row in data if not isinstance(row, Mapping)]:
            kind = type(strays[0]).__name__
            raise ElorError(f"X mixes dicts with a {kind}. Give every row as a dict.")
        frame = pd.DataFrame(list(data))
    elif data and all(map(_is_column, data.values())):
        if len(set(map(len, data.values()))) > 1:
            raise ElorError("The columns of X differ in length. Give each a value for every row.")
        try:
            frame = pd.DataFrame(data)
        except ValueError as error:
            raise ElorError(
                f"X as a dict of columns cannot be read ({error}). Give each column as a list."
            ) from error
    else:
        frame = pd.DataFrame([data])
    frame.attrs[_MARK] = True
    return frame


def _is_column(value: Any) -> bool:
    """A dict is one too, since that is what pandas' `to_dict` makes of a column."""
    return pd.api.types.is_list_like(value, allow_sets=False) and isinstance(value, Sized)


def was_dicts(frame: Any) -> bool:
    """The order of a dict's keys means nothing, so such columns are never taken by position."""
    return isinstance(frame, pd.DataFrame) and _MARK in frame.attrs


class FewRows(NamedTuple):
    """`declared` has the places of pandas' categorical columns, whose cells are read as text."""

    names: Sequence[Any]
    columns: Sequence[Sequence[Any]]
    declared: Sequence[int] = ()


def few_rows(X: Any) -> FewRows | None:
    """The cells of a dict, of a short list of dicts with the same keys, or of a one-row frame."""
    if is_dicts(X):
        rows = [X] if isinstance(X, dict) else X
        if len(rows) > _MOST_ROWS or any(
            not isinstance(row, dict) or row.keys() != rows[0].keys() for row in rows
        ):
            return None
        return FewRows(list(rows[0]), [[row[name] for row in rows] for name in rows[0]])
    if isinstance(X, pd.DataFrame) and len(X) == 1:
        types = enumerate(X.dtypes.tolist())
        declared = [place for place, kind in types if isinstance(kind, pd.CategoricalDtype)]
        return FewRows(X.columns.tolist(), X.to_numpy(object).T.tolist(), declared)
    if type(X).__module__ == "polars.dataframe.frame" and len(X) == 1:
        return FewRows(X.columns, [[cell] for cell in X.row(0)])
    return None


class _UnusualError(Exception):
    """These rows are left to `encode_frame`."""


class RowEncoder:
    """Keeps what it has found out about names and labels from one call to the next."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        self._positions = lru_cache(16)(self._find)

    def _find(self, names: tuple[str, ...]) -> list[int]:
        try:
            return list(Header(names, "").positions(self.encoding.columns).values())
        except ElorError:
            raise _UnusualError from None

    @cached_property
    def _slot_finders(self) -> dict[str, Callable[[str], int]]:
        return {c.name: _slot_finder(c) for c in self.encoding.inputs if not c.continuous}

    def encode(self, rows: FewRows) -> np.ndarray | None:
        """The features, with the warnings that are due, or else None and no warning."""
        encoding, units, unseen = self.encoding, {}, {}
        try:
            positions = self._positions(tuple(map(str, rows.names)))
            out = np.zeros((len(rows.columns[0]), encoding.n_features))
            for column, span, place in zip(encoding.inputs, encoding.spans, positions, strict=True):
                cells = _read(column, rows.columns[place], place in rows.declared)
                if encoding.missing == "error" and None in cells:
                    raise _UnusualError
                if column.continuous:
                    _set_numbers(column, cells, out[:, span])
                    if column.unit and cells.count(None) < len(cells):
                        units[column.name] = ""
                elif new := self._set_labels(column, cells, out[:, span]):
                    unseen[column.name] = new
        except _UnusualError:
            return None
        if units or unseen:
            counts = Counter({name: len(new) for name, new in unseen.items()})
            examples = {name: sorted(set(new))[:EXAMPLES] for name, new in unseen.items()}
            gaps = Gaps(unseen=counts, examples=examples)
            for message in [*encoding.unit_warnings(units), *gaps.unseen_warnings(encoding)]:
                warn(message)
        return out

    def _set_labels(self, column: Column, labels: list[Any], features: np.ndarray) -> list[str]:
        """Returns the labels that training lacked."""
        unseen = []
        for row, label in enumerate(labels):
            if label is None:
                slot = column.missing_slot
            elif (slot := self._slot_finders[column.name](label)) == UNKNOWN:
                if self.encoding.missing == "error":
                    raise _UnusualError
                unseen.append(label)
                slot = column.unseen_slot
            if slot == UNKNOWN:
                features[row] = np.nan
            elif column.coded:
                features[row, 0] = slot + 1
            elif slot >= 0:
                features[row, slot] = 1
        return unseen


def _set_numbers(column: Column, numbers: list[Any], features: np.ndarray) -> None:
    for row, number in enumerate(numbers):
        features[row, 0] = np.nan if number is None else number
        if number is None and column.width > 1:
            features[row, 1] = 1


def _read(column: Column, cells: Sequence[Any], declared: bool) -> list[Any]:
    """Each cell as a number or a label, or None if it is missing."""
    given = [cell for cell in cells if not _is_null(cell)]
    # A frame gives all of a column's cells one type, which can change how one of them is read.
    types = set(map(type, given))
    if len(types) > 1 and not types <= {*_INTEGERS, *_FLOATS}:
        raise _UnusualError
    if column.is_bag or (declared and (column.continuous or not types <= {str, *_INTEGERS})):
        raise _UnusualError
    if column.kind == DATE and len({getattr(cell, "tzinfo", None) is None for cell in given}) > 1:
        raise _UnusualError
    read = {NUMBER: _number, DATE: _days}.get(column.kind, _label)
    return [None if _is_null(cell) else read(column, cell) for cell in cells]


def _is_null(cell: Any) -> bool:
    return (
        cell != cell if type(cell) in _FLOATS else cell is None or cell is pd.NA or cell is pd.NaT
    )


def _number(column: Column, cell: Any) -> float | None:
    kind = type(cell)
    if not ((kind in _FLOATS and math.isfinite(cell)) or (kind in _INTEGERS and _is_exact(cell))):
        raise _UnusualError
    return None if cell in column.missing_values else float(cell)


def _is_exact(integer: int) -> bool:
    """Whether it stays the same if a missing cell makes its column one of floats."""
    return -(2**53) < integer < 2**53


def _days(column: Column, cell: Any) -> float:
    if type(cell) is str and _ISO_DATE.fullmatch(cell):
        try:
            cell = datetime.fromisoformat(cell)
        except ValueError:
            raise _UnusualError from None
    elif type(cell) is date:
        cell = datetime(cell.year, cell.month, cell.day)
    elif type(cell) is pd.Timestamp and not cell.nanosecond and 1 <= cell.year <= 9999:
        cell = cell.to_pydatetime()
    if type(cell) is not datetime:
        raise _UnusualError
    instant = cell if cell.tzinfo else cell.replace(tzinfo=UTC)
    days = float((instant - _EPOCH) // _MICROSECOND) / MICROSECONDS_PER_DAY
    if days in column.missing_values:
        raise _UnusualError
    return days


def _label(column: Column, cell: Any) -> str | None:
    kind = type(cell)
    if kind is str:
        return cell or None
    if kind in _TRUTHS:
        return "true" if cell else "false"
    if kind in _INTEGERS and _is_exact(cell):
        return str(cell)
    if kind in _FLOATS and 0 < cell < _EXACT_ID and cell.is_integer():
        return str(int(cell))
    raise _UnusualError


def _slot_finder(column: Column) -> Callable[[str], int]:
    """`Column.slots` for one label, which must have no padding and not spell "missing"."""
    ids = column.categories.finder() if isinstance(column.categories, IdLabels) else None

    @lru_cache(_REMEMBERED_LABELS)
    def slot(label: str) -> int:
        if not label.isprintable() or label != label.strip():
            raise _UnusualError
        if column.kind == BOOLEAN and fold(label) in BLANKS:
            raise _UnusualError
        may_be_missing = column.na or not label.isascii() or label.lower() in MISSING
        if may_be_missing and prepare(column.name, pa.array([label]), column.rules)[0].null_count:
            raise _UnusualError
        return ids(label) - 1 if ids else column.slot(label)

    return slot
