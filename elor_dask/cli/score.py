"""`elor predict` and `elor evaluate`."""

import json
from typing import Any

import click

from elor_dask.cli.ingest import _items, reading_options
from elor_dask.cli.options import (
    ClusterChoice,
    check_model,
    cluster_options,
    connected,
    input_bytes,
    overwrite_option,
    resume_option,
)


@click.command("predict", short_help="Write each row's probabilities and level.")
@click.argument("model")
@click.argument("data")
@click.argument("out")
@click.option("--members", is_flag=True, help="Also write each member's probabilities.")
@click.option(
    "--keep", metavar="COLS", multiple=True, callback=_items, help="Copy these columns to OUT."
)
@resume_option
@overwrite_option
@cluster_options
@reading_options
def predict_command(
    model: str,
    data: str,
    out: str,
    keep: list[str] | None,
    cluster: ClusterChoice,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Score every row of DATA with MODEL, in order.

    DATA is a dataset store or a table file. OUT is a zarr store, or a .csv or .parquet file.
    """
    from elor_dask.report.text import print_counts
    from elor_dask.workflows.predict import predict

    check_model(model)
    with connected(cluster, input_bytes(data)):
        counts = predict(model, data, out, keep=keep or (), **options, **reading)
    print_counts(counts)
    click.echo(f"Wrote {out}: {sum(counts.values()):,} rows.")


@click.command("evaluate", short_help="Measure a model on labelled rows.")
@click.argument("model")
@click.argument("data")
@click.option(
    "--rows",
    type=click.Choice(["holdout", "train", "all"]),
    help="[default: holdout on the model's own data, otherwise all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@cluster_options
@reading_options
def evaluate_command(
    model: str,
    data: str,
    rows: str | None,
    as_json: bool,
    cluster: ClusterChoice,
    reading: dict[str, Any],
) -> None:
    """Print the measures of MODEL on DATA, a dataset store or a table file."""
    from elor_dask.report.text import describe_rows, print_confusion, print_measures
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.evaluate import evaluate

    check_model(model)
    with connected(cluster, input_bytes(data)):
        result = evaluate(model, data, rows=rows, **reading)
    click.echo(describe_rows(result), err=as_json)
    if as_json:
        click.echo(json.dumps(strict_json(result), indent=2))
    else:
        print_measures({"value": result})
        print_confusion(result)
