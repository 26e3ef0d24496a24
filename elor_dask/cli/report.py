"""`elor report`."""

from typing import Any

import click

from elor_dask.cli.data import input_bytes, labelled_array_options, one_or_several
from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import (
    ClusterChoice,
    check_model,
    cluster_options,
    connected,
    overwrite_option,
)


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
def report_command(
    model: str,
    out: str,
    files: tuple[str, ...],
    overwrite: bool,
    cluster: ClusterChoice,
    arrays: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Explain MODEL in one HTML file that opens offline.

    The model alone gives coefficients, diagnostics and convergence. With --data, best the data that
    it was fitted on, the report adds marginal effects, effect curves, the test of parallel slopes,
    projections and the quality of its predictions.
    """
    from elor_dask.report.document import check_report_target, write_report

    check_model(model)
    check_report_target(out, overwrite)
    data = one_or_several(files) or None
    with connected(cluster, input_bytes(data, arrays, model) if data else 0) as job:
        write_report(model, out, data, overwrite=overwrite, _job=job, **arrays, **reading)
    click.echo(f"Wrote {out}.")
