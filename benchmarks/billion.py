"""The default ELOR on a billion rows that are never stored, on 2 workers of 1 GB.

Each pass generates its blocks again. The rows follow a known proportional-odds model, which every
member then fits exactly, so each estimate's error can be counted in its own standard errors.

python -m benchmarks.billion [--rows N]
"""

import click
import dask
import dask.array as da
import numpy as np
from scipy.special import expit

from benchmarks.harness import cluster, timed
from elor_dask import ELOR, metrics
from elor_dask.experiments.scaling.memory import PeakMemory

FEATURES = 10
PIECE_ROWS = 4096  # that stay in the cache while they are made
COEF = np.linspace(-0.75, 1.5, FEATURES, dtype=np.float32)
CUTS = np.array([-3, -1, 1, 3], np.float32)
LEVELS = list(range(len(CUTS) + 1))
_LAGS = np.abs(np.subtract.outer(range(FEATURES), range(FEATURES)))
# From uniform 16-bit integers to columns of variance 1, with a correlation of 0.6 to the next.
MIXING = (np.linalg.cholesky(0.6**_LAGS).T * 12**0.5 / 2**16).astype(np.float32)


def features(seed, n_rows, block_id):
    """Mixed uniform numbers, which cost a fraction of what normal ones do."""
    source, X = np.random.SFC64([seed, 0, block_id[0]]), np.empty((n_rows, FEATURES), np.float32)
    for piece in np.split(X, range(PIECE_ROWS, n_rows, PIECE_ROWS)):
        integers = source.random_raw(-(-piece.size // 4)).view(np.int16)[: piece.size]
        np.matmul(integers.astype(np.float32).reshape(piece.shape), MIXING, out=piece)
    return X


def labels(X, seed, block_id):
    """The number of cuts j at which a uniform draw exceeds P(y <= j | x)."""
    draw = np.random.default_rng([seed, 1, block_id[0]]).random(len(X), np.float32)
    draw_odds = np.exp(X @ COEF) * draw
    return sum((draw_odds > np.exp(cut) * (1 - draw)).view(np.int8) for cut in CUTS)


def generated(seed, n_blocks, block_rows):
    chunks = (block_rows,) * n_blocks, (FEATURES,)
    X = da.map_blocks(features, seed, block_rows, chunks=chunks, meta=np.empty((0, 0), np.float32))
    return X, X.map_blocks(labels, seed, drop_axis=1, meta=np.empty(0, np.int8))


def errors_in_standard_errors(model):
    true_thresholds = np.column_stack([[-np.inf, *CUTS], [*CUTS, np.inf]])
    closed = np.isfinite(true_thresholds)
    thresholds = model.thresholds_[closed] - true_thresholds[closed]
    coef = (model.coef_ - COEF) / model.coef_se_
    return np.append(coef, thresholds / model.thresholds_se_[closed])


def held_out_rps(model):
    """On a million fresh rows: the model's, and that of the true probabilities."""
    X, y = dask.compute(*generated(1, 2, 500_000))
    truth = np.diff(expit(CUTS - X.astype(float) @ COEF[:, None]), prepend=0, append=1)
    return [metrics.rps(y, proba, levels=LEVELS) for proba in (model.predict_level_proba(X), truth)]


@click.command(help=__doc__)
@click.option("--rows", default=1_000_000_000, show_default=True)
@click.option("--block-rows", default=625_000, show_default=True)
def main(rows, block_rows):
    X, y = generated(0, -(-rows // block_rows), block_rows)
    with cluster("1GB") as client:
        ELOR(levels=LEVELS).fit(*generated(2, 8, 250_000))  # large enough to load the kernels
        read = timed((X.sum() + y.sum()).compute)[0]  # in one graph, or X is generated twice
        with PeakMemory(client) as memory:
            seconds, model = timed(lambda: ELOR(levels=LEVELS).fit(X, y))
        rps, best = held_out_rps(model)
    z = errors_in_standard_errors(model)
    print(f"{len(X):,} x {FEATURES} float32 in {X.numblocks[0]:,} blocks, 2 workers of 1GB")
    print(f"fit {seconds:.1f} s, {len(X) / seconds:,.0f} rows/s")
    print(f"passes: {model.n_passes_}, converged: {model.converged_}")
    share = model.n_passes_ * read / seconds
    print(
        f"generating and summing all rows once: {read:.1f} s; once a pass is {share:.0%} of the fit"
    )
    print(memory)
    print(f"largest error of a coefficient: {np.abs(model.coef_ - COEF).max():.2g}")
    print(
        f"errors of {len(z)} parameters, in standard errors: root mean square "
        f"{np.sqrt(np.mean(z**2)):.2f}, largest {np.abs(z).max():.2f}"
    )
    print(f"RPS on a million fresh rows: {rps:.5f}; of the true probabilities: {best:.5f}")


if __name__ == "__main__":
    main()
