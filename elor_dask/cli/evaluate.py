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
@click.option("--by", metavar="COL", help="Also score the rows of each value of this column.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@cluster_options
@labelled_array_options
@reading_options
def evaluate_command(as_json: bool, **options: Any) -> None:
    """Print the measures of MODEL on DATA, a dataset store or table files.

    Beside them are those of the training shares: of giving every row the shares that the levels
    had in training. A useful model beats them.
    """
    from elor_dask.report import scores
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.evaluate import evaluate

    result = run_with_model(evaluate, **options)
    sentences = [scores.describe_rows(result), scores.verdict(result)]
    if "by" in result:
        sentences.append(scores.breakdown_verdict(options["by"], result["by"]))
    click.echo("\n".join(sentences), err=as_json)
    if as_json:
        click.echo(json.dumps(strict_json(result), indent=2))
        return
    scores.print_measures({"model": result})
    scores.print_confusion(result)
    if "by" in result:
        scores.print_breakdown(options["by"], result["by"])
