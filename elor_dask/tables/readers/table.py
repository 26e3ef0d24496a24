"""Several files as one table, with their columns matched by name."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import pyarrow as pa

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.tables.parsing.cells import prepare
from elor_dask.tables.parsing.kinds import Context, Place
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.parsing.text import MISSING, Header, fold
from elor_dask.tables.readers.base import Piece, Reader, Rules
from elor_dask.tables.readers.delimited import DelimitedReader
from elor_dask.tables.readers.files import EmptyFile, Paths, TableFile, find_files, identify
from elor_dask.tables.readers.header import is_unnamed
from elor_dask.tables.readers.labelled import LabelledReader
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.parquet import ParquetReader
from elor_dask.tables.readers.spreadsheets import SpreadsheetReader

_LAYOUT_OPTIONS = ("separator", "encoding", "quote", "ragged", "sheet")


def _reader(file: TableFile, options: ReadingOptions, expected: Collection[str]) -> Reader:
    if file.format == "text":
        return DelimitedReader(file, options, expected)
    if file.format == "spreadsheet":
        return SpreadsheetReader(file, options, expected)
    if options.skip_lines or options.header_line:
        raise ElorError(
            f"--skip-lines and --header-line are for text and workbooks, which {file.title} is not."
        )
    return (ParquetReader if file.format == "parquet" else LabelledReader)(file, options)


def _open(
    options: ReadingOptions, expected: Collection[str], wanted: Collection[str], file: TableFile
) -> tuple[Reader, list[Piece]] | EmptyFile:
    try:
        reader = _reader(identify(file), options, expected)
    except EmptyFile as error:
        return error
    # A folder in the path as given, such as run=3, is a column only if one of that name is wanted.
    asked = set(map(fold, [*expected, *wanted]))
    partitions = [*(pair for pair in file.enclosing if fold(pair[0]) in asked), *file.partitions]
    own = Header(reader.names, reader.title)
    reader.constants = {name: value for name, value in partitions if not own.matches(name)}
    return reader, reader.pieces()


class Table:
    """Files whose headers have been read.

    `expected` names help to find the header. `wanted` names any other columns that will be read.
    """

    def __init__(
        self,
        files: Paths,
        options: ReadingOptions,
        expected: Collection[str],
        wanted: Collection[str] = (),
        job: Job = DEFAULT_JOB,
    ) -> None:
        found, passed_over = find_files(files)
        if passed_over:
            warn(f"Not read, as their names are not those of tables: {listing(passed_over, 4)}.")
        work = partial(_open, options, expected, wanted)
        many = len(found) > 8
        opened = job.run_stage("read headers", work, found, None) if many else map(work, found)
        self.pieces: dict[Reader, list[Piece]] = {}
        empty = {}
        for file, result in zip(found, opened, strict=True):
            if isinstance(result, EmptyFile):
                empty[file.title] = result
            else:
                self.pieces[result[0]] = result[1]
        self.readers = list(self.pieces)
        if not self.readers:
            raise ElorError(str(empty[found[0].title]))
        if empty:
            warn(f"Not read, as they are empty: {listing(empty, 4)}.")
        self.options, self.header = options, self.readers[0].header
        self._na = [self._scoped(text) for text in options.na]
        for message in [text for reader in self.readers for text in reader.warnings]:
            warn(message)
        taken = {name for reader in self.readers for name in reader.takes}
        for name in _LAYOUT_OPTIONS:
            if name not in taken and getattr(options, name) != getattr(ReadingOptions, name):
                warn(f"--{name} has no effect on the format of {self.title}. Leave it out.")

    def _scoped(self, text: str) -> tuple[list[int] | None, str]:
        """The columns that an --na applies to, or None for all, and its spelling."""
        column, mark, spelling = text.partition("=")
        positions = self.header.matches(column) if mark else []
        if len(positions) > 1:
            self.header.positions([column])  # refuses a name that several columns share
        if mark and not positions:
            warn(f"There is no column {column!r}, so --na {text!r} is taken as a spelling in full.")
        if re.search(r",\S", spelling if positions else text):
            warn(f"--na {text!r} is taken as one spelling. To give several, repeat --na.")
        return (positions, spelling) if positions else (None, text)

    @property
    def title(self) -> str:
        more = len(self.readers) - 1
        return self.header.where + (f" (and {more:,} more file(s))" if more else "")

    @property
    def notes(self) -> list[str]:
        return [note for reader in self.readers for note in reader.notes]

    def require(self, names: Collection[str], purpose: str = "") -> None:
        for reader in self.readers:
            reader.header.positions(names, purpose)

    def check_no_other_columns(self, dropped: Collection[str]) -> None:
        for reader in self.readers[1:]:
            header = reader.header
            known = {i for name in [*self.header.names, *dropped] for i in header.matches(name)}
            extra = [n for i, n in enumerate(header.names) if i not in known and not is_unnamed(n)]
            if extra:
                raise ElorError(
                    f"{header.where} has column(s) {listing(extra)}, which {self.header.where} "
                    "lacks. Leave them out with --drop."
                )

    def na(self, name: str) -> tuple[str, ...]:
        """The user's spellings of "missing" for a column."""
        return tuple(text for scope, text in self._na if scope in (None, self.header.matches(name)))

    def warn_of_unused_na(self, rules: Rules, marked: Collection[tuple[str, str]]) -> None:
        """`marked` has the texts that were taken as missing in the columns that have `rules`."""
        texts: dict[str, list[str]] = {name: [] for name in rules}
        for name, text in marked:
            if fold(text) not in MISSING:
                texts[name].append(text)

        def occurs(spelling: str, name: str) -> bool:
            alone = replace(rules[name], na=frozenset({fold(spelling)}))
            return prepare(name, pa.array(texts[name]), alone)[0].null_count > 0

        for given, (scope, text) in zip(self.options.na, self._na, strict=True):
            names = [name for name in rules if scope in (None, self.header.matches(name))]
            if names and fold(text) not in MISSING and not any(occurs(text, n) for n in names):
                warn(
                    f"--na {given!r} matches no cell of the columns in use. Check its spelling, "
                    "and repeat --na for each value, as in --na 98 --na age=99."
                )

    def rules(self, own: Rules) -> dict[str, ParseRules]:
        """The columns' own rules, with the options for the whole table."""
        return {
            name: replace(
                rules,
                na=rules.na | set(map(fold, self.na(name))),
                not_na=rules.not_na | set(map(fold, self.options.not_na)),
                decimal=self.options.decimal,
                date_order=self.options.date_order,
            )
            for name, rules in own.items()
        }

    def context(self, place: Place) -> Context:
        separators = {reader.separator for reader in self.readers}
        return Context(place, separators)
