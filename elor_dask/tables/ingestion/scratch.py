"""Parse a table once, into scratch files that later passes can read by row number.

Held-out rows, the store's shape and its chunks all depend on row numbers, which are known only
after every file has been read. Parsing again for each pass would cost more, and could not be done
in parallel for a compressed file.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import uuid4

import pyarrow as pa

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.store.reading import locate
from elor_dask.tables.parsing.cells import marked_texts, prepare
from elor_dask.tables.parsing.profile import Profile
from elor_dask.tables.readers.base import BATCH_CELLS, RAGGED, Piece, Reader, ReadLog, Rules
from elor_dask.tables.readers.lines import report_encodings
from elor_dask.tables.readers.records import OpenQuote
from elor_dask.tables.readers.table import Table


@dataclass(frozen=True)
class ScratchFile:
    """One batch of prepared columns. Its file holds them by position, and then the line numbers."""

    url: str
    names: tuple[str, ...]
    n_rows: int
    where: str  # as in "survey.csv, line"
    start: int = 0
    line_offset: int = 0

    def read(self, names: Collection[str]) -> dict[str, pa.Array]:
        wanted = {i: name for i, name in enumerate(self.names) if name in names}
        return dict(zip(wanted.values(), self._fields(list(wanted)), strict=True))

    def place(self, row: int) -> str:
        return f"{self.where} {self._fields([len(self.names)])[0][row].as_py() + self.line_offset}"

    def _fields(self, positions: list[int]) -> list[pa.Array]:
        fs, inner = locate(self.url)
        options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        with fs.open(inner, "rb") as stream:
            return pa.ipc.open_file(stream, options=options).get_batch(0).columns

    def write(self, arrays: list[pa.Array]) -> None:
        batch = pa.record_batch(arrays, names=[str(i) for i in range(len(arrays))])
        fs, inner = locate(self.url)
        with fs.open(inner, "wb") as stream, pa.ipc.new_file(stream, batch.schema) as writer:
            writer.write_batch(batch)


@dataclass
class ParsedTable:
    """The scratch files of a table in the order of its rows, and what each column holds."""

    files: list[ScratchFile] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    marked: set[tuple[str, str]] = field(default_factory=set)  # as in ReadLog
    job: Job = DEFAULT_JOB  # runs the later passes

    @property
    def n_rows(self) -> int:
        return self.files[-1].start + self.files[-1].n_rows if self.files else 0

    def add(
        self, files: list[ScratchFile], profiles: Mapping[str, Profile], line_offset: int = 0
    ) -> None:
        start = self.n_rows
        self.files += [replace(p, start=start + p.start, line_offset=line_offset) for p in files]
        for name, profile in profiles.items():
            self.profiles.setdefault(name, Profile()).add(profile, start)

    def place(self, row: int) -> str:
        file = self.files[self._holding(row)]
        return file.place(row - file.start)

    def between(self, start: int, stop: int) -> list[ScratchFile]:
        return self.files[self._holding(start) : self._holding(stop - 1) + 1]

    def _holding(self, row: int) -> int:
        return bisect_right(self.files, row, key=lambda file: file.start) - 1


def parse_table(table: Table, rules: Rules, folder: str, job: Job = DEFAULT_JOB) -> ParsedTable:
    """Read the columns that have rules. `folder` must be one that every worker sees."""
    fs, inner = locate(folder)
    fs.makedirs(inner, exist_ok=True)
    work = partial(_parse_piece, rules, folder)
    calls = [
        partial(work, reader, piece) for reader in table.readers for piece in table.pieces[reader]
    ]
    results = iter(job.run_tasks("read table", calls))
    parsed, messages = ParsedTable(job=job), set[str]()
    for reader, pieces in table.pieces.items():
        line = 1
        encodings: dict[str, int] = {}
        for piece, result in [(piece, next(results)) for piece in pieces]:
            if result is None:
                # The earlier pieces were sound, so this one does start at a record. Reading on
                # from it finds either the true fault, or that only the cut at its end was wrong.
                piece = Piece(piece.start, None, line)
                (result,) = job.run_tasks("read on", [partial(work, reader, piece)])
            assert result is not None
            found, log = result
            offset = line if piece.first_line is None else 0
            parsed.add(found.files, found.profiles, offset)
            parsed.skipped.update(log.skipped)
            parsed.marked |= log.marked
            messages |= log.warnings
            encodings = {name: at + offset for name, at in log.encodings.items()} | encodings
            line += log.lines
            if piece.stop is None:
                break
        report_encodings(reader.title, encodings)
    for message in sorted(messages):
        warn(message)
    if parsed.skipped[RAGGED]:
        warn(f"Skipped {parsed.skipped[RAGGED]:,} row(s) {RAGGED}.")
    if not parsed.n_rows:
        raise ElorError(f"{table.title} has a header but no rows. Export it again.")
    return parsed


def _parse_piece(
    rules: Rules, folder: str, reader: Reader, piece: Piece
) -> tuple[ParsedTable, ReadLog] | None:
    """Return None for a fault in a piece whose ends or line numbers were guessed."""
    parsed, log, where = ParsedTable(), ReadLog(), f"{reader.title}, {reader.unit}"
    try:
        for columns, lines in reader.batches(piece, rules, log, BATCH_CELLS):
            profiles = {}
            for name in rules:
                cells = columns[name]
                columns[name], profiles[name] = prepare(name, cells, rules[name])
                if rules[name].na and columns[name].null_count > cells.null_count:
                    log.marked |= {(name, x) for x in marked_texts(name, cells, columns[name])}
            file = ScratchFile(f"{folder}/{uuid4().hex}.arrow", tuple(rules), len(lines), where)
            file.write([*(columns[name] for name in rules), pa.array(lines)])
            parsed.add([file], profiles)
    except ElorError as error:
        if piece.first_line is None or (isinstance(error, OpenQuote) and piece.stop is not None):
            return None
        raise
    return parsed, log
