"""How often the Wald and likelihood-ratio tests reject a true null at 5%. Seeded simulations.

Each tests a factor of four categories that has no effect, beside a number that has one.
"""

import click
import numpy as np
import pandas as pd

from elor_dask import OrdinalLogistic, compare

ROWS, CLUSTER_ROWS = 1000, 4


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
    return {"likelihood ratio": compare(small, large)["p_value"].iloc[1]} | {
        name: model.wald_test(factor)["p_value"].item() for name, model in walds.items()
    }


@click.command(help=__doc__)
@click.option("--replicates", default=1500)
def main(replicates):
    found = pd.DataFrame(map(p_values, range(replicates)))
    print(pd.DataFrame({"rejected": (found < 0.05).mean(), "tested": found.count()}).round(4))


if __name__ == "__main__":
    main()
