"""How much faster two cores are than one at a fit's arithmetic, with no Dask and no reading.

With --rows, whole fits on one and on two workers take turns with it, so that both speed-ups come
from the same minutes.

python -m benchmarks.cores --rows 20000000
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np

import elor_dask
from benchmarks.harness import scratch, timed
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from elor_dask.core.synthetic import Generator
from elor_dask.design.compiled.logit import logit_sums
from elor_dask.execution.cluster import local_cluster
from elor_dask.execution.jobs import Job
from elor_dask.execution.progress import Listener
from elor_dask.experiments.scaling.workers import restricted

ROWS, BLOCKS, ROUNDS = 160_000, 8, 9
WARM_ROWS = 1_500_000


def arithmetic():
    """A function that measures the speed-up once."""
    X, ranks = Generator.of(50, 5, 0, nonlinear=False).block(0, ROWS)
    loss, weights = CumulativeLoss(Relabelling.ensemble(5), "logit"), np.ones(ROWS)
    params = np.hstack([np.full((5, 50), 0.01), loss.start(np.ones(5))])

    def block(_):  # the kernel holds no lock, so threads are as good as processes
        logit_sums(loss, X, np.zeros(50, X.dtype), ranks, weights, weights, params, Order.MEAT)

    def seconds(threads):
        with ThreadPoolExecutor(threads) as pool:
            return timed(lambda: list(pool.map(block, range(BLOCKS))))[0]

    block(0)
    return lambda: seconds(1) / seconds(2)


class Stages(Listener):
    def __init__(self):
        self.seconds = {}

    def started(self, stage, n_tasks, n_rows):
        self._stage, self._began = stage, time.perf_counter()

    def finished(self):
        self.seconds[self._stage] = time.perf_counter() - self._began


def fit_on(client, workers, folder):
    """The seconds of a default fit from store to store, and of its parts."""
    stages, paths = Stages(), (folder / "data", folder / "model")
    before = time.process_time(), sum(client.run(time.process_time).values())
    with restricted(client, workers):
        seconds = timed(lambda: elor_dask.fit(*paths, overwrite=True, _job=Job(stages)))[0]
    return {
        "fit": seconds,
        **stages.seconds,
        "between stages": seconds - sum(stages.seconds.values()),
        "processor time of the client and scheduler": time.process_time() - before[0],
        "processor time of the workers": sum(client.run(time.process_time).values()) - before[1],
    }


def spread(ratios):
    return f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"


@click.command(help=__doc__)
@click.option("--rows", type=click.IntRange(1), help="Of 50 features, for the fits.")
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
def main(rows, repeats):
    once = arithmetic()
    if not rows:
        print(spread([once() for _ in range(ROUNDS)]))
        return
    allowed, fits = [], {1: [], 2: []}
    with scratch() as folder, local_cluster(2, "1GB", "0") as client:
        elor_dask.synth(folder / "data", rows=rows, features=50)
        elor_dask.synth(folder / "warm" / "data", rows=WARM_ROWS, features=50)
        fit_on(client, 2, folder / "warm")  # every process loads the compiled code
        for _ in range(repeats):
            for workers, runs in fits.items():
                allowed += [once(), once()]
                runs.append(fit_on(client, workers, folder))
    for part in fits[1][0]:
        one, two = (statistics.median(run[part] for run in runs) for runs in fits.values())
        print(f"{part}: {one:.2f} s on one worker, {two:.2f} s on two, {one / two:.2f} times")
    found = [one["fit"] / two["fit"] for one, two in zip(*fits.values(), strict=True)]
    print(f"arithmetic: {spread(allowed)}\nfits: {spread(found)}")
    print(
        f"fits reach {statistics.median(found) / statistics.median(allowed):.0%} of that speed-up"
    )


if __name__ == "__main__":
    main()
