"""What `ingest` reports when it is done."""

from dataclasses import dataclass
from typing import Any

from elor_dask.core.errors import listing
from elor_dask.tables.cells import Reading
from elor_dask.tables.encoding import BOOLEAN, POOL, Column
from elor_dask.tables.kinds import CATEGORY
from elor_dask.tables.survey import DATE


@dataclass(frozen=True)
class ColumnSummary:
    """`kind` is number, date, boolean, category, target, weight, group or "left out"."""

    name: str
    kind: str
    treatment: str = ""
    n_features: int = 0
    n_missing: int = 0


@dataclass(frozen=True)
class IngestSummary:
    """The store has all `n_rows` rows, in order.

    `skipped` counts the lines that are not rows, and `left_out` the rows that a fit will not use,
    both by reason. `level_counts` are of all labelled rows, from the lowest level to the highest.
    """

    data: str
    files: tuple[str, ...]
    n_rows: int
    n_features: int
    n_held_out: int
    skipped: dict[str, int]
    left_out: dict[str, int]
    level_counts: dict[Any, int]
    cuts: tuple[float, ...] | None
    columns: tuple[ColumnSummary, ...]
    notes: tuple[str, ...]


def describe(column: Column, reading: Reading, n_missing: int, policy: str) -> ColumnSummary:
    steps = []
    if column.kind == DATE:
        steps.append("days since 1970-01-01")
    elif column.kind == BOOLEAN:
        steps.append("true is 1")
    elif column.kind == CATEGORY:
        count = len(column.categories) + len(column.pooled)
        reference = listing(column.categories[:1])
        steps.append(
            f"{count:,} categories against {reference}" if count > 1 else f"only {reference}"
        )
        if column.pooled:
            steps.append(f"the {len(column.pooled):,} rarest pooled as {POOL}")
    elif reading.decimal == ",":
        steps.append("decimal comma")
    if column.flagged:
        steps.append(
            "missing: mean, with an indicator" if column.continuous else "missing: own dummy"
        )
    elif n_missing:
        steps.append("missing: row left out" if policy == "drop" else "missing: mean")
    return ColumnSummary(column.name, column.kind, "; ".join(steps), column.width, n_missing)
