"""A user's own table, read as `elor ingest` reads it, in stratified 75/25 splits."""

import tempfile
from typing import Any

import numpy as np
from dask.utils import format_bytes

from elor_dask.core.errors import ElorError
from elor_dask.execution.jobs import Job
from elor_dask.experiments.paper.splits import Split, checked_split, stratified_folds
from elor_dask.store.dataset import open_dataset
from elor_dask.tables.readers.files import table_bytes
from elor_dask.workflows.ingest import ingest

_PAPER_SPLITS = 30
_MOST_CELLS = 2_000_000  # every split is held in memory
_MOST_BYTES = 200 * 2**20  # a larger file is refused before it is read
_TOO_LARGE = (
    f"the paper's protocol is for small data, of up to {_MOST_CELLS:,} cells. Take a sample of "
    "the rows, or use `elor tune`."
)


def read_table(
    job: Job, path: str, options: dict[str, Any], seed: int, most: int | None
) -> list[Split]:
    if unusable := {"weight", "weight_type", "group", "group2", "strata", "fpc"} & options.keys():
        raise ElorError(
            f"The paper's protocol has no use for --{min(unusable).replace('_', '-')}: it counts "
            "every row once, on its own. Leave the column out with --drop, or use `elor tune`."
        )
    if (size := table_bytes(path)) > _MOST_BYTES:
        raise ElorError(f"{path} has {format_bytes(size)}, and {_TOO_LARGE}")
    with tempfile.TemporaryDirectory(prefix="elor-") as scratch:
        job.listener.ingested(ingest(path, f"{scratch}/data", _job=job, **options))
        dataset = open_dataset(f"{scratch}/data")
        if dataset.shape[0] * dataset.shape[1] > _MOST_CELLS:
            raise ElorError(
                f"{path} has {dataset.shape[0]:,} rows and {dataset.shape[1]:,} features, and "
                + _TOO_LARGE
            )
        X, ranks = np.asarray(dataset.arrays["X"], float), np.asarray(dataset.arrays["y"], int)
    assert dataset.layout.coded_levels is not None
    kept = (ranks >= 0) & ~(dataset.layout.drop_missing & np.isnan(X).any(axis=1))
    X, ranks, n_levels = X[kept], ranks[kept], len(dataset.layout.coded_levels)
    return [
        checked_split(path, number, X, ranks, _test_rows(ranks, seed, number), n_levels)
        for number in range(most or _PAPER_SPLITS)
    ]


def _test_rows(ranks: np.ndarray, seed: int, number: int) -> np.ndarray:
    """Mark a quarter of each level, but never a level's only row."""
    return (stratified_folds(ranks, 4, seed, number, 1) == number % 4) & (
        np.bincount(ranks)[ranks] > 1
    )
