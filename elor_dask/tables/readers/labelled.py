"""SPSS, Stata and SAS files, with their value labels and declared missing values."""

import codecs
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.parsing.text import fold, label_of
from elor_dask.tables.readers.base import (
    BATCH_CELLS,
    Batch,
    Piece,
    Reader,
    ReadLog,
    Rules,
    optional_reader,
)
from elor_dask.tables.readers.files import TableFile, open_file
from elor_dask.tables.readers.header import column_names
from elor_dask.tables.readers.options import ReadingOptions

_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh"}


class LabelledReader(Reader):
    """A column whose values all have labels is an ordered category. Any other keeps its codes."""

    def __init__(self, file: TableFile, options: ReadingOptions) -> None:
        super().__init__(file, options)
        self.takes = () if file.format == "por" else ("encoding",)
        self.decoding = {}
        if options.encoding and self.takes:
            # pyreadstat uses iconv, which does not know Python's aliases, such as latin-1.
            name = codecs.lookup(options.encoding).name
            self.decoding["encoding"] = _ICONV_NAMES.get(name, name.replace("_", "-"))
        _, meta = self._load(metadataonly=True)
        self.fields: list[str] = meta.column_names
        self.names = column_names(self.fields, len(self.fields))
        self.labels: dict[str, dict[Any, str]] = meta.variable_value_labels
        # Declared missing values have labels too, so find which codes the rows really use.
        self.used: dict[str, set[Any]] = {field: set() for field in self.labels}
        self.unlabelled: dict[str, tuple[Any, Any]] = {}  # the range of the values with no label
        for frame in self._frames(list(self.labels), BATCH_CELLS) if self.labels else ():
            for field, labels in self.labels.items():
                codes = set(frame[field].dropna().unique()) - {""}
                self.used[field] |= codes & labels.keys()
                if others := codes - labels.keys():
                    others.update(self.unlabelled.get(field, ()))
                    self.unlabelled[field] = min(others), max(others)
        self.notes = tuple(
            f"{self.title}: only some values of {field!r} have labels ("
            + ", ".join(f"{label_of(c)} is {self.labels[field][c]!r}" for c in sorted(used)[:4])
            + "), so its codes are used. Name any that mean 'missing' with --na."
            for field, used in self.used.items()
            if used and field in self.unlabelled
        )

    def _load(self, **options: Any) -> tuple[pd.DataFrame, Any]:
        library = optional_reader("pyreadstat", self.title)
        read = getattr(library, f"read_{self.file.format}")
        with open_file(self.file) as stream:
            try:
                return read(stream, **self.decoding, **options)
            except (library.ReadstatError, library.PyreadstatError, UnicodeError) as error:
                cure = "Copy or export it again"
                if self.takes:
                    cure += ", or if its text is at fault, name the encoding with --encoding"
                raise ElorError(f"{self.title} cannot be read ({error}). {cure}.") from None

    def _frames(self, fields: list[str], cells: int) -> Iterator[pd.DataFrame]:
        step, start = max(1, cells // len(fields)), 0
        while True:
            frame, _ = self._load(usecols=fields, row_offset=start, row_limit=step)
            if len(frame):
                yield frame
            if len(frame) < step:
                return
            start += step

    def read(
        self, piece: Piece, positions: Mapping[str, int], rules: Rules, log: ReadLog, cells: int
    ) -> Iterator[Batch]:
        fields = {name: self.fields[i] for name, i in positions.items()}
        row = 1
        for frame in self._frames(list(fields.values()) or self.fields[:1], cells):
            columns = {n: self._column(n, frame[f], rules[n], log) for n, f in fields.items()}
            yield columns, np.arange(row, row + len(frame))
            row += len(frame)

    def _column(self, name: str, values: pd.Series, rules: ParseRules, log: ReadLog) -> pa.Array:
        field = str(values.name)
        labels, na = self.labels.get(field, {}), rules.na
        missing = [code for code, label in labels.items() if {fold(code), fold(label)} & na]
        values = values.mask(values.isin(missing))
        log.marked |= {(name, label_of(x)) for code in missing for x in (code, labels[code])}
        as_codes = field in self.unlabelled and not (rules.as_text or rules.by_label)
        if as_codes and (odd := sorted(self._off_scale(field).difference(missing))):
            log.warnings.add(
                f"{self.title}: column {name!r} is read as numbers, among them "
                + ", ".join(f"{label_of(code)} ({labels[code]!r})" for code in odd[:4])
                + f". If such a code means 'missing', pass --na {f'{name}={label_of(odd[0])}'!r}."
            )
        if not self.used.get(field) or rules.as_number or as_codes:
            return pa.array(values, from_pandas=True)
        codes = sorted((self.used[field] | set(values.dropna().unique())) - {"", *missing})
        texts = _distinct_labels(dict.fromkeys(codes, "") | labels, rules)
        shown = {code: texts[code] for code in codes}
        order = list(dict.fromkeys(shown.values()))
        return pa.array(pd.Categorical(values.map(shown), categories=order, ordered=True))

    def _off_scale(self, field: str) -> set[Any]:
        """The labelled numbers in use, except those of a scale that is labelled at both ends."""
        low, high = self.unlabelled[field]
        if (
            isinstance(low, float | int | np.number)
            and {low - 1, high + 1} <= self.labels[field].keys()
        ):
            return {code for code in self.used[field] if not low - 1 <= code <= high + 1}
        return {code for code in self.used[field] if not isinstance(code, str)}


def _distinct_labels(labels: dict[Any, str], rules: ParseRules) -> dict[Any, str]:
    """A text for each code. Scales often label their middle points alike, or leave them blank.

    Codes stay merged only under a label that the model or --levels names.
    """
    texts = {code: label_of(label) or label_of(code) for code, label in labels.items()}
    uses = Counter(map(fold, texts.values()))
    shared = {label for label, count in uses.items() if count > 1} - rules.labels
    return {
        code: f"{label_of(code)}: {text}" if fold(text) in shared else text
        for code, text in texts.items()
    }
