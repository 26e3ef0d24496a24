"""The array of a dataset that says which rows a column holds out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import zarr

from elor_dask.core.sides import ReadRows
from elor_dask.execution.decoding import read_rows
from elor_dask.execution.jobs import Job
from elor_dask.store.reading import Location, open_array, open_group
from elor_dask.store.writing import Draft, write_rows

SIDES = "held_out"


@dataclass(frozen=True)
class StoredSides:
    array: zarr.Array

    @classmethod
    def at(cls, path: Location) -> "StoredSides":
        return cls(open_array(path, open_group(path), SIDES))

    def __dask_tokenize__(self) -> Any:
        """For the journal. A run checks the data and the rule itself, so the path is left out."""
        return SIDES, self.array.shape

    def __call__(self, start: int, stop: int) -> np.ndarray:
        return read_rows(self.array, start, stop)


def write_sides(job: Job, draft: Draft, sides: ReadRows, n_rows: int, step: int) -> StoredSides:
    """Work out the sides once, `step` rows to a task, so that each pass reads only a byte a row."""
    array = draft.create(SIDES, (n_rows,), np.int8, min(step, n_rows))
    calls = [partial(_fill, array, sides, start) for start in range(0, n_rows, step)]
    job.writing_to(draft.folder).run_tasks("mark held-out rows", calls)
    return StoredSides(array)


def _fill(array: zarr.Array, sides: ReadRows, start: int) -> None:
    write_rows(array, start, sides(start, min(start + array.chunks[0], array.shape[0])))
