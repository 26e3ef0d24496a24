"""`elor report`."""

from typing import Any

import click

from elor_dask.cli.data import labelled_array_options
from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import cluster_options, overwrite_option
from elor_dask.cli.with_model import run_with_model


@click.command("report", short_help="Write an HTML report that explains a model.")
@click.argument("model")
@click.argument("out", metavar="REPORT.html")
@click.option(
    "--data",
    "files",
    metavar="DATA",
    multiple=True,
    help="A dataset store or table file, with labels. May be repeated for tables.",
)
@overwrite_option
@cluster_options
@labelled_array_options
@reading_options
def report_command(out: str, overwrite: bool, **options: Any) -> None:
    """Explain MODEL in one HTML file that opens offline.

    The model alone gives terms, coefficients, diagnostics and convergence. With --data, best the
    data that it was fitted on, the report adds marginal effects, effect curves, the test of
    parallel slopes, projections and the quality of its predictions.
    """
    from elor_dask.report.document import REPORT_FILE, write_report

    REPORT_FILE.check_target(out, overwrite)
    run_with_model(write_report, out=out, overwrite=overwrite, **options)
    click.echo(f"Wrote {out}.")
