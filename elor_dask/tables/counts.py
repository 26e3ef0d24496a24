"""Count what the training rows hold, in sums that can be merged."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from elor_dask.core.selection import rows_that_count
from elor_dask.tables.ids import MAX_ID_BYTES, MAX_IDS, TEXT
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.profile import CATEGORY, MAX_DISTINCT
from elor_dask.tables.tokens import MOST_NAMED, commonest, count_tokens

# If hardly any of so many texts repeat, they are keys of rows or free text. Counting on would take
# a gigabyte. Of so many drawn evenly from MAX_IDS, a tenth would repeat.
_ENOUGH_TO_JUDGE, _LEAST_REPEATING = 500_000, 0.02


@dataclass(frozen=True)
class Tally:
    """How often each text occurs. A text may be listed more than once until it is `merged`."""

    texts: pa.Array
    counts: np.ndarray
    most: int  # distinct texts, past which counting stops
    must_repeat: bool  # counting also stops if the texts are many and hardly any occurs twice
    n_merged: int = 0  # how many texts there were after the last merge

    def plus(self, other: "Tally") -> "Tally | None":
        texts = pa.concat_arrays([self.texts, other.texts])
        counts = np.concatenate([self.counts, other.counts])
        n_merged = max(self.n_merged, other.n_merged)
        both = replace(self, texts=texts, counts=counts, n_merged=n_merged)
        # Merging only when the list has doubled hashes each text a few times, not once a batch.
        return both.merged() if len(texts) > 2 * n_merged else both

    def merged(self) -> "Tally | None":
        """With each text once, or None if there are too many."""
        coded = self.texts.dictionary_encode()
        texts, n = coded.dictionary, len(coded.dictionary)
        n_bytes = texts.nbytes - 8 * n  # less the offsets
        if n > self.most or (n > MAX_DISTINCT and n_bytes > MAX_ID_BYTES * n):
            return None
        counts = np.bincount(coded.indices.to_numpy(), self.counts, n)
        if self.must_repeat and n > _ENOUGH_TO_JUDGE and (counts > 1).mean() < _LEAST_REPEATING:
            return None
        return replace(self, texts=texts, counts=counts, n_merged=n)


@dataclass(frozen=True)
class ColumnCounts:
    """One column over some training rows. It has no tally if its texts are too many."""

    present: float
    absent: int
    running: Tally | None
    tokens: Counter[str] = field(default_factory=Counter)  # if its cells are split

    def __add__(self, other: "ColumnCounts") -> "ColumnCounts":
        running = self.running.plus(other.running) if self.running and other.running else None
        tokens = self.tokens + other.tokens
        tokens = commonest(tokens, 4 * MOST_NAMED) if len(tokens) > 8 * MOST_NAMED else tokens
        return ColumnCounts(
            self.present + other.present, self.absent + other.absent, running, tokens
        )

    @cached_property
    def tally(self) -> Tally | None:
        return self.running.merged() if self.running else None

    @cached_property
    def labels(self) -> Counter[str] | None:
        """None past MAX_DISTINCT of them."""
        if self.tally is None or len(self.tally.texts) > MAX_DISTINCT:
            return None
        pairs = zip(self.tally.texts.to_pylist(), self.tally.counts.tolist(), strict=True)
        return Counter(dict(pairs))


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
    maybe_ids: Mapping[str, bool] | None = None,
) -> CountsByColumn:
    """`copies` is how many times each row counts: its frequency weight, or 0 outside training.

    The columns in `maybe_ids` are counted up to MAX_IDS texts, and others up to MAX_DISTINCT.
    It says of each whether it is known to hold labels.
    """
    maybe_ids = maybe_ids or {}
    absent = {name: absent_cells(columns[name], form) for name, form in formats.items()}
    counted = copies > 0
    if complete_only:
        incomplete = np.logical_or.reduce(list(absent.values()))
        copies = copies * rows_that_count(~counted, incomplete=incomplete)[0]
    column_counts = {}
    for name, form in formats.items():
        found, tokens = None, Counter[str]()
        if form.separator is not None:
            labels, codes = labels_and_codes(columns[name])
            used, sums = np.unique(codes[(copies > 0) & ~absent[name]], return_counts=True)
            tokens = count_tokens(labels.take(used), sums, form.separator)
        elif form.kind == CATEGORY:
            labels, codes = labels_and_codes(columns[name])
            sums = np.bincount(codes, copies, len(labels) + 1)[:-1]
            used, most = np.flatnonzero(sums), MAX_IDS if name in maybe_ids else MAX_DISTINCT
            texts = labels.take(used).cast(TEXT)
            found = Tally(texts, sums[used], most, not maybe_ids.get(name), len(used))
            found = found.merged() if len(used) > MAX_DISTINCT else found
        present = float(copies.sum(where=~absent[name]))
        column_counts[name] = ColumnCounts(
            present, int(np.count_nonzero(absent[name] & counted)), found, tokens
        )
    return column_counts
