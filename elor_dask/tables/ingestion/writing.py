"""Write a parsed table as a dataset store. Each task fills whole chunks."""

import operator
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.core.levels import UNLABELLED
from elor_dask.core.selection import rows_that_count
from elor_dask.core.sides import Split
from elor_dask.execution.blocks import block_rows
from elor_dask.store.dataset import create_dataset
from elor_dask.store.moving import remove
from elor_dask.store.tokens import as_cells
from elor_dask.store.writing import Draft, write_rows
from elor_dask.tables.column_values import group_hashes
from elor_dask.tables.encoding import Column, Encoding
from elor_dask.tables.ingestion.scratch import ParsedTable, ScratchFile
from elor_dask.tables.matrix import Gaps, encode
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import Place
from elor_dask.tables.parsing.text import label_of
from elor_dask.tables.target import Target
from elor_dask.tables.tokens import bag_of

_FILES_PER_TASK = 4
_TOKEN_BYTES, _MOST_ROWS_WITH_TOKENS = 8, 2**15  # the former for each byte of text
_NO_GROUP = "the group is missing. Fill it in; a row that stands alone needs a group of its own."
_ABSENT = {
    "group": _NO_GROUP,
    "group2": _NO_GROUP,
    "strata": "the stratum is missing. Fill it in, or give the row weight 0.",
    "fpc": "the fpc is missing. Give the row that of its stratum.",
}


@dataclass(frozen=True)
class Written:
    """What was counted while the rows were written."""

    gaps: Gaps = field(default_factory=Gaps)
    ranks: Counter[int] = field(default_factory=Counter)
    unused: Counter[str] = field(default_factory=Counter)  # rows that a fit leaves out, by reason
    ungrouped: int = 0  # rows in use whose group is missing

    def __add__(self, other: "Written") -> "Written":
        return Written(
            self.gaps + other.gaps,
            self.ranks + other.ranks,
            self.unused + other.unused,
            self.ungrouped + other.ungrouped,
        )


def scratch_folder(draft: Draft) -> str:
    """It is inside the draft, so that it goes with the draft if the run fails."""
    return f"{draft.url}/spool"


