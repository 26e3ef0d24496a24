"""How much each of the paper's fusion rules owes to min_gap, on training rows alone.

python -m benchmarks.fusion_rules FOLDER OF THE PAPER'S DATA SETS

Prints each method's least cross-validated MAE over the reduced preset's grid, as a ratio to its
base model's, on the sets with few enough training rows.
"""

from dataclasses import replace

import click
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from elor_dask.experiments.paper.cell import prepare
from elor_dask.experiments.paper.methods import FAMILIES
from elor_dask.experiments.paper.protocol import N_FOLDS, PRESETS
from elor_dask.experiments.paper.request import read_sets
from elor_dask.experiments.paper.splits import stratified_folds

PROTOCOL = PRESETS["reduced"].protocol


def least_errors(family, split, gaps):
    """By method and min_gap. The gap changes no member, so a second trial starts at its optimum."""
    X, ranks, candidates = split.X, split.ranks, family.candidates(PROTOCOL)
    folds = stratified_folds(ranks, N_FOLDS, PROTOCOL.seed, split.number)
    errors = np.zeros((len(family.tuned), len(gaps), len(candidates)))
    for held in folds == np.arange(N_FOLDS)[:, None]:
        fitter, present = prepare(family, X[~held], ranks[~held], X[held], PROTOCOL)
        for index, candidate in enumerate(candidates):
            for column, gap in enumerate(gaps):
                fitter.model = replace(fitter.model, min_gap=gap)
                found = present[[prediction.ranks for prediction in fitter.trial(candidate)]]
                errors[:, column, index] += np.abs(found - ranks[held]).sum(axis=1)
    index = pd.MultiIndex.from_product([family.tuned, gaps], names=["method", "min_gap"])
    return pd.Series(errors.min(axis=2).ravel(), index)


@click.command(help=__doc__)
@click.argument("folder")
@click.option("--splits", default=3)
@click.option("--most-rows", default=200)
def main(folder, splits, most_rows):
    sets = read_sets(folder, None, splits, PROTOCOL.seed, {})
    sets = {name: found for name, found in sets.items() if len(found[0].X) <= most_rows}
    for base in ("svm", "discriminant"):
        ratios = {}
        for name, found in sets.items():
            alone = sum(least_errors(FAMILIES[base], split, [0]).item() for split in found)
            ensemble = FAMILIES[f"{base} ensemble"]
            ratios[name] = sum(least_errors(ensemble, split, [4, 0]) for split in found) / alone
        table = pd.DataFrame(ratios).T
        table.loc["geometric mean"] = np.exp(np.log(table).mean())
        print(table.round(2).to_string(), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
