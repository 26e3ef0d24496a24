"""The rows that a cell is fitted and tested on: the first rows of a store."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
import zarr

from elor_dask.core.errors import ElorError
from elor_dask.core.hashing import Holdout
from elor_dask.core.synthetic import Generator
from elor_dask.estimators.formulas import for_formula
from elor_dask.execution.blocks import block_rows
from elor_dask.execution.cluster import watched
from elor_dask.execution.decoding import Decoded, Stored, undecoded
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.experiments.scaling.plan import Point
from elor_dask.fitting.selection import find_levels
from elor_dask.formula.syntax import Formula
from elor_dask.store.dataset import Dataset, open_dataset
from elor_dask.store.digests import files_digest
from elor_dask.store.model import Provenance
from elor_dask.store.reading import is_local, list_files
from elor_dask.workflows.datasets import is_table
from elor_dask.workflows.fit import with_ids
from elor_dask.workflows.synth import synth

_SEED = 0
_HOLDOUT = 0.1
_TEST_ROWS = 100_000
_TEST_BLOCKS = 8  # of a user's store
_FRESH_BLOCK = 2**32 - 1  # test rows are generated as this block, which no store reaches


@dataclass(frozen=True)
class SweepData:
    """Synthetic data is tested on `fresh` rows, and a user's store on a held-out tenth.

    With a `formula`, all rows come with one feature for each variable, in place of its dummies.
    """

    dataset: Dataset
    levels: np.ndarray
    fresh: Rows | None = None
    formula: str | None = None

    @classmethod
    def synthetic(cls, path: str, point: Point) -> "SweepData":
        features, levels, nonlinear = point.features, point.levels, point.landmarks > 0
        synth(
            path, rows=point.rows, features=features, levels=levels, nonlinear=nonlinear, seed=_SEED
        )
        _flush(path)
        dataset = open_dataset(path)
        generator = Generator.of(features, levels, _SEED, nonlinear)
        X, y = generator.block(_FRESH_BLOCK, min(_TEST_ROWS, block_rows(features, 4)))
        fresh = rows_from_arrays(X, dataset.layout, y=y)
        return cls(dataset, find_levels(fresh, None), fresh)

    @classmethod
    def stored(cls, dataset: Dataset) -> "SweepData":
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
        if self.dataset.coded_columns:
            places["code"] = f"{self.dataset.path}/code/"
        return {**self.sizes, "digest": files_digest(places)}

    def with_formula(self, text: str) -> "SweepData":
        return replace(self, dataset=with_ids(self.dataset, Formula.parse(text)), formula=text)

    def head(self, n_rows: int) -> "SweepData":
        arrays = {name: _head(array, n_rows) for name, array in self.dataset.arrays.items()}
        if codes := self.dataset.codes:
            codes = _head(codes[0], n_rows), codes[1]
        return replace(self, dataset=replace(self.dataset, arrays=arrays, codes=codes))

    def training(self, step: int | None = None) -> tuple[Rows, Provenance]:
        split = None if self.fresh else Holdout.training(_HOLDOUT, self._seed)
        return self._for_formula(self.dataset.rows(step=step).with_layout(split=split))

    def unlabelled(self) -> Rows:
        return self._for_formula(self.dataset.rows(labelled=False))[0]

    def test(self) -> Rows:
        """Rows from all over the store. A row's number decides if it is held out, at any size."""
        if self.fresh:
            return self._for_formula(self.fresh)[0]
        rows = self.dataset.rows().with_layout(split=Holdout.held_out(_HOLDOUT, self._seed))
        spread = np.linspace(0, len(rows.blocks) - 1, _TEST_BLOCKS).round().astype(int)
        return self._for_formula(rows.subset(np.unique(spread).tolist()))[0]

    def _for_formula(self, rows: Rows) -> tuple[Rows, Provenance]:
        encoding = self.dataset.encoding if self.formula else None
        return for_formula(rows, Provenance(encoding=encoding), self.formula)

    def read(self) -> None:
        """Read X once. The other times are also given as multiples of this one's."""
        X = da.from_zarr(undecoded(self.dataset.arrays["X"]), name=f"read-{uuid4().hex}")
        watched(X.sum().compute)

    @property
    def _seed(self) -> int:
        return self.dataset.header.get("seed", _SEED)


def open_store(path: str, arrays: dict[str, str] | None = None) -> Dataset:
    if is_table(path):
        raise ElorError(f"--data takes a dataset store. Make one of {path} with `elor ingest`.")
    dataset = open_dataset(path, arrays)
    dataset.rows()  # refuses missing labels, and lengths that differ, before `head` hides that
    return dataset


def _flush(path: str) -> None:
    """Wait for the disk, which would otherwise still be writing while cells are timed."""
    for name in list_files(path) if is_local(path) else ():
        with suppress(OSError), open(f"{path}/{name}", "rb") as file:
            os.fsync(file.fileno())


def _head(array: Stored, n_rows: int, axis: int = 0) -> Any:
    """Return a view of the first rows, over the same chunks. Nothing is written."""
    if isinstance(array, Decoded):
        return replace(array, stored=_head(array.stored, n_rows, int(array.transposed)))
    shape = tuple(min(n_rows, size) if i == axis else size for i, size in enumerate(array.shape))
    metadata: Any = array.metadata.update_shape(shape)
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))
