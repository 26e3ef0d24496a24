"""Several files as one table, with their columns matched by name."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.tables.parsing.kinds import Context, Place
from elor_dask.tables.parsing.profile import ParseRules
from elor_dask.tables.parsing.text import Header, fold, numbered
from elor_dask.tables.readers.delimited import DelimitedSource
from elor_dask.tables.readers.files import Paths, TableFile, find_files, identify
from elor_dask.tables.readers.header import is_unnamed
from elor_dask.tables.readers.labelled import LabelledSource
from elor_dask.tables.readers.options import ReadingOptions
from elor_dask.tables.readers.parquet import ParquetSource
from elor_dask.tables.readers.source import Batch, EmptyFile, Log, Piece, Request, Source
from elor_dask.tables.readers.spreadsheets import SpreadsheetSource

_LAYOUT_OPTIONS = ("separator", "encoding", "quote", "ragged", "sheet")


@dataclass(frozen=True)
class Member:
    """One file of a table. The folders of a partitioned data set add constant columns to it."""

    source: Source
    pieces: list[Piece]
    size: int
    constants: tuple[tuple[str, str | None], ...]

    @property
    def header(self) -> Header:
        unsplit = self.source.separator and len(self.source.names) == 1
        hint = " If that is not the header, pass --separator or --header-line." if unsplit else ""
        written = [*self.source.names, *dict(self.constants)]
        return Header(numbered(written), self.source.title, hint, written)

    def declared_type(self, name: str) -> pa.DataType | None:
        position = self.header.positions([name])[name]
        if position < len(self.source.names):
            return self.source.declared_type(position)
        value = self.constants[position - len(self.source.names)][1]
        if value is None:
            return pa.null()
        return pa.int64() if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else pa.string()

    def batches(
        self, piece: Piece, rules: Mapping[str, ParseRules], log: Log, cells: int
    ) -> Iterator[Batch]:
        positions, width = self.header.positions(rules), len(self.source.names)
        request = Request({name: i for name, i in positions.items() if i < width}, rules)
        constants = {
            name: self.constants[i - width][1] for name, i in positions.items() if i >= width
        }
        for batch in self.source.batches(piece, request, log, cells):
            for name, value in constants.items():
                batch.columns[name] = pa.repeat(pa.scalar(value, pa.string()), len(batch.lines))
            yield batch


def _source(
    options: ReadingOptions, expected: Collection[str], file: TableFile
) -> tuple[Source, int]:
    kind, compression, size = identify(file)
    source: Source
    if kind == "text":
        source = DelimitedSource(file, compression, size, options, expected)
    elif kind == "spreadsheet":
        source = SpreadsheetSource(file, options, expected)
    elif options.skip_lines or options.header_line:
        raise ElorError(
            f"--skip-lines and --header-line are for text and workbooks, which {file.title} is not."
        )
    elif kind == "parquet":
        source = ParquetSource(file, compression)
    else:
        source = LabelledSource(file, kind, options.encoding)
    return source, size


def _open(
    options: ReadingOptions, expected: Collection[str], wanted: Collection[str], file: TableFile
) -> Member | EmptyFile:
    try:
        source, size = _source(options, expected, file)
    except EmptyFile as error:
        return error
    # A folder in the path as given, such as run=3, is a column only if one of that name is wanted.
    asked = set(map(fold, [*expected, *wanted]))
    partitions = [*(pair for pair in file.enclosing if fold(pair[0]) in asked), *file.partitions]
    own = Header(source.names, source.title)
    constants = {name: value for name, value in partitions if not own.matches(name)}
    return Member(source, source.pieces(), size, tuple(constants.items()))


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
        opened = (
            job.run_stage("read headers", work, found, None)
            if len(found) > 8
            else list(map(work, found))
        )
        self.members = [member for member in opened if isinstance(member, Member)]
        if not self.members:
            raise ElorError(str(opened[0]))
        if empty := [
            f.title for f, m in zip(found, opened, strict=True) if isinstance(m, EmptyFile)
        ]:
            warn(f"Not read, as they are empty: {listing(empty, 4)}.")
        self.options, self.header = options, self.members[0].header
        self._na = [self._scoped(text) for text in options.na]
        for message in [text for member in self.members for text in member.source.warnings]:
            warn(message)
        taken = {name for member in self.members for name in member.source.takes}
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
        more = len(self.members) - 1
        return self.header.where + (f" (and {more:,} more file(s))" if more else "")

    @property
    def notes(self) -> list[str]:
        return [note for member in self.members for note in member.source.notes]

    def require(self, names: Collection[str], purpose: str = "") -> None:
        for member in self.members:
            member.header.positions(names, purpose)

    def check_no_other_columns(self, dropped: Collection[str]) -> None:
        for member in self.members[1:]:
            header = member.header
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

    def rules(self, name: str, rules: ParseRules) -> ParseRules:
        """A column's own rules, with the options for the whole table."""
        return replace(
            rules,
            na=rules.na | set(map(fold, self.na(name))),
            not_na=rules.not_na | set(map(fold, self.options.not_na)),
            decimal=self.options.decimal,
            date_order=self.options.date_order,
        )

    def context(self, place: Place) -> Context:
        separators = {member.source.separator for member in self.members}
        return Context(place, self.options.decimal, self.options.date_order, separators)
