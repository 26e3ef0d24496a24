"""How often the Wald and likelihood-ratio tests reject a true null at 5%. Seeded simulations.

Most test a factor of four categories that has no effect, beside a number that has one.
"""

import click
import numpy as np
import pandas as pd
from scipy import special

from elor_dask import OrdinalLogistic, compare

ROWS, CLUSTER_ROWS = 1000, 4


def few_clusters(random):
    """Five numbers that have no effect, in 30 clusters of 15 rows."""
    cluster, X = np.arange(30).repeat(15), random.normal(size=(450, 6))
    latent = X[:, 0] + random.normal(size=30)[cluster] + random.logistic(size=450)
    model = OrdinalLogistic().fit(X, np.digitize(latent, [-1, 0, 1.5]), groups=cluster)
    return model.wald_test(["x1", "x2", "x3", "x4", "x5"])["p_value"].item()


def equal_slopes(random, X, cluster):
    """The factor has the same effect at every cut. Clusters share noise that stays logistic."""
    normal = (random.normal(size=cluster[-1] + 1)[cluster] + random.normal(size=ROWS)) / np.sqrt(2)
    latent = X @ [1, 0.5, -0.5, 0.25] + special.logit(special.ndtr(normal))
    model = OrdinalLogistic(nominal="x1 + x2 + x3", weight_type="sampling")
    model.fit(X, np.digitize(latent, [-1, 0, 1.5]), random.lognormal(0, 0.5, ROWS), cluster)
    return model.wald_test(["x1", "x2", "x3"], hypothesis="equal")["p_value"].item()


def p_values(seed):
    random = np.random.default_rng(seed)
    cluster = np.arange(ROWS) // CLUSTER_ROWS
    category = random.integers(0, 4, ROWS // CLUSTER_ROWS)[cluster]
    X = np.column_stack([random.normal(size=ROWS), np.eye(4)[category, 1:]])
    latent, factor = X[:, 0] + random.logistic(size=ROWS), ["x1", "x2", "x3"]
    y = np.digitize(latent, [-1, 0, 1.5])
    clustered = np.digitize(latent + random.normal(size=cluster[-1] + 1)[cluster], [-1, 0, 1.5])
    small, large = OrdinalLogistic().fit(X[:, :1], y), OrdinalLogistic().fit(X, y)
    walds = {
        "Wald": large,
        "Wald, sampling weights": OrdinalLogistic(weight_type="sampling").fit(
            X, y, random.lognormal(0, 0.5, ROWS)
        ),
        "Wald, clusters": OrdinalLogistic().fit(X, clustered, groups=cluster),
    }
    return {
        "likelihood ratio": compare(small, large)["p_value"].iloc[1],
        **{name: model.wald_test(factor)["p_value"].item() for name, model in walds.items()},
        "Wald, 30 clusters": few_clusters(random),
        "Wald, equal slopes, weights and clusters": equal_slopes(random, X, cluster),
    }


@click.command(help=__doc__)
@click.option("--replicates", default=1500)
def main(replicates):
    found = pd.DataFrame(map(p_values, range(replicates)))
    print(pd.DataFrame({"rejected": (found < 0.05).mean(), "tested": found.count()}).round(4))


if __name__ == "__main__":
    main()
