"""Table files as input to a fitted model."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.store.reading import Location, absolute
from elor_dask.store.writing import remove, staged
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.ingestion.scratch import parse_table
from elor_dask.tables.ingestion.writing import DatasetWriter, scratch_folder
from elor_dask.tables.matrix import Gaps
from elor_dask.tables.parsing.kinds import choose_formats, warn_of_totals
from elor_dask.tables.readers.base import EMPTY
from elor_dask.tables.readers.files import Paths
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.table import Table
from elor_dask.tables.target import Target


@contextmanager
def as_dataset(
    files: Paths,
    *,
    encoding_json: dict[str, Any] | None,
    feature_names: Sequence[str],
    levels: Any,
    need_target: bool,
    scratch_near: Location,
    target: str | None = None,
    job: Job = DEFAULT_JOB,
    drops_missing: bool = False,
    **reading: Any,
) -> Iterator[str]:
    """Yield a temporary dataset store with every row of the files, in a model's encoding.

    `target` names the column of labels, for a model that records none or another. With
    `drops_missing`, the caller will leave out the rows that lack a value.
    """
    if encoding_json is None:
        encoding = Encoding.of_numbers(feature_names)
    else:
        encoding = Encoding.from_json(encoding_json)
    definition = _target(encoding, levels, target) if need_target else None
    expected = [*encoding.columns, *([definition.column] if definition else [])]
    roles = (definition.weight, *definition.design.values()) if definition else ()
    wanted = [name for name in roles if name]
    table = Table(files, ReadingOptions.of(**reading), expected, wanted, job)
    table.require(encoding.columns, ", which the model needs")
    if definition:
        table.require([definition.column], ", the target (--target names another)")
        if definition.weight and not table.header.matches(definition.weight):
            warn(f"{table.title} has no column {definition.weight!r}, so its rows count equally.")
            definition = replace(definition, weight=None, weight_type=None)
        if not all(map(table.header.matches, definition.design.values())):
            # Most uses of the labels need no design, and a part of one is of no use.
            definition = replace(definition, group=None, group2=None, strata=None, fpc=None)
    # A group that is also a feature is read as the feature is.
    rules = (definition.rules if definition else {}) | {c.name: c.rules for c in encoding.inputs}
    table.require(rules)
    rules = table.rules(rules)
    nullable = tuple(replace(column, nullable=True) for column in encoding.inputs)
    encoding = Encoding(nullable, "error" if encoding.missing == "error" else "impute", definition)

    path = _scratch_path(scratch_near)
    try:
        with staged(path, "dataset", False) as draft:
            parsed = parse_table(table, rules, scratch_folder(draft), job.writing_to(draft.folder))
            formats = choose_formats(parsed.profiles, rules, table.context(parsed.place))
            warn_of_totals(parsed.profiles, parsed.n_rows, table.context(parsed.place))
            written = DatasetWriter(encoding, formats, False).write(draft, parsed, np.float64)
        for message in encoding.unit_warnings({name: r.unit for name, r in formats.items()}):
            warn(message)
        _warn_of(written.gaps, encoding, drops_missing)
        if definition and written.ungrouped:
            warn(
                f"Column {definition.group!r} is missing in {written.ungrouped:,} row(s). Each "
                "counts as a cluster of its own."
            )
        if parsed.skipped[EMPTY] and not need_target:
            warn(f"{table.title} has {parsed.skipped[EMPTY]:,} empty line(s), which get no answer.")
        yield path
    finally:
        remove(path)


def _warn_of(gaps: Gaps, encoding: Encoding, drops_missing: bool) -> None:
    for message in gaps.unseen_warnings(encoding, dropped=drops_missing):
        warn(message)
    for column in encoding.inputs:
        if not (column.flagged or column.is_bag) and (
            count := gaps.missing[column.name] - gaps.blank_rows
        ):
            stand_in = "column's average effect in training" if column.coded else "training mean"
            fate = "are left out" if drops_missing else f"get the {stand_in}"
            warn(
                f"Column {column.name!r} is missing in {count:,} row(s), which the model was not "
                f"fitted for. They {fate}."
            )
    if gaps.blank_rows and not drops_missing:
        warn(
            f"{gaps.blank_rows:,} row(s) have no value in any of the model's columns, and are "
            "answered all the same. A row of units or totals can be left out with --skip-lines."
        )


def _target(encoding: Encoding, levels: Any, column: str | None) -> Target:
    if encoding.target:
        target = replace(encoding.target, column=column or encoding.target.column)
    elif column:
        target = Target(column, tuple(np.asarray(levels).tolist()))
    else:
        raise ElorError(
            "The model was not fitted on a table file, so it does not know which column holds the "
            "true labels. Name it with --target (target= in Python)."
        )
    if target.column in (*encoding.columns, target.weight, *target.design.values()):
        raise ElorError(
            f"{target.column!r} is one of the model's features, or its weight or group. Name "
            "another --target."
        )
    return target


def _scratch_path(near: Location) -> str:
    """Beside `near`, where workers can see it, unless that folder is read-only."""
    path = absolute(near)
    folder, name = os.path.split(path)
    if os.path.isdir(folder) and not os.access(folder, os.W_OK):
        path = os.path.join(tempfile.gettempdir(), name)
    return f"{path}.input-{uuid4().hex[:8]}"
