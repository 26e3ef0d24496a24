"""Workers write a folder of Parquet files, and a lost worker or client costs no row."""

from functools import partial

import numpy as np
import pandas as pd
import zarr

from benchmarks.harness import cluster
from elor_dask import predict
from tests.cluster.support import Elor, contents, die_on_rename, kill_worker_in, names_in, slow


def assert_same_answers(found, store):
    found = found.sort_values("row")
    np.testing.assert_array_equal(found["row"], np.arange(len(found)))
    np.testing.assert_array_equal(found.filter(like="proba_"), zarr.open_array(store / "proba")[:])


@slow
def test_a_task_that_runs_twice_writes_its_rows_once(job, tmp_path):
    out = tmp_path / "out"
    with cluster("1GB") as client:
        doomed = min(client.nthreads())
        client.run(kill_worker_in, "predict", workers=[doomed])
        counts = predict(job.model, job.data, out, keep=["y"], partition_by=["predicted"])
        assert doomed not in client.nthreads()
    found = pd.read_parquet(out)
    assert_same_answers(found, job.predictions)
    np.testing.assert_array_equal(found.sort_values("row")["y"], zarr.open_array(job.data / "y")[:])
    assert counts == found["predicted"].value_counts().to_dict()


def test_a_run_killed_during_the_exchange_loses_neither_output(small_job, tmp_path):
    predict(small_job.model, small_job.data, out := tmp_path / "out", partition_by=["predicted"])
    before = contents(out)
    command = partial(Elor, "predict", small_job.model, small_job.data, out, "--folder")
    command("--overwrite", before=partial(die_on_rename, "/out", 1)).is_killed()
    assert not out.exists()
    assert "already exists" in command().refusal()
    assert contents(out) == before
    assert "1 of 1 chunks were finished" in command("--overwrite", "--resume").succeeds().stderr
    assert_same_answers(pd.read_parquet(out), small_job.predictions)
    assert names_in(tmp_path) == ["out"]
