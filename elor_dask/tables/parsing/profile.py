"""What a reader is told about a column, and what it finds there."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

MAX_DISTINCT = 50_000
NUMBER, DATE, WORD, BLANK, ABSENT, INFINITE = "number", "date", "word", "blank", "absent", "inf"
OPEN_END, TOTAL = "a word like 3+", "a word like Total"


@dataclass(frozen=True)
class ParseRules:
    """How to read one column. Spellings are folded."""

    na: frozenset[str] = frozenset()
    not_na: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()  # the levels or categories, where they are known
    as_text: bool = False
    as_number: bool = False  # codes rather than value labels
    as_shown: bool = False  # 0.1 stored as float32 is 0.1, as it must be to meet a level or a cut
    decimal: str | None = None
    date_order: str | None = None


@dataclass
class Profile:
    """What a column holds: cells of each kind, and the first row and text of each thing seen."""

    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, tuple[int, str]] = field(default_factory=dict)
    converted: bool = False  # some cells are no longer text
    declared: bool = False  # the file or frame itself says that it is categorical
    order: tuple[str, ...] | None = None  # of declared categories; empty if batches disagree
    ordered: bool = False

    def add(self, later: "Profile", offset: int) -> None:
        self.counts.update(later.counts)
        for tag, (row, text) in later.first.items():
            self.first.setdefault(tag, (row + offset, text))
        self.converted |= later.converted
        self.declared |= later.declared
        self.ordered |= later.ordered
        if later.order is not None:
            self.order = later.order if self.order is None else _longer(self.order, later.order)

    def note(self, tag: str, rows: np.ndarray, cells: pa.Array) -> None:
        if rows.any():
            row = int(rows.argmax())
            self.first[tag] = row, str(cells[row].as_py())


def _longer(one: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
    """The order that contains the other one, if either does."""
    short, long = sorted((one, other), key=len)
    remaining = iter(long)
    return long if short and all(label in remaining for label in short) else ()
