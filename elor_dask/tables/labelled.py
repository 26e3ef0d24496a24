"""SPSS and Stata files, with their value labels and declared missing values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.tables.files import TableFile, open_raw
from elor_dask.tables.header import column_names
from elor_dask.tables.source import BATCH_CELLS, Batch, Log, Piece, Request, Source, optional_reader
from elor_dask.tables.survey import Rules
from elor_dask.tables.text import fold, label_of


class LabelledSource(Source):
    """A column whose values all have labels is an ordered category. Any other keeps its codes."""

    def __init__(self, file: TableFile, kind: str) -> None:
        self.file, self.title, self.kind = file, file.title, kind
        _, meta = self._read(metadataonly=True)
        self.fields: list[str] = meta.column_names
        self.names = column_names(self.fields, len(self.fields))
        self.labels: dict[str, dict[Any, str]] = meta.variable_value_labels
        # Only the codes in use: those of declared missing values have labels too.
        self.used: dict[str, set[Any]] = {field: set() for field in self.labels}
        self.partly_labelled: set[str] = set()
        for frame in self._frames(list(self.labels), BATCH_CELLS) if self.labels else ():
            for field, labels in self.labels.items():
                codes = set(frame[field].dropna().unique()) - {""}
                self.used[field] |= codes & labels.keys()
                if codes - labels.keys():
                    self.partly_labelled.add(field)
        self.notes = tuple(
            f"{self.title}: only some values of {field!r} have labels ("
            + ", ".join(f"{label_of(c)} is {self.labels[field][c]!r}" for c in sorted(used)[:4])
            + "), so its codes are used. Name any that mean 'missing' with --na."
            for field, used in self.used.items()
            if used and field in self.partly_labelled
        )

    def _read(self, **options: Any) -> tuple[pd.DataFrame, Any]:
        library = optional_reader("pyreadstat", self.title)
        read = library.read_sav if self.kind == "spss" else library.read_dta
        with open_raw(self.file) as stream:
            try:
                return read(stream, **options)
            except (library.ReadstatError, library.PyreadstatError, UnicodeError) as error:
                raise ElorError(
                    f"{self.title} cannot be read ({error}). Copy or export it again."
                ) from None

    def _frames(self, fields: list[str], cells: int) -> Iterator[pd.DataFrame]:
        step, start = max(1, cells // len(fields)), 0
        while True:
            frame, _ = self._read(usecols=fields, row_offset=start, row_limit=step)
            if len(frame):
                yield frame
            if len(frame) < step:
                return
            start += step

    def batches(self, piece: Piece, request: Request, log: Log, cells: int) -> Iterator[Batch]:
        fields = {name: self.fields[i] for name, i in request.positions.items()}
        row = 1
        for frame in self._frames(list(fields.values()) or self.fields[:1], cells):
            columns = {
                name: self._column(frame[f], request.rules[name]) for name, f in fields.items()
            }
            yield Batch(columns, np.arange(row, row + len(frame)))
            row += len(frame)

    def _column(self, values: pd.Series, rules: Rules) -> pa.Array:
        field = str(values.name)
        labels, na = self.labels.get(field, {}), rules.na
        missing = [code for code, label in labels.items() if {fold(code), fold(label)} & na]
        values = values.mask(values.isin(missing))
        as_codes = field in self.partly_labelled and not rules.as_text
        if not self.used.get(field) or rules.as_number or as_codes:
            return pa.array(values, from_pandas=True)
        codes = sorted((self.used[field] | set(values.dropna().unique())) - {"", *missing})
        shown = {code: labels.get(code, label_of(code)) for code in codes}
        order = list(dict.fromkeys(shown.values()))
        return pa.array(pd.Categorical(values.map(shown), categories=order, ordered=True))
