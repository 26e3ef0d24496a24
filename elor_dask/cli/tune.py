"""`elor tune`."""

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

_SHOWN = 10


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip()


def _grid(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    if any("=" not in text for text in given):
        raise click.BadParameter("write it as NAME=A,B,C, as in C=0.1,1,10.")
    grid: dict[str, list[float | str]] = {}
    for name, values in (text.split("=", 1) for text in given):
        grid.setdefault(name.strip(), []).extend(map(_number_or_text, values.split(",")))
    return grid


@click.command("tune", short_help="Choose the settings by cross-validation, then fit.")
@click.argument("files", metavar="DATA...", nargs=-1, required=True)
@click.argument("model")
@click.option(
    "--grid",
    metavar="NAME=A,B",
    multiple=True,
    callback=_grid,
    help="Candidates for C, gamma, u or fusion, in place of the default ones. May be repeated.",
)
@click.option("--scoring", type=click.Choice(["rps", "mae"]), default="rps", show_default=True)
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@model_options
@split_options
@resume_option
@overwrite_option
@cluster_options
@array_options
@table_options
def tune_command(
    files: tuple[str, ...],
    model: str,
    grid: dict[str, Any],
    cluster: ClusterChoice,
    arrays: dict[str, Any],
    table: dict[str, Any],
    **options: Any,
) -> None:
    """As `elor fit`, but first choose C, gamma, u and the fusion by cross-validation.

    One that is given as an option, such as --fusion product, stays as given.

    \b
    elor tune data.zarr model.zarr --kernel rbf --holdout 0.2
    elor tune data.zarr model.zarr --base svm --grid C=1,10,100 --scoring mae
    """
    from elor_dask.fitting.search import Search, tunable
    from elor_dask.report.text import describe_fit, print_candidates
    from elor_dask.store.writing import check_target
    from elor_dask.workflows.tune import tune

    settings = options["estimator"]._settings()
    fixed = [n for n in tunable(settings) if click.get_current_context().params[n] is not None]
    if both := [name for name in fixed if name in grid]:
        raise click.UsageError(f"{both[0]} is both fixed and in --grid. Give it one way.")
    grid = {name: None for name in tunable(settings) if name not in fixed} | grid
    Search(settings, grid, options["scoring"], options["folds"])  # refuse before a cluster starts
    check_target(model, "model", options["overwrite"] or options["resume"])
    data = one_or_several(files)
    with connected(cluster, input_bytes(data, arrays)) as job:
        fitted = tune(data, model, grid=grid, _job=job, **options, **arrays, **table)
    print_candidates(fitted._provenance.candidates, _SHOWN)
    click.echo(f"\n{describe_fit(fitted._model)}\nWrote {model}.")
