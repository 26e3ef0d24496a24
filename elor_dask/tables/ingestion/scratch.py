"""Parse a table once, into scratch files that later passes can read by row number.

Held-out rows, the store's shape and its chunks all depend on row numbers, which are known only
after every file has been read. Parsing again for each pass would cost more, and could not be done
in parallel for a compressed file.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from uuid import uuid4

import pyarrow as pa

from elor_dask.core.errors import ElorError, warn
from elor_dask.execution.jobs import DEFAULT_JOB, Job
from elor_dask.store.reading import locate
from elor_dask.tables.parsing.cells import prepare
from elor_dask.tables.parsing.profile import ParseRules, Profile
from elor_dask.tables.readers.lines import WINDOWS, check_one_encoding
from elor_dask.tables.readers.records import OpenQuote
from elor_dask.tables.readers.source import BATCH_CELLS, RAGGED, Log, Piece
from elor_dask.tables.readers.table import Member, Table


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
    parts: list[ScratchFile] = field(default_factory=list)
    profiles: dict[str, Profile] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)
    job: Job = DEFAULT_JOB  # runs the later passes

    @property
    def n_rows(self) -> int:
        return self.parts[-1].start + self.parts[-1].n_rows if self.parts else 0

    def add(
        self, parts: list[ScratchFile], profiles: Mapping[str, Profile], line_offset: int = 0
    ) -> None:
        start = self.n_rows
        self.parts += [replace(p, start=start + p.start, line_offset=line_offset) for p in parts]
        for name, profile in profiles.items():
            self.profiles.setdefault(name, Profile()).add(profile, start)

    def place(self, row: int) -> str:
        part = self.parts[self._holding(row)]
        return part.place(row - part.start)

    def between(self, start: int, stop: int) -> list[ScratchFile]:
        return self.parts[self._holding(start) : self._holding(stop - 1) + 1]

    def runs(self, length: int = 4) -> Iterator[list[ScratchFile]]:
        """Neighbouring parts, enough of them to be worth a task."""
        parts = iter(self.parts)
        return iter(lambda: list(islice(parts, length)), [])

    def _holding(self, row: int) -> int:
        return bisect_right(self.parts, row, key=lambda part: part.start) - 1


def parse_table(
    table: Table, rules: Mapping[str, ParseRules], folder: str, job: Job = DEFAULT_JOB
) -> ParsedTable:
    """Read the columns that have rules. `folder` must be one that every worker sees."""
    fs, inner = locate(folder)
    fs.makedirs(inner, exist_ok=True)
    calls = [
        partial(_parse_piece, replace(member, pieces=[]), piece, rules, folder)
        for member in table.members
        for piece in member.pieces
    ]
    results = iter(job.run_tasks("read table", calls))
    parsed = ParsedTable(job=job)
    for member in table.members:
        line = 1
        encodings: dict[str, int] = {}
        for piece, result in [(piece, next(results)) for piece in member.pieces]:
            doubted = result is None
            if result is None:
                # The earlier pieces were sound, so this one does start at a record. Reading on
                # from it finds either the true fault, or that only the cut at its end was wrong.
                piece = Piece(piece.start, None, line)
                (result,) = job.run_tasks(
                    "read on", [partial(_parse_piece, member, piece, rules, folder)]
                )
            assert result is not None
            found, log = result
            offset = line if piece.first_line is None else 0
            parsed.add(found.parts, found.profiles, offset)
            parsed.skipped.update(log.skipped)
            encodings = {name: at + offset for name, at in log.encodings.items()} | encodings
            line += log.lines
            if doubted:
                break
        check_one_encoding(member.source.title, encodings)
        if WINDOWS in encodings:
            warn(
                f"{member.source.title} is not UTF-8 (line {encodings[WINDOWS]}), and was read as "
                f"{WINDOWS}. If its accents look wrong, pass --encoding."
            )
    if parsed.skipped[RAGGED]:
        warn(f"Skipped {parsed.skipped[RAGGED]:,} row(s) {RAGGED}.")
    if not parsed.n_rows:
        raise ElorError(f"{table.title} has a header but no rows. Export it again.")
    return parsed


def _parse_piece(
    member: Member, piece: Piece, rules: Mapping[str, ParseRules], folder: str
) -> tuple[ParsedTable, Log] | None:
    """None stands for a fault in a piece whose ends or line numbers were guessed."""
    parsed, log, names = ParsedTable(), Log(), tuple(rules)
    where = f"{member.source.title}, {member.source.unit}"
    try:
        for batch in member.batches(piece, rules, log, BATCH_CELLS):
            arrays, profiles = [], {}
            for name in names:
                array, profiles[name] = prepare(name, batch.columns.pop(name), rules[name])
                arrays.append(array)
            part = ScratchFile(f"{folder}/{uuid4().hex}.arrow", names, len(batch.lines), where)
            part.write([*arrays, pa.array(batch.lines)])
            parsed.add([part], profiles)
    except ElorError as error:
        if piece.first_line is None or (isinstance(error, OpenQuote) and piece.stop is not None):
            return None
        raise
    return parsed, log
