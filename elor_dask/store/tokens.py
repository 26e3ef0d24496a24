"""The hashed tokens that a dataset holds beside X.

A cell is a string with five hexadecimal digits for each of the row's sparse columns. So rows of any
length are chunked like X, and each task can write its own chunks.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import zarr
from scipy import sparse

from elor_dask.core.errors import ElorError
from elor_dask.core.sparse_rows import HASHED_COLUMNS, SparseRows
from elor_dask.execution.blocks import Block
from elor_dask.execution.decoding import dimensions_of, read_rows
from elor_dask.store.reading import Location, open_array, open_group

_SHIFTS = np.arange(16, -1, -4, dtype=np.int32)
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_VALUES = np.full(256, -1, np.int8)
_VALUES[_DIGITS] = range(16)


def as_cells(bag: sparse.csr_array) -> list[str]:
    digits = _DIGITS[(bag.indices[:, None] >> _SHIFTS) & 15].tobytes().decode()
    ends = (bag.indptr.astype(np.int64) * len(_SHIFTS)).tolist()
    return [digits[start:stop] for start, stop in pairwise(ends)]


def _as_bag(cells: Sequence[str]) -> sparse.csr_array:
    lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    values = _VALUES[np.frombuffer("".join(cells).encode(), np.uint8)]
    if (lengths % len(_SHIFTS)).any() or values.min(initial=0) < 0:
        raise _changed("The store")
    columns = values.reshape(-1, len(_SHIFTS)) @ (1 << _SHIFTS)
    starts = np.append(0, np.cumsum(lengths // len(_SHIFTS))).astype(np.int32)
    entries = np.ones(len(columns), np.float32), columns, starts
    return sparse.csr_array(entries, (len(cells), HASHED_COLUMNS))


def open_tokens(path: Location, n_rows: int, names: Sequence[str]) -> zarr.Array:
    group = open_group(path)
    tokens, coordinate = (open_array(path, group, name) for name in ("token", "token_column"))
    found = read_rows(coordinate, 0, coordinate.shape[0]).tolist() if coordinate.ndim else []
    is_same = tokens.shape == (n_rows, len(names)) and dimensions_of(tokens)[0] == "row"
    if not is_same or found != list(names):
        raise _changed(path)
    return tokens


def _changed(store: Location) -> ElorError:
    return ElorError(
        f"{store} has tokens that were changed after it was written. Use the original store, or "
        "ingest the table again."
    )


@dataclass(frozen=True)
class BlockWithTokens:
    """Reads a block with its bags. `places` gives the column of `tokens` for each such feature."""

    inner: Any  # reads the block's other arrays
    tokens: zarr.Array
    places: Mapping[int, int]

    @property
    def arrays(self) -> dict[str, Any]:
        """Those that a worker must be able to read."""
        return {**self.inner.arrays, "token": self.tokens}

    def __dask_tokenize__(self) -> Any:
        return self.inner.__dask_tokenize__(), sorted(self.places.items())

    def __call__(self) -> Block:
        block: Block = self.inner()
        cells = read_rows(self.tokens, block.start, block.start + len(block.X))
        bags = {at: _as_bag(cells[:, place].tolist()) for at, place in self.places.items()}
        X: Any = SparseRows(block.X, bags)
        return replace(block, X=X)
