"""Predictions as a CSV, TSV or Parquet file, beside any columns kept from the input."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import csv

from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.decoding import read_rows
from elor_dask.store.reading import (
    Location,
    absolute,
    check_whole,
    is_local,
    locate,
    open_array,
    open_group,
)
from elor_dask.tables.parsing.cells import as_strings, is_string
from elor_dask.tables.parsing.numbers import Numbers, matches
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.parsing.text import label_of, tidy
from elor_dask.tables.readers.base import BATCH_CELLS, Piece, ReadLog
from elor_dask.tables.readers.files import Paths, find_files, format_by_name
from elor_dask.tables.readers.options import ReadingOptions, as_texts
from elor_dask.tables.readers.table import Table

PREDICTED, PROBA = "predicted", "proba_"
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".parq", ".pq")


def is_table_output(out: Location) -> bool:
    """Whether the name is that of a table file. `TableOutput` says if it can be written."""
    return format_by_name(os.fspath(out)) is not None


class TableOutput:
    """A table file to write. It is checked when this is made, before any row is scored.

    The model's `columns` find the sheet and the header of `files`, just as they do for scoring.
    """

    def __init__(
        self,
        out: Location,
        levels: list[Any],
        files: Paths | None,
        keep: Sequence[str],
        overwrite: bool,
        columns: Sequence[str],
        reading: dict[str, Any],
    ) -> None:
        self.out, self.levels, self.files, self.overwrite = out, levels, files, overwrite
        self.ending = os.path.splitext(out)[1].lower()
        self.keep = tuple(dict.fromkeys(as_texts(keep)))
        self._check_path()
        if not self.keep:
            return
        if files is None:
            raise ElorError(
                "--keep copies columns from a table file, and a store does not have them. Give the "
                "table file as the input."
            )
        options = ReadingOptions.of(**{k: v for k, v in reading.items() if k != "target"})
        self.table = Table(files, options, columns, self.keep)
        self.table.require(self.keep, " (given as --keep)")

    def write(self, predictions_store: Location) -> None:
        """Write the kept columns, the predicted label and each level's probability, row for row."""
        batches = _predictions(predictions_store, self.levels)
        if self.keep:
            batches = _beside(self.table, self.keep, batches)
        fs, inner = locate(absolute(self.out))
        draft = f"{inner}.partial-{uuid4().hex[:8]}"
        try:
            fs.makedirs(inner.rpartition("/")[0] or "/", exist_ok=True)
            with fs.open(draft, "wb") as stream:
                _write(stream, self.ending, batches)
            self._check_path()  # it may have appeared in the meantime
            if is_local(self.out):
                fs.mv(draft, inner)
            else:  # an object store's `mv` takes a name with [, * or ? for a pattern
                fs.cp_file(draft, inner)
        except OSError as error:
            raise ElorError(
                f"Cannot write to {self.out}: {error}. Choose another place."
            ) from error
        finally:
            with suppress(OSError):
                fs.rm_file(draft)

    def _check_path(self) -> None:
        out = self.out
        if self.ending not in (*_SEPARATORS, *_PARQUET):
            raise ElorError(f"Cannot write {out}. Use the ending .csv, .tsv, .parquet or .zarr.")
        fs, inner = locate(absolute(out))
        if not fs.exists(inner):
            return
        inputs = [] if self.files is None else find_files(self.files)[0]
        if absolute(out) in (absolute(file.path) for file in inputs):
            raise ElorError(f"{out} is also an input, so it is never replaced. Choose a new path.")
        names: list[str] = []
        answers = [tidy(name) for name in _answer_columns(self.levels)]
        if fs.isfile(inner):
            with suppress(ElorError):
                names = Table(os.fspath(out), ReadingOptions(), answers).readers[0].names
        if names[-len(answers) :] != answers:
            raise ElorError(
                f"{out} exists and is not a table of elor's predictions for this model, which ends "
                f"with the columns {listing(answers)}. So it is never replaced. Choose a new path."
            )
        if not self.overwrite:
            raise ElorError(
                f"{out} already exists. Choose another path, or replace it with --overwrite "
                "(overwrite=True in Python)."
            )


