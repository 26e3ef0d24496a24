"""`elor predict` and `elor evaluate`."""

import json
from typing import Any

import click

from elor_dask.cli.data import array_options, input_bytes, labelled_array_options, one_or_several
from elor_dask.cli.ingest import _items, reading_options
from elor_dask.cli.options import (
    ClusterChoice,
    check_model,
    cluster_options,
    connected,
    overwrite_option,
    resume_option,
)


@click.command("predict", short_help="Write each row's probabilities and level.")
@click.argument("model")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.argument("out")
@click.option("--members", is_flag=True, help="Also write each member's probabilities.")
@click.option(
    "--keep", metavar="COLS", multiple=True, callback=_items, help="Copy these columns to OUT."
)
@resume_option
@overwrite_option
@cluster_options
@array_options
@reading_options
def predict_command(
    model: str,
    files: tuple[str, ...],
    out: str,
    keep: list[str] | None,
    cluster: ClusterChoice,
    arrays: dict[str, Any],
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Score every row of DATA with MODEL, in order.

    DATA is a dataset store or table files. OUT is a zarr store, or a .csv or .parquet file.
    """
    from elor_dask.report.text import print_counts
    from elor_dask.workflows.predict import predict

    check_model(model)
    data = one_or_several(files)
    with connected(cluster, input_bytes(data, arrays, model)) as job:
        counts = predict(
            model, data, out, keep=keep or (), _job=job, **options, **arrays, **reading
        )
    print_counts(counts)
    click.echo(f"Wrote {out}: {sum(counts.values()):,} rows.")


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
def evaluate_command(
    model: str,
    files: tuple[str, ...],
    rows: str | None,
    as_json: bool,
    cluster: ClusterChoice,
    arrays: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Print the measures of MODEL on DATA, a dataset store or table files."""
    from elor_dask.report.text import describe_rows, print_confusion, print_measures
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.evaluate import evaluate

    check_model(model)
    data = one_or_several(files)
    with connected(cluster, input_bytes(data, arrays, model)) as job:
        result = evaluate(model, data, rows=rows, _job=job, **arrays, **reading)
    click.echo(describe_rows(result), err=as_json)
    if as_json:
        click.echo(json.dumps(strict_json(result), indent=2))
    else:
        print_measures({"value": result})
        print_confusion(result)
