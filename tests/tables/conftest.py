import dask
import pytest

from elor_dask.execution import blocks
from elor_dask.tables.ingestion import scratch
from elor_dask.tables.readers import delimited


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def small_pieces(monkeypatch):
    """Sizes at which a small table has several pieces, batches and chunks, all out of step."""
    monkeypatch.setattr(delimited, "PIECE_BYTES", 1100)
    monkeypatch.setattr(scratch, "BATCH_CELLS", 130)
    monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", 23)
