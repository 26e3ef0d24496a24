"""The pass between reading a table and writing it: count what its training rows hold."""

import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from elor_dask.core.selection import rows_that_count
from elor_dask.core.sides import Split
from elor_dask.tables.counts import CountsByColumn, absent_cells, add_counts, count_columns
from elor_dask.tables.ingestion.bins import equal_frequency_cuts
from elor_dask.tables.ingestion.scratch import ParsedTable, ScratchFile
from elor_dask.tables.parsing.cells import ColumnFormat
from elor_dask.tables.parsing.profile import CATEGORY
from elor_dask.tables.target import Target

_ENOUGH_LABELS = 1000


@dataclass(frozen=True)
class TableCounts:
    features: CountsByColumn
    training: int  # rows
    labelled: int  # rows
    labels: frozenset[str | float]  # of the target, in all rows; cut short when there are very many
    need_float64: frozenset[str]
    fractional_weights: bool

    def __add__(self, other: "TableCounts") -> "TableCounts":
        return TableCounts(
            add_counts(self.features, other.features),
            self.training + other.training,
            self.labelled + other.labelled,
            self.labels if len(self.labels) >= _ENOUGH_LABELS else self.labels | other.labels,
            self.need_float64 | other.need_float64,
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
    """Counts over the training rows of a parsed table."""

    formats: Mapping[str, ColumnFormat]
    target: Target
    training: Split
    maybe_ids: Mapping[str, bool] | None = None

    def count(
        self, parsed: ParsedTable, features: Collection[str], complete_only: bool = False
    ) -> TableCounts:
        work = partial(self._count, features, complete_only)
        return parsed.job.run_stage("count categories", work, parsed.files, operator.add)

    def cuts(self, parsed: ParsedTable, bins: int) -> tuple[float, ...]:
        blocks = [partial(self._target_values, file) for file in parsed.files]
        return equal_frequency_cuts(blocks, bins, parsed.job)

    def _read(
        self, file: ScratchFile, features: Collection[str]
    ) -> tuple[dict[str, pa.Array], np.ndarray, np.ndarray]:
        """The columns, which rows have a label, and how many times each row counts in training."""
        name = self.target.column
        columns = file.read({*features, name, self.target.weight or name})
        labelled = ~absent_cells(columns[name], self.formats[name])
        weights = self.target.weights(columns, self.formats, labelled, file.place)
        held_out = ~self.training.mask(file.start + np.arange(file.n_rows))
        training, _ = rows_that_count(~labelled, weights, held_out)
        frequencies = weights if self.target.weight_type == "frequency" else 1.0
        return columns, labelled, training * frequencies

    def _count(
        self, features: Collection[str], complete_only: bool, file: ScratchFile
    ) -> TableCounts:
        columns, labelled, copies = self._read(file, features)
        formats = {name: self.formats[name] for name in features}
        need_float64 = set()
        for name, form in formats.items():
            if form.kind == CATEGORY:
                continue
            values = form.values(columns[name])
            columns[name] = pa.array(values)  # so that text is converted once
            with np.errstate(over="ignore"):
                if ((values.astype(np.float32) != values) & ~np.isnan(values)).any():
                    need_float64.add(name)
        return TableCounts(
            count_columns(columns, formats, copies, complete_only, self.maybe_ids),
            int(np.count_nonzero(copies)),
            int(np.count_nonzero(labelled)),
            distinct_labels(columns[self.target.column], self.formats[self.target.column]),
            frozenset(need_float64),
            bool(self.target.weight and (copies % 1).any()),
        )

    def _target_values(self, file: ScratchFile) -> tuple[np.ndarray, np.ndarray]:
        columns, _, copies = self._read(file, ())
        return self.formats[self.target.column].values(columns[self.target.column]), copies
