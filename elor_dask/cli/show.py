"""`elor show`."""

import json

import click

from elor_dask.cli.streams import print_csv


@click.command("show", short_help="Print a model's terms and coefficients.")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the settings and notes.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the coefficients as CSV.")
def show_command(model: str, as_json: bool, as_csv: bool) -> None:
    """Print each member's coefficients and thresholds in the store MODEL.

    They come with standard errors, 95% intervals, p-values, values per standard deviation of the
    feature and, for the logit link, odds ratios. A model with a formula has that first, and its
    terms by importance.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")

    from elor_dask.core.errors import warn
    from elor_dask.inference.kinds import why_no_coefficients
    from elor_dask.report.parameters import as_document, as_spreadsheet, print_parameters
    from elor_dask.store.model import read_model

    fitted, provenance = read_model(model)
    if as_json:
        click.echo(json.dumps(as_document(fitted, provenance), indent=2))
    elif as_csv:
        if reason := why_no_coefficients(fitted):
            warn(f"The table has thresholds only. {reason}")
        print_csv(as_spreadsheet(fitted))
    else:
        print_parameters(fitted, provenance)
