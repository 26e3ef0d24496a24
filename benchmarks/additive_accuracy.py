"""Held-out RPS of `formula="auto"` beside the linear ELOR, LightGBM and EBM, on real tables.

LightGBM's is the better of a multiclass model and a binary model at each cut. All use defaults.
"""

import json
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd

from benchmarks import boosters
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
@click.option("--boosters-only", is_flag=True, help="Only fill that file.")
def main(tables, keep, boosters_only):
    warnings.simplefilter("ignore")
    kept, found = json.loads(keep.read_text()) if keep and keep.exists() else {}, {}
    for table in tables or TABLES:
        for method in BOOSTERS if boosters_only else METHODS:
            found[table, method] = kept.get(key := f"{table} {method}") or run(table, method)
            if keep and method in BOOSTERS:
                kept[key] = found[table, method]
                keep.write_text(json.dumps(kept))
    if not boosters_only:
        report(pd.DataFrame(found).T)


def report(found):
    rps, seconds = (found[name].unstack(sort=False) for name in ("rps", "seconds"))
    rps["LightGBM"] = rps[["multiclass", "binary"]].min(axis=1)
    ratios = rps[["LightGBM", "EBM", "linear"]].rdiv(rps["auto"], axis=0)
    if others := [table for table in ratios.index if table in OTHERS]:
        ratios.loc["geometric mean of the others"] = np.exp(np.log(ratios.loc[others]).mean())
    for title, table, digits in [
        ("RPS", rps, 4),
        ("auto over", ratios, 3),
        ("Seconds", seconds, 1),
    ]:
        print(f"\n{title}\n{table.round(digits).to_string()}")


if __name__ == "__main__":
    main()
