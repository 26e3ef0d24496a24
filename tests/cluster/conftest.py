from pathlib import Path
from typing import NamedTuple

import pytest

from elor_dask import ELOR, fit, predict, synth
from tests.cluster.support import ROWS


class Job(NamedTuple):
    data: Path
    model: Path
    predictions: Path


def _undisturbed(folder, rows):
    job = Job(*(folder / f"{name}.zarr" for name in Job._fields))
    synth(job.data, rows=rows, features=2, levels=3)
    fit(job.data, job.model, ELOR(fusion="product"), holdout=0.2)
    predict(job.model, job.data, job.predictions)
    return job


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Four blocks, which take real passes, and the results of a run with no cluster or fault."""
    return _undisturbed(tmp_path_factory.mktemp("job"), ROWS)


@pytest.fixture(scope="session")
def small_job(tmp_path_factory):
    return _undisturbed(tmp_path_factory.mktemp("small_job"), 2000)
