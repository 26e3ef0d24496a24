"""The speed of models with curves and pairs, on 2 cores. Name some cases, or none to run them all.

\b
flights  3M flights in memory: ELOR with auto, against LightGBM's multiclass fit
mgcv     100,000 x 10: one model with a curve for each column, against gam(family = ocat)
large    40M x 20 with a non-linear truth: ELOR with auto, on workers of 1 GB
"""

import subprocess
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import special

import elor_dask
from benchmarks.contest import CORES, say
from benchmarks.harness import PeakMemory, cluster, scratch, timed
from elor_dask.core.measures import row_rps
from elor_dask.core.synthetic import Generator

_HELD_OUT_ROWS = 50_000
_UNUSED_BLOCK = 2**40


def auto():
    return elor_dask.ELOR(elor_dask.OrdinalLogistic(formula="auto"))


def compare(ranks, own, peer, name):
    """Each of the two is its seconds and its held-out probabilities."""
    scores = [row_rps(ranks, proba).mean() for _, proba in (own, peer)]
    for who, (seconds, _), rps in zip(("ours", name), (own, peer), scores, strict=True):
        say(f"{who:10} {seconds:8.1f} s   RPS {rps:.4f}")
    say(f"{peer[0] / own[0]:.1f} times as fast, with {scores[0] / scores[1]:.3f} of its RPS")


def flights(path):
    # Each worker imports this module, and must not pay for the peers' libraries.
    from benchmarks.boosters import fit_lightgbm
    from benchmarks.real_tables import flights_3m, held_out

    if path is None:
        return say("Skipped: it needs --flights.")
    X, y = flights_3m(path)
    test = held_out(len(y))
    seconds, model = timed(lambda: auto().fit(X[~test], y[~test]))
    say(f"{model.n_passes_} passes: {model.formula_}")
    own = seconds, model.predict_level_proba(X[test])
    seconds, booster = timed(lambda: fit_lightgbm(X[~test], y[~test], n_jobs=CORES))
    say(f"LightGBM kept {booster.best_iteration_:,} rounds")
    compare(y[test], own, (seconds, booster.predict_proba(X[test])), "LightGBM")


def mgcv():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-2, 2, (100_000 + _HELD_OUT_ROWS, 10))).add_prefix("x")
    score = np.sin(2 * X.x0) + X.x1**2 / 2 + special.expit(4 * X.x2) + X.x3 / 2 - abs(X.x4) / 2
    y = np.searchsorted([-1, 0.2, 1.2, 2.4], score + random.logistic(size=len(X)))
    train, test = slice(_HELD_OUT_ROWS, None), slice(_HELD_OUT_ROWS)
    model = elor_dask.OrdinalLogistic(formula=" + ".join(f"s({name})" for name in X))
    model.fit(X[:2000], y[:2000])  # loads the compiled code, as library() loads R's
    own = timed(lambda: model.fit(X[train], y[train]))[0], model.predict_level_proba(X[test])
    with scratch() as folder:
        files = folder / "training.csv", folder / "held_out.csv"
        X[train].assign(y=y[train] + 1).to_csv(files[0], index=False)
        X[test].to_csv(files[1], index=False)
        printed = subprocess.check_output(["Rscript", Path(__file__).with_name("gam.R"), *files])
    seconds, *proba = map(float, printed.split())
    compare(y[test], own, (seconds, np.reshape(proba, (_HELD_OUT_ROWS, -1))), "mgcv")


def large(rows):
    X, ranks = Generator.of(20, 5, seed=0, nonlinear=True).block(_UNUSED_BLOCK, _HELD_OUT_ROWS)
    with scratch() as folder, cluster("1GB") as client:
        elor_dask.synth(folder / "data.zarr", rows=rows, features=20, levels=5, nonlinear=True)
        for name, estimator in [("linear", elor_dask.ELOR()), ("auto", auto())]:
            with PeakMemory(client) as memory:
                stores = folder / "data.zarr", folder / f"{name}.zarr"
                seconds, model = timed(partial(elor_dask.fit, *stores, estimator))
            rps = row_rps(ranks, model.predict_level_proba(X)).mean()
            say(f"{name:8} {seconds:6.0f} s   {model.n_passes_} passes   RPS {rps:.4f}   {memory}")
        say(f"{model.formula_.count('te(')} pairs. Converged: {model.converged_}.")
        steps = pd.DataFrame(model.history_).groupby(["stage", "step"], sort=False)
        say(steps[["decrement", "seconds"]].max().round(2).to_string())


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(["flights", "mgcv", "large"]))
@click.option(
    "--flights",
    "path",
    type=click.Path(exists=True, dir_okay=False),
    help="data/flights-3m.parquet, from the npm package vega-datasets.",
)
@click.option("--rows", default=40_000_000, help="Of the case large.")
def main(cases, path, rows):
    runs = {"flights": lambda: flights(path), "mgcv": mgcv, "large": lambda: large(rows)}
    for name in cases or runs:
        say(f"\n== {name}")
        runs[name]()


if __name__ == "__main__":
    main()
