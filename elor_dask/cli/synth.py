"""`elor synth`."""

from typing import Any

import click

from elor_dask.cli.options import ClusterChoice, cluster_options, connected, overwrite_option
from elor_dask.core.errors import how_many


@click.command("synth", short_help="Write a synthetic dataset store.")
@click.argument("data")
@click.option("--rows", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--features", type=click.IntRange(1), default=10, show_default=True)
@click.option("--levels", type=click.IntRange(2), default=5, show_default=True)
@click.option("--nonlinear", is_flag=True, help="Make a truth that no linear model can find.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@overwrite_option
@cluster_options
def synth_command(data: str, cluster: ClusterChoice, **options: Any) -> None:
    """Write correlated features and equally frequent levels to the dataset store DATA."""
    from elor_dask.workflows.synth import synth

    rows, features = options["rows"], options["features"]
    with connected(cluster, 4 * rows * features) as job:
        synth(data, _job=job, **options)
    size = f"{how_many(rows, 'row')}, {how_many(features, 'feature')}"
    click.echo(f"Wrote {data}: {size}, {options['levels']} levels.")
