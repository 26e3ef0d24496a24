"""The rules for parsing a column, and the profile of what parsing found in it."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa

from elor_dask.core import variables
from elor_dask.tables.parsing.id_signs import IdSigns

MAX_DISTINCT = 50_000
NUMBER, DATE, CATEGORY = variables.NUMBER, variables.DATE, variables.CATEGORY  # kinds of column


class Seen(StrEnum):
    """What a profile notes of cells, besides that they are a NUMBER or a DATE."""

    ABSENT = auto()  # missing in any column, as NA is
    BLANK = auto()  # missing among numbers but a label among labels, as "None" is
    WORD = auto()  # any other text
    OPEN_END = auto()  # a word like 3+
    TOTAL = auto()  # a word like Total
    INFINITE = auto()
    POINT, COMMA = auto(), auto()  # 1.5 and 1,5, which show the decimal mark
    UNCLEAR_POINT, UNCLEAR_COMMA = auto(), auto()  # 1.234 and 1,234, which do not
    BARE = auto()  # a number written as text, without a unit such as %
    ZEROS = auto()  # 007
    DAY_FIRST, MONTH_FIRST, UNCLEAR_DATE = auto(), auto(), auto()  # 31/1, 1/31 and 1/2
    SHORT_YEAR = auto()
    UNKNOWN_ZONE = auto()
    OFFSET = auto()  # a time in a zone other than UTC


@dataclass(frozen=True)
class ParseRules:
    """How to read one column. Spellings have been through `fold`."""

    kind: str | None = None  # None leaves it to the cells
    na: frozenset[str] = frozenset()
    not_na: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()  # the levels or categories, where they are known
    as_shown: bool = False  # 0.1 stored as float32 is 0.1, as it must be to meet a level or a cut
    by_label: bool = False  # the numbers are a file's value labels, and not its codes
    decimal: str | None = None
    date_order: str | None = None
    ids: bool = False  # numbers that may have been rounded together are refused
    verbatim: bool = False  # the cells are only to be copied, and stay as the file has them

    @property
    def as_text(self) -> bool:
        return self.kind == CATEGORY

    @property
    def as_number(self) -> bool:
        """Whether a file's codes are wanted, rather than its labels for them."""
        return self.kind in (NUMBER, DATE) and not self.by_label


@dataclass
class Profile:
    """What a column holds: cells of each kind, and the first row and text of each thing seen."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    converted: bool = False  # some cells are no longer text
    declared: bool = False  # the file or frame itself says that it is categorical
    order: tuple[str, ...] | None = None  # of declared categories; empty if batches disagree
    ordered: bool = False
    id_signs: IdSigns = field(default_factory=IdSigns)  # of its numbers

    def add(self, later: "Profile", offset: int) -> None:
        self.counts.update(later.counts)
        for tag, (row, text) in later.first.items():
            self.first.setdefault(tag, (row + offset, text))
        self.converted |= later.converted
        self.declared |= later.declared
        self.ordered |= later.ordered
        self.id_signs = self.id_signs.followed_by(later.id_signs, offset)
        if later.order is not None:
            self.order = later.order if self.order is None else _longer(self.order, later.order)

    def note(self, tag: str, rows: np.ndarray, cells: pa.Array) -> None:
        """Record the first of the marked rows as the example of `tag`."""
        if rows.any():
            row = int(rows.argmax())
            self.first[tag] = row, str(cells[row].as_py())


def _longer(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    """The order that contains the other one, if either does."""
    short, long = sorted((one, other), key=len)
    remaining = iter(long)
    return long if short and all(label in remaining for label in short) else ()
