"""CSV, TSV and their kin. Every cell is read as text, and given a type later."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from elor_dask.core.errors import ElorError
from elor_dask.tables.readers.files import TableFile, open_raw, open_unpacked
from elor_dask.tables.readers.header import (
    SEARCHED_ROWS,
    check_nothing_lost,
    column_names,
    find_header,
    span,
)
from elor_dask.tables.readers.lines import can_split, count_lines, evident_encoding, line_blocks
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.records import Dialect, Records
from elor_dask.tables.readers.source import (
    EMPTY,
    LISTED,
    RAGGED,
    Batch,
    EmptyFile,
    Log,
    Piece,
    Request,
    Source,
)

PIECE_BYTES = 32 * 2**20
_BYTES_PER_CELL = 4
_HEAD_BYTES = 2**18
_WINDOW_BYTES = 2**16
_SEPARATORS = ",;\t|"


class DelimitedSource(Source):
    unit = "line"
    takes = ("separator", "encoding", "quote", "ragged")

    def __init__(
        self,
        file: TableFile,
        compression: str | None,
        size: int,
        options: ReadingOptions,
        expected: Collection[str],
    ) -> None:
        self.file, self.title = file, file.title
        self.compression, self.size, self.options = compression, size, options
        with open_unpacked(file, compression) as stream:
            start = stream.read(4096)
        self.encoding = options.encoding or evident_encoding(start)
        if self.encoding is None and (start.count(0) > len(start) / 4 or b"\0" in start[:16]):
            raise ElorError(
                f"{self.title} is not a table that can be read. Export it as CSV, TSV, Parquet, "
                "Excel, SPSS, Stata or SAS."
            )
        self.quote = None if options.quote == "none" else options.quote or '"'
        head = self._head()
        self._read_header(head, expected)
        # Lines can be skipped by number only in the piece that knows its line numbers.
        numbered = max([self.header_end, *options.skip_lines])
        self.splittable = compression is None and can_split(self.encoding) and numbered <= len(head)
        self.first_cut = sum(len(line.encode()) + 4 for line in head[:numbered])  # an upper bound

    def _head(self) -> list[str]:
        """The first lines, enough of them to hold the header and some rows."""
        lines: list[str] = []
        size, first = 0, self.options.header_line or 1
        for _, block in self._blocks(Piece(), _HEAD_BYTES, Log()):
            lines += io.StringIO(block.decode(), newline="\n").readlines()
            size += len(block)
            if len(lines) > first + SEARCHED_ROWS or (size > 2**21 and len(lines) > first + 8):
                break
        if lines:
            lines[0] = lines[0].removeprefix("\ufeff")
        # pandas writes "" for a frame with no columns.
        if all(line.strip() in ("", '""') for line in lines):
            raise EmptyFile(f"{self.title} has no header and no rows. Export it again.")
        if not any(line.strip() for line in lines[first - 1 :]):
            raise ElorError(f"{self.title} has no header on line {first} or after it.")
        return lines

    def _read_header(self, head: list[str], expected: Collection[str]) -> None:
        stated = re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE | re.ASCII)
        separators = self.options.separator or (stated[1] if stated else _SEPARATORS)
        first = self.options.header_line or 1
        formats = []
        for separator in separators:
            rows, ends = self._rows(head[first - 1 :], separator)
            lines = [first + end for end in (0, *ends)]
            found = find_header(rows, lines, expected, self.options)
            formats.append((found, separator, rows, lines))
        found, separator, rows, lines = max(formats, key=lambda reading: reading[0].score)
        if not rows:
            raise ElorError(f"{self.title}, line {first}: this is not a row of column names.")
        self.separator = separator
        line, self.header_end = lines[found.start], lines[found.stop] - 1
        header, below = list(found.cells), rows[found.stop :]
        check_nothing_lost(rows[: found.start], header, f"{self.title}, line {line}")
        if _has_r_row_names(header, below, "".join(head[self.header_end :][:1]), separator):
            header = ["", *header]
        self.names = column_names(header, _width(header, below))
        self.dialect = Dialect(
            self.title,
            tuple(self.names),
            separator.encode(),
            self.quote.encode() if self.quote else None,
            trust_quotes=self.options.quote is not None,
        )
        self.warnings = found.warnings(self.title, self.unit, lines)
        if found.stop > 1 or line > 1:
            self.notes = (f"{self.title}: the header is on {span('line', line, self.header_end)}.",)

    def _rows(self, lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
        """The first records, and the number of lines used up to the end of each."""
        reader = csv.reader(
            lines,
            delimiter=separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=separator != " ",
        )
        rows, ends = [], []
        try:
            for row in islice(reader, SEARCHED_ROWS):
                rows.append(row)
                ends.append(reader.line_num)
        except csv.Error:
            pass  # a huge cell ends the sample; the real parser will read it or report it
        return rows, ends

    def pieces(self) -> list[Piece]:
        """Byte ranges that probably start at a record.

        A wrong guess leaves the piece before it with an open quote. That piece fails, and the
        caller reads on from its start without splitting.
        """
        starts = [0]
        if self.splittable and self.size > PIECE_BYTES:
            count = -(-self.size // PIECE_BYTES)
            with open_raw(self.file) as stream:
                for offset in (self.size * i // count for i in range(1, count)):
                    stream.seek(offset)
                    start = self.dialect.likely_start(stream.read(_WINDOW_BYTES))
                    cut = 0 if start is None else offset + start
                    if max(starts[-1], self.first_cut) < cut < self.size:
                        starts.append(cut)
        bounds: list[Any] = [*starts, None]
        return [Piece(a, b, None if a else 1) for a, b in pairwise(bounds)]

    def batches(self, piece: Piece, request: Request, log: Log, cells: int) -> Iterator[Batch]:
        blocks = self._blocks(piece, cells * _BYTES_PER_CELL, log)
        if piece.first_line is not None:
            blocks = (self._without_skipped(line, text, log) for line, text in blocks)
        for records in self.dialect.records(blocks):
            table, lines = self._parse(records, log)
            if len(lines):
                columns = {name: table[i].combine_chunks() for name, i in request.positions.items()}
                yield Batch(columns, lines)

    def _blocks(self, piece: Piece, size: int, log: Log) -> Iterator[tuple[int, bytes]]:
        def chunks(stream: Any) -> Iterator[bytes]:
            if piece.start:
                stream.seek(piece.start)
            if piece.stop is None:
                yield from iter(lambda: stream.read(size), b"")
            else:
                for start in range(piece.start, piece.stop, size):
                    yield stream.read(min(size, piece.stop - start))

        first = piece.first_line or 0
        with open_unpacked(self.file, self.compression) as stream:
            blocks = line_blocks(chunks(stream), self.encoding, self.title, first, log.encodings)
            for line, text in blocks:
                log.lines = line - first
                yield line, text

    def _without_skipped(self, line: int, text: bytes, log: Log) -> tuple[int, bytes]:
        """Cut off the header and what is above it, and the lines that the user skips."""
        if line <= self.header_end and text:
            above = min(self.header_end - line + 1, count_lines(text))
            line, text = line + above, text.split(b"\n", above)[-1]
        if skipped := {number for number in self.options.skip_lines if number >= line}:
            rows = text.split(b"\n")
            for number in skipped.intersection(range(line, line + len(rows) - 1)):
                rows[number - line] = b""  # emptied, so that later lines keep their numbers
                log.skipped.update({LISTED: 1, EMPTY: -1})
            text = b"\n".join(rows)
        return line, text

    def _parse(self, records: Records, log: Log) -> tuple[pa.Table, np.ndarray]:
        dropped: list[int] = []
        faults: list[Any] = []
        filler = f' \t\0"{self.separator}'

        def on_ragged(row: Any) -> str:
            empty = not row.text.strip(filler)
            if not empty and self.options.ragged == "error":
                faults.append(row)
                return "error"
            log.skipped[EMPTY if empty else RAGGED] += 1
            dropped.append(row.number - 1)
            return "skip"

        names = [str(i) for i in range(len(self.names))]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(records.text),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(records.text) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=self.quote or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=True,
                    # pandas writes "" for a missing value in a table of one column.
                    quoted_strings_can_be_null=len(names) > 1,
                ),
            )
        except pa.ArrowInvalid:
            if not faults:
                raise
            raise self._ragged(faults[0], records.lines[faults[0].number - 1]) from None
        lines = np.delete(records.lines, dropped)
        empty = _empty_rows(table)
        if empty.size:
            log.skipped[EMPTY] += empty.size
            table, lines = (
                table.take(np.delete(np.arange(len(lines)), empty)),
                np.delete(lines, empty),
            )
        return table, lines

    def _ragged(self, row: Any, line: int) -> ElorError:
        found, width = row.actual_columns, row.expected_columns
        column = (
            f"ends before column {self.names[found]!r}"
            if found < width
            else f"goes on after the last column, {self.names[-1]!r}"
        )
        return ElorError(
            f"{self.title}, line {line}: the row has {found} cell(s) where the header has {width}, "
            f"and {column}: {row.text[:80]!r}. Mend it, leave it out with --skip-lines {line}, or "
            f"leave out all such rows with --ragged skip. If {self.separator!r} is not the "
            "separator, pass --separator."
        )


def _has_r_row_names(header: list[str], rows: list[list[str]], line: str, separator: str) -> bool:
    """R's write.table puts nothing in the header for its row names.

    Any other long row is a fault. R gives itself away on the first `line` of data: it quotes the
    row's number, and no other number.
    """
    mark = re.escape(separator)
    return (
        bool(re.match(rf'"\d+"{mark}(.*{mark})?(-?\d|NA\b)', line))
        and all(len(row) == len(header) + 1 for row in rows if row)
        and any(row[-1].strip() for row in rows if row)
    )


def _width(header: list[str], rows: list[list[str]]) -> int:
    """Cells per row. A separator may trail the header alone, or every row but the header."""
    rows = [row for row in rows if any(cell.strip() for cell in row)]
    if not rows:
        return len(header)
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    common = min(usual, len(header))
    if any(cell.strip() for row in [header, *rows] for cell in row[common:]):
        return len(header)
    # A short row among few is a broken row, not the file's habit.
    return usual if all(len(row) == usual for row in rows) else len(header)


def _empty_rows(table: pa.Table) -> np.ndarray:
    if table.num_columns == 1:
        blank = pc.fill_null(pc.utf8_is_space(table[0]), True)
        return np.flatnonzero(blank.to_numpy())
    rows = np.arange(table.num_rows)
    for column in table.columns:
        cells = column if len(rows) == len(column) else column.take(rows)
        rows = rows[pc.fill_null(pc.utf8_is_space(cells), True).to_numpy()]
        if not rows.size:
            break
    return rows
