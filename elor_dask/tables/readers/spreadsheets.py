"""Excel and OpenDocument workbooks. A sheet is read whole, having a million rows at most."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from elor_dask.core.errors import ElorError, listing
from elor_dask.tables.parsing.numbers import LIKE_THOUSANDS
from elor_dask.tables.parsing.text import fold, label_of
from elor_dask.tables.readers.base import (
    EMPTY,
    LISTED,
    Batch,
    Piece,
    Reader,
    ReadLog,
    Rules,
    optional_reader,
)
from elor_dask.tables.readers.files import TableFile, open_file
from elor_dask.tables.readers.header import (
    PADDING,
    SEARCHED_ROWS,
    Repeat,
    column_names,
    find_header,
)
from elor_dask.tables.readers.options import ReadingOptions


class SpreadsheetReader(Reader):
    takes = ("sheet",)

    def __init__(self, file: TableFile, options: ReadingOptions, expected: Collection[str]) -> None:
        super().__init__(file, options)
        first = options.header_line or 1
        lines, found = range(first, first + SEARCHED_ROWS + 1), {}
        with self._workbook() as book:
            for name in self._candidates(book.sheet_names, options.sheet):
                rows = _rows(book.get_sheet_by_name(name), first - 1 + SEARCHED_ROWS)
                texts = [[label_of(cell) for cell in row] for row in rows[first - 1 :]]
                texts = texts[:SEARCHED_ROWS]
                if any(map(any, texts[:1] if options.header_line else texts)):
                    found[name] = find_header(texts, lines, expected, options)
            several = len(book.sheet_names) > 1
        if not found:
            raise ElorError(f"{self.title} has no header on row {first} or after it.")
        self.sheet = max(found, key=lambda name: found[name].score)
        header = found[self.sheet]
        matched, self.header_end = header.score[0], header.last_line
        rivals = [name for name, other in found.items() if other.score[0] == matched]
        if matched and len(rivals) > 1:
            raise ElorError(
                f"{self.title}: sheets {listing(rivals)} could each be the table. Choose one with "
                "--sheet."
            )
        if several:
            self.title = f"{file.title}, sheet {self.sheet!r}"
        if several or self.header_end > 1:
            self.notes = (header.note(self.title, self.unit),)
        self.warnings = header.warnings(self.title, self.unit)
        header.check_nothing_lost(self.title, self.unit)
        self.names = column_names(header.cells, len(header.cells))
        self.repeat = Repeat.of(header)

    def _candidates(self, names: list[str], wanted: str | None) -> list[str]:
        if wanted is None:
            return names
        if named := [name for name in names if fold(name) == fold(wanted)]:
            return named
        if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
            return [names[int(wanted) - 1]]
        raise ElorError(f"{self.title} has no sheet {wanted!r}. Its sheets are {listing(names)}.")

    @contextmanager
    def _workbook(self) -> Iterator[Any]:
        calamine = optional_reader("python_calamine", self.title)
        with open_file(self.file) as stream:
            try:
                yield calamine.CalamineWorkbook.from_filelike(stream)
            except calamine.CalamineError as error:
                raise ElorError(
                    f"{self.title} cannot be read as a workbook ({error}). Save it again without "
                    "a password, or if it is really text, give it the ending .csv."
                ) from None

    def read(
        self, piece: Piece, positions: Mapping[str, int], rules: Rules, log: ReadLog, cells: int
    ) -> Iterator[Batch]:
        with self._workbook() as book:
            rows = _rows(book.get_sheet_by_name(self.sheet), None)
        kept, names = [], self.repeat.cells.items()
        for number, row in enumerate(rows[self.header_end :], self.header_end + 1):
            if number in self.options.skip_lines:
                log.skipped[LISTED] += 1
            elif all(map(_is_empty, row)):
                log.skipped[EMPTY] += 1
            elif names and all(label_of(row[i]).strip(PADDING) == name for i, name in names):
                raise self.repeat.refusal(self.title, self.unit, number)
            else:
                kept.append(number)
        step = max(1, cells // len(self.names))
        for start in range(0, len(kept), step):
            numbers = kept[start : start + step]
            columns = {
                name: _column([rows[number - 1][i] for number in numbers])
                for name, i in positions.items()
            }
            yield columns, np.array(numbers)


def _rows(sheet: Any, most: int | None) -> list[list[Any]]:
    return sheet.to_python(skip_empty_area=False, nrows=most)


def _is_empty(cell: object) -> bool:
    return isinstance(cell, str) and not cell.strip()


def _column(cells: Sequence[Any]) -> pa.Array:
    """Cells of one type keep it. A mixture becomes text, and is judged as a CSV column is."""
    values = [None if _is_empty(cell) else cell for cell in cells]
    types = {type(value) for value in values if value is not None}
    if types <= {int, float}:
        return pa.array(values, pa.float64())
    if len(types) == 1:
        return pa.array(values)
    return pa.array([None if value is None else _text(value) for value in values], pa.string())


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = label_of(value)
    # The cell is known to be a number, so its point must not pass for a thousands mark.
    return text + "0" if re.match(LIKE_THOUSANDS, text) else text
