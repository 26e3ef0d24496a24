"""Do intervals cover, and does the test of parallel slopes keep its size? Seeded simulations.

Every model has the default penalty.

python -m benchmarks.coverage    # 2,000 data sets for each study of coefficients and of the test
python -m benchmarks.coverage --replicates 1000 learned
python -m benchmarks.coverage --replicates 400 emptied emptied_1000 medium
python -m benchmarks.coverage --replicates 40 large
"""

import warnings
from collections import defaultdict

import click
import numpy as np
import pandas as pd
from scipy import special

from elor_dask import ELOR, ElorWarning, OrdinalLogistic

ROWS = 1_000
COEF = np.array([1.0, -0.5, 0.0])
CUTS = np.array([-1.2, 0.0, 1.2])
PLANTED = np.array([-0.3, 0.0, 0.3])  # the slope of the last feature at each cut
CLUSTER_ROWS = 10
PROFILES = np.array([[0.0, 0.0, 0.0], [1.5, -1.0, 1.0]])


def draw(random, n=ROWS, planted=False, clustered=False):
    """Four levels. Proportional odds holds for each row, unless a slope is `planted`."""

    def normal(*shape):
        own = random.normal(size=(n, *shape))
        if not clustered:
            return own
        shared = random.normal(size=(n // CLUSTER_ROWS, *shape)).repeat(CLUSTER_ROWS, axis=0)
        return (own + shared) / np.sqrt(2)

    X = normal(len(COEF)).clip(-3, 3)  # within this range the planted cuts stay in order
    latent = X @ COEF + special.logit(special.ndtr(normal()))
    y = (latent[:, None] > CUTS - planted * X[:, -1:] * PLANTED).sum(axis=1)
    return {"X": X, "y": y, "groups": np.arange(n) // CLUSTER_ROWS if clustered else None}


def covers(table, truth):
    """A row without an interval counts as a miss."""
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).to_numpy()


def true_effects(X):
    below = special.expit(CUTS - (X @ COEF)[:, None])
    density = np.pad((below * (1 - below)).mean(axis=0), 1)
    return np.outer(COEF, -np.diff(density)).ravel()


def true_member_parameters():
    """Under proportional odds every member has the same slopes, and the cuts around its level."""
    return np.concatenate([[*COEF, *CUTS[max(k - 1, 0) : k + 1]] for k in range(len(CUTS) + 1)])


def single(random):
    data = draw(random)
    model = OrdinalLogistic().fit(**data)
    p_values = model.parallel_slopes(**data)["p_value"].to_numpy()
    return {
        "classical intervals cover": covers(model.summary(), np.append(COEF, CUTS)),
        "effects' intervals cover": covers(model.marginal_effects(**data), true_effects(data["X"])),
        "overall test rejects": p_values[:1] < 0.05,
        "each feature's test rejects": p_values[1:] < 0.05,
    }


def members(random):
    data = draw(random)
    model = ELOR(fusion="simple").fit(**data)
    return {
        "sandwich intervals cover": covers(model.summary(), true_member_parameters()),
        "effects' intervals cover": covers(model.marginal_effects(**data), true_effects(data["X"])),
    }


def learned(random, n=ROWS):
    data = draw(random, n)
    model = ELOR().fit(**data)
    effects = covers(model.marginal_effects(**data), true_effects(data["X"]))
    return {"effects' intervals cover": effects, **profiles_cover(model)}


def profiles_cover(model):
    above = special.expit((PROFILES @ COEF)[:, None] - np.r_[-np.inf, CUTS, np.inf])
    table = model.level_proba_interval(PROFILES)
    at_least = table.assign(ci_low=table["at_least_low"], ci_high=table["at_least_high"])
    return {
        "levels' intervals cover": covers(table, -np.diff(above).ravel()),
        "intervals of at least a level cover": covers(at_least, above[:, :-1].ravel())[
            table["level"] > 0
        ],
    }


def profiles(random):
    """One model. The last feature, which has no effect, is the subgroup."""
    data = draw(random)
    X = data["X"]
    X[:, -1] = X[:, -1] > 0.5
    model = OrdinalLogistic().fit(**data)
    effects = model.marginal_effects(X, at={"x0": 1.0}, by="x2")
    truth = [true_effects(X[X[:, -1] == group] * [0, 1, 1] + [1, 0, 0]) for group in (0, 1)]
    return {"subgroups' intervals cover": covers(effects, np.ravel(truth)), **profiles_cover(model)}


def joint(random, clustered=False):
    """Under proportional odds the members share every slope, and the last of those is 0."""
    model = ELOR(fusion="simple").fit(**draw(random, (1 + clustered) * ROWS, clustered=clustered))
    tests = {
        "each slope's test of equality rejects": model.wald_test(),
        "all slopes' test of equality rejects": model.wald_test(["x0", "x1", "x2"]),
        "the test of no effect rejects": model.wald_test("x2", hypothesis="zero"),
    }
    return {name: table["p_value"].to_numpy() < 0.05 for name, table in tests.items()}


def joint_clustered(random):
    return joint(random, clustered=True)


def medium(random):
    """Enough rows for the errors to follow the fusion."""
    return learned(random, 5_000)


def large(random):
    """The fusion is learned from a sample of these rows."""
    return learned(random, 200_000)


def clustered(random):
    data = draw(random, 2 * ROWS, clustered=True)
    model = ELOR(fusion="simple").fit(**data)
    return {
        "cluster intervals cover": covers(model.summary(), true_member_parameters()),
        "overall test rejects": model.parallel_slopes(**data)["p_value"].to_numpy()[:1] < 0.05,
    }


def planted(random):
    data = draw(random, planted=True)
    p_values = OrdinalLogistic().fit(**data).parallel_slopes(**data)["p_value"].to_numpy()
    return {
        "overall test rejects": p_values[:1] < 0.05,
        "the planted feature has the least p": np.array([p_values[1:].argmin() == len(COEF) - 1]),
        "the other features' tests reject": p_values[1:-1] < 0.05,
    }


def coefficients_cover(random, X, coef):
    """For one model and for ELOR's members. `coef` is the truth for the first columns of X."""
    score = X[:, : len(coef)] @ coef
    y = np.searchsorted(CUTS, score - score.mean() + random.logistic(size=len(X)))
    found = {}
    for name, model in [("one model's", OrdinalLogistic()), ("members'", ELOR(fusion="simple"))]:
        with warnings.catch_warnings(category=ElorWarning, action="ignore"):
            table = model.fit(X, y).summary()
        table = table[table["term"].isin([f"x{index}" for index in range(len(coef))])]
        found[f"{name} intervals cover"] = covers(table, np.resize(coef, len(table)))
    return found


def squared(random):
    age = random.uniform(18, 90, ROWS)
    return coefficients_cover(random, np.column_stack([age, age**2]), np.array([0.15, -0.0014]))


def interaction(random):
    """The treatment's effect is 0.5 in 2010, and grows by 0.05 a year."""
    year, treated = random.integers(2000, 2021, ROWS), random.integers(0, 2, ROWS)
    X = np.column_stack([year, treated, year * treated]).astype(float)
    return coefficients_cover(random, X, np.array([0.03, 0.5 - 0.05 * 2010, 0.05]))


def redundant(random):
    """Two dummies of a region, and then its population, which they determine."""
    region = random.integers(0, 3, ROWS)
    X = np.column_stack([random.normal(size=ROWS), region == 1, region == 2])
    X = np.column_stack([X, np.array([1.2e6, 5.4e6, 13e6])[region]])
    return coefficients_cover(random, X, np.array([1.0, 0.5, -0.5]))


def emptied(random, n=300):
    """Half the rows are treated, which widens their noise and so empties the middle level."""
    a, treated, cuts = random.normal(size=n), random.random(n) < 0.5, np.array([-1.0, 1.0])
    y = np.searchsorted(cuts, 0.8 * a + random.logistic(size=n) * np.where(treated, 2, 0.7))
    middle = [np.diff(special.expit((cuts - 0.8 * a[:, None]) / s)).mean() for s in (2, 0.7)]
    X = pd.DataFrame({"treated": treated, "a": a})
    effect = ELOR().fit(X, y).marginal_effects(X, y)[1:2]
    truth = middle[0] - middle[1]
    return {
        "the middle's interval covers": covers(effect, truth),
        "share of that effect found": effect["effect"].to_numpy() / truth,
    }


def emptied_1000(random):
    return emptied(random, 1_000)


_QUICK = single, members, squared, interaction, redundant, planted, clustered
_QUICK += profiles, joint, joint_clustered
STUDIES = {
    study.__name__: study for study in (*_QUICK, learned, emptied, emptied_1000, medium, large)
}


def rates(study, replicates):
    """For each of a study's outcomes, how often it happened to each parameter."""
    found = defaultdict(list)
    for replicate in range(replicates):
        for name, happened in study(np.random.default_rng([5, replicate])).items():
            found[name].append(happened)
    return {name: np.mean(happened, axis=0) for name, happened in found.items()}


@click.command(help=__doc__)
@click.argument("studies", nargs=-1, type=click.Choice(list(STUDIES)))
@click.option("--replicates", default=2_000, show_default=True)
def main(studies, replicates):
    for study in studies or list(STUDIES)[: len(_QUICK)]:
        for name, shares in rates(STUDIES[study], replicates).items():
            spread = f"  ({shares.min():.1%} to {shares.max():.1%} over {len(shares)})"
            print(
                f"{study:16} {name:38} {shares.mean():6.1%}{spread * (len(shares) > 1)}", flush=True
            )


if __name__ == "__main__":
    main()
