"""The report against the fit of the same store: time, passes and peak memory, on 2 workers.

python -m benchmarks.report_memory --rows 40000000
"""

from collections import Counter
from functools import partial

import click

import elor_dask
from benchmarks.harness import PeakMemory, cluster, scratch, timed
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener


class Stages(Listener):
    def __init__(self):
        self.counts = Counter()

    def started(self, stage, n_tasks, n_rows):
        self.counts["labels" if stage == "labels" else "X"] += 1


@click.command(help=__doc__)
@click.option("--rows", default=4_000_000, show_default=True)
@click.option("--features", default=50, show_default=True)
@click.option("--levels", default=5, show_default=True)
@click.option("--memory-limit", default="1GB", show_default=True)
def main(rows, features, levels, memory_limit):
    print(f"{rows:,} x {features} float32, {levels} levels, 2 workers of {memory_limit}")
    with scratch() as folder:
        data, model = folder / "data.zarr", folder / "model.zarr"
        with cluster(memory_limit):
            elor_dask.synth(data, rows=rows, features=features, levels=levels)
        jobs = {
            "fit": partial(elor_dask.fit, data, model),
            "report": partial(elor_dask.write_report, model, folder / "report.html", data),
        }
        for name, job in jobs.items():
            stages = Stages()
            # New workers for each job, so that neither inherits the other's memory.
            with cluster(memory_limit) as client, PeakMemory(client) as memory:
                seconds = timed(partial(job, _job=Job(stages)))[0]
            print(f"{name:7} {seconds:7.1f} s, {stages.counts['X']} passes over X, {memory}")


if __name__ == "__main__":
    main()
