"""The default fit and prediction against one read of the same store, on 2 workers.

python -m benchmarks.main_job                                   # speed
python -m benchmarks.main_job --rows 40000000 --memory-limit 1GB --repeats 1   # memory
"""

import click
import dask.array as da

import elor_dask
from benchmarks.harness import PeakMemory, alternate, cluster, scratch


@click.command(help=__doc__)
@click.option("--rows", default=4_000_000, show_default=True)
@click.option("--features", default=50, show_default=True)
@click.option("--levels", default=5, show_default=True)
@click.option("--memory-limit", default="4GB", show_default=True)
@click.option("--repeats", default=5, show_default=True)
def main(rows, features, levels, memory_limit, repeats):
    with scratch() as folder, cluster(memory_limit) as client, PeakMemory(client) as memory:
        data, model, out = folder / "data.zarr", folder / "model.zarr", folder / "out.zarr"
        elor_dask.synth(folder / "warm.zarr", rows=400_000, features=features, levels=levels)
        elor_dask.fit(folder / "warm.zarr", model)  # the workers import the package
        elor_dask.synth(data, rows=rows, features=features, levels=levels)
        calls = {
            "read": lambda: da.from_zarr(data, component="X").sum().compute(),
            "fit": lambda: elor_dask.fit(data, model, overwrite=True),
            "predict": lambda: elor_dask.predict(model, data, out, overwrite=True),
        }
        calls["read"]()
        seconds = alternate(calls, repeats)
        fitted = elor_dask.load(model)
    print(f"{rows:,} x {features} float32, {levels} levels, 2 workers of {memory_limit}")
    for name, median in seconds.items():
        print(f"{name:8} {median:7.2f} s {median / seconds['read']:6.1f} reads' time")
    print(f"passes over X: {fitted.n_passes_}, converged: {fitted.converged_}")
    print(memory)


if __name__ == "__main__":
    main()
