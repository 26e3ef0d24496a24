"""The speed targets, and the peers, on 2 cores. Name some cases, or none to run them all.

\b
main         4M x 50: fit and predict, against one read and one skordinal POM
incremental  4M x 50: that solver, against the exact one and dask-ml's Incremental
large        40M x 50, on workers of 1 GB
wide         500,000 x 1,000, against scikit-learn's multinomial
levels       4M x 50 with 20 levels, against the same
small        1,000 x 10 in memory, against five skordinal POMs
peers        the slower peers, on fewer rows

The stores take 12 GB of disk.
"""

from contextlib import nullcontext
from pathlib import Path

import click
import psutil

from benchmarks.contest import CORES, say
from benchmarks.harness import scratch

_NAMES = ["main", "incremental", "large", "wide", "levels", "small", "peers"]


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(_NAMES))
@click.option(
    "--repeats",
    type=click.IntRange(1),
    help="Runs of each method. By default up to 5, as many as fit in about two minutes a case.",
)
@click.option(
    "--size", type=click.FloatRange(0, min_open=True), default=1.0, help="A factor on the rows."
)
@click.option(
    "--stores",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A folder in which to keep the generated stores, and to find them next time.",
)
@click.option("--profile", is_flag=True, help="Show the time of each stage of our median run.")
def main(cases, repeats, size, stores, profile):
    # Each worker imports this module, and must not pay for the peers' libraries.
    from benchmarks.targets import CASES, Bench

    if hasattr(process := psutil.Process(), "cpu_affinity"):
        process.cpu_affinity(process.cpu_affinity()[:CORES])
    with nullcontext(stores) if stores else scratch() as folder:
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(folder, size, repeats, profile)
        for name in cases or _NAMES:
            say(f"\n== {name}")
            CASES[name](bench)
    if bench.verdicts:
        say("\n== targets" + (f" (a trial, on {size:g} of the rows)" if size != 1 else ""))
        say("\n".join(bench.verdicts))


if __name__ == "__main__":
    main()
