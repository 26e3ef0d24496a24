"""`elor report`."""

from typing import Any

import click

from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import (
    ClusterChoice,
    check_model,
    cluster_options,
    connected,
    input_bytes,
    overwrite_option,
)


@click.command("report", short_help="Write an HTML report that explains a model.")
@click.argument("model")
@click.argument("out", metavar="REPORT.html")
@click.option("--data", metavar="DATA", help="A dataset store or table file, with labels.")
@overwrite_option
@cluster_options
@reading_options
def report_command(
    model: str,
    out: str,
    data: str | None,
    overwrite: bool,
    cluster: ClusterChoice,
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
    with connected(cluster, input_bytes(data) if data else 0):
        write_report(model, out, data, overwrite=overwrite, **reading)
    click.echo(f"Wrote {out}.")
