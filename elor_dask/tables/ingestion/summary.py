"""What `ingest` reports when it is done."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from elor_dask.core.errors import listing, warn
from elor_dask.core.selection import HELD_OUT, MISSING_FEATURE, NO_LABEL, ZERO_WEIGHT
from elor_dask.tables.encoding import BOOLEAN, POOL, Column
from elor_dask.tables.ingestion.scratch import ParsedTable
from elor_dask.tables.ingestion.writing import DatasetWriter, Written
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.profile import CATEGORY, DATE
from elor_dask.tables.readers.header import is_unnamed
from elor_dask.tables.readers.table import Table

_TOKENS = "hashed tokens, for a formula"
_REASONS = {NO_LABEL: "no label", ZERO_WEIGHT: "weight 0", MISSING_FEATURE: "a missing value"}


@dataclass(frozen=True)
class ColumnSummary:
    """`kind` is number, date, boolean, category, ids, text or tags for a feature.

    Otherwise it is target, weight, group or "left out".
    """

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


def summarise(
    data: str,
    table: Table,
    parsed: ParsedTable,
    writer: DatasetWriter,
    written: Written,
    left_out: Mapping[str, str],
) -> IngestSummary:
    encoding, target = writer.encoding, writer.encoding.target
    assert target is not None
    level_counts = {level: written.ranks[rank] for rank, level in enumerate(target.levels)}
    columns = {
        name: ColumnSummary(name, "left out", "as asked")
        for name in table.header.names
        if not is_unnamed(name)
    }
    columns |= {name: ColumnSummary(name, "left out", why) for name, why in left_out.items()}
    unlabelled = parsed.n_rows - sum(level_counts.values())
    how = f"{len(target.levels)} levels" + (
        f", cut at {listing(target.cuts)}" if target.cuts else ""
    )
    columns[target.column] = ColumnSummary(target.column, "target", how, n_missing=unlabelled)
    if target.weight:
        columns[target.weight] = ColumnSummary(target.weight, "weight", str(target.weight_type))
    for option, name in target.design.items():
        what = {"strata": "strata", "fpc": "sizes or fractions"}.get(option, "clusters")
        columns[name] = ColumnSummary(name, option, f"{what}, for standard errors")
    for column in encoding.inputs:
        form, n_missing = writer.formats[column.name], written.gaps.missing[column.name]
        columns[column.name] = _describe(column, form, n_missing, encoding.missing)
    for column in writer.codes:
        held = f"all {len(column.categories):,} held as codes, for a formula"
        entry, n_missing = columns[column.name], written.gaps.missing[column.name]
        if column.is_bag:
            columns[column.name] = ColumnSummary(column.name, column.kind, _TOKENS, 0, n_missing)
        elif column.name in left_out:
            columns[column.name] = ColumnSummary(column.name, "ids", held, 0, n_missing)
        else:
            columns[column.name] = replace(entry, treatment=f"{entry.treatment}; {held}")
    if empty := [level for level, count in level_counts.items() if not count]:
        warn(f"No row has the level(s) {listing(empty)}.")
    return IngestSummary(
        data=data,
        files=tuple(reader.title for reader in table.readers),
        n_rows=parsed.n_rows,
        n_features=encoding.n_features,
        n_held_out=written.unused[HELD_OUT],
        skipped=dict(+parsed.skipped),
        left_out={_REASONS[why]: n for why, n in written.unused.items() if why != HELD_OUT},
        level_counts=level_counts,
        cuts=target.cuts,
        columns=tuple(columns.values()),
        notes=tuple(table.notes),
    )


def _describe(column: Column, form: ColumnFormat, n_missing: int, policy: str) -> ColumnSummary:
    if column.is_bag:
        return ColumnSummary(column.name, column.kind, _TOKENS, 1, n_missing)
    steps = []
    if column.kind == DATE:
        steps.append("days since 1970-01-01")
    elif column.kind == BOOLEAN:
        steps.append("true and false" if column.coded else "true is 1")
    elif column.has_ids:
        steps.append(f"{len(column.categories):,} distinct, each with a shrunken effect")
    elif column.kind == CATEGORY:
        count = len(column.categories) + len(column.pooled)
        reference = listing(column.categories[:1])
        against = "" if column.coded else f" against {reference}"  # a smooth has no reference
        steps.append(f"{count:,} categories{against}" if count > 1 else f"only {reference}")
        if column.pooled:
            steps.append(f"the {len(column.pooled):,} rarest pooled as {POOL}")
    elif form.decimal == ",":
        steps.append("decimal comma")
    if column.flagged and column.coded:
        steps.append("missing: an effect of its own")
    elif column.flagged:
        steps.append(
            "missing: mean, with an indicator" if column.continuous else "missing: own dummy"
        )
    elif n_missing:
        stand_in = "the average effect" if column.coded else "mean"
        steps.append("missing: row left out" if policy == "drop" else f"missing: {stand_in}")
    kind = "ids" if column.has_ids else column.kind
    return ColumnSummary(column.name, kind, "; ".join(steps), column.width, n_missing)
