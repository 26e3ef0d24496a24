"""A checkpoint gives back exactly what was put in, and only for the very same question."""

import io
import json
from collections import Counter
from functools import partial

import numpy as np
import pytest

from elor_dask import ElorWarning
from elor_dask.core.sums import Order
from elor_dask.execution.blocks import Layout
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.store.digests import digest
from elor_dask.store.journal import Journal
from elor_dask.store.records import from_bytes, to_bytes
from elor_dask.store.schema import Variable


def test_results_keep_their_types_and_bits():
    value = [
        Layout(("a", "b"), np.array([True, False]), coded_levels=np.array(["low", 2], object)),
        (
            Counter({"held out": 3}),
            {(1, 2): None},
            {0.1},
            Variable(("row",), "text"),
            Order.MEAT,
        ),
        [
            np.float32(0.1),
            np.uint64(2**64 - 1),
            2**80,
            float("nan"),
            -np.inf,
            np.empty((0, 3), "f4"),
        ],
    ]
    assert repr(from_bytes(to_bytes(value))) == repr(value)


@pytest.mark.parametrize("name", ["subprocess:Popen", "elor_dask.store.journal:Journal", "this:s"])
def test_a_checkpoint_can_name_only_our_records(name):
    outline = np.frombuffer(json.dumps(["record", name, []]).encode(), np.uint8)
    np.savez(file := io.BytesIO(), outline=outline)
    with pytest.raises(ValueError, match="is not part of a stage's result"):
        from_bytes(file.getvalue())


def test_a_digest_follows_values_and_not_their_layout_in_memory():
    x = np.arange(6.0).reshape(2, 3)
    assert digest([x, x]) == digest([x.copy(), np.asfortranarray(x)])
    others = [x, x.reshape(3, 2), x.view(np.int64), [x], lambda: x, lambda y=x + 1: y]
    assert len({digest(value) for value in others}) == len(others)


def test_a_pass_at_parameters_one_bit_away_is_not_replayed(tmp_path):
    def products(parameter):
        job = Job(journal=Journal(str(tmp_path), Listener()))
        return job.run_stage("pass 2", partial(np.multiply, np.array([parameter])), [1, 2], None)

    nearby = np.nextafter(1, 2)
    assert products(1.0) == [1, 2]
    assert products(nearby) == [nearby, 2 * nearby]
    assert products(1.0) == [1, 2]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_result_that_cannot_be_saved_is_still_returned(tmp_path):
    job = Job(journal=Journal(str(tmp_path), Listener()))
    with pytest.warns(ElorWarning, match="no checkpoint"):
        assert job.run_stage("ranges", range, [1, 2], None) == [range(1), range(2)]
