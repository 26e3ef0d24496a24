"""A Dask array as blocks of `SparseRows`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from elor_dask.core.sparse_rows import SparseRows, as_csr
from elor_dask.execution.decoding import Stored
from elor_dask.execution.on_demand import da
from elor_dask.execution.sources import as_dask, block_height, check_workers_see


def lazy_sparse_rows(X: Any) -> da.Array:
    """All columns as one bag. Dask sees only the feature that stands for it."""
    if isinstance(X, Stored):
        X = as_dask(X, block_height(X))
    check_workers_see(X)
    # Passes skip empty chunks by cutting the array anew, which such blocks would not survive.
    if 0 in X.chunks[0] and X.shape[0] != 0:
        X = X.blocks[[place for place, height in enumerate(X.chunks[0]) if height != 0]]
    meta = np.empty((0, 1))
    return da.blockwise(
        _side_by_side, "rf", X, "rc", new_axes={"f": 1}, meta=meta, align_arrays=False
    )


def _side_by_side(chunks: list[Any]) -> SparseRows:
    each = list(map(as_csr, chunks))
    return SparseRows.of_matrix(each[0] if len(each) == 1 else sparse.hstack(each, "csr"))
