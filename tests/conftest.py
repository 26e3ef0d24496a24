from contextlib import ExitStack

import dask
import pytest
from distributed import Client, LocalCluster

from elor_dask.execution.compiling import COMPILE_SETTING
from elor_dask.fitting.first_pass import SAMPLE_ROWS_SETTING


@pytest.fixture(scope="session")
def shared_client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    """Two worker processes of 1 GB, active for this test only."""
    with dask.config.set(scheduler=shared_client), shared_client.as_current():
        yield shared_client


@pytest.fixture
def compiled():
    """Use compiled code on data of any size."""
    with dask.config.set({COMPILE_SETTING: 0}):
        yield


@pytest.fixture
def sample_rows():
    """A function that caps the sample, so that small data take the path of large data."""
    with ExitStack() as stack:
        yield lambda n_rows: stack.enter_context(dask.config.set({SAMPLE_ROWS_SETTING: n_rows}))


@pytest.fixture
def small_sample(sample_rows):
    sample_rows(2000)


@pytest.fixture(params=["in memory", "in passes"])
def either_path(request, sample_rows):
    if request.param == "in passes":
        sample_rows(200)
