"""Do intervals cover, and does the test of parallel slopes keep its size? Seeded simulations.

python -m benchmarks.coverage    # 2,000 data sets for each study but the two slow ones
python -m benchmarks.coverage --replicates 400 medium
python -m benchmarks.coverage --replicates 40 large
"""

from collections import defaultdict

import click
import numpy as np
from scipy import special

from elor_dask import ELOR, OrdinalLogistic

ROWS = 1_000
COEF = np.array([1.0, -0.5, 0.0])
CUTS = np.array([-1.2, 0.0, 1.2])
PLANTED = np.array([-0.3, 0.0, 0.3])  # the slope of the last feature at each cut
CLUSTER_ROWS = 10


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
    return ((table["ci_low"] <= truth) & (truth <= table["ci_high"])).to_numpy()


def true_effects(X):
    below = special.expit(CUTS - (X @ COEF)[:, None])
    density = np.pad((below * (1 - below)).mean(axis=0), 1)
    return np.outer(COEF, -np.diff(density)).ravel()


def true_member_parameters():
    """Under proportional odds every member has the same slopes, and the cuts around its level."""
    return np.concatenate([[*COEF, *CUTS[max(k - 1, 0) : k + 1]] for k in range(len(CUTS) + 1)])


def unpenalised(**options):
    return OrdinalLogistic(C=np.inf, **options)


def single(random):
    data = draw(random)
    model = unpenalised().fit(**data)
    p_values = model.parallel_slopes(**data)["p_value"].to_numpy()
    return {
        "classical intervals cover": covers(model.summary(), np.append(COEF, CUTS)),
        "effects' intervals cover": covers(model.marginal_effects(**data), true_effects(data["X"])),
        "overall test rejects": p_values[:1] < 0.05,
        "each feature's test rejects": p_values[1:] < 0.05,
    }


def members(random):
    data = draw(random)
    model = ELOR(unpenalised(), fusion="simple").fit(**data)
    return {
        "sandwich intervals cover": covers(model.summary(), true_member_parameters()),
        "effects' intervals cover": covers(model.marginal_effects(**data), true_effects(data["X"])),
    }


def learned(random, n=ROWS):
    data = draw(random, n)
    effects = ELOR(unpenalised()).fit(**data).marginal_effects(**data)
    return {"effects' intervals cover": covers(effects, true_effects(data["X"]))}


def medium(random):
    """Enough rows for the errors to follow the fusion."""
    return learned(random, 5_000)


def large(random):
    """The fusion is learned from a sample of these rows."""
    return learned(random, 200_000)


def clustered(random):
    data = draw(random, 2 * ROWS, clustered=True)
    model = ELOR(unpenalised(), fusion="simple").fit(**data)
    return {
        "cluster intervals cover": covers(model.summary(), true_member_parameters()),
        "overall test rejects": model.parallel_slopes(**data)["p_value"].to_numpy()[:1] < 0.05,
    }


def planted(random):
    data = draw(random, planted=True)
    p_values = unpenalised().fit(**data).parallel_slopes(**data)["p_value"].to_numpy()
    return {
        "overall test rejects": p_values[:1] < 0.05,
        "the planted feature has the least p": np.array([p_values[1:].argmin() == len(COEF) - 1]),
        "the other features' tests reject": p_values[1:-1] < 0.05,
    }


STUDIES = {
    study.__name__: study for study in (single, members, planted, clustered, learned, medium, large)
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
    for study in studies or list(STUDIES)[:-2]:
        for name, shares in rates(STUDIES[study], replicates).items():
            spread = f"  ({shares.min():.1%} to {shares.max():.1%} over {len(shares)})"
            print(
                f"{study:10} {name:36} {shares.mean():6.1%}{spread * (len(shares) > 1)}", flush=True
            )


if __name__ == "__main__":
    main()
