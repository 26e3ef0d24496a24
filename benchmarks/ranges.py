"""Conformal ranges on five real tables, and the cost of ranges and reasons at scale."""

import warnings
from functools import partial

import click
import numpy as np
import pandas as pd

import elor_dask
from benchmarks.harness import PeakMemory, alternate, cluster, scratch, timed
from benchmarks.real_tables import DIAMONDS, OTHERS, held_out
from elor_dask import ELOR, OrdinalLogistic

# These were fixed before any range was computed.
TABLES = ("cut", "WVS", "nassCDS", "Chem97", "Computers")
TRAINING_ROWS, SPLITS, COVERAGES = 10_000, 20, (0.8, 0.9)
MODELS = {
    "auto": ELOR(OrdinalLogistic(formula="auto")),
    "linear": ELOR(),
    "one model": OrdinalLogistic(),
}


@click.group(help=__doc__)
def main():
    warnings.simplefilter("ignore")


def on_splits(model, X, y, by_level):
    """Held-out rows are halved at random, to calibrate and to test. All models get the same."""
    for split in range(SPLITS):
        own, new = np.array_split(np.random.default_rng(split).permutation(len(y)), 2)
        model.calibrate(X.iloc[own], y[own], by_level=by_level)
        for coverage in COVERAGES:
            low, high = model.predict_interval(X.iloc[new], coverage).T
            covered = pd.Series((low <= y[new]) & (y[new] <= high))
            yield {
                "asked": coverage,
                "covered": covered.mean(),
                "error": np.sqrt(coverage * (1 - coverage) * (1 / len(own) + 1 / len(new))),
                "width": np.mean(high - low + 1),
                **covered.groupby(y[new]).mean().add_prefix("level "),
            }


@main.command()
def tables():
    """Mean coverage and width in levels. `error` is the standard error of one split's coverage."""
    found = {}
    for table in TABLES:
        X, y = (DIAMONDS | OTHERS)[table]()
        test = held_out(len(y))
        train = np.random.default_rng(0).permutation(np.flatnonzero(~test))[:TRAINING_ROWS]
        for name, model in MODELS.items():
            model.fit(X.iloc[train], y[train])
            for by_level in (False, True)[: 1 + (name == "auto")]:
                means = (
                    pd.DataFrame(on_splits(model, X[test], y[test], by_level))
                    .groupby("asked")
                    .mean()
                )
                means["worst level"] = means.filter(like="level ").min(axis=1)
                label = name + ", by level" * by_level
                found[table, label] = means[["covered", "error", "width", "worst level"]]
    print(pd.concat(found).round(4).to_string())


@main.command()
@click.option("--rows", default=(4_000_000, 16_000_000), multiple=True, show_default=True)
def scale(rows):
    """A linear ELOR of 10 columns and 5 levels: `calibrate` on stores, and methods in memory."""
    with scratch() as folder:
        small, model = folder / "small.zarr", folder / "model.zarr"
        elor_dask.synth(small, rows=50_000, features=10, levels=5)
        elor_dask.fit(small, model)
        for n_rows in rows:
            data = folder / f"{n_rows}.zarr"
            elor_dask.synth(data, rows=n_rows, features=10, levels=5)
            with cluster("1GB") as client, PeakMemory(client) as memory:
                elor_dask.evaluate(model, data)  # starts the workers and compiles
                jobs = elor_dask.evaluate, elor_dask.calibrate
                usual, own = (timed(partial(job, model, data))[0] for job in jobs)
            print(f"{n_rows:,} rows: calibrate {own:.1f} s, evaluate {usual:.1f} s, {memory}")
        fitted, X = elor_dask.load(model), np.random.default_rng(0).normal(size=(200_000, 10))
    methods = "predict_level_proba", "predict_interval", "explain"
    seconds = alternate({name: partial(getattr(fitted, name), X) for name in methods}, 3)
    for name, own in seconds.items():
        print(f"{name}: {own:.2f} s for {len(X):,} rows, {own / seconds[methods[0]]:.1f} times")


if __name__ == "__main__":
    main()
