"""Count what the training rows hold, in sums that can be merged."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from elor_dask.core.selection import rows_that_count
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.profile import CATEGORY, MAX_DISTINCT


@dataclass(frozen=True)
class ColumnCounts:
    """One column over some training rows. `labels` is None past MAX_DISTINCT of them."""

    present: float = 0.0
    absent: int = 0
    labels: Counter[str] | None = field(default_factory=Counter)

    def __add__(self, other: "ColumnCounts") -> "ColumnCounts":
        labels = None
        if self.labels is not None and other.labels is not None:
            labels = self.labels.copy()
            labels.update(other.labels)
        return ColumnCounts(
            self.present + other.present,
            self.absent + other.absent,
            labels if labels is not None and len(labels) <= MAX_DISTINCT else None,
        )


CountsByColumn = dict[str, ColumnCounts]


def add_counts(one: CountsByColumn, other: CountsByColumn) -> CountsByColumn:
    return {name: one[name] + other[name] for name in one}


def absent_cells(cells: pa.Array, form: ColumnFormat) -> np.ndarray:
    if form.kind == CATEGORY:
        return cells.is_null().to_numpy(zero_copy_only=False)
    return np.isnan(form.values(cells))


def count_columns(
    columns: Mapping[str, pa.Array],
    formats: Mapping[str, ColumnFormat],
    copies: np.ndarray,
    complete_only: bool = False,
) -> CountsByColumn:
    """`copies` is how many times each row counts: its frequency weight, or 0 outside training."""
    absent = {name: absent_cells(columns[name], form) for name, form in formats.items()}
    counted = copies > 0
    if complete_only:
        incomplete = np.logical_or.reduce(list(absent.values()))
        copies = copies * rows_that_count(~counted, incomplete=incomplete)[0]
    column_counts = {}
    for name, form in formats.items():
        found: Counter[str] | None = Counter()
        if form.kind == CATEGORY:
            labels, codes = labels_and_codes(columns[name])
            sums = np.bincount(codes, copies, len(labels) + 1)[:-1]
            used = np.flatnonzero(sums)
            found = _counter(labels.take(used), sums[used]) if len(used) <= MAX_DISTINCT else None
        present = float(copies.sum(where=~absent[name]))
        column_counts[name] = ColumnCounts(
            present, int(np.count_nonzero(absent[name] & counted)), found
        )
    return column_counts


def _counter(labels: pa.Array, counts: np.ndarray) -> Counter[str]:
    counter: Counter[str] = Counter()
    for label, count in zip(labels.to_pylist(), counts.tolist(), strict=True):
        counter[label] += count  # trimming may have made two texts equal
    return counter
