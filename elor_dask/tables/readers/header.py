"""Which of the first rows of a sheet or a text file is the header."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from elor_dask.core.errors import ElorError
from elor_dask.tables.parsing.text import fold, plain_number, tidy
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.subheaders import (
    Row,
    describes_columns,
    qualtrics_rows,
    surveymonkey_names,
)

SEARCHED_ROWS = 200
UNNAMED = "(column {})"

Score = tuple[int, int]  # how many of the expected names a row has, and how many words


@dataclass(frozen=True)
class HeaderRows:
    """A candidate for the header. Lines are numbered as in the file, from 1."""

    score: Score
    cells: Row  # the names that it gives
    above: Sequence[Row]
    below: Sequence[Row]
    first_line: int
    last_line: int
    units_line: int | None = None  # Its last row starts here, if that only looks like units.

    def check_nothing_lost(self, title: str, unit: str) -> None:
        """What is above the header is not read, so it must not be data, as in a shuffled file."""
        rows = [row for row in self.above if _filled(row) >= max(2, 0.75 * _filled(self.cells))]
        if len(rows) > 2 or any(plain_number(c.strip()) is not None for row in rows for c in row):
            raise ElorError(
                f"{title}, {unit} {self.first_line} looks like the header, but {len(rows):,} "
                "row(s) above it look like data. Move the header to the top, or leave those rows "
                "out by naming it with --header-line."
            )

    def note(self, title: str, unit: str) -> str:
        first, last = self.first_line, self.last_line
        lines = f"{unit} {first}" if first == last else f"{unit}s {first} to {last}"
        return f"{title}: the header is on {lines}."

    def warnings(self, title: str, unit: str) -> tuple[str, ...]:
        message = (
            f"{title}, {unit} {self.units_line} looks like units or descriptions of the columns, "
            f"and was left out. If it is data, pass --header-line {self.first_line}."
        )
        return (message,) if self.units_line else ()


def find_header(
    rows: Sequence[Row], lines: Sequence[int], expected: Collection[str], options: ReadingOptions
) -> HeaderRows:
    """The header among some rows. `lines` has the line on which each starts, and then one more."""

    def header(score: Score, cells: Row, start: int, stop: int) -> HeaderRows:
        return HeaderRows(score, cells, rows[:start], rows[stop:], lines[start], lines[stop] - 1)

    score, start = _best_row(rows[:1] if options.header_line else rows, expected)
    if lines[start + 1] in options.skip_lines:
        return header(score, rows[start], start, start + 1)
    # The expected names may be SurveyMonkey's choices, which recur in the rows of data.
    for i in range(start + 1):
        if names := surveymonkey_names(rows[i], rows[i + 1 :]):
            return header(_best_row([names], expected)[0], names, i, i + 2)
    more = qualtrics_rows(rows[start], rows[start + 1 :])
    if not (more or options.header_line) and describes_columns(rows[start + 1 :], options.na):
        return replace(header(score, rows[start], start, start + 2), units_line=lines[start + 1])
    return header(score, rows[start], start, start + 1 + more)


def _best_row(rows: Sequence[Row], expected: Collection[str]) -> tuple[Score, int]:
    """The row with the most of the expected names, and a score to compare separators or sheets by.

    Titles, export details and rows of group names have fewer of them, or fewer words. Where no row
    has any, the first full-looking row is taken, so that the error can list the columns.
    """
    wanted = {fold(name) for name in expected}
    numbered = any(plain_number(name) is not None for name in wanted)
    scores = []
    for row in rows:
        words = [cell for cell in row if cell.strip() and plain_number(cell.strip()) is None]
        scores.append((len(wanted.intersection(map(fold, row if numbered else words))), len(words)))
    best = max(scores)
    if best[0]:
        # A row of data may hold a name too, as "Satisfied" under the heading Satisfied, and have
        # more words than a header with years in it or nothing over its row names.
        index = scores.index(best)
        width = _extent(rows[index])
        earlier = (i for i in range(index) if scores[i][0] == best[0])
        return best, next((i for i in earlier if _filled(rows[i][1:width]) == width - 1 > 0), index)
    filled = list(map(_filled, rows))
    first = next((i for i, count in enumerate(filled) if count > max(filled) / 2), 0)
    return (0, filled[first]), first


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: Sequence[str]) -> int:
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def column_names(cells: Sequence[str], width: int) -> list[str]:
    padded = [*cells[:width], *[""] * (width - len(cells))]
    return [tidy(cell) or UNNAMED.format(i + 1) for i, cell in enumerate(padded)]


def is_unnamed(name: str) -> bool:
    return name.startswith(UNNAMED.partition("{")[0])
