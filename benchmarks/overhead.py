"""The scheduler's and the client's share of a pass, and a prediction for up to 1,000 workers.

A real default fit gives the passes, the time of each on one block, and the time between them. Those
passes then run, with their checkpoints, on clusters of light workers. Least squares splits the
processor time of a pass into that of its workers, its tasks, its blocks and itself.

python -m benchmarks.overhead
"""

import operator
import time
from dataclasses import dataclass, replace
from functools import partial
from heapq import heapreplace
from itertools import chain

import click
import dask
import numpy as np
import zarr
from distributed.scheduler import heartbeat_interval
from scipy.optimize import nnls

import elor_dask
from benchmarks.harness import scratch, timed
from benchmarks.light_workers import light_cluster
from elor_dask.estimators.training import fit_rows
from elor_dask.execution.batching import task_plan
from elor_dask.execution.blocks import block_rows
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.store.dataset import open_dataset
from elor_dask.store.journal import Journal
from elor_dask.store.model import Provenance

FEATURES, REAL_BLOCKS = 50, 12
FULL_BLOCK = block_rows(FEATURES, 4)
CELLS = {16: [16, 128, 512], 64: [64, 448, 2048], 256: [256, 2048]}  # workers, and blocks
PREDICTED_ROWS, PREDICTED_WORKERS = (10**8, 10**9, 10**10), (10, 30, 100, 300, 1000)
PARTS = "pass", "worker", "task", "block"


@dataclass(frozen=True)
class Pass:
    summarise: partial
    few_tasks: bool
    seconds: float  # on one block

    def counts(self, workers, blocks):
        """Of each of the `PARTS`."""
        return np.array([1, workers, len(self._sizes(workers, blocks)), blocks])

    def working(self, workers, blocks, each_task=0, each_block=0):
        """The seconds of the busiest worker, if each task goes to the first that is free."""
        loads = [0] * workers
        for size in self._sizes(workers, blocks):
            heapreplace(loads, loads[0] + each_task + size * (self.seconds + each_block))
        return max(loads)

    def _sizes(self, workers, blocks):
        return list(chain(*task_plan(blocks, workers, self.few_tasks).values()))


def real_fit(rows):
    """The passes of a default fit on one core, and the seconds between them."""
    model, passes = elor_dask.ELOR(), []

    class Timed(Rows):
        def reduce(self, name, summarise, merge, few_tasks=False):
            seconds, result = timed(lambda: Rows.reduce(self, name, summarise, merge, few_tasks))
            passes.append(Pass(summarise, few_tasks, seconds / len(self.blocks)))
            return result

    with dask.config.set(scheduler="synchronous"):
        arguments = Timed(**vars(rows)), model._settings(), None, Provenance()
        total = timed(lambda: fit_rows(model, *arguments))[0]
    return passes, total - sum(each.seconds for each in passes) * len(rows.blocks)


def metered(client, call):
    """The processor seconds of the scheduler, the client and the workers, and the clock's."""
    one = [min(client.nthreads())]  # they share a process

    def now():
        scheduler = client.run_on_scheduler(time.process_time)
        (workers,) = client.run(time.process_time, workers=one).values()
        return np.array([scheduler, time.process_time(), workers, time.perf_counter()])

    before = now()
    call()
    return now() - before


def unwritten_rows(dataset, path, blocks):
    """Like the dataset, but longer. Light workers never read it, so it needs no chunks."""
    group, n_rows = zarr.create_group(path, overwrite=True), blocks * FULL_BLOCK
    X, y = (
        group.create_array(name, shape=(n_rows, *own.shape[1:]), chunks=own.chunks, dtype=own.dtype)
        for name, own in dataset.arrays.items()
    )
    return rows_from_arrays(X, dataset.layout, y=y)


def light_fit(client, rows, passes, folder):
    """The cost of checking the cluster, which a fit does once, and then that of each pass."""

    def run(rows, index, each):
        summarise = partial(each.summarise)  # the real one travels, since its size counts
        summarise.seconds = each.seconds
        call = partial(rows.reduce, f"pass {index}", summarise, operator.add, each.few_tasks)
        return metered(client, call)

    with Job(journal=Journal(str(folder), Listener())).named("fit") as job:
        checking = run(rows.with_job(job).subset([0]), 0, replace(passes[0], seconds=0))
        return checking, [run(rows.with_job(job), *each) for each in enumerate(passes, 1)]