def _answer_columns(levels: Sequence[Any]) -> list[str]:
    return [PREDICTED, *(PROBA + (x if isinstance(x, str) else label_of(x)) for x in levels)]


def _predictions(store: Location, levels: list[Any]) -> Iterator[pa.Table]:
    group = open_group(store)
    check_whole(store, group, "predictions")
    proba, ranks = (open_array(store, group, name) for name in ("proba", "level_index"))
    names = _answer_columns(levels)
    for start in range(0, proba.shape[0], proba.chunks[0]):
        stop = min(start + proba.chunks[0], proba.shape[0])
        labels = pa.array(levels).take(read_rows(ranks, start, stop))
        yield pa.table([labels, *read_rows(proba, start, stop).T], names=names)


def _beside(table: Table, keep: Sequence[str], answers: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Cells are copied as they stand in the input, so that 007 and NA survive."""
    mismatch = ElorError(
        f"{table.title} does not have one row for each prediction. If it has not changed since it "
        "was read, say where its header is with --header-line or --sheet."
    )
    waiting = next(answers)
    for kept in _kept_batches(table, keep):
        while waiting.num_rows < kept.num_rows:
            if (more := next(answers, None)) is None:
                raise mismatch
            waiting = pa.concat_tables([waiting, more])
        names = [f"input_{name}" if name in waiting.column_names else name for name in keep]
        columns = [*kept.columns, *waiting.slice(0, kept.num_rows).columns]
        yield pa.table(columns, names=[*names, *waiting.column_names])
        waiting = waiting.slice(kept.num_rows)
    if waiting.num_rows or next(answers, None) is not None:
        raise mismatch


def _kept_batches(table: Table, keep: Sequence[str]) -> Iterator[pa.Table]:
    """A column keeps its type if every file declares the same one, and is text otherwise."""
    rules = dict.fromkeys(keep, ParseRules())
    declared = {name: {reader.declared_type(name) for reader in table.readers} for name in keep}
    # A column that is all missing in one file has no type there.
    declared = {name: found - {pa.null()} or found for name, found in declared.items()}
    types = {name: found.pop() if len(found) == 1 else None for name, found in declared.items()}
    for reader in table.readers:
        for columns, _ in reader.batches(Piece(), rules, ReadLog(), BATCH_CELLS):
            yield pa.table(
                {
                    name: columns[name].cast(kind) if kind else as_strings(name, columns[name])
                    for name, kind in types.items()
                }
            )


def _write(stream: IO[bytes], ending: str, batches: Iterator[pa.Table]) -> None:
    if ending in _SEPARATORS:
        batches = map(_for_spreadsheets, batches)
    first = next(batches)
    if ending in _SEPARATORS:
        options = csv.WriteOptions(delimiter=_SEPARATORS[ending])
        writer = csv.CSVWriter(stream, first.schema, write_options=options)
    else:
        writer = pq.ParquetWriter(stream, first.schema)
    with writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def _for_spreadsheets(batch: pa.Table) -> pa.Table:
    columns = []
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        if pa.types.is_nested(column.type):
            raise ElorError(
                f"Column {name!r} holds {column.type}. Write a .parquet file to keep it."
            )
        text = is_string(column.type) or pa.types.is_binary(column.type)
        columns.append(as_text(as_strings(name, column.combine_chunks())) if text else column)
    return pa.table(columns, names=as_text(pa.array(batch.column_names)).to_pylist())


def as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = matches(cells, r"^(\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r])")
    if not risky.any():
        return cells
    risky &= ~Numbers.read(pc.utf8_trim_whitespace(cells), None).mask
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
