"""Mark the rows that a column holds out, before anything is learned from a table."""

from dataclasses import replace

from elor_dask.core.sides import ColumnSplit
from elor_dask.execution.jobs import Job
from elor_dask.store.schema import NEWEST_FORMAT
from elor_dask.store.sides import write_sides
from elor_dask.store.writing import Draft
from elor_dask.tables.column_values import ColumnValues
from elor_dask.tables.holdout import After, ColumnHoldout, Groups
from elor_dask.tables.ingestion.writing import scratch_folder
from elor_dask.tables.table_column import TableColumn
from elor_dask.tables.target import Target


def hold_out(
    job: Job, draft: Draft, column: TableColumn, rule: ColumnHoldout, roles: Target, seed: int
) -> tuple[ColumnSplit, ColumnValues]:
    """Put the rule and each row's side in the draft. Returns the training rows, and the column."""
    name, table = column.spelling(rule.option), column.table
    rule = replace(rule, column=name, na=table.na(name), not_na=tuple(table.options.not_na))
    rule.refuse_target(roles.column)
    values, zone = column.parse(rule.option, rule.rules, scratch_folder(draft), job)
    if isinstance(rule, After):
        rule.check_zone(zone)
    elif isinstance(rule, Groups):  # clusters are told apart as they are for standard errors
        rule = replace(rule, seed=seed, match_case=name == roles.group)
    rule = rule.settled(values, job)
    sides = write_sides(job, draft, rule.sides(values), values.n_rows, values.step)
    # A release that knows only format 1 would train on every row.
    draft.header |= {"holdout_column": rule.to_json(), "format_version": NEWEST_FORMAT}
    return ColumnSplit(sides, outside=True), values
