"""The processor time of the scheduler and of the client, and what it implies for many workers.

The same rows are fitted in more and more blocks. Least squares splits the cost of each pass into
that of its blocks, of its tasks and of itself. What a process uses while idle is taken off.

python -m benchmarks.overhead
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import click
import numpy as np
import zarr
from distributed import Client
from scipy.optimize import nnls

import elor_dask
from benchmarks.harness import cluster, scratch
from elor_dask.estimators.training import fit_rows
from elor_dask.execution.blocks import block_rows
from elor_dask.execution.passes import blocks_a_task
from elor_dask.execution.rows import Rows
from elor_dask.store.dataset import open_dataset
from elor_dask.store.model import Provenance

FEATURES = 50
FULL_BLOCK = block_rows(FEATURES, 4)
SMALL_ROWS = 320_000  # more than the sample holds, so that there are Newton passes
PROJECTED_ROWS = 10**9, 10**10


class Meter:
    """Processor seconds of the scheduler, of the client, and of all workers together."""

    def __init__(self, client):
        self._client, self._idle = client, 0
        self._idle = self.of(lambda: time.sleep(3))[0] / 3

    def _now(self):
        workers = sum(self._client.run(time.process_time).values())
        scheduler = self._client.run_on_scheduler(time.process_time)
        return np.array([scheduler, time.process_time(), workers])

    def of(self, call):
        before, began = self._now(), time.perf_counter()
        result = call()
        return self._now() - before - self._idle * (time.perf_counter() - began), result


def metered_fit(meter, rows):
    """The cost of each pass of a default fit, whether it asked for few tasks, and all else."""
    model, passes, few = elor_dask.ELOR(), [], []

    class Metered(Rows):
        def reduce(self, name, summarise, merge, few_tasks=False):
            cost, result = meter.of(lambda: Rows.reduce(self, name, summarise, merge, few_tasks))
            passes.append(cost)
            few.append(few_tasks)
            return result

    arguments = Metered(**vars(rows)), model._settings(), None, Provenance()
    total = meter.of(lambda: fit_rows(model, *arguments))[0]
    assert len(passes) == model.n_passes_
    return np.array(passes), few, total - sum(passes)


def in_blocks(dataset, path, n_blocks):
    """Rows with a chunk for each block, so that a small block does not decode a large chunk."""
    height, group = SMALL_ROWS // n_blocks, zarr.create_group(path, overwrite=True)
    for name, array in dataset.arrays.items():
        group.create_array(name, data=array[: height * n_blocks], chunks=(height, *array.shape[1:]))
    group.create_array("level", data=dataset.layout.coded_levels)
    return open_dataset(path).rows(step=height)


def measure(address, folder, full_blocks, blocks):
    with Client(address) as client:
        elor_dask.synth(folder / "data", rows=full_blocks * FULL_BLOCK, features=FEATURES)
        data = open_dataset(folder / "data")
        elor_dask.fit(folder / "data", folder / "warm")  # every process imports the package
        meter = Meter(client)
        small = [metered_fit(meter, in_blocks(data, folder / "small", n))[:2] for n in blocks]
        return *metered_fit(meter, data.rows()), small


def line(what, cost):
    print(f"{what}: scheduler {1e3 * cost[0]:,.2f} ms, client {1e3 * cost[1]:,.2f} ms")


@click.command(help=__doc__)
@click.option("--full-blocks", type=click.IntRange(2), default=12, help="For the workers' cost.")
@click.option("--blocks", default=[4, 30, 120, 200, 400, 640], multiple=True, show_default=True)
def main(full_blocks, blocks):
    with (
        scratch() as folder,
        cluster("1GB") as client,
        ProcessPoolExecutor(1, get_context("spawn")) as apart,  # the client's own process
    ):
        task = apart.submit(measure, client.scheduler.address, folder, full_blocks, blocks)
        full, few, between, small = task.result()
    means, counts = [], []
    for n_blocks, (passes, asked) in zip(blocks, small, strict=True):
        means.append(passes.mean(axis=0))
        counts.append(counts_of(n_blocks, 2, asked) / len(passes))
        line(f"a pass over {n_blocks:,} blocks, mean of {len(passes)}", means[-1])
    means, counts = np.array(means), np.array(counts)
    tasks = counts[:, 1:2]  # errors grow with them
    costs = np.column_stack([nnls(counts / tasks, column)[0] for column in (means / tasks).T])
    for what, cost in zip(["pass", "task", "block"], costs, strict=True):
        line(f"each {what}", cost)
    misfit = (counts @ costs)[:, :2].sum(axis=1) / means[:, :2].sum(axis=1)
    print(f"those parts over what was measured: {', '.join(f'{ratio:.2f}' for ratio in misfit)}")
    line("each fit, between its passes", between)
    work = full[:, 2].mean() / full_blocks
    print(f"each 32 MB block in a pass: workers {1e3 * work:,.0f} ms, mean of {len(full)} passes")
    project(few, work, costs[:, :2].sum(axis=1), between[:2].sum())


def counts_of(n_blocks, workers, few):
    """The passes of a fit, its tasks and its visits to blocks. `few` has a flag for each pass."""
    tasks = sum(-(-n_blocks // blocks_a_task(n_blocks, workers, flag)) for flag in few)
    return np.array([len(few), tasks, len(few) * n_blocks])


def project(few, work, costs, per_fit):
    """At best the scheduler and the client work while the workers do, and at worst in turn."""
    passes = len(few)
    print(f"PROJECTION for {FEATURES} features and {passes} passes, with storage that keeps up")
    for rows in PROJECTED_ROWS:
        n_blocks = -(-rows // FULL_BLOCK)
        for workers in (2, 100, 1000):
            working = passes * work * -(-n_blocks // workers)
            counts = counts_of(n_blocks, workers, few)
            steering = counts @ costs
            print(
                f"{rows:,} rows, {workers:,} workers, {counts[1]:,} tasks: "
                f"workers {working:,.0f} s, scheduler and client {steering:,.0f} s, fit "
                f"{per_fit + max(working, steering):,.0f} to {per_fit + working + steering:,.0f} s"
            )


if __name__ == "__main__":
    main()
