"""A block of rows in memory, and the checks on one. Nothing here needs Dask."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.sides import ReadRows, Split
from elor_dask.core.sparse_rows import SparseRows, bags_of, dense_part, is_sparse
from elor_dask.core.variables import Variable

BLOCK_BYTES = 32 * 2**20
MAX_BLOCK_ROWS = 2**18  # keeps the per-row vectors of narrow data small


@dataclass(frozen=True)
class Block:
    """Consecutive rows, as they are stored. `start` is the first one's number in the data set."""

    start: int
    X: np.ndarray
    y: np.ndarray | None = None
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    group2: np.ndarray | None = None  # clusters that cross the first
    strata: np.ndarray | None = None
    fpc: np.ndarray | None = None

    def __sizeof__(self) -> int:
        """By this, Dask moves a task to its block and not the block to the task."""
        return sum(getattr(array, "nbytes", 0) for array in vars(self).values())


@dataclass(frozen=True)
class Layout:
    """What a task needs to know about the rows, beside their values."""

    feature_names: tuple[str, ...]
    nullable: np.ndarray | None = None  # the features in which NaN means "missing"
    drop_missing: bool = False  # train without the rows that have such a NaN
    coded_levels: np.ndarray | None = None  # where given, y indexes these, and -1 is no label
    split: Split | None = None  # the rows to use, where not all
    convert: Callable[[np.ndarray], np.ndarray] | None = None  # applied to X as it is read
    variables: tuple[Variable, ...] | None = None  # for a formula: what each feature stands for
    has_bags: bool = False  # whether X comes as `SparseRows`
    sides: ReadRows | None = None  # of the rows, if a model held some out by a column

    @property
    def variables_or_numbers(self) -> tuple[Variable, ...]:
        return self.variables or tuple(map(Variable, self.feature_names))


def block_rows(n_features: int, itemsize: int) -> int:
    """The number of rows that makes a block of a good size."""
    return int(np.clip(BLOCK_BYTES // max(1, n_features * itemsize), 1, MAX_BLOCK_ROWS))


def unmasked(values: Any) -> Any:
    """A plain dense array, with NaN or None for masked values. `SparseRows` stay as they are."""
    if isinstance(values, SparseRows):
        return values
    if np.ma.is_masked(values):
        missing: Any = np.nan if values.dtype.kind in "biuf" else None
        return np.where(values.mask, missing, values.data)
    return np.asarray(values.todense() if hasattr(values, "todense") else values)


def is_in_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray | SparseRows) or is_sparse(array)


def has_sparse_blocks(array: Any) -> bool:
    """Whether it is a Dask array of sparse blocks."""
    return hasattr(getattr(array, "_meta", None), "todense")


def check_matrix(X: Any) -> None:
    if X.ndim != 2 or X.shape[1] == 0:
        raise ElorError(
            f"X must have rows and at least one column, but its shape is {X.shape}. "
            "Reshape your data: a single feature is X.reshape(-1, 1)."
        )
    if X.dtype.kind not in "biuf":
        raise ElorError(
            f"X must hold real numbers, not {X.dtype}. Pass a DataFrame or a table file to have "
            "other columns encoded."
        )


def check_survey_parts(parts: Collection[str]) -> None:
    if "group2" in parts and "group" not in parts:
        raise ElorError("--group2 names clusters that cross those of --group. Give that too.")
    if "group2" in parts and ("strata" in parts or "fpc" in parts):
        raise ElorError(
            "Two-way clusters cannot have strata or an fpc. For a sample drawn in stages, give "
            "only the first stage's clusters as the groups."
        )


def default_feature_names(n_features: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(n_features))


def check_finite(X: np.ndarray, row_numbers: Any, layout: Layout) -> None:
    """Refuse infinity, and NaN outside the nullable features, naming the first such cell."""
    for bag in bags_of(X).values():
        if not np.isfinite([bag.data.min(initial=0), bag.data.max(initial=0)]).all():
            entry = np.isfinite(bag.data).argmin()
            row = row_numbers[np.searchsorted(bag.indptr, entry, "right") - 1]
            raise ElorError(
                f"X contains {'NaN' if np.isnan(bag.data[entry]) else 'infinity'} in column "
                f"'x{bag.indices[entry]}' at row {row:,} (counting from 0). Correct or remove that "
                "row: a sparse matrix can have no missing values."
            )
    X = dense_part(X)
    if np.isfinite([X.min(initial=0), X.max(initial=0)]).all():
        return
    bad = ~np.isfinite(X)
    if layout.nullable is not None:
        bad &= ~(np.isnan(X) & layout.nullable)
    if bad.any():
        row, column = np.unravel_index(bad.argmax(), bad.shape)
        raise ElorError(
            f"X contains {'NaN' if np.isnan(X[row, column]) else 'infinity'} in column "
            f"{layout.feature_names[column]!r} at row {row_numbers[row]:,} (counting from 0). "
            "Correct or remove that row. Missing values are imputed in tables, DataFrames and "
            "xarray's data, and in a plain zarr group if it is fitted with --missing impute."
        )
