"""The columns of labelled data that scoring needs beside a model's features.

They are the one that the model held rows out by, and the one that `evaluate` breaks scores down by.
"""

from dataclasses import replace
from typing import Any

from elor_dask.core.sides import ReadRows
from elor_dask.execution.jobs import Job
from elor_dask.execution.requirements import WritableFolder
from elor_dask.inference.breakdown import check_group_count
from elor_dask.model.model import Model
from elor_dask.store.dataset import Dataset
from elor_dask.store.model import Provenance
from elor_dask.store.sides import StoredSides
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.holdout import After, ColumnHoldout, recorded
from elor_dask.tables.parsing.profile import CATEGORY, ParseRules
from elor_dask.tables.parsing.text import fold
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.stored_column import lacks_column, stored_column
from elor_dask.tables.table_column import TableColumn, check_aligned

OtherColumns = tuple[ReadRows | None, ReadRows | None]  # each row's side, and its value of `by`


def in_store(dataset: Dataset, provenance: Provenance, by: str | None) -> OtherColumns:
    """The dataset must be as it was opened."""
    sides: ReadRows | None = None
    if rule := _rule_for(provenance, dataset.shape[0]):
        if (ingested := recorded(dataset.header)) and rule.is_like(ingested):
            sides = StoredSides.at(dataset.path)
        elif column := stored_column(dataset, rule.column, exact=True):
            sides = None if column.is_hashed and isinstance(rule, After) else rule.sides(column)
    if by is None:
        return sides, None
    if (column := stored_column(dataset, by, exact=False)) is None or column.is_hashed:
        raise lacks_column(dataset, by, "--by", "Give the table file itself in place of the store.")
    return sides, column.read


class InTable:
    """Made before the table is encoded, so that a wrong `by` is refused at once."""

    def __init__(
        self,
        job: Job,
        model: Model,
        provenance: Provenance,
        files: Any,
        reading: dict[str, Any],
        by: str | None,
    ) -> None:
        self._job, self._provenance, self._files = job, provenance, files
        self._options = ReadingOptions.of(**{k: v for k, v in reading.items() if k != "target"})
        encoding = Encoding.of_numbers(model.feature_names)
        if provenance.encoding:
            encoding = Encoding.from_json(provenance.encoding)
        target = reading.get("target") or (encoding.target and encoding.target.column)
        self._expected = [*encoding.columns, *([str(target)] if target else [])]
        self._by = None
        if by is not None:
            self._by = column, rules = self._column(by), _rules_of(encoding, by)
            column.spelling("--by")
            # The first rows speak for those to be scored, unless a column chose the latter.
            if not recorded(provenance.training):
                n_values = len(column.first_cells(rules).drop_null().unique())
                check_group_count(by, n_values, len(model.levels))

    def read(self, dataset: Dataset) -> OtherColumns:
        """`dataset` is the table's temporary store, which takes the scratch files too."""
        job = self._job.writing_to(WritableFolder(dataset.path, "zarr.json"))
        folder, n_rows = f"{dataset.path}/spool", dataset.shape[0]
        sides = by = None
        rule = _rule_for(self._provenance, n_rows)
        if rule and (column := self._column(rule.column)).is_present:
            values, _ = column.parse(rule.option, rule.rules, folder, job)
            check_aligned(values, n_rows)
            sides = rule.sides(values)
        if self._by:
            values, _ = self._by[0].parse("--by", self._by[1], folder, job)
            check_aligned(values, n_rows)
            by = values.read
        return sides, by

    def _column(self, name: str) -> TableColumn:
        return TableColumn(self._files, self._options, self._expected, name, self._job)


def with_others(dataset: Dataset, others: OtherColumns) -> Dataset:
    return replace(dataset, layout=replace(dataset.layout, sides=others[0]), by=others[1])


def _rule_for(provenance: Provenance, n_rows: int) -> ColumnHoldout | None:
    """Data of another length is not the model's own, so its column need not be read."""
    training = provenance.training or {}
    return recorded(training) if training.get("labels", "").startswith(f"{n_rows}-") else None


def _rules_of(encoding: Encoding, name: str) -> ParseRules:
    """A column that the model knows is read as in training, and any other as labels."""
    known = encoding.target.rules if encoding.target else {}
    known |= {column.name: column.rules for column in encoding.inputs}
    alike = (rules for own, rules in known.items() if fold(own) == fold(name))
    return known.get(name) or next(alike, ParseRules(CATEGORY))
