"""One column of table files, read on its own.

A model may read the same column in another way, such as months as categories, or not at all.
"""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from elor_dask.core.errors import ElorError, ElorWarning
from elor_dask.execution.blocks import block_rows
from elor_dask.execution.jobs import Job
from elor_dask.tables.column_values import ColumnValues, not_of_kind, times_of
from elor_dask.tables.ingestion.scratch import ParsedTable, parse_table
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes, prepare
from elor_dask.tables.parsing.kinds import choose_formats
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, ParseRules, Seen
from elor_dask.tables.readers.base import Piece, ReadLog
from elor_dask.tables.readers.files import Paths
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.table import Table

_PEEK_CELLS = 200_000
_UTC = (None, "UTC", "Etc/UTC", "+00:00")


def _quietly() -> warnings.catch_warnings:
    """Whatever is odd about the files is said when their other columns are read."""
    return warnings.catch_warnings(category=ElorWarning, action="ignore")


class TableColumn:
    """`expected` must be the names by which the header was found for the other columns."""

    def __init__(
        self, files: Paths, options: ReadingOptions, expected: Collection[str], name: str, job: Job
    ) -> None:
        self._name = name
        with _quietly():
            self.table = Table(files, options, expected, [name], job)

    @property
    def is_present(self) -> bool:
        return all(reader.header.matches(self._name) for reader in self.table.readers)

    def spelling(self, option: str) -> str:
        """The table's own name for it. A column that some file lacks is refused."""
        self.table.require([self._name], f" (given as {option})")
        return self.table.header.spelling(self._name)

    def first_cells(self, own: ParseRules) -> pa.Array:
        rules = self.table.rules({self._name: own})
        for columns, _ in self.table.readers[0].batches(Piece(), rules, ReadLog(), _PEEK_CELLS):
            return prepare(self._name, columns[self._name], rules[self._name])[0]
        return pa.nulls(0)

    def parse(
        self, option: str, own: ParseRules, folder: str, job: Job
    ) -> tuple[ColumnValues, str | None]:
        """Its values, from scratch files in `folder`, and any sign of a zone other than UTC."""
        name = self.spelling(option)
        rules = self.table.rules({name: own})
        with _quietly():
            parsed = parse_table(self.table, rules, folder, job)
        profile = parsed.profiles[name]
        if own.kind in (NUMBER, DATE) and profile.first and not profile.counts[own.kind]:
            raise not_of_kind(name, min(profile.first.values())[1], own.kind, option)
        form = choose_formats(parsed.profiles, rules, self.table.context(parsed.place))[name]
        zones = [getattr(reader.declared_type(name), "tz", None) for reader in self.table.readers]
        zones.append(profile.first.get(Seen.OFFSET, (0, None))[1])
        read = _ScratchColumn(name, form, ParsedTable(parsed.files))
        values = ColumnValues(name, read, parsed.n_rows, block_rows(1, 8))
        return values, next((zone for zone in zones if zone not in _UTC), None)


def check_aligned(column: ColumnValues, n_rows: int) -> None:
    if column.n_rows != n_rows:
        raise ElorError(
            f"Column {column.name!r} had {column.n_rows:,} rows, and the rest of the table "
            f"{n_rows:,}. Run again when nothing is writing to the table."
        )


@dataclass(frozen=True)
class _ScratchColumn:
    name: str
    form: ColumnFormat
    parsed: ParsedTable

    def __call__(self, start: int, stop: int) -> np.ndarray:
        parts = []
        for file in self.parsed.between(start, stop):
            cells = file.read([self.name])[self.name]
            parts.append(self._values(cells[max(0, start - file.start) : stop - file.start]))
        return np.concatenate(parts)

    def _values(self, cells: pa.Array) -> np.ndarray:
        if self.form.kind == CATEGORY:
            labels, codes = labels_and_codes(cells)
            return np.append(labels.to_numpy(zero_copy_only=False), [None])[codes]
        numbers = self.form.values(cells)
        return times_of(numbers) if self.form.kind == DATE else numbers
