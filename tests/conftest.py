import dask
import pytest
from distributed import Client, LocalCluster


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
def compiled(monkeypatch):
    """Use the compiled kernels on data of any size."""
    monkeypatch.setattr("elor_dask.execution.compiling._LEAST_WORK", 0)


@pytest.fixture
def small_sample(monkeypatch):
    """Cap the sample at 2,000 rows, so that small data take the path of large data."""
    monkeypatch.setattr("elor_dask.core.sampling._MAX_ROWS", 2000)


@pytest.fixture(params=["in memory", "in passes"])
def either_path(request, monkeypatch):
    if request.param == "in passes":
        monkeypatch.setattr("elor_dask.core.sampling._MAX_ROWS", 200)
