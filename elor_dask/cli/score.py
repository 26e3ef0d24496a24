"""The commands that use a model on data: `elor predict`, `elor evaluate` and `elor report`."""

import json
from collections.abc import Callable
from typing import Any

import click

from elor_dask.cli.data import array_options, labelled_array_options, run_on_data
from elor_dask.cli.ingest import _items, reading_options
from elor_dask.cli.options import cluster_options, overwrite_option, resume_option


def _run(workflow: Callable[..., Any], model: str, reading: dict[str, Any], **options: Any) -> Any:
    """Run a workflow with a model, whose path is checked before a cluster starts."""
    from elor_dask.store.reading import check_whole, open_group

    training = check_whole(model, open_group(model), "model").get("training") or {}
    usual = training.get("arrays", {})
    return run_on_data(workflow, model=model, usual=usual, **options, **reading)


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
def predict_command(out: str, keep: list[str] | None, **options: Any) -> None:
    """Score every row of DATA with MODEL, in order.

    DATA is a dataset store or table files. OUT is a zarr store, or a .csv or .parquet file.
    """
    from elor_dask.report.text import print_counts
    from elor_dask.workflows.predict import predict

    counts = _run(predict, out=out, keep=keep or (), **options)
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
def evaluate_command(as_json: bool, **options: Any) -> None:
    """Print the measures of MODEL on DATA, a dataset store or table files."""
    from elor_dask.report.text import describe_rows, print_confusion, print_measures
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.evaluate import evaluate

    result = _run(evaluate, **options)
    click.echo(describe_rows(result), err=as_json)
    if as_json:
        click.echo(json.dumps(strict_json(result), indent=2))
    else:
        print_measures({"value": result})
        print_confusion(result)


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
    from elor_dask.report.document import check_report_target, write_report

    check_report_target(out, overwrite)
    _run(write_report, out=out, overwrite=overwrite, **options)
    click.echo(f"Wrote {out}.")
