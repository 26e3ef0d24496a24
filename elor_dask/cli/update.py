"""`elor update`."""

from typing import Any

import click

from elor_dask.cli.data import check_store_name, labelled_array_options
from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import cluster_options, overwrite_option
from elor_dask.cli.with_model import run_with_model


@click.command("update", short_help="Learn from new rows, and write a new model.")
@click.argument("model")
@click.argument("files", metavar="NEW_DATA...", nargs=-1, required=True)
@click.argument("new_model", callback=check_store_name)
@overwrite_option
@cluster_options
@labelled_array_options
@reading_options
def update_command(**options: Any) -> None:
    """Update MODEL with NEW_DATA, a dataset store or table files, and write NEW_MODEL.

    Only the new rows are read, so give none that MODEL has learned from. New ids get effects.
    MODEL stays as it is.

    \b
    elor update monday.zarr tuesday.csv tuesday.zarr
    """
    from elor_dask.store.reading import open_group, read_whole
    from elor_dask.workflows.update import update

    n_rows = run_with_model(update, **options)._model.level_counts.sum()
    n_new = n_rows - read_whole(options["model"], open_group(options["model"]), "level_count").sum()
    click.echo(f"Learned from {n_new:,} new row(s), which makes {n_rows:,} in all.")
    click.echo(f"Wrote {options['new_model']}.")
