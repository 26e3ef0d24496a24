"""The rows that a cell is fitted and tested on: the first so many of one store."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from uuid import uuid4

import dask.array as da
import numpy as np
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.core.hashing import Holdout
from elor_dask.core.synthetic import Generator
from elor_dask.execution.blocks import block_rows
from elor_dask.execution.cluster import watched
from elor_dask.execution.decoding import Decoded, Stored, undecoded
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.experiments.scaling.plan import Point
from elor_dask.fitting.selection import find_levels
from elor_dask.store.dataset import Dataset, open_dataset
from elor_dask.store.digests import files_digest
from elor_dask.store.reading import is_local, list_files
from elor_dask.workflows.datasets import is_table
from elor_dask.workflows.synth import synth

_SEED = 0
_HOLDOUT = 0.1
_TEST_ROWS = 100_000
_TEST_BLOCKS = 8  # of a user's store
_FRESH_BLOCK = 2**32 - 1  # no store is long enough to have it


class Shape(NamedTuple):
    """What the cells that share a synthetic store have in common."""

    features: int
    levels: int
    nonlinear: bool

    @classmethod
    def of(cls, point: Point) -> "Shape":
        return cls(point.features, point.levels, point.landmarks > 0)

    def store_bytes(self, n_rows: int) -> int:
        """At most: random numbers hardly compress."""
        return n_rows * (4 * self.features + 2)


@dataclass(frozen=True)
class Data:
    """`fresh` rows are from the same source. Without them, a tenth of the rows is held out."""

    dataset: Dataset
    levels: np.ndarray
    fresh: Rows | None = None

    @classmethod
    def synthetic(cls, path: str, shape: Shape, n_rows: int) -> "Data":
        synth(path, rows=n_rows, seed=_SEED, **shape._asdict())
        _flush(path)
        dataset = open_dataset(path)
        generator = Generator.of(shape.features, shape.levels, _SEED, shape.nonlinear)
        X, y = generator.block(_FRESH_BLOCK, min(_TEST_ROWS, block_rows(shape.features, 4)))
        fresh = rows_from_arrays(X, dataset.layout, y=y)
        return cls(dataset, find_levels(fresh, None), fresh)

    @classmethod
    def stored(cls, dataset: Dataset) -> "Data":
        return cls(dataset, find_levels(dataset.rows(), None))

    @property
    def sizes(self) -> dict[str, int]:
        n_rows, n_features = self.dataset.shape
        return {"rows": n_rows, "features": n_features, "levels": len(self.levels)}

    def identity(self) -> dict[str, Any]:
        places = {
            name: f"{self.dataset.path}/{undecoded(array).path}/"
            for name, array in self.dataset.arrays.items()
        }
        return {**self.sizes, "digest": files_digest(places)}

    def head(self, n_rows: int) -> "Data":
        arrays = {name: _head(array, n_rows) for name, array in self.dataset.arrays.items()}
        return replace(self, dataset=replace(self.dataset, arrays=arrays))

    def training(self, step: int | None = None) -> Rows:
        split = None if self.fresh else Holdout.training(_HOLDOUT, self._seed)
        return self.dataset.rows(step=step).with_layout(split=split)

    def test(self) -> Rows:
        """From all over the store. The hash keeps them out of a fit on any of its first rows."""
        if self.fresh:
            return self.fresh
        rows = self.dataset.rows().with_layout(split=Holdout.held_out(_HOLDOUT, self._seed))
        spread = np.linspace(0, len(rows.blocks) - 1, _TEST_BLOCKS).round().astype(int)
        return rows.subset(np.unique(spread).tolist())

    def read(self) -> None:
        """The yardstick for all times."""
        X = da.from_zarr(undecoded(self.dataset.arrays["X"]), name=f"read-{uuid4().hex}")
        watched(X.sum().compute)

    @property
    def _seed(self) -> int:
        return self.dataset.header.get("seed", _SEED)


def open_store(path: str, arrays: dict[str, str] | None = None) -> Dataset:
    if is_table(path):
        raise ElorError(f"--data takes a dataset store. Make one of {path} with `elor ingest`.")
    dataset = open_dataset(path, arrays)
    if "y" not in dataset.arrays:
        raise ElorError(f"{path} has no array 'y', and this command needs the labels.")
    for name, array in dataset.arrays.items():  # cut to one length, a mismatch would not show
        if array.shape[:1] != dataset.shape[:1]:
            raise ElorError(
                f"{name} in {path} must have one value for each of the {dataset.shape[0]:,} rows "
                f"of X, but its shape is {array.shape}."
            )
    return dataset


def _flush(path: str) -> None:
    """Or the system would still be writing the store while the first cells are timed."""
    for name in list_files(path) if is_local(path) else ():
        with suppress(OSError), open(f"{path}/{name}", "rb") as file:
            os.fsync(file.fileno())


def _head(array: Stored, n_rows: int, axis: int = 0) -> Any:
    """A shorter view of the same chunks. Nothing is written."""
    if isinstance(array, Decoded):
        return replace(array, stored=_head(array.stored, n_rows, int(array.transposed)))
    shape = tuple(min(n_rows, size) if i == axis else size for i, size in enumerate(array.shape))
    metadata: Any = array.metadata.update_shape(shape)
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))
