"""The bytes that a whole default fit fetches from a remote store, and its time.

The store is on a web server on loopback, which holds each request to a rate. The rows are kept on
the workers; or fetched in every pass, as when they do not fit, with and without reading ahead.

python -m benchmarks.remote
"""

from contextlib import ExitStack
from unittest.mock import patch

import click

import elor_dask
from benchmarks.harness import PeakMemory, cluster, scratch, timed
from benchmarks.web import serving
from elor_dask.execution import keeping, sources
from elor_dask.execution.blocks import block_rows

FEATURES = 50
NOT_KEPT = patch.object(keeping, "_SHARE", 1e-9)
AS_IF_LOCAL = patch.object(sources, "_is_remote", lambda _: False)
WAYS = {"kept": [], "not kept, read ahead": [NOT_KEPT], "neither": [AS_IF_LOCAL]}


@click.command(help=__doc__)
@click.option("--blocks", type=click.IntRange(2), default=24, show_default=True, help="Of 32 MB.")
@click.option("--rate", type=click.FloatRange(1), default=200, show_default=True, help="In MB/s.")
@click.option("--memory-limit", default="2GB", show_default=True, help="Of each of two workers.")
def main(blocks, rate, memory_limit):
    with (
        scratch() as folder,
        cluster(memory_limit) as client,
        serving(folder, rate * 1e6, delay=0.02) as (url, sent),
    ):
        elor_dask.synth(folder / "data", rows=blocks * block_rows(FEATURES, 4), features=FEATURES)
        stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())

        def fit(data):
            return timed(lambda: elor_dask.fit(data, folder / "model", overwrite=True))

        fit(folder / "data")  # every process loads the compiled code
        print(f"the store has {stored / 1e6:,.0f} MB; from disk: {fit(folder / 'data')[0]:.1f} s")
        for way, patches in WAYS.items():
            sent.clear()
            with ExitStack() as stack:
                for each in patches:
                    stack.enter_context(each)
                memory = stack.enter_context(PeakMemory(client))
                seconds, model = fit(f"{url}/data")
            fetched = sum(size for _, size, _ in sent)
            print(
                f"{way}: {seconds:.1f} s, {model.n_passes_} passes, {fetched / 1e6:,.0f} MB in "
                f"{len(sent):,} requests, {fetched / stored:.2f} of the store, "
                f"worker {memory.worker:,.0f} MB"
            )


if __name__ == "__main__":
    main()
