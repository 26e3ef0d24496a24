"""The pass between form a table and writing it: count what its training rows hold."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pyarrow as pa

from elor_dask.core.hashing import Holdout
from elor_dask.tables.counts import CountsByColumn, absent_cells, add_counts, count_columns
from elor_dask.tables.ingestion.bins import equal_frequency_cuts
from elor_dask.tables.ingestion.scratch import ParsedTable, ScratchFile
from elor_dask.tables.ingestion.writing import checked_weights
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.kinds import CATEGORY
from elor_dask.tables.parsing.profile import NUMBER

_ENOUGH_LABELS = 1000


@dataclass(frozen=True)
class TableCounts:
    features: CountsByColumn
    training: int
    labelled: int
    labels: frozenset[str | float]  # of the target, in all rows; cut short when there are very many
    need_float64: frozenset[str]
    counters: dict[str, float]  # columns that go up by 1 a row, and their value at row 0
    fractional_weights: bool

    def __add__(self, other: "TableCounts") -> "TableCounts":
        return TableCounts(
            add_counts(self.features, other.features),
            self.training + other.training,
            self.labelled + other.labelled,
            self.labels if len(self.labels) >= _ENOUGH_LABELS else self.labels | other.labels,
            self.need_float64 | other.need_float64,
            dict(self.counters.items() & other.counters.items()),
            self.fractional_weights or other.fractional_weights,
        )


def distinct_labels(cells: pa.Array, form: ColumnFormat) -> frozenset[str | float]:
    if form.kind == CATEGORY:
        found = cells.drop_null().unique()[:_ENOUGH_LABELS]
        return frozenset(found.to_pylist())
    values = form.values(cells)
    return frozenset(
        pa.array(values[~np.isnan(values)] + 0.0).unique()[:_ENOUGH_LABELS].to_pylist()
    )


@dataclass(frozen=True)
class RowCounter:
    """A training row has a label and a weight above 0, and is not held out."""

    formats: Mapping[str, ColumnFormat]
    target: str
    weight: str | None
    weight_type: str
    split: Holdout

    def count(
        self, parsed: ParsedTable, features: Collection[str], complete_only: bool = False
    ) -> TableCounts:
        calls = [partial(self._count_run, run, features, complete_only) for run in parsed.runs()]
        return parsed.job.reduce_tasks("count categories", calls, operator.add)

    def cuts(self, parsed: ParsedTable, bins: int) -> tuple[float, ...]:
        return equal_frequency_cuts(
            [partial(self._target_values, run) for run in parsed.runs()], bins, parsed.job
        )

    def _read(
        self, part: ScratchFile, features: Collection[str]
    ) -> tuple[dict[str, pa.Array], np.ndarray, np.ndarray]:
        """The columns, which rows have a label, and how many times each row counts in training."""
        columns = part.read({*features, self.target, self.weight or self.target})
        labelled = ~absent_cells(columns[self.target], self.formats[self.target])
        copies = (labelled & self.split.mask(part.start + np.arange(part.n_rows))).astype(float)
        if self.weight:
            values = self.formats[self.weight].values(columns[self.weight])
            weights = checked_weights(self.weight, values, labelled, part.place)
            copies *= weights if self.weight_type == "frequency" else weights > 0
        return columns, labelled, copies

    def _count_run(
        self, run: list[ScratchFile], features: Collection[str], complete_only: bool
    ) -> TableCounts:
        return reduce(operator.add, (self._count(part, features, complete_only) for part in run))

    def _count(
        self, part: ScratchFile, features: Collection[str], complete_only: bool
    ) -> TableCounts:
        columns, labelled, copies = self._read(part, features)
        formats = {name: self.formats[name] for name in features}
        need_float64, counters = set(), {}
        for name, form in formats.items():
            if form.kind == CATEGORY:
                continue
            values = form.values(columns[name])
            columns[name] = pa.array(values)  # so that text is converted once
            with np.errstate(over="ignore"):
                if ((values.astype(np.float32) != values) & ~np.isnan(values)).any():
                    need_float64.add(name)
            rising = values[-1] - values[0] == len(values) - 1 and (np.diff(values) == 1).all()
            if rising and form.kind == NUMBER:
                counters[name] = float(values[0] - part.start)
        return TableCounts(
            count_columns(columns, formats, copies, complete_only),
            int(np.count_nonzero(copies)),
            int(np.count_nonzero(labelled)),
            distinct_labels(columns[self.target], self.formats[self.target]),
            frozenset(need_float64),
            counters,
            bool(self.weight and (copies % 1).any()),
        )

    def _target_values(self, run: list[ScratchFile]) -> tuple[np.ndarray, np.ndarray]:
        values, copies = [], []
        for part in run:
            columns, _, counted = self._read(part, ())
            values.append(self.formats[self.target].values(columns[self.target]))
            copies.append(counted)
        return np.concatenate(values), np.concatenate(copies)
