"""`elor predict`."""

from typing import Any

import click

from elor_dask.cli.data import array_options
from elor_dask.cli.ingest import _items, reading_options
from elor_dask.cli.options import cluster_options, overwrite_option, resume_option
from elor_dask.cli.with_model import run_with_model


@click.command("predict", short_help="Write each row's probabilities and level.")
@click.argument("model")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.argument("out")
@click.option("--members", is_flag=True, help="Also write each member's probabilities.")
@click.option(
    "--keep", metavar="COLS", multiple=True, callback=_items, help="Copy these columns to OUT."
)
@resume_option
@overwrite_option
@cluster_options
@array_options
@reading_options
def predict_command(out: str, keep: list[str] | None, **options: Any) -> None:
    """Score every row of DATA with MODEL, in order.

    DATA is a dataset store or table files. OUT is a zarr store, or a .csv or .parquet file.
    """
    from elor_dask.report.text import print_counts
    from elor_dask.workflows.predict import predict

    counts = run_with_model(predict, out=out, keep=keep or (), **options)
    print_counts(counts)
    click.echo(f"Wrote {out}: {sum(counts.values()):,} rows.")
