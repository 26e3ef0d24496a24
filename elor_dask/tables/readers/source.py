"""What every reader of a table file offers."""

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

BATCH_CELLS = 2_000_000
# Why a row was not read.
EMPTY, LISTED, RAGGED = "empty", "named by --skip-lines", "with too many or too few cells"


class EmptyFile(ElorError):
    """A file with not even a header, as Spark and Dask write for a partition without rows."""


@dataclass(frozen=True)
class Piece:
    """The part of a file that one task reads, in the reader's own units.

    `first_line` is None where it cannot be known before the earlier pieces have been read. Lines
    are then counted from 0.
    """

    start: int = 0
    stop: int | None = None
    first_line: int | None = 1


@dataclass(frozen=True)
class Request:
    """The columns to read. Their rules choose between a value's code and its label."""

    positions: Mapping[str, int]
    rules: Mapping[str, ParseRules]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows, with the line or row of the file on which each starts."""

    columns: dict[str, pa.Array]
    lines: np.ndarray


@dataclass
class Log:
    """What a reader met in a piece besides rows."""

    lines: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    encodings: dict[str, int] = field(default_factory=dict)  # the first line that shows each


class Source(ABC):
    """One file whose header has been read. Small enough to send with each task."""

    title: str  # the file, as messages name it
    names: list[str]
    unit = "row"
    separator: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # These are kept, since the file may be opened on a worker.
    takes: tuple[str, ...] = ()  # The options about a file's layout that this reader obeys.

    def pieces(self) -> list[Piece]:
        return [Piece()]

    def declared_type(self, position: int) -> pa.DataType | None:
        """The type that every batch of a column has, in formats that promise one."""
        return None

    @abstractmethod
    def batches(self, piece: Piece, request: Request, log: Log, cells: int) -> Iterator[Batch]:
        """The rows of a piece in order, about `cells` values at a time."""


def optional_reader(module: str, title: str) -> ModuleType:
    """A library of the `formats` extra."""
    try:
        return import_module(module)
    except ImportError:
        raise ElorError(
            f"Reading {title} needs the formats extra: pip install pyreadstat python-calamine"
        ) from None
