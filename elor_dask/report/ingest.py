"""The closing summary of `elor ingest`."""

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from elor_dask.core.errors import printable
from elor_dask.tables.ingestion.summary import IngestSummary

_MOST_NOTES = 10


def print_ingest_summary(
    summary: IngestSummary, console: Console | None = None, *, kept: bool = False
) -> None:
    """`kept` says that the store is the user's, rather than a step on the way to a model."""
    console = console or Console()

    def plain(value: object) -> Text:
        """Users' text is neither markup nor terminal codes, and may not fit the terminal's code."""
        text = printable(str(value), one_line=True)
        return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding))

    def say(line: str) -> None:
        console.print(plain(line), soft_wrap=True)

    source = summary.files[0] if len(summary.files) == 1 else f"{len(summary.files):,} files"
    say(f"Read {summary.n_rows:,} rows from {source}.")
    for note in summary.notes[:_MOST_NOTES]:
        say(note)
    if len(summary.notes) > _MOST_NOTES:
        say(f"There are {len(summary.notes) - _MOST_NOTES:,} more such notes.")
    if summary.skipped:
        say(f"Lines skipped: {_counts(summary.skipped, '')}.")
    if summary.left_out:
        say(f"Rows left out of fitting: {_counts(summary.left_out, 'with ')}.")
    if summary.n_held_out:
        say(f"Rows held out: {summary.n_held_out:,}.")

    labelled = sum(summary.level_counts.values())
    levels = _table(("Level",), ("Rows", "Share"))
    for level, count in summary.level_counts.items():
        levels.add_row(plain(level), f"{count:,}", f"{count / labelled:.1%}")
    columns = _table(("Column", "Kind", "Treatment"), ("Features", "Missing"))
    for column in summary.columns:
        counts = (f"{count:,}" if count else "" for count in (column.n_features, column.n_missing))
        columns.add_row(plain(column.name), column.kind, plain(column.treatment), *counts)
    console.print(levels, columns)
    if kept:
        say(f"Wrote {summary.data}: {summary.n_rows:,} rows and {summary.n_features:,} features.")


def _counts(counts: Mapping[str, int], link: str) -> str:
    return ", ".join(f"{count:,} {link}{reason}" for reason, count in counts.items())


def _table(texts: tuple[str, ...], numbers: tuple[str, ...]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for title in texts:
        table.add_column(title, overflow="fold")
    for title in numbers:
        table.add_column(title, justify="right", no_wrap=True)
    return table
