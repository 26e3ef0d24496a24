"""Reading a model, and checking an array for it, must not pay for the heavy libraries."""

import subprocess
import sys

from elor_dask import ELOR
from tests.helpers import ordinal_data

PROGRAM = """
import sys
import elor_dask.execution.blocks, elor_dask.execution.decoding
from elor_dask.store.model import read_model
print(read_model(sys.argv[1])[0].levels.size)
print(*{"dask", "distributed", "numba", "matplotlib"} & sys.modules.keys())
"""


def test_reading_a_model_imports_no_dask(tmp_path):
    ELOR().fit(*ordinal_data(200, levels=3)).save(tmp_path / "model.zarr")
    command = [sys.executable, "-c", PROGRAM, tmp_path / "model.zarr"]
    assert subprocess.check_output(command, text=True).split() == ["3"]
