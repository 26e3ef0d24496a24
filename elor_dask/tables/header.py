"""Which of the first rows of a sheet or a text file is the header."""

from collections.abc import Collection, Sequence

from elor_dask.core.errors import ElorError
from elor_dask.tables.text import fold, plain_number, tidy

SEARCHED_ROWS = 200
UNNAMED = "(column {})"

Score = tuple[int, int]


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> tuple[Score, int]:
    """The row with the most of the expected names, and a score to compare other readings by.

    Titles, export details and rows of group names have fewer of them, or fewer words. Where no row
    has any, the first full-looking row is taken, so that the error can list the columns.
    """
    wanted = {fold(name) for name in expected}
    numbered = any(plain_number(name) is not None for name in wanted)
    scores = []
    for row in rows:
        words = [cell for cell in row if cell.strip() and plain_number(cell.strip()) is None]
        scores.append((len(wanted.intersection(map(fold, row if numbered else words))), len(words)))
    best = max(scores, default=(0, 0))
    if best[0]:
        # A row of data may hold a name too, as "Satisfied" under the heading Satisfied, and have
        # more words than a header with years in it or nothing over its row names.
        index = scores.index(best)
        width = _extent(rows[index])
        earlier = (i for i in range(index) if scores[i][0] == best[0])
        return best, next((i for i in earlier if _filled(rows[i][1:width]) == width - 1 > 0), index)
    filled = list(map(_filled, rows))
    first = next((i for i, count in enumerate(filled) if count > max(filled) / 2), 0)
    return (0, filled[first] if filled else 0), first


def check_nothing_lost(above: Sequence[Sequence[str]], header: Sequence[str], where: str) -> None:
    """What is above the header is not read, so it must not be data, as it is in a shuffled file."""
    full = max(2, 0.75 * _filled(header))
    rows = [row for row in above if _filled(row) >= full]
    if len(rows) > 2 or any(plain_number(cell.strip()) is not None for row in rows for cell in row):
        raise ElorError(
            f"{where} looks like the header, but {len(rows):,} row(s) above it look like data. "
            "Move the header to the top, or leave those rows out by naming it with --header-line."
        )


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _extent(row: Sequence[str]) -> int:
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def column_names(cells: Sequence[str], width: int) -> list[str]:
    padded = [*cells[:width], *[""] * (width - len(cells))]
    return [tidy(cell) or UNNAMED.format(i + 1) for i, cell in enumerate(padded)]


def is_unnamed(name: str) -> bool:
    return name.startswith(UNNAMED.partition("{")[0])
