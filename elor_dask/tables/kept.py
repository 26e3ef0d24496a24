"""Columns of the input that are copied beside the predictions."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.execution.jobs import Job
from elor_dask.store.dataset import Dataset
from elor_dask.store.reading import list_files
from elor_dask.tables.ingestion.scratch import ScratchFile, parse_table
from elor_dask.tables.parsing.cells import as_strings
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.readers.base import BATCH_CELLS, Piece, Reader, ReadLog
from elor_dask.tables.readers.table import Table
from elor_dask.tables.stored_column import lacks_column, stored_column

ReadTable = Callable[[], pa.Table]
Types = Mapping[str, pa.DataType | None]  # None for a column that is copied as text

_VERBATIM = ParseRules(verbatim=True)
# Arrow cannot pick rows from views, and Parquet stores them as it does any text.
_WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_STORED_CELL_BYTES = 16


@dataclass(frozen=True)
class KeptRows:
    """Kept columns that tasks can read by row number. `between` gives a call for such a task."""

    n_rows: int
    row_bytes: int
    between: Callable[[int, int, Sequence[str]], ReadTable]


class Kept(Protocol):
    """Each column has one type in all rows."""

    title: str
    names: tuple[str, ...]
    types: Types

    def batches(self) -> Iterator[pa.Table]:
        """All rows in order, read in this process."""

    def first_rows(self, names: Sequence[str]) -> ReadTable:
        """A call that is quick, however many rows there are."""

    def for_tasks(self, job: Job, scratch: str) -> KeptRows:
        """`scratch` is a folder that every worker sees, and that the caller removes."""


def output_names(names: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """What each kept column is called beside the output's own, whose names are `taken`."""
    renamed, used = {}, {*taken, *names}
    for name in names:
        new = name
        while name in taken and new in used:
            new = f"input_{new}"
        used.add(new)
        renamed[name] = new
    return renamed


def out_of_step(kept: Kept) -> ElorError:
    return ElorError(
        f"{kept.title} does not have one row for each prediction. If it has not changed since it "
        "was read, say where its header is with --header-line or --sheet."
    )


class KeptCells:
    """Cells of table files, as they stand there, so that 007 and NA survive.

    A column keeps its type if every file declares the same one, and is text otherwise.
    """

    def __init__(self, table: Table, options: Mapping[str, str]) -> None:
        """`options` has each column's name, with the option that gave it."""
        self._table, self.title, self.names = table, table.title, tuple(options)
        for option in dict.fromkeys(options.values()):
            table.require([n for n in options if options[n] == option], f" (given as {option})")
        table.require(self.names)
        self.types: Types = {name: self._type(name) for name in self.names}

    def _type(self, name: str) -> pa.DataType | None:
        declared = (reader.declared_type(name) for reader in self._table.readers)
        found = {_WITHOUT_VIEWS.get(kind, kind) for kind in declared}
        found = found - {pa.null()} or found  # a column that is all missing in a file has no type
        return found.pop() if len(found) == 1 else None

    def batches(self) -> Iterator[pa.Table]:
        for reader in self._table.readers:
            yield from _batches(reader, self.types)

    def first_rows(self, names: Sequence[str]) -> ReadTable:
        return partial(_first_batch, self._table.readers[0], {n: self.types[n] for n in names})

    def for_tasks(self, job: Job, scratch: str) -> KeptRows:
        parsed = parse_table(self._table, dict.fromkeys(self.names, _VERBATIM), scratch, job)

        def between(start: int, stop: int, names: Sequence[str]) -> ReadTable:
            types = {name: self.types[name] for name in names}
            return partial(_from_scratch, parsed.between(start, stop), types, start, stop)

        size = sum(facts["size"] for facts in list_files(scratch).values())
        return KeptRows(parsed.n_rows, size // parsed.n_rows, between)


def _typed(columns: Mapping[str, pa.Array], types: Types) -> pa.Table:
    return pa.table(
        {
            name: as_strings(name, columns[name]) if kind is None else columns[name].cast(kind)
            for name, kind in types.items()
        }
    )


def _batches(reader: Reader, types: Types) -> Iterator[pa.Table]:
    rules = dict.fromkeys(types, _VERBATIM)
    for columns, _ in reader.batches(Piece(), rules, ReadLog(), BATCH_CELLS):
        yield _typed(columns, types)


def _first_batch(reader: Reader, types: Types) -> pa.Table:
    return next(_batches(reader, types), pa.table(dict.fromkeys(types, pa.nulls(0))))


def _from_scratch(files: list[ScratchFile], types: Types, start: int, stop: int) -> pa.Table:
    def wanted(file: ScratchFile) -> pa.Table:
        rows = slice(max(0, start - file.start), stop - file.start)
        return _typed({name: cells[rows] for name, cells in file.read(types).items()}, types)

    return pa.concat_tables(map(wanted, files))


class KeptValues:
    """Columns of a dataset store: arrays with a value for each row, or what its features encode."""

    def __init__(self, dataset: Dataset, options: Mapping[str, str]) -> None:
        self.title, self.names = dataset.path, tuple(options)
        self._n_rows, self._step = dataset.shape[0], dataset.block_height
        self._columns = {}
        for name, option in options.items():
            column = stored_column(dataset, name, exact=True)
            if column is None or column.is_hashed:
                raise lacks_column(dataset, name, option, "Give the table file as the input.")
            kind = pa.array(column.read(0, 1)).type
            self._columns[name] = column.read, pa.string() if kind == pa.null() else kind
        self.types: Types = {name: kind for name, (_, kind) in self._columns.items()}

    def batches(self) -> Iterator[pa.Table]:
        for start in range(0, self._n_rows, self._step):
            yield _from_store(self._columns, start, min(start + self._step, self._n_rows))

    def first_rows(self, names: Sequence[str]) -> ReadTable:
        return self._between(0, self._step, names)

    def for_tasks(self, job: Job, scratch: str) -> KeptRows:
        return KeptRows(self._n_rows, _STORED_CELL_BYTES * len(self.names), self._between)

    def _between(self, start: int, stop: int, names: Sequence[str]) -> ReadTable:
        return partial(_from_store, {name: self._columns[name] for name in names}, start, stop)


def _from_store(columns: Mapping[str, Any], start: int, stop: int) -> pa.Table:
    return pa.table(
        {
            name: pa.array(read(start, stop), kind, from_pandas=True)
            for name, (read, kind) in columns.items()
        }
    )
