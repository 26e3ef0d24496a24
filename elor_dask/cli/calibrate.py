"""`elor calibrate`."""

from typing import Any

import click

from elor_dask.cli.data import labelled_array_options
from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import cluster_options
from elor_dask.cli.with_model import run_with_model


@click.command("calibrate", short_help="Calibrate a model's ranges on held-out rows.")
@click.argument("model")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.option("--by-level", is_flag=True, help="Keep the coverage within each true level.")
@cluster_options
@labelled_array_options
@reading_options
def calibrate_command(**options: Any) -> None:
    """Calibrate the conformal ranges of MODEL on DATA, a dataset store or table files.

    DATA has labelled rows that the model was not fitted on. Of the model's own data, the held-out
    rows are used. The result is kept in MODEL, for `elor predict --coverage 0.9`.
    """
    from elor_dask.workflows.calibrate import calibrate

    result = run_with_model(calibrate, **options)
    how = " each level" * result["by_level"]
    which = " that were held out of training" * (result["rows"] == "holdout")
    click.echo(f"Calibrated{how} on {result['n_rows']:,} rows{which}.")
    whose = "The rarest level has" if result["by_level"] else "They are"
    click.echo(f"{whose} enough for a coverage of up to {result['highest_coverage']:g}.")
