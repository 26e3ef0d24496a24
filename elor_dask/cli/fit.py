"""`elor fit` and `elor tune`."""

from collections.abc import Callable
from typing import Any

import click

from elor_dask.cli.data import array_options, check_store_name, run_on_data
from elor_dask.cli.ingest import column_holdout_options, table_options
from elor_dask.cli.model_options import model_options
from elor_dask.cli.options import cluster_options, overwrite_option, resume_option, together

_SHOWN, _TERMS_SHOWN = 10, 20
_HINT = "Each column has a straight line. For curves and pairs, add --formula auto."

_training_options = together(
    click.argument("files", metavar="DATA...", nargs=-1, required=True),
    click.argument("model", callback=check_store_name),
    model_options,
    click.option(
        "--holdout", type=float, metavar="SHARE", help="Keep this share of rows for `evaluate`."
    ),
    column_holdout_options,
    click.option("--seed", type=int, help="For held-out rows and samples. [default: 0]"),
    resume_option,
    overwrite_option,
    cluster_options,
    array_options,
    table_options,
)


def _train(workflow: Callable[..., Any], model: str, table: dict[str, Any], **options: Any) -> None:
    from elor_dask.report.parameters import print_terms
    from elor_dask.report.text import describe_fit, print_candidates
    from elor_dask.store.writing import check_target
    from elor_dask.tables.holdout import recorded, requested

    check_target(model, "model", options["overwrite"] or options["resume"])
    # A bad rule is refused before a cluster starts.
    requested(options["holdout"], options["holdout_after"], options["holdout_groups"])
    fitted = run_on_data(workflow, model=model, usual={}, **options, **table)
    if candidates := fitted._provenance.candidates:
        print_candidates(candidates, _SHOWN)
        click.echo()
    click.echo(describe_fit(fitted._model))
    if rule := recorded(fitted._provenance.training):
        click.echo(f"Held out for `elor evaluate`: the rows with {rule}.")
    settings = fitted._model.settings
    if settings.formula is not None:
        print_terms(fitted._model, _TERMS_SHOWN)
        click.echo()
    elif (settings.base, settings.kernel) == ("logistic", "linear"):
        click.echo(_HINT)
    click.echo(f"Wrote {model}.")


@click.command("fit", short_help="Fit a model and write it to a store.")
@_training_options
def fit_command(**options: Any) -> None:
    """Fit on DATA and write the store MODEL.

    DATA is a dataset store, or table files with the options of `elor ingest`. In a store, --x, --y,
    --weight and --group name arrays. Without --formula, each column has a straight line.

    \b
    elor fit data.zarr model.zarr --holdout 0.2
    elor fit orders.csv model.zarr --target stars --holdout-after date=2024-06-30
    elor fit survey.csv model.zarr --target rating --levels low,medium,high --formula auto
    """
    from elor_dask.workflows.fit import fit

    _train(fit, **options)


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
@click.option(
    "--grid",
    metavar="NAME=A,B",
    multiple=True,
    callback=_grid,
    help="Candidates for C, l1_ratio, gamma, u or fusion, in place of the defaults. Repeatable.",
)
@click.option("--scoring", type=click.Choice(["rps", "mae"]), default="rps", show_default=True)
@click.option("--folds", type=click.IntRange(2), default=5, show_default=True)
@_training_options
def tune_command(grid: dict[str, Any], **options: Any) -> None:
    """As `elor fit`, but first choose C, gamma, u and the fusion by cross-validation.

    One that is given as an option, such as --fusion product, stays as given.

    \b
    elor tune data.zarr model.zarr --kernel rbf --holdout 0.2
    elor tune data.zarr model.zarr --base svm --grid C=1,10,100 --scoring mae
    """
    from elor_dask.fitting.search import Search, tunable
    from elor_dask.workflows.tune import tune

    settings = options["estimator"]._settings()
    fixed = [n for n in tunable(settings) if click.get_current_context().params[n] is not None]
    if both := [name for name in fixed if name in grid]:
        raise click.UsageError(f"{both[0]} is both fixed and in --grid. Give it one way.")
    grid = {name: None for name in tunable(settings) if name not in fixed} | grid
    Search(settings, grid, options["scoring"], options["folds"])  # refuse before a cluster starts
    _train(tune, grid=grid, **options)
