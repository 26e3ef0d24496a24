"""From stored columns to the columns that members are linear in."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from elor_dask.core.kernel import Kernel

_PIECE_CELLS = 2**17


def pieces(n_rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that stay in the processor's cache, and short enough for float32 sums."""
    step = min(4096, max(2048, _PIECE_CELLS // max(1, width)))
    return (slice(start, start + step) for start in range(0, n_rows, step))


@dataclass(frozen=True, eq=False)
class Features:
    """Columns centred on their training means, which also stand in for missing values.

    Centring comes before any product, or a column such as a timestamp would lose its digits.
    """

    center: np.ndarray
    scale: np.ndarray
    kernel: Kernel | None = None  # where given, members are linear in its columns instead

    @property
    def origin(self) -> np.ndarray:
        """What `expand` has taken off each of its columns."""
        return self.center if self.kernel is None else self.kernel.offset

    @property
    def width(self) -> int:
        return len(self.origin)

    def expand(self, X: np.ndarray, dtype: np.dtype, impute: bool) -> np.ndarray:
        exact = np.result_type(dtype, X.dtype)
        Z = np.subtract(X, self.center.astype(exact), dtype=exact).astype(dtype, copy=False)
        if impute:
            Z[np.isnan(Z)] = 0
        return Z if self.kernel is None else self.kernel.columns(Z)
