"""A folder of Parquet files against a zarr store: time, and the client's memory, on 2 workers.

python -m benchmarks.parquet_output --rows 4000000 --rows 40000000
"""

import shutil
import statistics
from functools import partial

import click
import dask.array as da
import pyarrow.dataset

import elor_dask
from benchmarks.harness import PeakMemory, cluster, scratch, timed

OUTPUTS = {"zarr": {}, "folder": {"folder": True}, "partitioned": {"partition_by": ["predicted"]}}
FROM_A_TABLE = OUTPUTS | {"partitioned": {"keep": ["id"], "partition_by": ["region"]}}


def with_id_and_region(rows):
    return rows.assign(id=rows.index, region=(rows.index % 20).astype(str))


def write_table(store, table):
    X = da.from_zarr(store / "X")
    rows = X.to_dask_dataframe(columns=[f"x{index}" for index in range(X.shape[1])])
    rows.map_partitions(with_id_and_region).to_parquet(table, write_index=False)


def measure(client, run, out, n_rows):
    with PeakMemory(client) as memory:
        seconds = timed(partial(run, out))[0]
    if (out / "_SUCCESS").exists():
        assert pyarrow.dataset.dataset(out).count_rows() == n_rows
    megabytes = sum(file.stat().st_size for file in out.rglob("*") if file.is_file()) / 1e6
    shutil.rmtree(out)
    return seconds, memory.client, memory.worker, megabytes


@click.command(help=__doc__)
@click.option("--rows", default=[4_000_000], multiple=True, show_default=True)
@click.option("--features", default=10, show_default=True)
@click.option("--repeats", default=3, show_default=True)
@click.option("--table", is_flag=True, help="Read Parquet, keep an id, and make 20 partitions.")
def main(rows, features, repeats, table):
    outputs = FROM_A_TABLE if table else OUTPUTS
    with scratch() as folder, cluster("1GB") as client:
        data, model, out = folder / "data.zarr", folder / "model.zarr", folder / "out"
        elor_dask.synth(data, rows=50_000, features=features)
        elor_dask.fit(data, model)
        for n_rows in rows:
            elor_dask.synth(data, rows=n_rows, features=features, overwrite=True)
            source = folder / f"table-{n_rows}" if table else data
            if table:
                write_table(data, source)
            runs = {
                name: partial(elor_dask.predict, model, source, **outputs[name]) for name in outputs
            }
            measure(client, runs["partitioned"], out, n_rows)  # imports, and any compiling
            results = {name: [] for name in runs}
            for _ in range(repeats):  # in turns, so that noise hits all alike
                for name, run in runs.items():
                    results[name].append(measure(client, run, out, n_rows))
            zarr_seconds = statistics.median(result[0] for result in results["zarr"])
            print(f"{n_rows:,} x {features} float32, 5 levels, 2 workers of 1GB")
            for name, found in results.items():
                times, clients, workers, sizes = zip(*found, strict=True)
                seconds = statistics.median(times)
                print(
                    f"  {name:12} {seconds:5.1f} s, {seconds / zarr_seconds:.2f} of zarr, peak "
                    f"client {max(clients):.0f} MB, peak worker {max(workers):.0f} MB, "
                    f"{sizes[0]:.0f} MB written",
                    flush=True,
                )


if __name__ == "__main__":
    main()
