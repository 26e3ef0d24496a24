"""Models with nominal and scale terms: passes over many rows, and the coverage of intervals.

Run: python -m benchmarks.partial_odds passes [ROWS]     on two 1 GB workers; at most 10 passes
     python -m benchmarks.partial_odds coverage [DRAWS]  95% intervals should cover 93-97%
"""

import sys
import warnings

import dask.array as da
import numpy as np
import zarr
from scipy import special

from benchmarks.harness import cluster, scratch, timed
from elor_dask import OrdinalLogistic

FORMULA, BLOCK = "x0 + x1 + x2 + x3 + x4 + x5", 500_000
SLOPES = np.array([0.8, -0.5, 0.3, 0.2, 0.0, -0.1])
SHIFTS = np.array([[0.4, 0.1, -0.1, -0.3], [-0.3, 0.0, 0.1, 0.4]])  # of x6, a dummy, and of x7
THRESHOLDS = np.array([-1.8, -0.6, 0.6, 1.8])
LOG_SCALE = np.array([0.2, -0.3])  # of x0, and of x8, a dummy


def draw(rng, n, scaled, noise=None):
    X = rng.normal(size=(n, 9))
    X[:, [6, 8]], X[:, 7] = rng.random((n, 2)) < 0.4, rng.uniform(-1, 1, n)
    noise = rng.logistic(size=n) if noise is None else noise
    latent = X[:, :6] @ SLOPES + noise * np.exp(X[:, [0, 8]] @ LOG_SCALE * scaled)
    return X, (latent[:, None] > THRESHOLDS + X[:, 6:8] @ SHIFTS).sum(axis=1)


def estimator(scaled, **options):
    scale = "x0 + x8" if scaled else None
    return OrdinalLogistic(formula=FORMULA, nominal="x6 + x7", scale=scale, **options)


def errors(model, scaled):
    """Each estimate's distance from the truth, in its standard errors."""
    truth = np.r_[SLOPES, SHIFTS.ravel(), LOG_SCALE[: 2 * scaled], THRESHOLDS]
    found = np.r_[model.coef_, model.thresholds_]
    return np.abs(found - truth) / np.r_[model.coef_se_, model.thresholds_se_]


def passes(n_rows=10_000_000):
    for scaled in (False, True):
        with scratch() as folder:
            X = zarr.create_array(folder / "X", shape=(n_rows, 9), chunks=(BLOCK, 9), dtype="f4")
            y = zarr.create_array(folder / "y", shape=(n_rows,), chunks=(BLOCK,), dtype="i1")
            rng = np.random.default_rng(0)
            for start in range(0, n_rows, BLOCK):
                rows = slice(start, start + BLOCK)
                X[rows], y[rows] = draw(rng, min(BLOCK, n_rows - start), scaled)
            with cluster("1GB"):
                seconds, model = timed(lambda: estimator(scaled).fit(X, da.from_zarr(y)))  # noqa: B023
        print(
            f"{n_rows:,} rows, nominal{' and scale' * scaled}: {model.n_passes_} passes, "
            f"{seconds:.1f} s, converged {model.converged_}, "
            f"at most {errors(model, scaled).max():.1f} standard errors from the truth"
        )


def coverage(n_draws=400, n=2000, cov_types=("classical", "sandwich", "cluster")):
    kinds = np.repeat(["score", "nominal", "scale", "thresholds"], [6, 8, 2, 4])
    for cov_type in cov_types:
        rng, covered = np.random.default_rng(0), []
        for _ in range(n_draws):
            noise, data = None, {}
            if cov_type == "cluster":  # 200 groups share half the variance of a normal copula
                data = {"groups": (groups := np.arange(n) % 200)}
                normal = (rng.normal(size=200)[groups] + rng.normal(size=n)) / np.sqrt(2)
                noise = special.logit(special.ndtr(normal))
            elif cov_type == "sandwich":
                data = {"sample_weight": rng.uniform(0.5, 3, n)}
            model = estimator(True, cov_type=cov_type, weight_type="sampling")
            with warnings.catch_warnings(action="ignore"):
                model.fit(*draw(rng, n, True, noise), **data)
            covered.append(errors(model, True) <= special.ndtri(0.975))
        each = np.mean(covered, axis=0)
        shares = (f"{kind} {each[kinds == kind].mean():.1%}" for kind in dict.fromkeys(kinds))
        print(f"{cov_type}: {', '.join(shares)}; one by one {each.min():.1%} to {each.max():.1%}")


if __name__ == "__main__":
    {"passes": passes, "coverage": coverage}[sys.argv[1]](*map(int, sys.argv[2:]))
