import json
from pathlib import Path

import pandas as pd
import pytest

from elor_dask.execution import blocks

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def from_r():
    """Written by reference.R."""
    return json.loads((HERE / "reference.json").read_text())


@pytest.fixture(scope="session")
def pupils():
    return pd.read_csv(HERE / "reference.csv")


@pytest.fixture
def treat_as_large(monkeypatch, sample_rows):
    """Call it to make small data take the path of large data: a sample, and passes over blocks."""

    def shrink(in_sample, block_rows):
        sample_rows(in_sample)
        monkeypatch.setattr(blocks, "MAX_BLOCK_ROWS", block_rows)

    return shrink
