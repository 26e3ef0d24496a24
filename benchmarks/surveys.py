"""How often design-based 95% intervals cover, and 5% tests reject a true null. Seeded simulations.

In the first two designs the model is right, and `none` and `nil` have no effect. The others draw
from a fixed population, whose own fit is the truth.
"""

import warnings
from functools import cache

import click
import numpy as np
import pandas as pd
from scipy import special

from elor_dask import OrdinalLogistic

FEATURES, SLOPES, CUTS = ["some", "none", "nil"], np.array([0.5, 0, 0]), [-0.8, 0.8]


def dependent_rows(random, *ways):
    """Features and noise are shared within each way's groups, and the noise stays logistic."""

    def normal():
        shared = sum(random.normal(size=ids.max() + 1)[ids] for ids in ways)
        return (shared + 2 * random.normal(size=len(shared))) / np.sqrt(len(ways) + 4)

    X = np.column_stack([normal() for _ in FEATURES])
    y = np.searchsorted(CUTS, X @ SLOPES + special.logit(special.ndtr(normal())))
    return pd.DataFrame(X, columns=FEATURES).assign(y=y)


def paired_clusters(random):
    """20 strata of 2 clusters of 25 rows, with unequal weights."""
    cluster = np.arange(40).repeat(25)
    weights = random.uniform(1, 3, len(cluster))
    design = {"sample_weight": weights, "groups": cluster % 2, "strata": cluster // 2}
    return dependent_rows(random, cluster), design, SLOPES


def two_way(random):
    """1,500 ratings by 50 raters of 40 items."""
    groups = random.integers([50, 40], size=(1500, 2))
    return dependent_rows(random, *groups.T), {"groups": groups}, SLOPES


@cache
def population():
    """200 clusters of 15 rows, in 4 strata that differ in their mean level."""
    cluster = np.arange(200).repeat(15)
    rows = dependent_rows(np.random.default_rng(0), cluster)
    order = rows.groupby(cluster)["y"].mean().rank(method="first").to_numpy(int) - 1
    rows = rows.assign(cluster=cluster, row=rows.index, stratum=order[cluster] // 50)
    return rows, OrdinalLogistic().fit(rows[FEATURES], rows["y"]).coef_


def drawn(random, unit):
    """20%, 30%, 40% and 60% of the strata's units, without replacement."""
    rows, truth = population()
    shares = np.array([0.2, 0.3, 0.4, 0.6])
    units = rows.groupby("stratum")[unit].unique()
    chosen = [
        random.choice(own, round(share * len(own)), replace=False)
        for own, share in zip(units, shares, strict=True)
    ]
    rows = rows[rows[unit].isin(np.concatenate(chosen))]
    share = shares[rows["stratum"]]
    design = {"sample_weight": 1 / share, "strata": rows["stratum"], "fpc": share}
    return rows, design | {"groups": rows[unit] if unit == "cluster" else None}, truth


DESIGNS = {
    "20 strata of 2 clusters": paired_clusters,
    "two-way, 50 by 40": two_way,
    "finite, 75 of 200 clusters": lambda random: drawn(random, "cluster"),
    "finite, 1,125 of 3,000 rows": lambda random: drawn(random, "row"),
}


def outcomes(rows, design, truth):
    X, y = rows[FEATURES], rows["y"]
    model = OrdinalLogistic().fit(X, y, **design)
    table = model.summary()[:3]
    covers = (table["ci_low"] <= truth) & (truth <= table["ci_high"])
    found = {f"covers {name}": covers[index] for index, name in enumerate(FEATURES)}
    if truth is SLOPES:
        found["t rejects"] = table["p_value"][1] < 0.05
        found["Wald rejects"] = model.wald_test(["none", "nil"])["p_value"][0] < 0.05
        found["Brant rejects"] = model.parallel_slopes(X, y, **design)["p_value"][0] < 0.05
    return found


@click.command(help=__doc__)
@click.option("--replicates", default=1000)
@click.option("--only", default="", help="Run the designs whose names hold this text.")
def main(replicates, only):
    warnings.filterwarnings("ignore", "The cluster-robust errors rest on only")
    found = {}
    for number, (name, draw) in enumerate(DESIGNS.items()):
        if only not in name:
            continue
        each = (draw(np.random.default_rng([number, seed])) for seed in range(replicates))
        found[name] = pd.DataFrame(outcomes(*sample) for sample in each).mean()
    print((100 * pd.DataFrame(found).T).round(1).to_string())


if __name__ == "__main__":
    main()