@dataclass(frozen=True)
class Model:
    passes: list[Pass]
    costs: np.ndarray  # seconds of the scheduler, the client and a worker, for each of the `PARTS`
    heartbeat: float  # seconds of the scheduler, for each

    def in_passes(self, workers, blocks):
        """At best the scheduler works while the workers do, and at worst they take turns.

        The client always goes first, since it makes the tasks.
        """
        free = 1 - self.heartbeat * workers / heartbeat_interval(workers)
        best = worst = 0
        for each in self.passes:
            scheduler, client, _ = each.counts(workers, blocks) @ self.costs / [free, 1, 1]
            working = each.working(workers, blocks, *self.costs[2:, 2])
            best += client + max(scheduler, working)
            worst += client + scheduler + working
        return best, worst


def measure(dataset, passes, folder):
    """Each cell's costs in each pass, without those of idling; a heartbeat's; and a check's."""
    cells = {}
    with light_cluster() as (client, grow_to):
        grow_to(1)
        light_fit(client, unwritten_rows(dataset, folder / "long", 1), passes, folder / "warm")
        for workers, lengths in CELLS.items():
            grow_to(workers)
            idle = metered(client, partial(time.sleep, 2 * heartbeat_interval(workers)))
            idle = idle / idle[3] * [1, 1, 1, 0]
            for blocks in lengths:
                rows = unwritten_rows(dataset, folder / "long", blocks)
                checking, costs = light_fit(client, rows, passes, folder / f"{workers}-{blocks}")
                cells[workers, blocks] = np.array([cost - idle * cost[3] for cost in costs])
    # From the largest cluster, where these stand out.
    return cells, idle[0] * heartbeat_interval(workers) / workers, checking[:2].sum() / workers


def fitted_costs(cells, passes):
    """Least squares on relative errors, so that small cells count as much as large ones."""
    counts = np.array([each.counts(*cell) for cell in cells for each in passes])
    measured = np.vstack(list(cells.values()))[:, :3]
    scale = np.repeat([costs[:, :3].mean(axis=0) for costs in cells.values()], len(passes), axis=0)
    return np.column_stack(
        [
            nnls(counts / by[:, None], own / by)[0]
            for own, by in zip(measured.T, scale.T, strict=True)
        ]
    )


@click.command(help=__doc__)
def main():
    with scratch() as folder:
        elor_dask.synth(folder / "data", rows=REAL_BLOCKS * FULL_BLOCK, features=FEATURES)
        dataset = open_dataset(folder / "data")
        real_fit(dataset.rows())  # which loads the compiled code
        passes, between = real_fit(dataset.rows())
        cells, heartbeat, check = measure(dataset, passes, folder)
    model = Model(passes, fitted_costs(cells, passes), heartbeat)

    each_block = ", ".join(f"{1e3 * each.seconds:.0f}" for each in passes)
    print(f"a real fit: {each_block} ms for a block in each pass, {between:.2f} s between passes")
    print(f"MEASURED on light workers, in {len(passes)} passes")
    for (workers, blocks), costs in cells.items():
        scheduler, client, light, seconds = costs.sum(axis=0)
        working = sum(each.working(workers, blocks) for each in passes)
        fitted = sum(each.counts(workers, blocks) for each in passes) @ model.costs
        print(
            f"{workers} workers, {blocks:,} blocks: {seconds:.1f} s, of which a worker sleeps "
            f"{working:.1f} s; scheduler {scheduler:.2f} s ({scheduler / seconds:.0%}), client "
            f"{client:.2f} s ({client / seconds:.0%}), the workers' process {light:.1f} s; the "
            f"fitted costs give {fitted[:2].sum() / (scheduler + client):.2f} of the first two"
        )
    for part, (scheduler, client, worker) in zip(PARTS, 1e3 * model.costs, strict=True):
        print(f"ms a {part}: scheduler {scheduler:.2f}, client {client:.2f}, worker {worker:.2f}")
    print(f"each heartbeat {1e3 * heartbeat:.2f} ms; checking a worker {1e3 * check:.2f} ms")

    print("PREDICTED seconds of a fit, with storage that keeps up")
    for rows in PREDICTED_ROWS:
        for workers in PREDICTED_WORKERS:
            seconds = np.array(model.in_passes(workers, -(-rows // FULL_BLOCK)))
            best, worst = seconds + between + check * workers
            print(f"{rows:,} rows, {workers:,} workers: {best:,.0f} to {worst:,.0f}")


if __name__ == "__main__":
    main()
