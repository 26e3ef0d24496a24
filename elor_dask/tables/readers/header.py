"""Which of the first rows of a sheet or a text file is the header."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from elor_dask.core.errors import ElorError
from elor_dask.tables.parsing.text import fold, plain_number, tidy
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.subheaders import (
    Row,
    asks_questions,
    describes_columns,
    is_surveymonkey,
    qualtrics_rows,
    surveymonkey_names,
)

SEARCHED_ROWS = 200
UNNAMED = "(column {})"
PADDING = ' \t"\ufeff'  # a joined file's byte order mark stays, and so do the quotes after it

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
    guess: tuple[int, str] | None  # the line of a row that only looks like a part of it, and why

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
        if not self.guess:
            return ()
        line, looks = self.guess
        return (
            f"{title}, {unit} {line} looks like {looks}, and was left out. If it is data, pass "
            f"--header-line {self.first_line}.",
        )


@dataclass(frozen=True)
class Repeat:
    """What a row holds if it is the header again, as it is where files have been joined."""

    cells: dict[int, str]  # by position; empty if a row of data could look the same
    n_lines: int

    @classmethod
    def of(cls, header: HeaderRows) -> "Repeat":
        cells = {i: text for i, cell in enumerate(header.cells) if (text := cell.strip(PADDING))}
        is_telling = len(cells) > 1 and any(plain_number(text) is None for text in cells.values())
        return cls(cells if is_telling else {}, header.last_line - header.first_line + 1)

    def refusal(self, title: str, unit: str, line: int) -> ElorError:
        lines = ",".join(map(str, range(line, line + self.n_lines)))
        return ElorError(
            f"{title}, {unit} {line} repeats the header, as happens when files are joined. Remove "
            f"it, leave it out with --skip-lines {lines}, or give the separate files, as in "
            "'part*.csv'."
        )


def find_header(
    rows: Sequence[Row], lines: Sequence[int], expected: Collection[str], options: ReadingOptions
) -> HeaderRows:
    """The header among some rows. `lines` has the line on which each starts, and then one more."""

    def header(score: Score, cells: Row, start: int, stop: int, looks: str = "") -> HeaderRows:
        guess = (lines[stop - 1], looks) if looks else None
        first, last = lines[start], lines[stop] - 1
        return HeaderRows(score, cells, rows[:start], rows[stop:], first, last, guess)

    score, start = _best_row(rows[:1] if options.header_line else rows, expected)
    cells, below, may_guess = rows[start], rows[start + 1 :], not options.header_line
    if lines[start + 1] in options.skip_lines:
        return header(score, cells, start, start + 1)
    # The expected names may be SurveyMonkey's choices, which recur in the rows of data.
    for i in range(start + 1):
        sure = is_surveymonkey(rows[i], rows[i + 1 :])
        if (sure or may_guess) and (names := surveymonkey_names(rows[i], rows[i + 1 :])):
            looks = "" if sure else "SurveyMonkey's row of choices"
            return header(_best_row([names], expected)[0], names, i, i + 2, looks)
    if more := qualtrics_rows(cells, below):
        return header(score, cells, start, start + 1 + more)
    if may_guess and asks_questions(cells, below):
        return header(score, cells, start, start + 2, "the wording of the questions")
    if may_guess and describes_columns(below, options.na):
        return header(score, cells, start, start + 2, "units or descriptions of the columns")
    return header(score, cells, start, start + 1)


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
