"""A split of the rows that follows a column, where `hashing.Holdout` follows their numbers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elor_dask.core.hashing import Holdout

# A row with no value in the column could belong to either side, so it is on neither.
TRAINING_SIDE, HELD_OUT_SIDE, NEITHER_SIDE = 0, 1, -1
ReadRows = Callable[[int, int], np.ndarray]  # one value for each row from `start` up to `stop`


@dataclass(frozen=True)
class ColumnSplit:
    """The held-out rows, or with `outside`, the training rows. A task reads its own rows' sides."""

    sides: ReadRows
    outside: bool = False

    def mask(self, rows: np.ndarray) -> np.ndarray:
        """`rows` are consecutive numbers."""
        sides = self.sides(int(rows[0]), int(rows[-1]) + 1)
        return sides == (TRAINING_SIDE if self.outside else HELD_OUT_SIDE)


Split = Holdout | ColumnSplit
