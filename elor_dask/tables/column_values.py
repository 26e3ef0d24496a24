"""The values of one column, be it a feature or not, for holding rows out or grouping them.

They are a NumPy vector of numbers with NaN, of times in UTC with NaT, or of texts with None.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.core.sides import ReadRows
from elor_dask.tables.parsing.cells import MICROSECONDS_PER_DAY, as_strings
from elor_dask.tables.parsing.text import label_of

TIME = np.dtype("datetime64[us]")


@dataclass(frozen=True)
class ColumnValues:
    """A column that tasks can read, best `step` rows at a time.

    If it `is_hashed`, it has the ids that a store holds for its clusters, in place of their labels.
    """

    name: str
    read: ReadRows
    n_rows: int
    step: int
    is_hashed: bool = False

    @property
    def spans(self) -> list[tuple[int, int]]:
        starts = range(0, self.n_rows, self.step)
        return [(start, min(start + self.step, self.n_rows)) for start in starts]


def not_of_kind(name: str, example: object, kind: str, option: str) -> ElorError:
    return ElorError(
        f"{option} needs a {kind} in column {name!r}, but it holds values such as "
        f"{str(example)[:60]!r}. Compare numbers with a number, and dates with a date such as "
        "2024-06-30. For labels, use --holdout-groups."
    )


def times_of(days: np.ndarray) -> np.ndarray:
    """From days since 1970, as a feature has them."""
    absent = np.isnan(days)
    counts = np.round(np.where(absent, 0, days).astype(float) * MICROSECONDS_PER_DAY)
    return np.where(absent, np.datetime64("NaT", "us"), counts.astype(np.int64).view(TIME))


def as_labels(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct values as labels, and each row's index among them, or -1 if it has none."""
    codes, distinct = pd.factorize(values)
    texts = [label_of(text) or None for text in as_strings(name, pa.array(distinct)).to_pylist()]
    merged, labels = pd.factorize(np.array(texts, object))  # 7 and 7.0 are one label
    return labels.tolist(), np.append(merged, -1)[codes]


def group_hashes(labels: list[str]) -> np.ndarray:
    """An id of 63 bits for each label."""
    hashes = pd.util.hash_array(np.array(labels, object), categorize=False)
    return (hashes >> np.uint64(1)).astype(np.int64)
