"""What every reader of a table file offers."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType

import numpy as np
import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.parsing.text import Header, numbered
from elor_dask.tables.readers.files import TableFile
from elor_dask.tables.readers.options import ReadingOptions

BATCH_CELLS = 2_000_000
# Why a row was not read.
EMPTY, LISTED, RAGGED = "empty", "named by --skip-lines", "with too many or too few cells"

Rules = Mapping[str, ParseRules]
# The columns of consecutive rows, and the line or row of the file on which each of those starts.
Batch = tuple[dict[str, pa.Array], np.ndarray]


@dataclass(frozen=True)
class Piece:
    """The part of a file that one task reads, in the reader's own units.

    `first_line` is None where it cannot be known before the earlier pieces have been read. Lines
    are then counted from 0.
    """

    start: int = 0
    stop: int | None = None
    first_line: int | None = 1


@dataclass
class ReadLog:
    """What a reader met in a piece besides rows."""

    lines: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    encodings: dict[str, int] = field(default_factory=dict)  # the first line that shows each
    marked: set[tuple[str, str]] = field(default_factory=set)  # each column's texts for "missing"
    warnings: set[str] = field(default_factory=set)


class Reader(ABC):
    """One file whose header has been read. It is small enough to send with each task.

    A subclass sets `names` when it is made, and implements `read`.
    """

    names: list[str]
    unit = "row"  # what messages count in, rows or lines
    separator: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # These are kept, since the file may be opened on a worker.
    takes: tuple[str, ...] = ()  # The options about a file's layout that this reader obeys.

    def __init__(self, file: TableFile, options: ReadingOptions) -> None:
        self.file, self.title, self.options = file, file.title, options
        self.constants: dict[str, str | None] = {}  # the columns that folders like year=2024 add

    @abstractmethod
    def read(
        self, piece: Piece, positions: Mapping[str, int], rules: Rules, log: ReadLog, cells: int
    ) -> Iterator[Batch]:
        """The file's own columns at `positions`, about `cells` values at a time."""

    def pieces(self) -> list[Piece]:
        return [Piece()]

    def stored_type(self, position: int) -> pa.DataType | None:
        """The type that every batch of a column has, in formats that promise one."""
        return None

    @property
    def header(self) -> Header:
        unsplit = self.separator and len(self.names) == 1
        hint = " If that is not the header, pass --separator or --header-line." if unsplit else ""
        written = [*self.names, *self.constants]
        return Header(numbered(written), self.title, hint, written)

    def declared_type(self, name: str) -> pa.DataType | None:
        position = self.header.positions([name])[name]
        if position < len(self.names):
            return self.stored_type(position)
        value = list(self.constants.values())[position - len(self.names)]
        if value is None:
            return pa.null()
        return pa.int64() if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else pa.string()

    def batches(self, piece: Piece, rules: Rules, log: ReadLog, cells: int) -> Iterator[Batch]:
        """The rows of a piece, in the columns that have rules, be they the file's or constants."""
        positions, width = self.header.positions(rules), len(self.names)
        own = {name: i for name, i in positions.items() if i < width}
        constants = [pa.scalar(value, pa.string()) for value in self.constants.values()]
        for columns, lines in self.read(piece, own, rules, log, cells):
            for name in positions.keys() - own.keys():
                columns[name] = pa.repeat(constants[positions[name] - width], len(lines))
            yield columns, lines


def optional_reader(module: str, title: str) -> ModuleType:
    """A library of the `formats` extra."""
    try:
        return import_module(module)
    except ImportError:
        raise ElorError(
            f"Reading {title} needs the formats extra: pip install pyreadstat python-calamine"
        ) from None
