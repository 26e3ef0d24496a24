"""`elor show`."""

import json

import click


@click.command("show", short_help="Print a model's coefficients.")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the settings and notes.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
def show_command(model: str, as_json: bool, as_csv: bool) -> None:
    """Print the coefficients and thresholds in the store MODEL, with their standard errors."""
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")

    from elor_dask.report.parameters import as_document, as_spreadsheet, print_parameters
    from elor_dask.store.model import read_model

    fitted = read_model(model)[0]
    if as_json:
        click.echo(json.dumps(as_document(fitted), indent=2))
    elif as_csv:
        click.echo(as_spreadsheet(fitted), nl=False)
    else:
        print_parameters(fitted)