@dataclass(frozen=True)
class DatasetWriter:
    """`learned_here` says that the encoding comes from this table, not from a model.

    `codes` are the columns to hold beside X, and `order` is the table's order of all columns.
    """

    encoding: Encoding
    formats: Mapping[str, ColumnFormat]
    learned_here: bool
    holdout: float = 0.0
    seed: int = 0
    codes: tuple[Column, ...] = ()
    order: tuple[str, ...] = ()
    pooled_on_request: bool = False
    training: Split | None = None  # the rows that are not held out, where not all

    def write(self, draft: Draft, parsed: ParsedTable, dtype: Any) -> Written:
        """Fill the draft, and then remove the scratch files."""
        encoding, target = self.encoding, self.encoding.target
        codes = {
            "columns": [column.to_json() for column in self.codes],
            "order": list(self.order),
            "pooled_on_request": self.pooled_on_request,
        }
        arrays = create_dataset(
            draft,
            n_rows=parsed.n_rows,
            feature_names=encoding.feature_names,
            levels=target.levels if target else None,
            dtype=dtype,
            weight_type=target.weight_type if target else None,
            grouped=bool(target and target.group),
            survey_vectors=[key for key in target.design if key != "group"] if target else (),
            encoding=encoding.to_json(),
            nullable=encoding.nullable,
            drop_missing=encoding.missing == "drop",
            holdout=self.holdout,
            seed=self.seed,
            codes=codes if self.codes else None,
            chunk_rows=self._chunk_rows(parsed, dtype),
            token_columns=[column.name for column in self._bags],
        )
        # A scratch file at a task's edge is read twice, so give each task several.
        height = arrays["X"].chunks[0]
        step = height * max(1, _FILES_PER_TASK * max(p.n_rows for p in parsed.files) // height)
        spans = [
            (start, min(start + step, parsed.n_rows)) for start in range(0, parsed.n_rows, step)
        ]
        calls = [partial(self._fill, arrays, parsed.between(*span), *span) for span in spans]
        written = parsed.job.reduce_tasks("write dataset", calls, operator.add)
        remove(scratch_folder(draft))
        return written

    @property
    def _bags(self) -> list[Column]:
        return [column for column in (*self.encoding.inputs, *self.codes) if column.is_bag]

    def _chunk_rows(self, parsed: ParsedTable, dtype: Any) -> int | None:
        """Tokens take a few times the bytes of their text, whose size the first rows show."""
        if not self._bags:
            return None
        first = parsed.files[0].read([column.name for column in self._bags]).values()
        texts = [labels_and_codes(cells)[0] for cells in first]
        size = sum(_TOKEN_BYTES * own.nbytes // max(1, len(own)) for own in texts)
        size += self.encoding.n_features * np.dtype(dtype).itemsize
        return min(block_rows(size, 1), _MOST_ROWS_WITH_TOKENS)

    def _fill(
        self, arrays: Mapping[str, zarr.Array], files: list[ScratchFile], start: int, stop: int
    ) -> Written:
        """Write the chunks from row `start` up to `stop`."""
        read = lru_cache(1)(lambda file: file.read(self.formats))  # A file may span several chunks.
        height, written = arrays["X"].chunks[0], Written()
        for first in range(start, stop, height):
            last = min(first + height, stop)
            chunk = {n: np.zeros((last - first, *a.shape[1:]), a.dtype) for n, a in arrays.items()}
            for file in files:
                low, high = max(first, file.start), min(last, file.start + file.n_rows)
                if low < high:
                    cells = {
                        n: c.slice(low - file.start, high - low) for n, c in read(file).items()
                    }
                    out = {n: values[low - first : high - first] for n, values in chunk.items()}
                    written += self._encode(cells, out, file, low)
            for name, values in chunk.items():
                write_rows(arrays[name], first, values)
        return written

    def _encode(
        self,
        cells: Mapping[str, pa.Array],
        out: Mapping[str, np.ndarray],
        file: ScratchFile,
        start: int,
    ) -> Written:
        def place(row: int) -> str:
            return file.place(start - file.start + row)

        target, X = self.encoding.target, out["X"]
        for place_of_bag, column in enumerate(self._bags):
            out["token"][:, place_of_bag] = as_cells(bag_of(cells[column.name], column.separator))
        if target is None:
            return Written(encode(cells, self.formats, self.encoding, X, place))
        out["y"][:] = target.ranks(cells[target.column], self.formats[target.column], place)
        labelled = out["y"] != UNLABELLED
        if (weights := target.weights(cells, self.formats, labelled, place)) is not None:
            out["weight"][:] = weights
        used, _ = rows_that_count(~labelled, weights)
        rows = np.arange(start, start + len(X))
        ungrouped = self._encode_design(target, cells, out, rows, used, place)
        held_out = used & (~self.training.mask(rows) if self.training else False)
        own = held_out if self.learned_here else None
        gaps = encode(cells, self.formats, self.encoding, X, place, used, own)
        if self.codes:
            beside = Encoding(self.codes, self.encoding.missing)
            found = encode(cells, self.formats, beside, out["code"], place, used, own)
            gaps = replace(gaps, missing=gaps.missing | found.missing)
        incomplete = np.isnan(X).any(axis=1) if self.encoding.missing == "drop" else None
        _, left_out = rows_that_count(~labelled, weights, held_out, incomplete)
        ranks = Counter(dict(enumerate(np.bincount(out["y"][labelled]).tolist())))
        return Written(gaps, ranks, left_out, ungrouped)

    def _encode_design(
        self,
        target: Target,
        cells: Mapping[str, pa.Array],
        out: Mapping[str, np.ndarray],
        rows: np.ndarray,
        used: np.ndarray,
        place: Place,
    ) -> int:
        """Returns how many of the `used` rows have no group."""
        ungrouped = np.zeros(len(rows), bool)
        for option, name in target.design.items():
            if option == "fpc":
                out[option][:] = self.formats[name].values(cells[name])
                absent = np.isnan(out[option])
            else:
                ids = _group_ids(cells[name], rows)
                absent = ids < 0
                # A float64 holds 53 bits exactly.
                out[option][:] = np.where(absent, np.nan, ids >> 10) if option == "strata" else ids
            if self.learned_here and (bad := absent & used).any():
                raise ElorError(f"{place(int(bad.argmax()))}, column {name!r}: {_ABSENT[option]}")
            ungrouped |= absent & (option == "group")
        for option in {"strata", "fpc"} & out.keys():
            out[option][ungrouped & ~used] = np.nan  # or it would count as a sampled cluster
        return int((ungrouped & used).sum())


def _group_ids(cells: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Hashes of the labels, so that tasks agree without a shared list of millions of groups.

    A row with no label gets a negative id of its own.
    """
    labels, codes = labels_and_codes(cells)
    absent = codes == len(labels)
    used, codes = np.unique(codes, return_inverse=True)
    texts = [label_of(text) for text in labels.take(used[used < len(labels)]).to_pylist()]
    return np.where(absent, -1 - rows, np.append(group_hashes(texts), 0)[codes])
