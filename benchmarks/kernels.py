"""Kernel ELOR: passes, time and memory on a non-linear truth, and accuracy on real tables.

python -m benchmarks.kernels speed                  # on 2 workers of 1 GB, against scikit-learn
python -m benchmarks.kernels speed --rows 10000000 --no-peer --base logistic
python -m benchmarks.kernels diamonds               # tuned, then scored on the test rows
python -m benchmarks.kernels min-gap FOLDER         # on the paper's training rows only
"""

import warnings
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
import zarr
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import elor_dask
from benchmarks.harness import PeakMemory, cluster, scratch, timed
from benchmarks.quality import diamonds, paper_splits
from elor_dask import ELOR, OrdinalDiscriminant, OrdinalLogistic, metrics
from elor_dask.core.synthetic import Generator
from elor_dask.estimators.loading import BASES

main = click.Group(help=__doc__)


@main.command()
@click.option("--rows", default=1_000_000, show_default=True)
@click.option("--base", multiple=True, default=list(BASES), type=click.Choice(list(BASES)))
@click.option("--peer/--no-peer", default=True)
def speed(rows, base, peer):
    X_test, y_test = Generator.of(20, 5, 0, nonlinear=True).block(10**6, 100_000)

    def rps(model):
        return metrics.rps(y_test, model.predict_proba(X_test))

    with scratch() as folder:
        data, times = folder / "data.zarr", {}
        with cluster("1GB") as client:
            elor_dask.synth(data, rows=rows, features=20, levels=5, nonlinear=True)
            for name in base:
                estimator = ELOR(BASES[name](kernel="rbf", n_components=500))
                with PeakMemory(client) as memory:
                    times[name], model = timed(
                        partial(elor_dask.fit, data, folder / name, estimator)
                    )
                print(
                    f"{name}: {times[name]:.1f} s, {model.n_passes_} passes, converged "
                    f"{model.converged_}, held-out RPS {rps(model):.4f}; {memory}"
                )
        if peer:
            store = zarr.open_group(data, mode="r")
            features = Nystroem(gamma=1 / 20, n_components=500, random_state=0)
            pipeline = make_pipeline(features, LogisticRegression(max_iter=1000))
            seconds, _ = timed(partial(pipeline.fit, store["X"][:], store["y"][:]))
            print(
                f"scikit-learn: {seconds:.1f} s, {pipeline[-1].n_iter_[0]} iterations, "
                f"held-out RPS {rps(pipeline):.4f}"
            )
            for name, own in times.items():
                print(f"{name} is {seconds / own:.2f} times as fast")


@main.command("diamonds")
def tuned_on_diamonds():
    X, X_test, y, y_test = diamonds()
    with scratch() as folder:
        zarr.save_group(folder / "train.zarr", X=X, y=y)
        estimator = ELOR(OrdinalLogistic(kernel="rbf", n_components=300))
        job = partial(elor_dask.tune, folder / "train.zarr", folder / "model", estimator, folds=3)
        seconds, model = timed(job)
    print(model.candidates_.head(10))
    print(f"{seconds:.0f} s, test RPS {metrics.rps(y_test, model.predict_proba(X_test)):.4f}")


@main.command("min-gap")
@click.argument("folder", type=click.Path(exists=True, path_type=Path))
def min_gap(folder):
    """Cross-validated MAE of the discriminant's product ensemble, at the best of a small grid."""
    warnings.simplefilter("ignore", elor_dask.ElorWarning)
    table, folds = {}, KFold(5, shuffle=True, random_state=0)
    for name in sorted(path.stem for path in folder.glob("*.csv")):
        X, _, y, _ = next(paper_splits(folder, name))
        bases = [
            OrdinalDiscriminant(u=u, kernel="rbf", gamma=width / X.shape[1], n_components=200)
            for width in (0.25, 1)
            for u in (1e-3, 0.1)
        ]

        def error(base, gap, X=X, y=y):
            model = ELOR(base, fusion="product", min_gap=gap, levels=np.unique(y))
            return -cross_val_score(
                model, X, y, cv=folds, scoring=metrics.get_scorer("neg_mae")
            ).mean()

        table[name] = {gap: min(error(base, gap) for base in bases) for gap in (0, 2, 4)}
    table = pd.DataFrame(table).T
    print(table.round(3), "\nmean rank:", table.rank(axis=1).mean().round(2).to_dict())


if __name__ == "__main__":
    main()
