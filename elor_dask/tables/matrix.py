"""Turn prepared columns into rows of the feature matrix."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError, listing
from elor_dask.tables.encoding import BOOLEAN, POOL, UNKNOWN, Column, Encoding
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import Place
from elor_dask.tables.parsing.text import BLANKS, fold

EXAMPLES = 5
_STRIP_CELLS = 2**16


@dataclass
class Gaps:
    """The cells of each column that were missing, or held a label that the encoding lacks."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)
    blank_rows: int = 0  # in which every cell was missing

    def __add__(self, other: "Gaps") -> "Gaps":
        examples = {
            name: sorted({*self.examples.get(name, ()), *other.examples.get(name, ())})[:EXAMPLES]
            for name in self.examples | other.examples
        }
        blank_rows = self.blank_rows + other.blank_rows
        return Gaps(self.missing + other.missing, self.unseen + other.unseen, examples, blank_rows)

    def unseen_warnings(
        self, encoding: Encoding, in_part: bool = False, dropped: bool = False
    ) -> list[str]:
        """`in_part` says that these are the gaps of one partition among many.

        `dropped` says that rows with a missing feature are left out.
        """
        messages = []
        for column in (column for column in encoding.inputs if self.unseen[column.name]):
            what = "ids" if column.has_ids else "a category"
            count, examples = self.unseen[column.name], listing(self.examples[column.name])
            where = f" in {count:,} row(s), such as {examples}"
            if in_part and column.has_ids:
                where = ""  # Every partition has some, and equal warnings are shown only once.
            is_dropped = dropped and column.unseen_slot == UNKNOWN
            messages.append(
                f"Column {column.name!r} has {what} not seen in training{where}. "
                + ("Such rows are left out." if is_dropped else unseen_policy(column))
            )
        return messages


def unseen_policy(column: Column) -> str:
    if column.has_ids:
        return "As is usual for new ids, they get the average effect."
    if column.pooled:
        return f"Such rows count as {POOL}, with the rare categories."
    return "Such rows get the average effect of the training categories."


def encode(
    columns: Mapping[str, pa.Array],
    formats: Mapping[str, ColumnFormat],
    encoding: Encoding,
    out: np.ndarray,
    place: Place,
    used: np.ndarray | None = None,
    held_out: np.ndarray | None = None,
) -> Gaps:
    """Fill `out`, which must hold zeros. NaN stands for the training mean of a feature.

    `used` marks the rows that will be fitted or scored, if not all. Gaps are counted in them, and
    the policy "error" refuses them.

    `held_out` is given if the encoding was learned from this very table. Missing cells are then
    counted in every row. Unseen categories are not refused, and count only in the held-out rows:
    any other row that has one is neither fitted nor scored.
    """
    every, learned_here = np.ones(len(out), bool), held_out is not None
    used = every if used is None else used
    counted, scored = (used, used) if held_out is None else (every, held_out)
    gaps, blank = Gaps(), counted.copy()
    numbers: dict[int, np.ndarray] = {}
    for column, span in zip(encoding.inputs, encoding.spans, strict=True):
        cells, features = columns[column.name], out[:, span]
        if column.continuous:
            numbers[span.start] = formats[column.name].values(cells)
            absent = np.isnan(numbers[span.start])
            if column.flagged and not column.coded:
                features[absent, 1] = 1
        elif column.is_bag:
            absent = cells.is_null().to_numpy(zero_copy_only=False)
            features[absent] = np.nan
        else:
            absent, unseen = _set_dummies(column, cells, features, scored, gaps)
            if encoding.missing == "error" and not learned_here and unseen.any():
                row = int(unseen.argmax())
                raise ElorError(
                    f"{place(row)}, column {column.name!r}: {cells[row].as_py()!r} was not seen in "
                    "training, and the missing-value policy is 'error'. Correct it, or fit with "
                    "the policy 'impute'."
                )
        gaps.missing[column.name] = int(np.count_nonzero(absent & counted))
        blank &= absent
        if encoding.missing == "error" and (refused := absent & used).any():
            raise ElorError(
                f"{place(int(refused.argmax()))}, column {column.name!r}: the value is missing "
                "(NaN), and the missing-value policy is 'error'. Fill it in, or fit with "
                "--missing impute or --missing drop (missing= in Python)."
            )
    gaps.blank_rows = int(np.count_nonzero(blank))
    # Columns go into a row-major matrix a strip at a time, so that the strip stays in the cache.
    step = max(256, _STRIP_CELLS // max(1, out.shape[1]))
    for start in range(0, len(out), step):
        for feature, values in numbers.items():
            out[start : start + step, feature] = values[start : start + step]
    return gaps


def _set_dummies(
    column: Column, cells: pa.Array, features: np.ndarray, counted: np.ndarray, gaps: Gaps
) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows are missing, and which counted rows have an unseen label."""
    labels, codes = labels_and_codes(cells)
    used = np.flatnonzero(np.bincount(codes, minlength=len(labels) + 1)[:-1])
    slots = np.full(len(labels) + 1, column.missing_slot)
    absent, unseen = np.ones(len(slots), bool), np.zeros(len(slots), bool)
    if column.kind == BOOLEAN:
        used = used[[fold(label) not in BLANKS for label in labels.take(used).to_pylist()]]
    found = column.slots(labels.take(used))
    absent[used], unseen[used] = False, found == UNKNOWN
    slots[used] = np.where(found == UNKNOWN, column.unseen_slot, found)
    set_slots(column.coded, features, slots[codes])
    if (unseen_rows := unseen[codes] & counted).any():
        examples = labels.take(np.unique(codes[unseen_rows])).unique()
        gaps.unseen[column.name] = int(np.count_nonzero(unseen_rows))
        first = examples.take(pc.bottom_k_unstable(examples, EXAMPLES))
        gaps.examples[column.name] = sorted(first.to_pylist())
    return absent[codes], unseen_rows


def set_slots(coded: bool, features: np.ndarray, slots: np.ndarray) -> None:
    if coded:
        features[:, 0] = slots + 1
    else:
        rows = np.flatnonzero(slots >= 0)
        features[rows, slots[rows]] = 1
    features[slots == UNKNOWN] = np.nan
