"""Parquet files, a few row groups to a task."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elor_dask.tables.readers.base import (
    BATCH_CELLS,
    Batch,
    Piece,
    Reader,
    ReadLog,
    Rules,
)
from elor_dask.tables.readers.files import EmptyFile, TableFile, open_file
from elor_dask.tables.readers.header import column_names
from elor_dask.tables.readers.options import ReadingOptions

PIECE_CELLS = 4 * BATCH_CELLS


class ParquetReader(Reader):
    def __init__(self, file: TableFile, options: ReadingOptions) -> None:
        super().__init__(file, options)
        with self._open() as reader:
            groups = range(reader.num_row_groups)
            self.group_rows = [reader.metadata.row_group(i).num_rows for i in groups]
            self.schema = reader.schema_arrow
        # pandas and Dask store an index without a name as a column of their own.
        index = ("__index_level_", "__null_dask_index__")
        self.fields = [field.name for field in self.schema if not field.name.startswith(index)]
        self.types = [field.type for field in self.schema if not field.name.startswith(index)]
        if not self.fields and not sum(self.group_rows):
            raise EmptyFile(f"{self.title} has no columns and no rows. Export it again.")
        # Parquet keeps only categories of text as such. pandas lists the others in its metadata.
        noted = (self.schema.pandas_metadata or {}).get("columns", ())
        self.categorical = {
            c.get("field_name") for c in noted if c.get("pandas_type") == "categorical"
        }
        self.names = column_names(self.fields, len(self.fields))

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with open_file(self.file) as stream, ExitStack() as stack:
            if (
                self.file.compression
            ):  # Parquet is read out of order, which such a stream cannot be.
                packed, stream = stream, stack.enter_context(TemporaryFile())
                shutil.copyfileobj(packed, stream)
            # Buffered reading keeps a giant row group from being loaded whole. In nanoseconds,
            # the INT96 timestamps of Spark and Hive would wrap around after the year 2262.
            yield pq.ParquetFile(
                stream, buffer_size=2**18, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )

    def stored_type(self, position: int) -> pa.DataType:
        kind = self.types[position]
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def pieces(self) -> list[Piece]:
        if self.file.compression:
            return [Piece()]
        pieces, start, before, rows = [], 0, 0, 0
        for stop, count in enumerate(self.group_rows, 1):
            rows += count
            if rows * len(self.names) >= PIECE_CELLS or stop == len(self.group_rows):
                pieces.append(Piece(start, stop, before + 1))
                start, before, rows = stop, before + rows, 0
        return pieces

    def read(
        self, piece: Piece, positions: Mapping[str, int], rules: Rules, log: ReadLog, cells: int
    ) -> Iterator[Batch]:
        fields = list(dict.fromkeys(self.fields[i] for i in positions.values()))
        row = piece.first_line or 1
        with self._open() as reader:
            for group in range(len(self.group_rows))[piece.start : piece.stop]:
                unordered = self._order_lost(reader.metadata.row_group(group))
                for batch in reader.iter_batches(
                    batch_size=max(1, cells // max(8, len(fields))),
                    row_groups=[group],
                    columns=fields,
                    use_threads=False,
                ):
                    columns = {}
                    for name, i in positions.items():
                        field = self.fields[i]
                        # Columns of one name arrive together, in the order of the file.
                        copies = batch.schema.get_all_field_indices(field)
                        values = batch[copies[self.fields[:i].count(field) if copies[1:] else 0]]
                        if field in unordered and pa.types.is_dictionary(values.type):
                            values = _sorted_categories(values.dictionary_decode())
                        elif (
                            field in self.categorical
                            and pa.types.is_primitive(values.type)
                            and not rules[name].as_number
                        ):
                            values = _sorted_categories(values)
                        columns[name] = values
                    yield columns, np.arange(row, row + batch.num_rows)
                    row += batch.num_rows

    def _order_lost(self, group: pq.RowGroupMetaData) -> set[str]:
        """Only a dictionary page holds the order of categories. Arrow makes one up without it."""
        if not any(map(pa.types.is_dictionary, self.types)):
            return set()
        chunks = map(group.column, range(group.num_columns))
        return {c.path_in_schema for c in chunks if not any("DICT" in e for e in c.encodings)}


def _sorted_categories(cells: pa.Array) -> pa.Array:
    labels = cells.drop_null().unique().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(cells, labels), labels)
