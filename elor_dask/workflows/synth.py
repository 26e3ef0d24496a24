"""Write a synthetic dataset."""

from functools import partial
from numbers import Integral

import numpy as np
import zarr

from elor_dask.core.errors import check_number
from elor_dask.core.levels import MAX_LEVELS
from elor_dask.core.synthetic import Generator
from elor_dask.execution.blocks import default_feature_names
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.store.dataset import create_dataset
from elor_dask.store.reading import Location
from elor_dask.store.writing import staged, write_rows


def synth(
    data: Location,
    *,
    rows: int = 100_000,
    features: int = 10,
    levels: int = 5,
    nonlinear: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    _job: Job = DEFAULT_JOB,
) -> None:
    """Write correlated float32 features and equally frequent levels, 1 to `levels`, to a store.

    With `nonlinear`, the levels depend on the features in a way that needs a kernel model.
    """
    check_number("rows", rows, "1 or more", lambda n: n >= 1, Integral)
    check_number("features", features, "1 or more", lambda n: n >= 1, Integral)
    check_number("levels", levels, f"2 to {MAX_LEVELS}", lambda n: 2 <= n <= MAX_LEVELS, Integral)
    check_number("seed", seed, "0 or more", lambda n: n >= 0, Integral)
    with staged(data, "dataset", overwrite, _job.listener) as draft:
        arrays = create_dataset(
            draft,
            n_rows=rows,
            feature_names=default_feature_names(features),
            levels=range(1, levels + 1),
            dtype=np.float32,
        )
        write = partial(_write_chunk, Generator.of(features, levels, seed, nonlinear), arrays)
        calls = [partial(write, index) for index in range(arrays["X"].nchunks)]
        _job.writing_to(draft.folder).run_tasks("synth", calls)


def _write_chunk(generator: Generator, arrays: dict[str, zarr.Array], index: int) -> None:
    n_rows, height = arrays["X"].shape[0], arrays["X"].chunks[0]
    start = index * height
    X, y = generator.block(index, min(height, n_rows - start))
    write_rows(arrays["X"], start, X)
    write_rows(arrays["y"], start, y)
