"""The memory that dense columns need: with square matrices, and without."""

from elor_dask.core.errors import ElorError
from elor_dask.core.sampling import LEAST_PER_LEVEL
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.execution.on_demand import format_bytes
from elor_dask.execution.rows import Rows
from elor_dask.execution.tasks import FAN_IN

WIDEST_CHECKED = 2000  # columns; beyond, only standard errors are worth a square matrix
_WIDEST = 100_000
_SAMPLES_HELD = 30  # by a worker at once, as it merges them; each may be a whole block


def square_bytes(n_matrices: int, size: int) -> int:
    """A worker holds the results that it merges, their sum, and those of its next block."""
    return (FAN_IN + 2) * n_matrices * 8 * size**2


def stratified_columns(n_columns: int, n_levels: int) -> int:
    """All or none. A sample with some rows for each column and level is a square too."""
    fits = n_columns <= WIDEST_CHECKED or square_bytes(n_levels, n_columns) <= memory_per_task()
    return n_columns * fits


def check_width(rows: Rows, n_columns: int, n_levels: int) -> None:
    """Refuse dense columns that are too many even for a fit without square matrices."""
    if n_columns > _WIDEST:
        raise ElorError(
            f"A linear model takes at most {_WIDEST:,} dense columns, and this one has "
            f"{n_columns:,}. Use fewer, or if they are mostly 0, pass a sparse matrix."
        )
    sample = min(rows.n_rows, LEAST_PER_LEVEL * n_levels) * n_columns * rows.dtype.itemsize
    if n_columns > WIDEST_CHECKED and (needed := _SAMPLES_HELD * sample) > memory_per_task():
        raise ElorError(
            f"{too_large(n_columns, n_levels, needed)} Use fewer, or give the workers more memory "
            "(--memory-limit)."
        )


def too_large(n_columns: int, n_levels: int, needed: int) -> str:
    return (
        f"{n_columns:,} columns and {n_levels} levels need about {format_bytes(needed)}, but "
        f"{describe_memory()}."
    )
