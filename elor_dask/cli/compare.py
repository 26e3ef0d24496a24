"""`elor compare`."""

import json

import click


@click.command("compare", short_help="Compare models of the same rows.")
@click.argument("models", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def compare_command(models: tuple[str, ...], as_json: bool) -> None:
    """Print the log-likelihood, AIC and BIC of two or more MODELS that were fitted with --single.

    They are sorted by size, and each gets a likelihood-ratio test against the one before. Where
    that test does not hold, a warning says what to use.
    """
    from elor_dask.report.parameters import print_comparison
    from elor_dask.store.model import strict_json
    from elor_dask.workflows.compare import compare

    table = compare(*models)
    if as_json:
        click.echo(json.dumps(strict_json(table.to_dict("records")), indent=2))
    else:
        print_comparison(table)
