"""`elor evaluate`."""

import json
from typing import Any

import click

from elor_dask.cli.data import labelled_array_options
from elor_dask.cli.ingest import reading_options
from elor_dask.cli.options import cluster_options
from elor_dask.cli.with_model import run_with_model


@click.command("evaluate", short_help="Measure a model on labelled rows.")
@click.argument("model")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.option(
    "--rows",
    type=click.Choice(["holdout", "train", "all"]),
    help="[default: holdout on the model's own data, otherwise all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@cluster_options
@labelled_array_options
@reading_options
def evaluate_command(as_json: bool, **options: Any) -> None:
    """Print the measures of MODEL on DATA, a dataset store or table files."""
    from elor_dask.report.text import describe_rows, print_confusion, print_measures
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.evaluate import evaluate

    result = run_with_model(evaluate, **options)
    click.echo(describe_rows(result), err=as_json)
    if as_json:
        click.echo(json.dumps(strict_json(result), indent=2))
    else:
        print_measures({"value": result})
        print_confusion(result)
