"""Subfolders named like region=North, as Hive has them, from which every reader gets the values.

Readers guess a column's type from those names. They take 007 for 7 and 01/02/2024 for some date,
and pandas and Dask fail on Hive's name for a missing value. So where the names alone would not
do, the column stays in the files, and the folders are called region_partition=... instead.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import pairwise
from typing import Self
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.tables.parsing.cells import as_strings

MOST_PARTITIONS = 1000
_KEY_BYTES, _VALUE_BYTES = 54, 200  # a folder's name may have 255
_KEY = re.compile(r"[^\W_][\w .-]*")  # pyarrow passes over a folder that starts with _ or .
_INT32 = re.compile(r"0|-?[1-9][0-9]{0,8}")
_GUESSED_AT = re.compile(
    r"""[\s'"+-]*(
        | (\d+\.?\d*|\.\d+)(e[+-]?\d+)? | 0x[0-9a-f]+ | inf | infinity | nan | true | false
        | \d+([-/.]\d+[-/.]|:)\d.* | \d{8}[t\ ]\d.*    # dates and times
        | __HIVE_DEFAULT_PARTITION__
    )\s*""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)

Text = str | None  # a value as text, or None if it is missing


def distinct(name: str, cells: pa.Array | pa.ChunkedArray) -> tuple[list[Text], np.ndarray]:
    """A column's values, and each row's index among them."""
    cells = cells.cast(pa.string()) if cells.type == pa.null() else cells
    refusal = ElorError(
        f"Column {name!r} holds {cells.type}, which cannot name a folder. Partition by another."
    )
    if pa.types.is_duration(cells.type):  # as text, it is a number without its unit
        raise refusal
    try:
        values = cells.unique()
        texts, codes = as_strings(name, values), pc.index_in(cells, values)
    except (pa.ArrowNotImplementedError, ElorError):
        raise refusal from None
    check_count([name], len(values))
    return texts.to_pylist(), np.asarray(codes)


def check_count(names: Collection[str], count: int) -> None:
    if count > MOST_PARTITIONS:
        raise ElorError(
            f"Partitioning by {listing(names)} would make over {MOST_PARTITIONS:,} folders of "
            "small files. Partition by fewer columns, or by one with fewer values, and copy the "
            "others with --keep."
        )


def _combined(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct combinations of some columns of indexes, and each row's index among those."""
    found, rows = np.zeros((1, 0), np.intp), np.zeros(len(columns[0]), np.intp)
    for codes in columns:
        size = int(codes.max(initial=0)) + 1
        pairs = pa.array(rows * size + codes).dictionary_encode()
        before, own = np.divmod(pairs.dictionary.to_numpy(), size)
        found, rows = np.column_stack([found[before], own]), np.asarray(pairs.indices, np.intp)
    return found, rows


@dataclass(frozen=True)
class Combinations:
    """The values that some columns take together. `n_files` counts them once in each table."""

    names: tuple[str, ...]
    values: frozenset[tuple[Text, ...]]
    n_files: int

    @classmethod
    def of(cls, table: pa.Table) -> Self:
        names = tuple(table.column_names)
        texts, codes = zip(*map(distinct, names, table.columns), strict=True)
        found = _combined(codes)[0]
        check_count(names, len(found))
        values = frozenset(tuple(map(list.__getitem__, texts, own)) for own in found.tolist())
        return cls(names, values, len(values))

    def __add__(self, other: "Combinations") -> "Combinations":
        check_count(self.names, len(values := self.values | other.values))
        return Combinations(self.names, values, self.n_files + other.n_files)

    def of_column(self, name: str) -> set[Text]:
        return {own[self.names.index(name)] for own in self.values}


@dataclass(frozen=True)
class PartitionColumn:
    """A column of the output, and the folder for each of its values."""

    name: str
    folders: Mapping[Text, str]
    in_files: bool

    @classmethod
    def of(cls, name: str, values: Collection[Text], taken: Collection[str]) -> Self:
        """`taken` has the names that a key must not have."""
        # Folders that differ only in letter case are one on macOS and Windows.
        spellings = Counter(value.casefold() for value in values if value is not None)
        odd = {v for v in values if v is None or spellings[v.casefold()] > 1 or not _survives(v)}
        key = name
        if odd or not _KEY.fullmatch(name) or len(name.encode()) > _KEY_BYTES:
            key = "_".join([*re.findall("[A-Za-z0-9]+", name[:40]), "partition"])
            while key in taken:
                key += "_"
            example = min(odd, key=lambda value: value or "", default=name)
            what = "missing values" if example is None else repr(example[:40])
            warn(
                f"Readers of Parquet would not get {what} back from a folder's name. So the "
                f"column {name!r} stays in the files, and the folders are named {key}=..."
            )
        shown = {value: _in_brackets(value) if value in odd else str(value) for value in values}
        return cls(name, {v: f"{key}={_escaped(text)}" for v, text in shown.items()}, key != name)

    @property
    def key(self) -> str:
        return next(iter(self.folders.values())).partition("=")[0]


def _survives(text: str) -> bool:
    """Whether readers give it back as it is, or as the integer or date that is written so."""
    if _INT32.fullmatch(text):
        return True
    try:
        return text == date.fromisoformat(text).isoformat()
    except ValueError:
        return not _GUESSED_AT.fullmatch(text) and len(_escaped(text)) <= _VALUE_BYTES


def _in_brackets(value: Text) -> str:
    """Text that no reader converts. Several values may share it, since the files hold them."""
    text = "missing" if value is None else value.casefold()
    while len(_escaped(f"({text})")) > _VALUE_BYTES:
        text = text[: len(text) // 2]
    return f"({text})"


def _escaped(text: str) -> str:
    return re.sub(r"\.$", "%2E", quote(text, safe="()"))  # Windows drops a dot at the end


def split(table: pa.Table, columns: Sequence[PartitionColumn]) -> Iterator[tuple[str, pa.Table]]:
    """Each folder's path, which ends in a slash, and its rows in their order."""
    if not columns:
        yield "", table
        return
    folders, codes = zip(*map(partial(_folders, table), columns), strict=True)
    found, rows = _combined(codes)
    order = np.argsort(rows.astype(np.int16), kind="stable")  # in 16 bits, it sorts by radix
    table = table.drop_columns([c.name for c in columns if not c.in_files]).take(order)
    bounds = pairwise([0, *np.bincount(rows).cumsum().tolist()])
    for own, (start, stop) in zip(found, bounds, strict=True):
        path = "".join(f"{names[code]}/" for names, code in zip(folders, own, strict=True))
        yield path, table.slice(start, stop - start)


def _folders(table: pa.Table, column: PartitionColumn) -> tuple[np.ndarray, np.ndarray]:
    """A column's folders, and each row's index among them."""
    values, codes = distinct(column.name, table[column.name])
    if not column.folders.keys() >= set(values):
        raise ElorError(
            f"Column {column.name!r} changed while it was being read. Run again when nothing is "
            "writing to the data."
        )
    names, merged = np.unique([column.folders[value] for value in values], return_inverse=True)
    return names, merged[codes]
