"""The default fit with and without our own reader of zarr chunks, taking turns on 2 workers.

The reader, `execution/chunks.py`, is kept only while it saves at least 15% of a fit.
"""

import statistics

import click

import elor_dask
from benchmarks.harness import cluster, scratch, timed
from elor_dask.execution import chunks, decoding


def use_reader(wanted):
    """In this process. Without the reader, zarr decodes every chunk."""
    decoding.read_chunks = chunks.read_chunks if wanted else lambda *_: None


@click.command(help=__doc__)
@click.option("--rows", default=4_000_000, show_default=True)
@click.option("--features", default=50, show_default=True)
@click.option("--levels", default=5, show_default=True)
@click.option("--repeats", default=7, show_default=True)
def main(rows, features, levels, repeats):
    print(f"{rows:,} x {features} float32, {levels} levels, 2 workers of 1GB")
    times = {True: [], False: []}
    with scratch() as folder, cluster("1GB") as client:
        data, model = folder / "data.zarr", folder / "model.zarr"
        elor_dask.synth(data, rows=rows, features=features, levels=levels)
        elor_dask.fit(data, model)  # loads the compiled code and fills the page cache
        for turn in range(repeats):
            for wanted in (True, False) if turn % 2 else (False, True):
                use_reader(wanted)
                client.run(use_reader, wanted)
                times[wanted].append(timed(lambda: elor_dask.fit(data, model, overwrite=True))[0])
    ours, zarrs = (statistics.median(times[wanted]) for wanted in (True, False))
    for name, wanted, median in [("our reader", True, ours), ("zarr alone", False, zarrs)]:
        print(f"{name}: {median:.2f} s ({min(times[wanted]):.2f} to {max(times[wanted]):.2f})")
    print(f"Ratio {zarrs / ours:.2f}: the reader saves {1 - ours / zarrs:.0%} of a fit.")


if __name__ == "__main__":
    main()
