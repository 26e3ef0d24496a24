"""`elor fit`."""

from typing import Any

import click

from elor_dask.cli.data import array_options, input_bytes, one_or_several
from elor_dask.cli.ingest import table_options
from elor_dask.cli.model_options import model_options, split_options
from elor_dask.cli.options import (
    ClusterChoice,
    cluster_options,
    connected,
    overwrite_option,
    resume_option,
)


@click.command("fit", short_help="Fit a model and write it to a store.")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.argument("model")
@model_options
@split_options
@resume_option
@overwrite_option
@cluster_options
@array_options
@table_options
def fit_command(
    files: tuple[str, ...],
    model: str,
    cluster: ClusterChoice,
    arrays: dict[str, Any],
    table: dict[str, Any],
    **options: Any,
) -> None:
    """Fit on DATA and write the store MODEL.

    DATA is a dataset store, or table files with the options of `elor ingest`. In a store, --x, --y,
    --weight and --group name arrays.

    \b
    elor fit data.zarr model.zarr --holdout 0.2
    elor fit survey.csv model.zarr --target rating --levels low,medium,high
    """
    from elor_dask.report.text import describe_fit
    from elor_dask.store.writing import check_target
    from elor_dask.workflows.fit import fit

    check_target(model, "model", options["overwrite"] or options["resume"])
    data = one_or_several(files)
    with connected(cluster, input_bytes(data, arrays)) as job:
        fitted = fit(data, model, _job=job, **options, **arrays, **table)
    click.echo(f"{describe_fit(fitted._model)}\nWrote {model}.")
