"""The closing summary of `elor ingest`."""

import sys
from collections.abc import Mapping

from elor_dask.core.errors import how_many, printable
from elor_dask.report.text import print_table
from elor_dask.tables.ingestion.summary import IngestSummary

_MOST_NOTES = 10


def print_ingest_summary(summary: IngestSummary, *, kept: bool = False) -> None:
    """If the store is not `kept`, it is only a step towards a model, and this goes to stderr."""

    def say(line: str) -> None:
        print(printable(line, one_line=True), file=sys.stdout if kept else sys.stderr)

    source = summary.files[0] if len(summary.files) == 1 else f"{len(summary.files):,} files"
    say(f"Read {how_many(summary.n_rows, 'row')} from {source}.")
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
    levels = [
        [str(level), f"{count:,}", f"{count / labelled:.1%}"]
        for level, count in summary.level_counts.items()
    ]
    print_table(["Level", "Rows", "Share"], levels, stderr=not kept)
    columns = []
    for column in summary.columns:
        counts = (f"{count:,}" if count else "" for count in (column.n_features, column.n_missing))
        columns.append([column.name, column.kind, column.treatment, *counts])
    header = ["Column", "Kind", "Treatment", "Features", "Missing"]
    print_table(header, columns, n_left=3, stderr=not kept)
    say("")
    if kept:
        rows, features = how_many(summary.n_rows, "row"), how_many(summary.n_features, "feature")
        say(f"Wrote {summary.data}: {rows} and {features}.")


def _counts(counts: Mapping[str, int], link: str) -> str:
    return ", ".join(f"{count:,} {link}{reason}" for reason, count in counts.items())
