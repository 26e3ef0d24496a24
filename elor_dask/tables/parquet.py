"""Parquet files, a few row groups to a task."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from elor_dask.tables.files import TableFile, open_raw
from elor_dask.tables.header import column_names
from elor_dask.tables.source import BATCH_CELLS, Batch, Log, Piece, Request, Source
from elor_dask.tables.survey import Rules

PIECE_CELLS = 4 * BATCH_CELLS


class ParquetSource(Source):
    def __init__(self, file: TableFile) -> None:
        self.file, self.title = file, file.title
        with open_raw(file) as stream:
            reader = pq.ParquetFile(stream)
            groups = range(reader.num_row_groups)
            self.group_rows = [reader.metadata.row_group(i).num_rows for i in groups]
            # pandas and Dask store an index without a name as a column of their own.
            self.fields = [
                name
                for name in reader.schema_arrow.names
                if not name.startswith(("__index_level_", "__null_dask_index__"))
            ]
            self.schema = reader.schema_arrow
        # Parquet keeps only categories of text as such. pandas notes the others on the side.
        noted = (self.schema.pandas_metadata or {}).get("columns", ())
        self.categorical = {
            c.get("field_name") for c in noted if c.get("pandas_type") == "categorical"
        }
        self.names = column_names(self.fields, len(self.fields))

    def declared_type(self, position: int) -> pa.DataType:
        kind = self.schema.field(self.fields[position]).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def pieces(self) -> list[Piece]:
        pieces, start, before, rows = [], 0, 0, 0
        for stop, count in enumerate(self.group_rows, 1):
            rows += count
            if rows * len(self.names) >= PIECE_CELLS or stop == len(self.group_rows):
                pieces.append(Piece(start, stop, before + 1))
                start, before, rows = stop, before + rows, 0
        return pieces

    def batches(self, piece: Piece, request: Request, log: Log, cells: int) -> Iterator[Batch]:
        fields = {name: self.fields[i] for name, i in request.positions.items()}
        row = piece.first_line or 1
        with open_raw(self.file) as stream:
            # Buffered reading keeps a giant row group from being loaded whole.
            reader = pq.ParquetFile(stream, buffer_size=2**18, pre_buffer=False)
            for group in range(len(self.group_rows))[piece.start : piece.stop]:
                for batch in reader.iter_batches(
                    batch_size=max(1, cells // max(8, len(fields))),
                    row_groups=[group],
                    columns=list(fields.values()),
                    use_threads=False,
                ):
                    columns = {
                        name: self._column(batch, field, request.rules[name])
                        for name, field in fields.items()
                    }
                    yield Batch(columns, np.arange(row, row + batch.num_rows))
                    row += batch.num_rows

    def _column(self, batch: pa.RecordBatch, field: str, rules: Rules) -> pa.Array:
        cells = batch.column(field)
        if (
            field not in self.categorical
            or rules.as_number
            or not pa.types.is_primitive(cells.type)
        ):
            return cells
        labels = cells.drop_null().unique().sort()
        return pa.DictionaryArray.from_arrays(pc.index_in(cells, labels), labels)
