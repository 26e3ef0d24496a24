"""How much faster two cores are than one at a fit's arithmetic, with no Dask and no reading.

python -m benchmarks.cores
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sums import Order
from elor_dask.core.synthetic import Generator
from elor_dask.design.compiled.logit import logit_sums

ROWS, BLOCKS, ROUNDS = 160_000, 8, 9


def main():
    X, ranks = Generator.of(50, 5, 0, nonlinear=False).block(0, ROWS)
    loss, weights = CumulativeLoss(Relabelling.ensemble(5), "logit"), np.ones(ROWS)
    params = np.hstack([np.full((5, 50), 0.01), loss.start(np.ones(5))])

    def block(_):  # the kernel holds no lock, so threads are as good as processes
        logit_sums(loss, X, np.zeros(50, X.dtype), ranks, weights, weights, params, Order.MEAT)

    def seconds(threads):
        began = time.perf_counter()
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(block, range(BLOCKS)))
        return time.perf_counter() - began

    block(0)
    ratios = sorted(seconds(1) / seconds(2) for _ in range(ROUNDS))
    print(f"median {statistics.median(ratios):.2f}, from {ratios[0]:.2f} to {ratios[-1]:.2f}")


if __name__ == "__main__":
    main()
