"""A checkpoint gives back exactly what was put in, and only for the very same inputs."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import zarr

from elor_dask import ElorWarning
from elor_dask.execution.blocks import Layout
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.store.journal import Journal
from elor_dask.store.schema import SCHEMAS


def journal(folder):
    return Journal(str(folder), Listener())


def test_results_keep_their_types_and_bits(tmp_path):
    value = [
        Layout(("a", "b"), np.array([True, False]), coded_levels=np.array(["low", 2], object)),
        (Counter({"held out": 3}), {(1, 2): None}, {0.1}, SCHEMAS["dataset"]["X"]),
        [np.float32(0.1), np.uint64(2**64 - 1), 2**80, float("nan"), np.empty((0, 3), "f4")],
    ]
    journal(tmp_path).cached("stage", 0, lambda: value)
    assert repr(journal(tmp_path).cached("stage", 0, pytest.fail)) == repr(value)


@pytest.mark.parametrize("other", [print, np.load, Journal, journal])
def test_a_checkpoint_that_names_anything_but_our_records_is_not_used(tmp_path, other):
    journal(tmp_path).cached("stage", 0, lambda: other)
    with pytest.warns(ElorWarning, match="is damaged"):
        assert journal(tmp_path).cached("stage", 0, lambda: 2) == 2


def test_a_pass_at_parameters_one_bit_away_is_not_replayed(tmp_path):
    def products(parameter):
        job = Job(journal=journal(tmp_path))
        return job.run_stage("pass 2", partial(np.multiply, np.array([parameter])), [1, 2], None)

    nearby = np.nextafter(1, 2)
    assert products(1.0) == [1, 2]
    assert products(nearby) == [nearby, 2 * nearby]
    assert products(1.0) == [1, 2]
    assert len(list(tmp_path.iterdir())) == 2


def test_shared_inputs_are_known_by_their_content(tmp_path):
    rows = rows_from_arrays(zarr.ones((4, 1)), Layout(("a",)))
    for data, task in [(10, 1), (10, 1), (20, 1), (10, 2)]:
        inputs = rows.sharing(data, [(task,)])
        assert Job(journal=journal(tmp_path)).run_stage("sum", sum, inputs, None) == [data + task]
    assert len(list(tmp_path.iterdir())) == 3
