"""`elor ingest`, and the options of every command that takes a table file."""

import csv
import functools
from collections.abc import Callable
from typing import Any

import click

from elor_dask.cli.options import (
    ClusterChoice,
    cluster_options,
    connected,
    overwrite_option,
    together,
)

Command = Callable[..., Any]


def _items(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    """Lists are comma-separated and may be repeated. An item with a comma goes in double quotes."""
    rows = csv.reader((text.replace("\n", " ") for text in given), skipinitialspace=True)
    items = [item.strip() for row in rows for item in row]
    return items if given else None


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    if any("=" not in text for text in given):
        raise click.BadParameter("write it as COLUMN=CATEGORY, as in region=North.")
    pairs = dict(text.split("=", 1) for text in given)
    if len(pairs) < len(given):
        raise click.BadParameter("a column is given two categories. Keep one.")
    return pairs or None


def _separators(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    return {name: separator for name, _, separator in (text.partition("=") for text in given)}


def _list(metavar: str, help: str) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, "multiple": True, "callback": _items}


def _one(metavar: str, help: str, **settings: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **settings}


def _choice(choices: list[str], help: str) -> dict[str, Any]:
    return {"type": click.Choice(choices), "help": help}


_READING = {
    "na": _one("[COL=]TEXT", "Also count this as missing. May be repeated.", multiple=True),
    "not_na": _one("TEXT", "Keep this, such as NA, as a label. May be repeated.", multiple=True),
    "separator": _one("CHAR", "Between cells; also 'tab' or 'space'. [default: detected]"),
    "encoding": _one("NAME", "Of the text, as in cp1251. [default: detected]"),
    "quote": _one("CHAR", "Around cells: \", ' or none."),
    "decimal": _one("CHAR", "The decimal mark, a point or a comma. [default: detected]"),
    "date_order": _choice(["dmy", "mdy"], "Of dates like 01/02/2024. [default: detected]"),
    "header_line": _one("N", "The line with the column names. [default: detected]", type=int),
    "skip_lines": _list("N,N", "Lines to leave out, such as units or totals."),
    "ragged": _choice(["error", "skip"], "For rows of the wrong length. [default: error]"),
    "sheet": _one("NAME", "Of a workbook, by name or number. [default: detected]"),
}
_TRUE_LABELS = {"target": _one("COL", "The true labels, if not where the model had them.")}
_TABLE = {
    "target": _one("COL", "The column to predict."),
    "levels": _list("A,B,C", "Its labels from lowest to highest, or names for its intervals."),
    "cuts": _list("X,Y", "Cut it at these values. Intervals include their upper end."),
    "bins": _one("K", "Cut it into K levels of equal frequency.", type=int),
    "features": _list("COLS", "Predict from these columns only."),
    "drop": _list("COLS", "Leave these columns out."),
    "categorical": _list("COLS", "These hold labels, though they look like numbers or ids."),
    "reference": _one(
        "COL=LABEL",
        "The category that others are compared with. May be repeated. [default: the first]",
        multiple=True,
        callback=_pairs,
    ),
    "max_categories": _one("N", "Pool the rarest beyond this many. [default: 250]", type=int),
    "match_case": {"is_flag": True, "help": "Tell categories apart by letter case."},
    "missing": _choice(["impute", "drop", "error"], "For missing features. [default: impute]"),
    "weight": _one("COL", "The column of row weights."),
    "weight_type": _choice(
        ["frequency", "sampling"], "Counts, or survey weights. [default: frequency]"
    ),
    "group": _one("COL", "The column of clusters, for cluster-robust errors."),
    "group2": _one("COL", "Clusters that cross those of --group, for two-way errors."),
    "strata": _one("COL", "A survey's strata. Clusters may be numbered anew in each."),
    "fpc": _one("COL", "The clusters in each stratum's population, or the share sampled."),
}


def _gathered(argument: str, options: dict[str, dict[str, Any]]) -> Callable[[Command], Command]:
    """Add options, and hand the command those that were given as one dictionary."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            given = {name: values.pop(name) for name in options}
            given = {k: v for k, v in given.items() if v is not None and v is not False and v != ()}
            return command(**values, **{argument: given})

        decorated: Command = wrapper
        for name, settings in reversed(options.items()):
            decorated = click.option("--" + name.replace("_", "-"), **settings)(decorated)
        return decorated

    return decorate


reading_options = _gathered("reading", _TRUE_LABELS | _READING)
table_options = _gathered("table", _TABLE | _READING)
column_holdout_options = together(
    click.option(
        "--holdout-after",
        metavar="COL=VALUE",
        help="Hold out the rows after this number, date or time, as in date=2024-06-30.",
    ),
    click.option(
        "--holdout-groups",
        metavar="COL=SHARE",
        help="Hold out all the rows of this share of a column's values, as in school=0.2.",
    ),
)


@click.command("ingest", short_help="Turn table files into a dataset store.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.argument("data")
@table_options
@click.option("--text", **_list("COLS", "Hold these columns' words, for text() in a formula."))
@click.option(
    "--tags",
    **_one("COL=SEP", "Hold a column's tags, for tags(). May be repeated.", multiple=True),
    callback=_separators,
)
@click.option(
    "--holdout", default=0.0, metavar="SHARE", help="Learn nothing from this share of rows."
)
@column_holdout_options
@click.option("--seed", default=0, metavar="N", help="Picks the held-out rows. [default: 0]")
@overwrite_option
@cluster_options
def ingest_command(
    files: tuple[str, ...], data: str, table: dict[str, Any], cluster: ClusterChoice, **rest: Any
) -> None:
    """Turn CSV, TSV, Parquet, Excel, SPSS, Stata or SAS files into the dataset store DATA.

    FILE may be a pattern or a folder, and text may be compressed.

    \b
    elor ingest survey.csv survey.zarr --target rating --levels low,medium,high
    """
    if "target" not in table:
        raise click.UsageError("Name the column to predict with --target.")

    from elor_dask.report.ingest import print_ingest_summary
    from elor_dask.tables.readers.files import table_bytes
    from elor_dask.workflows.ingest import ingest

    with connected(cluster, table_bytes(files)) as job:
        summary = ingest(files, data, _job=job, **table, **rest)
    print_ingest_summary(summary, kept=True)
