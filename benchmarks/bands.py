"""How often the 95% bands of curves cover the truth, on average over the curve. Seeded simulations.

Proportional odds holds, so every member of an ensemble has the same true curves.
"""

import click
import numpy as np
import pandas as pd

from elor_dask import ELOR, OrdinalLogistic

CURVES = {
    "wave": lambda x: np.sin(2 * x),
    "bowl": lambda x: x**2 / 2,
    "kink": lambda x: np.maximum(x, 0),
    "line": lambda x: x / 2,
    "none": lambda x: 0 * x,
}
FORMULA = " + ".join(f"s({name})" for name in CURVES)


def coverage(estimator, rows, seed):
    """For each curve: the share of its knots, in all members, at which the band holds the truth."""
    random = np.random.default_rng([rows, seed])
    X = pd.DataFrame(random.uniform(-2, 2, (rows, len(CURVES))), columns=list(CURVES))
    score = sum(curve(X[name]) for name, curve in CURVES.items())
    model = estimator.fit(X, np.searchsorted([0, 1.2, 2.4], score + random.logistic(size=rows)))
    shares = {}
    for name, curve in CURVES.items():
        band = model.term_effects(f"s({name})")
        truth = curve(band[name]) - curve(X[name]).mean()
        shares[name] = truth.between(band["ci_low"], band["ci_high"]).mean()
    return shares


@click.command(help=__doc__)
@click.option("--replicates", default=100)
def main(replicates):
    base = OrdinalLogistic(formula=FORMULA)
    for name, estimator in {"one model": base, "members": ELOR(base, fusion="product")}.items():
        for rows in (500, 5_000, 50_000):
            each = [coverage(estimator, rows, seed) for seed in range(replicates)]
            shares = pd.DataFrame(each).mean()
            curves = ", ".join(f"{curve} {share:.1%}" for curve, share in shares.items())
            print(f"{name}, {rows:,} rows: mean {shares.mean():.1%}; {curves}", flush=True)


if __name__ == "__main__":
    main()
