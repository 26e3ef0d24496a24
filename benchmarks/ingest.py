"""Ingest a CSV of mixed columns on 2 workers of 1 GB.

Targets: at most 4 times the time that pyarrow's streaming reader takes to read the file, and the
same memory as for a tenth of it. Needs free disk space of about 4 times the file's size.

    python -m benchmarks.ingest [--megabytes 2000] [--repeats 3]
"""

import argparse
import sys
from functools import partial

import numpy as np
import pandas as pd
from pyarrow import csv

from benchmarks.harness import PeakMemory, alternate, cluster, scratch
from elor_dask.workflows.ingest import ingest

LEVELS = ["none", "low", "medium", "high", "severe"]
MAX_TIME_RATIO = 4.0
MAX_MEMORY_RATIO = 1.25  # allocators keep a little more after a longer run


def mixed_rows(n_rows, seed):
    """Measurements (some missing), counts, categories (one quoted), a boolean, a date, a label."""
    rng = np.random.default_rng(seed)
    columns = {f"measure_{i}": rng.normal(100, 30, n_rows).round(4) for i in range(8)}
    for name in ("measure_0", "measure_1"):
        columns[name][rng.random(n_rows) < 0.05] = np.nan
    columns |= {f"count_{i}": rng.poisson(10 ** (i + 1), n_rows) for i in range(3)}
    columns["region"] = rng.choice(["north", "south", "east", "west", "centre"], n_rows)
    columns["product"] = rng.choice([f"product {i}" for i in range(20)], n_rows)
    columns["city"] = rng.choice(["Paris, France", "Lyon, France", "Z\u00fcrich", "Porto"], n_rows)
    columns["member"] = rng.random(n_rows) < 0.3
    columns["joined"] = np.datetime64("2015-01-01") + rng.integers(0, 3650, n_rows)
    columns["rating"] = rng.choice(LEVELS, n_rows)
    return pd.DataFrame(columns)


def write_csv(path, megabytes):
    """Blocks of rows take turns, as formatting every row afresh would outlast the benchmark."""
    frames = [mixed_rows(40_000, seed) for seed in range(5)]
    blocks = [frame.to_csv(index=False, header=False).encode() for frame in frames]
    with open(path, "wb") as file:
        file.write(frames[0].head(0).to_csv(index=False).encode())
        for turn in range(max(1, round(megabytes * 1e6 / len(blocks[0])))):
            file.write(blocks[turn % len(blocks)])
    return path


def stream(path):
    return sum(batch.num_rows for batch in csv.open_csv(path))


def measure(path, repeats):
    """On a cluster of its own, so that one file's peak is not the other's."""
    store, small = path.with_suffix(".zarr"), write_csv(path.with_name("warm-up.csv"), 1)
    run = partial(ingest, data=store, target="rating", levels=LEVELS, overwrite=True)
    with cluster("1GB") as client:
        client.run(lambda: __import__("elor_dask.workflows.ingest") and None)
        if run(small).n_rows != stream(small):
            sys.exit("The two readers disagree on the number of rows.")
        with PeakMemory(client) as memory:
            calls = {"pyarrow": partial(stream, path), "ingest": partial(run, path)}
            seconds = alternate(calls, repeats)
        ratio = seconds["ingest"] / seconds["pyarrow"]
        print(
            f"{path.stat().st_size / 1e6:,.0f} MB: pyarrow {seconds['pyarrow']:.2f} s, "
            f"ingest {seconds['ingest']:.2f} s, ratio {ratio:.1f}; {memory}"
        )
        return ratio, memory.worker, memory.restarted


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with scratch() as folder:
        tenth = write_csv(folder / "tenth.csv", options.megabytes / 10)
        _, small_peak, _ = measure(tenth, options.repeats)
        whole = write_csv(folder / "whole.csv", options.megabytes)
        time_ratio, peak, restarted = measure(whole, options.repeats)
    print(f"Time against pyarrow: {time_ratio:.2f} (target: at most {MAX_TIME_RATIO})")
    print(f"Worker memory against a tenth: {peak / small_peak:.2f} (at most {MAX_MEMORY_RATIO})")
    sys.exit(time_ratio > MAX_TIME_RATIO or peak / small_peak > MAX_MEMORY_RATIO or restarted > 0)


if __name__ == "__main__":
    main()
