"""A worker that joins a running job gets a share of it."""

import operator
from collections import Counter
from functools import partial
from threading import Event, Thread

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster, get_worker

from elor_dask import ElorError
from elor_dask.execution import keeping, requirements
from elor_dask.execution.blocks import Layout
from elor_dask.execution.cluster import threads_of
from elor_dask.execution.jobs import Job
from elor_dask.execution.sources import rows_from_arrays
from tests.cluster.support import PATIENCE, wait_until

BEGUN, HELPED = Event(), Event()


@pytest.fixture
def cluster():
    """One worker, named 0. Workers are threads of this process, so that they start at once."""
    BEGUN.clear(), HELPED.clear()
    place = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 1, "threads_per_worker": 1, "memory_limit": "100GB"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing-interval": "100ms"}),
        LocalCluster(
            processes=False, scheduler_kwargs={"dashboard": False}, **place, **size
        ) as own,
        Client(own, set_as_default=False) as client,
        dask.config.set(scheduler=client),
    ):
        own.client = client
        yield own
        HELPED.set()


def stored_rows(folder, n_blocks):
    X = zarr.create_array(folder / "X", data=np.ones((n_blocks, 1)))
    return rows_from_arrays(X, Layout(("x",)), step=1)


def who(block):
    return Counter([get_worker().name])


def stall_the_first_worker(block):
    """It is in the middle of its first block until another worker has done one."""
    if get_worker().name == 0:
        BEGUN.set()
        assert HELPED.wait(PATIENCE)
    HELPED.set()
    return who(block)


@pytest.mark.parametrize(
    ("n_blocks", "kind"), [(2, "stored"), (48, "stored"), (12, "lazy"), (12, "kept")]
)
def test_a_worker_that_joins_in_a_pass_gets_work_in_that_pass(cluster, tmp_path, n_blocks, kind):
    rows = stored_rows(tmp_path, n_blocks)
    if kind == "lazy":
        rows = rows_from_arrays(da.ones((n_blocks, 1), chunks=1), rows.layout)
    Thread(target=lambda: BEGUN.wait(PATIENCE) and cluster.scale(2), daemon=True).start()
    with keeping.kept_if_small(rows, 0 if kind == "kept" else np.inf) as rows:
        blocks = rows.reduce("pass", stall_the_first_worker, operator.add, few_tasks=True)
    assert blocks.keys() == {0, 1} and blocks.total() == n_blocks


def test_kept_rows_spread_to_a_new_worker_once_that_pays(cluster, tmp_path):
    def kept_keys():
        return {key for key in cluster.client.who_has() if "keep" in str(key)}

    with keeping.kept_if_small(stored_rows(tmp_path, 12), 0) as rows:
        one_pass = partial(rows.reduce, "pass", who, operator.add)
        assert one_pass() == {0: 12}
        first = kept_keys()
        cluster.scale(2)
        cluster.client.wait_for_workers(2)
        for _ in range(keeping._PASSES_A_READING - 1):
            one_pass()
        assert kept_keys() == first
        assert one_pass().keys() == {0, 1}
        wait_until(lambda: not kept_keys() & first)


def test_rows_are_kept_only_while_the_workers_have_room(cluster, tmp_path):
    room = keeping._SHARE * cluster.workers[0].memory_manager.memory_limit
    with keeping.kept_if_small(stored_rows(tmp_path, 4), 1.5 * room) as rows:
        for n_workers in (1, 2, 1):
            cluster.scale(n_workers)
            wait_until(lambda n=n_workers: threads_of(cluster.client) == n)
            assert rows.reduce("pass", who, operator.add).total() == 4
            is_kept = n_workers == 2
            wait_until(lambda kept=is_kept: ("keep" in str(cluster.client.who_has())) == kept)


def test_a_worker_checks_the_store_before_it_reads_rows_to_keep(cluster, tmp_path):
    rows = stored_rows(tmp_path, 4)
    with Job().named("fit") as job, keeping.kept_if_small(rows.with_job(job), 0) as rows:
        rows.reduce("pass", who, operator.add)
        # A worker that lacks the mount takes the place of the first. zarr would give it zeros.
        cluster.scale(0)
        wait_until(lambda: not cluster.scheduler.workers)
        (tmp_path / "X").rename(tmp_path / "hidden")
        requirements._met.clear()
        cluster.scale(1)
        with pytest.raises(ElorError, match=r"Worker .* cannot read .* finds nothing there"):
            rows.reduce("pass", who, operator.add)
