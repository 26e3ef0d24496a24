"""Write a parsed table as a dataset store. Each task fills whole chunks."""

import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.core.hashing import Holdout
from elor_dask.core.levels import UNLABELLED
from elor_dask.store.dataset import create_dataset
from elor_dask.store.moving import remove
from elor_dask.store.writing import Draft, write_rows
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.ingestion.scratch import ParsedTable, ScratchFile
from elor_dask.tables.matrix import Gaps, encode
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import Place
from elor_dask.tables.parsing.text import label_of

NO_LABEL, NO_WEIGHT, INCOMPLETE = "no label", "weight 0", "a missing value"
_PARTS_PER_TASK = 4


@dataclass(frozen=True)
class Written:
    gaps: Gaps = field(default_factory=Gaps)
    ranks: Counter[int] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)  # rows that a fit leaves out, by reason
    held_out: int = 0
    ungrouped: int = 0  # rows in use whose group is missing

    def __add__(self, other: "Written") -> "Written":
        return Written(
            self.gaps + other.gaps,
            self.ranks + other.ranks,
            self.unused + other.unused,
            self.held_out + other.held_out,
            self.ungrouped + other.ungrouped,
        )


@contextmanager
def scratch_folder(url: str) -> Iterator[str]:
    try:
        yield url
    finally:
        remove(url)


def checked_weights(
    name: str, values: np.ndarray, labelled: np.ndarray, place: Place
) -> np.ndarray:
    """A row with no label needs no weight."""
    if (bad := (values < 0) | (np.isnan(values) & labelled)).any():
        row = int(bad.argmax())
        fault = "missing" if np.isnan(values[row]) else f"negative ({label_of(values[row])})"
        raise ElorError(
            f"{place(row)}, column {name!r}: the weight is {fault}. Correct it; a weight of 0 "
            "leaves the row out."
        )
    return np.nan_to_num(values)


@dataclass(frozen=True)
class DatasetWriter:
    """`learned_here` says that the encoding comes from this table, not from a model."""

    encoding: Encoding
    formats: Mapping[str, ColumnFormat]
    learned_here: bool
    holdout: float = 0.0
    seed: int = 0

    def write(self, draft: Draft, parsed: ParsedTable, dtype: Any) -> Written:
        encoding, target = self.encoding, self.encoding.target
        arrays = create_dataset(
            draft,
            n_rows=parsed.n_rows,
            feature_names=encoding.feature_names,
            levels=target.levels if target else None,
            dtype=dtype,
            weight_type=target.weight_type if target else None,
            grouped=bool(target and target.group),
            encoding=encoding.to_json(),
            nullable=encoding.nullable,
            drop_missing=encoding.missing == "drop",
            holdout=self.holdout,
            seed=self.seed,
        )
        # A part at a task's edge is read twice, so give each task several.
        height = arrays["X"].chunks[0]
        step = height * max(1, _PARTS_PER_TASK * max(p.n_rows for p in parsed.parts) // height)
        spans = [
            (start, min(start + step, parsed.n_rows)) for start in range(0, parsed.n_rows, step)
        ]
        calls = [partial(self._fill, arrays, parsed.between(*span), *span) for span in spans]
        return parsed.job.reduce_tasks("write dataset", calls, operator.add)

    def _fill(
        self, arrays: Mapping[str, zarr.Array], parts: list[ScratchFile], start: int, stop: int
    ) -> Written:
        height, results, chunk = arrays["X"].chunks[0], [], {}
        for part in parts:
            columns = part.read(self.formats)
            row, end = max(start, part.start), min(stop, part.start + part.n_rows)
            while row < end:
                first = row - row % height
                last = min(first + height, stop)
                if row == first:
                    chunk = {
                        name: np.zeros((last - first, *array.shape[1:]), array.dtype)
                        for name, array in arrays.items()
                    }
                count = min(end, last) - row
                cells = {
                    name: column.slice(row - part.start, count) for name, column in columns.items()
                }
                out = {name: values[row - first :][:count] for name, values in chunk.items()}
                results.append(self._encode(cells, out, part, row))
                row += count
                if row == last:
                    for name, values in chunk.items():
                        write_rows(arrays[name], first, values)
        return reduce(operator.add, results)

    def _encode(
        self,
        cells: Mapping[str, pa.Array],
        out: Mapping[str, np.ndarray],
        part: ScratchFile,
        start: int,
    ) -> Written:
        def place(row: int) -> str:
            return part.place(start - part.start + row)

        target, X = self.encoding.target, out["X"]
        if target is None:
            return Written(encode(cells, self.formats, self.encoding, X, place))
        out["y"][:] = target.ranks(cells[target.column], self.formats[target.column], place)
        used = labelled = out["y"] != UNLABELLED
        unused = Counter({NO_LABEL: int(np.count_nonzero(~labelled))})
        if target.weight:
            weights = self.formats[target.weight].values(cells[target.weight])
            out["weight"][:] = checked_weights(target.weight, weights, labelled, place)
            used = labelled & (out["weight"] > 0)
            unused[NO_WEIGHT] = int(np.count_nonzero(labelled & ~used))
        rows, ungrouped = np.arange(start, start + len(X)), np.zeros(len(X), bool)
        if target.group:
            out["group"][:] = _group_ids(cells[target.group], rows)
            ungrouped = used & cells[target.group].is_null().to_numpy(zero_copy_only=False)
            if self.learned_here and ungrouped.any():
                raise ElorError(
                    f"{place(int(ungrouped.argmax()))}, column {target.group!r}: the group is "
                    "missing. Fill it in; a row that stands alone needs a group of its own."
                )
        held_out = used & Holdout.held_out(self.holdout, self.seed).mask(rows)
        own = held_out if self.learned_here else None
        gaps = encode(cells, self.formats, self.encoding, X, place, used, own)
        if self.encoding.missing == "drop":
            unused[INCOMPLETE] = int(np.count_nonzero(used & ~held_out & np.isnan(X).any(axis=1)))
        ranks = Counter(dict(enumerate(np.bincount(out["y"][labelled]).tolist())))
        return Written(gaps, ranks, unused, int(held_out.sum()), int(ungrouped.sum()))


def _group_ids(cells: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Hashes of the labels, so that tasks agree without a shared list of millions of groups.

    A row with no label gets a negative id of its own.
    """
    labels, codes = labels_and_codes(cells)
    absent = codes == len(labels)
    used, codes = np.unique(codes, return_inverse=True)
    texts = [label_of(text) for text in labels.take(used[used < len(labels)]).to_pylist()]
    ids = pd.util.hash_array(np.array(texts, object), categorize=False) >> np.uint64(1)
    return np.where(absent, -1 - rows, np.append(ids.astype(np.int64), 0)[codes])
