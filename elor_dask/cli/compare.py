"""`elor compare` and `elor table`."""

import json
from typing import Any

import click


@click.command("compare", short_help="Compare models of the same rows.")
@click.argument("models", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def compare_command(models: tuple[str, ...], as_json: bool) -> None:
    """Print the log-likelihood, AIC and BIC of MODELS that were fitted with --single.

    They are sorted by size, and each gets a likelihood-ratio test against the one before. Where
    that test does not hold, a warning says what to use. One model alone is tested against the
    null model, which has only thresholds.
    """
    from elor_dask.report.parameters import print_comparison
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.compare import compare

    table = compare(*models)
    if as_json:
        click.echo(json.dumps(strict_json(table.to_dict("records")), indent=2))
    else:
        print_comparison(table)


@click.command("table", short_help="Set models side by side, for a paper.")
@click.argument("models", nargs=-1, required=True)
@click.option(
    "--format",
    type=click.Choice(["markdown", "latex", "html"]),
    default="markdown",
    show_default=True,
    help="The markup to print.",
)
@click.option("--name", "names", multiple=True, help="A column's title. Give one for each model.")
@click.option("--odds-ratios", is_flag=True, help="Show odds ratios with 95% intervals.")
@click.option("--digits", default=3, show_default=True, help="The fewest decimals.")
def table_command(models: tuple[str, ...], names: tuple[str, ...], **options: Any) -> None:
    """Print the coefficients of MODELS with their standard errors, in a column for each."""
    from elor_dask.report.paper import regression_table

    click.echo(regression_table(*models, names=names or None, **options), nl=False)
