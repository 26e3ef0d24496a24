"""Small jobs: how the time grows with the levels, and how long a command takes from a cold start.

python -m benchmarks.small_jobs [levels] [start]
"""

import compileall
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd

import elor_dask
from benchmarks.harness import alternate, scratch, timed
from elor_dask import ELOR
from elor_dask.core.measures import row_rps

BARE = "import pandas, pyarrow, zarr, sklearn"
COMMANDS = (
    "fit table.csv model.zarr --target rating --overwrite",
    "predict model.zarr table.csv scored.csv --overwrite",
    "evaluate model.zarr table.csv",
    "show model.zarr",
)


def sample(n_rows, n_levels, proportional=True):
    """Three columns and equally frequent levels. Unless `proportional`, one scales the noise."""
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(n_rows, 3)), random.logistic(size=n_rows)
    latent = X @ [1, -0.5, 0.25] + noise * (1 if proportional else np.exp(0.6 * X[:, 1]))
    return X, np.digitize(latent, np.quantile(latent, np.arange(1, n_levels) / n_levels))


def levels(n_rows=3000, n_held_out=20_000):
    print("truth             levels  seconds  ratio  held-out RPS")
    for truth, proportional in (("proportional", True), ("not proportional", False)):
        data = {k: sample(n_rows + n_held_out, k, proportional) for k in (5, 50, 200)}
        models = {k: ELOR(levels=list(range(k))) for k in data}
        fits = {k: partial(models[k].fit, X[:n_rows], y[:n_rows]) for k, (X, y) in data.items()}
        fits[5]()  # the first fit imports modules
        seconds = alternate({k: fits[k] for k in (5, 50)}, 5) | {200: timed(fits[200])[0]}
        for k, (X, y) in data.items():
            rps = row_rps(y[n_rows:], models[k].predict_level_proba(X[n_rows:])).mean()
            print(f"{truth:<17} {k:6} {seconds[k]:8.2f} {seconds[k] / seconds[5]:6.1f} {rps:13.4f}")


def start(n_rows=2000):
    compileall.compile_dir(elor_dask.__path__[0], quiet=1)  # as pip does when it installs
    with scratch() as folder:
        X, y = sample(n_rows, 5)
        table = pd.DataFrame(X.round(3), columns=["a", "b", "c"])
        table = table.assign(region=np.resize(["north", "south", "west"], n_rows), rating=y + 1)
        table.to_csv(folder / "table.csv", index=False)
        words = {"bare import": ["-c", BARE]}
        words |= {line.split()[0]: ["-m", "elor_dask", *line.split()] for line in COMMANDS}
        run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        seconds = alternate({k: partial(run, [sys.executable, *w]) for k, w in words.items()}, 5)
    for name, taken in seconds.items():
        print(f"{name:<12} {taken:5.2f} s {taken / seconds['bare import']:5.2f}")


if __name__ == "__main__":
    cases = {"levels": levels, "start": start}
    for case in sys.argv[1:] or cases:
        cases[case]()
