"""`elor export`."""

import click

from elor_dask.cli.options import overwrite_option


@click.command("export", short_help="Write a model as an ONNX file.")
@click.argument("model")
@click.argument("out", metavar="OUT.onnx")
@overwrite_option
def export_command(model: str, out: str, overwrite: bool) -> None:
    """Write the store MODEL as an ONNX file, which predicts without this package.

    Each raw column is an input of its own name and of shape (rows, 1). Categories and ids are
    strings, with "" for missing. Numbers, booleans and dates, as days since 1970, are doubles,
    with NaN for missing.

    The output "proba" has a column for each level, from the lowest to the highest, as in the file's
    metadata "levels". A row that cannot be scored gets NaN.
    """
    from elor_dask.onnx_export.writing import write_onnx
    from elor_dask.store.model import read_model
    from elor_dask.store.reading import check_apart

    check_apart(out, model)
    write_onnx(*read_model(model), out, overwrite)
    click.echo(f"Wrote {out}.")
