"""Where the records of delimited text end, and whether its quotes make sense.

Arrow's parser is fast but trusting: after a stray quote it merges rows without a word. So it only
gets text whose quotes are regular, meaning that they pair up around whole cells.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.tables.readers.lines import MAX_LINE_BYTES, too_long

_STRIP_BYTES = 2**16
_NO_QUOTES = "or pass --quote none if quotes are ordinary characters in this file"


class OpenQuote(ElorError):
    """The text ends inside a quoted cell."""


@dataclass(frozen=True)
class Dialect:
    """How one file separates and quotes its cells."""

    title: str
    names: tuple[str, ...]
    separator: bytes
    quote: bytes | None
    trust_quotes: bool

    def records(self, blocks: Iterator[tuple[int, bytes]]) -> Iterator[tuple[bytes, np.ndarray]]:
        """Regroup blocks of lines as blocks of whole records, with each record's first line."""
        rest, line = b"", 0
        for first_line, block in blocks:
            line, text = (line, rest + block) if rest else (first_line, block)
            if not text:
                continue
            quotes = self._quotes(text)
            if not self._regular(text, quotes):
                text = self._regularised(text, line)
                quotes = self._quotes(text)
            feeds = _offsets_of(text, b"\n")
            last_lines = np.flatnonzero(np.searchsorted(quotes, feeds) % 2 == 0)
            starts = np.r_[0, feeds[last_lines] + 1]
            lines = line + np.r_[0, last_lines + 1]
            if (long := np.flatnonzero(np.diff(starts) > MAX_LINE_BYTES)).size:
                raise too_long(self.title, lines[long[0]])
            if not self.trust_quotes:
                for i in np.flatnonzero(np.diff(lines) > 1):
                    self._check_not_merged(text[starts[i] : starts[i + 1]], lines[i])
            if len(starts) > 1:
                yield text[: starts[-1]], lines[:-1]
            rest, line = text[starts[-1] :], int(lines[-1])
            if len(rest) > MAX_LINE_BYTES:
                break
        if rest:
            raise OpenQuote(
                f"{self._place(rest, self._open_cell(rest), line)}: a quote opens here and is "
                f"never closed. Remove it, {_NO_QUOTES}."
            )

    def likely_start(self, window: bytes) -> int | None:
        """An offset in a window of the file at which a record probably starts."""
        ends = [match.end() for match in re.finditer(rb"\n|\r(?=[^\n])", window)]
        for start in ends[:200]:
            text = window[start : ends[-1]]
            if not text or self._regular(text, self._quotes(text)):
                return start
        return ends[0] if ends else None

    def _quotes(self, text: bytes) -> np.ndarray:
        return _offsets_of(text, self.quote) if self.quote else np.empty(0, np.intp)

    def _regular(self, text: bytes, quotes: np.ndarray) -> bool:
        """Every other quote opens a cell, and those between close one (or double a quote)."""
        if self.quote is None or not quotes.size:
            return True
        data, border = np.frombuffer(text, np.uint8), np.zeros(256, bool)
        border[list(b"\n\r" + self.separator + self.quote)] = True
        # The text ends with a line end, which also stands in for the byte before the first.
        return bool(border[data[quotes[0::2] - 1]].all() and border[data[quotes[1::2] + 1]].all())

    def _regularised(self, text: bytes, line: int) -> bytes:
        """Drop the padding around quoted cells, and quote cells such as 12" that hold a quote."""
        quote = self.quote or b""
        parts = {b"s": re.escape(self.separator), b"q": quote}
        parts[b"pad"] = b"[" + b" \t".replace(self.separator, b"") + b"]*+"
        cell = re.compile(
            rb"(?<![^%(s)s\n])(?:%(pad)s(%(q)s(?:[^%(q)s]++|%(q)s%(q)s)*+%(q)s?)%(pad)s"
            rb"([^%(s)s\n]*+)|[^%(s)s\n%(q)s]*+%(q)s[^%(s)s\n]*+)" % parts
        )
        done, end = [], 0
        for match in cell.finditer(text):
            done.append(text[end : match.start()])
            if match[2]:
                before = b"".join(done)
                raise ElorError(
                    f"{self._place(before, len(before), line)}: the quote that opens here does not "
                    f"close at the end of the cell. Remove it, {_NO_QUOTES}."
                )
            done.append(match[1] or quote + match[0].replace(quote, quote * 2) + quote)
            end = match.end()
        return b"".join([*done, text[end:]])

    def _check_not_merged(self, record: bytes, line: int) -> None:
        """Two stray quotes can pair up. Then each line between them is a whole row by itself."""
        rows = [row for row in record.split(b"\n") if row.strip()]
        gaps = len(self.names) - 1
        if not gaps or len(rows) < 2 or any(row.count(self.separator) < gaps for row in rows):
            return
        raise ElorError(
            f"{self._place(rows[0], self._open_cell(rows[0]), line)}: a quote opens here and takes "
            f"in {len(rows) - 1:,} more line(s) that look like rows. Remove it, {_NO_QUOTES}, or "
            "--quote '\"' if the cell really has several lines."
        )

    def _open_cell(self, text: bytes) -> int:
        quotes = self._quotes(text)
        return int(quotes[-1]) if quotes.size else 0

    def _place(self, text: bytes, offset: int, line: int) -> str:
        """File, line and column of an offset in regular text."""
        before = text[:offset]
        outside = b"".join(before.split(self.quote)[0::2])
        column = outside.rpartition(b"\n")[2].count(self.separator)
        name = repr(self.names[column]) if column < len(self.names) else column + 1
        line += before.count(b"\n")
        return f"{self.title}, line {line}, column {name}"


def _offsets_of(text: bytes, byte: bytes) -> np.ndarray:
    """Search in strips, since fresh memory for a mask of the whole block is slow to get."""
    data = np.frombuffer(text, np.uint8)
    starts = range(0, len(data) if byte in text else 0, _STRIP_BYTES)
    found = [np.flatnonzero(data[i : i + _STRIP_BYTES] == ord(byte)) + i for i in starts]
    return np.concatenate(found) if found else np.empty(0, np.intp)
