"""`elor predict`."""

from typing import Any

import click

from elor_dask.cli.data import array_options
from elor_dask.cli.ingest import _items, reading_options
from elor_dask.cli.options import cluster_options, overwrite_option, resume_option
from elor_dask.cli.with_model import run_with_model
from elor_dask.core.errors import how_many


@click.command("predict", short_help="Write each row's probabilities and level.")
@click.argument("model")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.argument("out")
@click.option("--members", is_flag=True, help="Also write each member's probabilities.")
@click.option(
    "--coverage",
    type=float,
    metavar="SHARE",
    help="Also write the range of levels that holds the truth this often, as in 0.9. "
    "Needs `elor calibrate`.",
)
@click.option("--explain", type=int, metavar="N", help="Also write each row's N strongest reasons.")
@click.option(
    "--keep", metavar="COLS", multiple=True, callback=_items, help="Copy these columns to OUT."
)
@click.option("--folder", is_flag=True, help="Make OUT a folder of Parquet files.")
@click.option(
    "--partition-by",
    metavar="COLS",
    multiple=True,
    callback=_items,
    help="The same, with a subfolder for each value of these columns.",
)
@resume_option
@overwrite_option
@cluster_options
@array_options
@reading_options
def predict_command(out: str, **options: Any) -> None:
    """Score every row of DATA with MODEL, in order.

    DATA is a dataset store or table files. OUT is a zarr store, or a .csv or .parquet file.
    For many rows, --folder is quicker than one file, since the workers write it themselves.
    """
    from elor_dask.report.text import print_counts
    from elor_dask.workflows.predict import predict

    counts = run_with_model(predict, out=out, **options)
    print_counts(counts)
    click.echo(f"Wrote {out}: {how_many(sum(counts.values()), 'row')}.")
