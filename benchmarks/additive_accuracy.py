"""Held-out RPS of `formula="auto"` beside the linear ELOR, LightGBM and EBM, on real tables.

LightGBM's is the better of a multiclass model and a binary model at each cut. All use defaults.
EBM takes most of the time, and `--method` can leave it for a run of its own.
"""

import json
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks import boosters
from benchmarks.contest import say
from benchmarks.harness import timed
from benchmarks.real_tables import DIAMONDS, OTHERS, held_out
from elor_dask import ELOR, OrdinalLogistic
from elor_dask.core.measures import row_rps

TABLES = DIAMONDS | OTHERS


def ours(estimator):
    return lambda X, y, new: estimator.fit(X, y).predict_level_proba(new)


METHODS = {
    "auto": ours(ELOR(OrdinalLogistic(formula="auto"))),
    "linear": ours(ELOR()),
    "multiclass": boosters.multiclass,
    "binary": boosters.binary_at_each_cut,
    "EBM": boosters.ebm_at_each_cut,
}
BOOSTERS = ("multiclass", "binary", "EBM")


def run(table, method):
    X, y = TABLES[table]()
    test = held_out(len(y))
    seconds, proba = timed(lambda: METHODS[method](X[~test], y[~test], X[test]))
    return {"rps": float(row_rps(y[test], proba).mean()), "seconds": seconds}


@click.command(help=__doc__)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
@click.option(
    "--keep",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file in which to keep the boosters' results, which take most of the time.",
)
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)))
def main(tables, keep, methods):
    warnings.simplefilter("ignore")
    kept, rps = json.loads(keep.read_text()) if keep and keep.exists() else {}, {}
    for table in tables or TABLES:
        for method in methods or METHODS:
            found = kept.get(key := f"{table} {method}") or run(table, method)
            say(f"{key:22} RPS {found['rps']:.4f} in {found['seconds']:.1f} s")
            rps.setdefault(table, {})[method] = found["rps"]
            if keep and method in BOOSTERS:
                kept[key] = found
                keep.write_text(json.dumps(kept))
    report(pd.DataFrame(rps).T)


def report(rps):
    if {"multiclass", "binary"} <= set(rps):
        rps["LightGBM"] = rps[["multiclass", "binary"]].min(axis=1)
    say(f"\nRPS\n{rps.round(4).to_string()}")
    rivals = rps.filter(["LightGBM", "EBM", "linear"])
    if "auto" in rps and not rivals.empty:
        ratios = rivals.rdiv(rps["auto"], axis=0)
        if set(OTHERS) <= set(ratios.index):
            mean = np.exp(np.log(ratios.loc[list(OTHERS)]).mean())
            ratios.loc["geometric mean, without the diamonds"] = mean
        say(f"\nauto over\n{ratios.round(3).to_string()}")


if __name__ == "__main__":
    main()
