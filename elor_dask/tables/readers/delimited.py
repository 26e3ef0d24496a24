"""CSV, TSV and their kin. Every cell is read as text, and given a type later."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from elor_dask.core.errors import ElorError
from elor_dask.tables.readers.base import (
    EMPTY,
    LISTED,
    RAGGED,
    Batch,
    Piece,
    Reader,
    ReadLog,
    Rules,
)
from elor_dask.tables.readers.files import EmptyFile, TableFile, open_file
from elor_dask.tables.readers.header import (
    PADDING,
    SEARCHED_ROWS,
    Repeat,
    column_names,
    find_header,
)
from elor_dask.tables.readers.lines import line_blocks
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.records import Dialect
from elor_dask.tables.readers.subheaders import Row

PIECE_BYTES = 32 * 2**20
_BYTES_PER_CELL = 4
_HEAD_BYTES = 2**18
_WINDOW_BYTES = 2**16
_SEPARATORS = ",;\t|"
# In these encodings a reader cannot start after any line feed byte that it finds.
_WIDE = ("utf-16", "utf-32", "utf-7", "iso2022")


class DelimitedReader(Reader):
    unit = "line"
    takes = ("separator", "encoding", "quote", "ragged")

    def __init__(self, file: TableFile, options: ReadingOptions, expected: Collection[str]) -> None:
        super().__init__(file, options)
        self.encoding = options.encoding or _evident_encoding(file)
        self.quote = None if options.quote == "none" else options.quote or '"'
        head = self._head()
        self._read_header(head, expected)
        # Only the first piece knows its line numbers, so it must hold every line to be skipped.
        numbered = max([self.header_end, *options.skip_lines])
        whole = file.compression or codecs.lookup(self.encoding or "utf-8").name.startswith(_WIDE)
        self.splittable = not whole and numbered <= len(head)
        self.first_cut = sum(len(line.encode()) + 4 for line in head[:numbered])  # an upper bound

    def _head(self) -> list[str]:
        """The first lines, enough of them to hold the header and some rows."""
        lines: list[str] = []
        size, first = 0, self.options.header_line or 1
        for _, block in self._blocks(Piece(), _HEAD_BYTES, ReadLog()):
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
        """The separator is the one that splits some line into the most of the expected names."""
        stated = re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE | re.ASCII)
        first, candidates = self.options.header_line or 1, {}
        for separator in self.options.separator or (stated[1] if stated else _SEPARATORS):
            rows, lines = self._rows(head, first, separator)
            if rows:
                candidates[separator] = find_header(rows, lines, expected, self.options)
        if not candidates:
            raise ElorError(f"{self.title}, line {first}: this is not a row of column names.")
        separator, header = max(candidates.items(), key=lambda pair: pair[1].score)
        header.check_nothing_lost(self.title, self.unit)
        self.separator, self.header_end, cells = separator, header.last_line, header.cells
        if _has_r_row_names(cells, header.below, "".join(head[self.header_end :][:1]), separator):
            cells = ["", *cells]
        self.names = column_names(cells, _width(cells, header.below))
        self.repeat = Repeat.of(replace(header, cells=cells))
        self.dialect = Dialect(
            self.title,
            tuple(self.names),
            separator.encode(),
            self.quote.encode() if self.quote else None,
            trust_quotes=self.options.quote is not None,
        )
        self.warnings = header.warnings(self.title, self.unit)
        if self.header_end > 1:
            self.notes = (header.note(self.title, self.unit),)

    def _rows(self, head: list[str], first: int, separator: str) -> tuple[list[Row], list[int]]:
        """The records from line `first` on, the line on which each starts, and the next line."""
        reader = csv.reader(
            head[first - 1 :],
            delimiter=separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=separator != " ",
        )
        rows: list[Row] = []
        lines = [first]
        with suppress(csv.Error):  # A huge cell ends the sample. Arrow will read it or report it.
            for row in islice(reader, SEARCHED_ROWS):
                rows.append(row)
                lines.append(first + reader.line_num)
        return rows, lines

    def pieces(self) -> list[Piece]:
        """Byte ranges that probably start at a record.

        A wrong guess leaves the piece before it with an open quote. That piece fails, and the
        caller reads on from its start without splitting.
        """
        starts = [0]
        if self.splittable and self.file.size > PIECE_BYTES:
            count = -(-self.file.size // PIECE_BYTES)
            with open_file(self.file) as stream:
                for offset in (self.file.size * i // count for i in range(1, count)):
                    stream.seek(offset)
                    start = self.dialect.likely_start(stream.read(_WINDOW_BYTES))
                    cut = 0 if start is None else offset + start
                    if max(starts[-1], self.first_cut) < cut < self.file.size:
                        starts.append(cut)
        bounds: list[Any] = [*starts, None]
        return [Piece(a, b, None if a else 1) for a, b in pairwise(bounds)]

    def read(
        self, piece: Piece, positions: Mapping[str, int], rules: Rules, log: ReadLog, cells: int
    ) -> Iterator[Batch]:
        blocks = self._blocks(piece, cells * _BYTES_PER_CELL, log)
        if piece.first_line is not None:
            blocks = (self._without_skipped(line, text, log) for line, text in blocks)
        for text, lines in self.dialect.records(blocks):
            table, lines = self._parse(text, lines, log)
            if (again := _rows_holding(table, self.repeat.cells)).size:
                raise self.repeat.refusal(self.title, self.unit, lines[again[0]])
            if len(lines):
                columns = {name: table[i].combine_chunks() for name, i in positions.items()}
                yield columns, lines

    def _blocks(self, piece: Piece, size: int, log: ReadLog) -> Iterator[tuple[int, bytes]]:
        with open_file(self.file) as stream:
            if piece.start or piece.stop:
                length = (piece.stop or self.file.size) - piece.start
                stream = pa.PythonFile(stream, "r").get_stream(piece.start, length)
            first = piece.first_line or 0
            yield from line_blocks(stream, size, self.encoding, self.title, first, log)

    def _without_skipped(self, line: int, text: bytes, log: ReadLog) -> tuple[int, bytes]:
        """Cut off the header and what is above it, and the lines that the user skips."""
        if line <= self.header_end and text:
            above = min(self.header_end - line + 1, text.count(b"\n"))
            line, text = line + above, text.split(b"\n", above)[-1]
        if skipped := {number for number in self.options.skip_lines if number >= line}:
            rows = text.split(b"\n")
            for number in skipped.intersection(range(line, line + len(rows) - 1)):
                rows[number - line] = b""  # emptied, so that later lines keep their numbers
                log.skipped.update({LISTED: 1, EMPTY: -1})
            text = b"\n".join(rows)
        return line, text

    def _parse(self, text: bytes, lines: np.ndarray, log: ReadLog) -> tuple[pa.Table, np.ndarray]:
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
                pa.BufferReader(text),
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(text) + 1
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
            raise self._ragged(faults[0], lines[faults[0].number - 1]) from None
        lines = np.delete(lines, dropped)
        if (empty := _empty_rows(table)).size:
            log.skipped[EMPTY] += empty.size
            kept = np.delete(np.arange(len(lines)), empty)
            return table.take(kept), lines[kept]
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


def _evident_encoding(file: TableFile) -> str | None:
    """The encoding that a byte order mark or the place of zero bytes shows, if either does."""
    with open_file(file) as stream:
        start = stream.read(4096)
    encoding = json.detect_encoding(start)
    if encoding == "utf-8" and start.count(0) > len(start) / 4:
        # That rule expects an ASCII character first, so show it a line end.
        encoding = json.detect_encoding(start[start.find(b"\n") // 2 * 2 :][:2])
    text = start.decode("latin-1" if encoding.startswith("utf-8") else encoding, "replace")
    if "\0" in text[:16] or text.count("\0") + text.count("\ufffd") > len(text) / 4:
        raise ElorError(
            f"{file.title} is not a table that can be read. Export it as CSV, TSV, Parquet, Excel, "
            "SPSS, Stata or SAS."
        )
    return None if encoding == "utf-8" else encoding


def _has_r_row_names(header: Row, rows: Sequence[Row], line: str, separator: str) -> bool:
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


def _width(header: Row, rows: Sequence[Row]) -> int:
    """Cells per row. A separator may trail the header alone, or every row but the header."""
    rows = [row for row in rows if any(cell.strip() for cell in row)]
    if not rows:
        return len(header)
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    common = min(usual, len(header))
    if any(cell.strip() for row in [header, *rows] for cell in row[common:]):
        return len(header)
    # Unless all the rows agree, the odd ones are broken, and the header sets the width.
    return usual if all(len(row) == usual for row in rows) else len(header)


def _rows_holding(table: pa.Table, texts: Mapping[int, str]) -> np.ndarray:
    """The rows that have each text at its position, and none if there are no texts."""
    rows = np.arange(table.num_rows if texts else 0)
    for position, text in texts.items():
        if not rows.size:
            break
        cells = table[position] if len(rows) == table.num_rows else table[position].take(rows)
        rows = rows[pc.fill_null(pc.equal(pc.utf8_trim(cells, PADDING), text), False).to_numpy()]
    return rows


def _empty_rows(table: pa.Table) -> np.ndarray:
    rows = np.arange(table.num_rows)
    for column in table.columns:
        cells = column if len(rows) == len(column) else column.take(rows)
        rows = rows[pc.fill_null(pc.utf8_is_space(cells), True).to_numpy()]
        if not rows.size:
            break
    return rows
