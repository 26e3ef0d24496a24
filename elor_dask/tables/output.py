"""Predictions as a CSV, TSV or Parquet file, beside any columns kept from the input."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import IO
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from elor_dask.core.errors import ElorError, listing
from elor_dask.execution.decoding import read_rows
from elor_dask.store.folders import parquet_writer
from elor_dask.store.reading import (
    Location,
    absolute,
    check_whole,
    is_local,
    locate,
    open_array,
    open_group,
)
from elor_dask.store.writing import already_exists
from elor_dask.tables.answers import Answers, before_optional, levels_part
from elor_dask.tables.kept import Kept, out_of_step, output_names
from elor_dask.tables.parsing.cells import as_strings, is_string
from elor_dask.tables.parsing.numbers import Numbers, matches
from elor_dask.tables.parsing.text import tidy
from elor_dask.tables.readers.files import Paths, find_files, format_by_name
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.table import Table

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_PARQUET = (".parquet", ".parq", ".pq")
_BYTES = (pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary)


def is_table_output(out: Location) -> bool:
    """Whether the name is that of a table file. `TableOutput` says if it can be written."""
    return format_by_name(os.fspath(out)) is not None


class TableOutput:
    """A table file to write. It is checked when this is made, before any row is scored.

    `files` are the input's, if it is a table.
    """

    def __init__(
        self,
        out: Location,
        answers: Answers,
        kept: Kept | None,
        files: Paths | None,
        overwrite: bool,
    ) -> None:
        self.out, self.answers, self.files, self.overwrite = out, answers, files, overwrite
        self.kept, self.ending = kept, os.path.splitext(out)[1].lower()
        self._check_path()
        if kept and self.ending in _SEPARATORS:
            _check_flat(kept)

    def write(self, predictions_store: Location) -> None:
        """Write the kept columns and the answers, row for row."""
        batches = _predictions(predictions_store, self.answers)
        if self.kept:
            batches = _beside(self.kept, batches)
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
            raise ElorError(
                f"Cannot write {out}. Use the ending .csv, .tsv, .parquet or .zarr, or ask for a "
                "folder of Parquet files with --folder."
            )
        fs, inner = locate(absolute(out))
        if not fs.exists(inner):
            return
        inputs = [] if self.files is None else find_files(self.files)[0]
        if absolute(out) in (absolute(file.path) for file in inputs):
            raise ElorError(f"{out} is also an input, so it is never replaced. Choose a new path.")
        names: list[str] = []
        answers = [tidy(column.name) for column in levels_part(self.answers.model.levels).columns]
        if fs.isfile(inner):
            with suppress(ElorError):
                names = Table(os.fspath(out), ReadingOptions(), answers).readers[0].names
        if before_optional(names)[-len(answers) :] != answers:
            raise ElorError(
                f"{out} exists and is not a table of elor's predictions for this model, which ends "
                f"with the columns {listing(answers)}. So it is never replaced. Choose a new path."
            )
        if not self.overwrite:
            raise already_exists(out)


def _check_flat(kept: Kept) -> None:
    """CSV has no way to write lists, structs, or extension types such as pandas' periods."""
    for name, kind in kept.types.items():
        if kind is not None and (
            pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)
        ):
            raise ElorError(f"Column {name!r} holds {kind}. Write a .parquet file to keep it.")


def _predictions(store: Location, answers: Answers) -> Iterator[pa.Table]:
    group = open_group(store)
    check_whole(store, group, "predictions")
    arrays = {name: open_array(store, group, name) for name in answers.shapes}
    n_rows, height = arrays["proba"].shape[0], arrays["proba"].chunks[0]
    for start in range(0, n_rows, height):
        stop = min(start + height, n_rows)
        yield answers.table({name: read_rows(own, start, stop) for name, own in arrays.items()})


def _beside(kept: Kept, answers: Iterator[pa.Table]) -> Iterator[pa.Table]:
    waiting = next(answers)
    names = [*output_names(kept.names, waiting.column_names).values(), *waiting.column_names]
    for batch in kept.batches():
        while waiting.num_rows < batch.num_rows:
            if (more := next(answers, None)) is None:
                raise out_of_step(kept)
            waiting = pa.concat_tables([waiting, more])
        yield pa.table([*batch.columns, *waiting.slice(0, batch.num_rows).columns], names=names)
        waiting = waiting.slice(batch.num_rows)
    if waiting.num_rows or next(answers, None) is not None:
        raise out_of_step(kept)


def _write(stream: IO[bytes], ending: str, batches: Iterator[pa.Table]) -> None:
    if ending in _SEPARATORS:
        batches = map(_for_spreadsheets, batches)
    first = next(batches)
    if ending in _SEPARATORS:
        options = csv.WriteOptions(delimiter=_SEPARATORS[ending])
        writer = csv.CSVWriter(stream, first.schema, write_options=options)
    else:
        writer = parquet_writer(stream, first.schema)
    with writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch)


def _for_spreadsheets(batch: pa.Table) -> pa.Table:
    columns = []
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        text = is_string(column.type) or any(is_bytes(column.type) for is_bytes in _BYTES)
        columns.append(as_text(as_strings(name, column.combine_chunks())) if text else column)
    return pa.table(columns, names=as_text(pa.array(batch.column_names)).to_pylist())


def as_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = matches(cells, r"^(\s*[-=+@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r])")
    if not risky.any():
        return cells
    risky &= ~Numbers.read(pc.utf8_trim_whitespace(cells), None).mask
    return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)
