"""Synthetic stores, with more rows from the same source to score on."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import zarr

import elor_dask
from elor_dask.core.synthetic import Generator
from elor_dask.execution.jobs import DEFAULT_JOB, Job

_HELD_OUT_ROWS = 50_000
_UNUSED_BLOCK = 2**40


@dataclass(frozen=True)
class Problem:
    store: Path
    rows: int
    features: int
    levels: int
    job: Job = DEFAULT_JOB  # hears the stages of a run from the store

    @classmethod
    def kept_in(cls, folder, rows, features, levels):
        store = folder / f"{rows}x{features}-{levels}.zarr"
        if not store.exists():
            elor_dask.synth(store, rows=rows, features=features, levels=levels)
        return cls(store, rows, features, levels)

    def __str__(self):
        return f"{self.rows:,} x {self.features:,} float32, {self.levels} levels"

    @contextmanager
    def renamed(self):
        """The same files under a path that no worker has seen, and so has nothing cached for."""
        with tempfile.TemporaryDirectory(dir=self.store.parent) as folder:
            store = Path(folder, "data.zarr")
            shutil.copytree(self.store, store, copy_function=os.link)
            yield replace(self, store=store)

    @cached_property
    def stored(self):
        return zarr.open_array(self.store / "X", mode="r")

    @cached_property
    def ranks(self):
        return zarr.open_array(self.store / "y", mode="r")[:]

    @cached_property
    def X(self):
        return self.stored[:]

    @cached_property
    def X64(self):
        return self.X.astype(np.float64)

    @cached_property
    def held_out(self):
        source = Generator.of(self.features, self.levels, seed=0, nonlinear=False)
        return source.block(_UNUSED_BLOCK, _HELD_OUT_ROWS)

    def rps(self, predict_proba):
        X, ranks = self.held_out
        below = np.cumsum(predict_proba(X), axis=1, dtype=float)
        return np.square(below - (ranks[:, None] <= np.arange(self.levels))).sum(axis=1).mean()
