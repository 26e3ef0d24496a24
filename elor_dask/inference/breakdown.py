"""The measures' sums for each value of a column, in one pass."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError
from elor_dask.core.measures import MeasureSums
from elor_dask.core.sides import ReadRows
from elor_dask.execution.blocks import Block, Layout, check_finite
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import select_rows
from elor_dask.inference.performance import check_scored
from elor_dask.model.model import Predictor
from elor_dask.tables.column_values import as_labels
from elor_dask.tables.parsing.text import sort_key

ByValue = dict[str | None, MeasureSums]  # None is for the rows without a value
_MOST_VALUES, _MOST_CELLS = 1000, 4_000_000  # the latter in all the confusion matrices


def assess_by(model: Predictor, rows: Rows, name: str, read: ReadRows) -> ByValue:
    """Numbers come first, by value, then words, and last the rows without a value."""
    summarise = partial(_on_block, model, rows.layout, name, read)
    found = rows.reduce("evaluate", summarise, partial(_merged, name, len(model.levels)))
    check_scored(sum(sums.n_rows for sums in found.values()))
    return dict(sorted(found.items(), key=lambda item: (item[0] is None, sort_key(item[0] or ""))))


def check_group_count(name: str, count: int, n_levels: int) -> None:
    if count > (most := min(_MOST_VALUES, _MOST_CELLS // n_levels**2)):
        raise ElorError(
            f"Column {name!r} has more than {most:,} distinct values, the limit for --by. Name a "
            "coarser column, such as a month in place of a time, or bands in place of an amount."
        )


def _on_block(model: Predictor, layout: Layout, name: str, read: ReadRows, block: Block) -> ByValue:
    rows = select_rows(block, layout, model.levels)
    values = read(block.start, block.start + len(block.X))[rows.numbers - block.start]
    labels, codes = as_labels(name, values)
    check_group_count(name, len(labels), len(model.levels))
    check_finite(rows.X, rows.numbers, layout)
    # In this order a batch has few values, each in one run of rows.
    order, keys = np.argsort(codes, kind="stable"), [*labels, None]
    found: ByValue = {}
    for batch in batches(len(rows), rows.X.shape[1]):
        own = order[batch]
        proba = model.level_proba(rows.X[own])
        scored = rows.ranks[own], model.decide(proba), proba, rows.weights[own]
        present, starts = np.unique(codes[own], return_index=True)
        runs = (slice(*ends) for ends in pairwise([*starts, len(own)]))
        sums = (MeasureSums.of(*(part[run] for part in scored)) for run in runs)
        _add(found, zip((keys[code] for code in present), sums, strict=True))
    return found


def _merged(name: str, n_levels: int, one: ByValue, other: ByValue) -> ByValue:
    _add(both := dict(one), other.items())
    check_group_count(name, len(both.keys() - {None}), n_levels)
    return both


def _add(total: ByValue, more: Iterable[tuple[str | None, MeasureSums]]) -> None:
    for value, sums in more:
        total[value] = total[value] + sums if value in total else sums
