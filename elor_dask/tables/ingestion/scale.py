"""Work out a table's ordered scale from --levels, --cuts, --bins or the column itself."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import (
    MAX_INFERRED_LEVELS,
    MAX_LEVELS,
    check_inferred_levels,
    infer_levels,
)
from elor_dask.tables.ingestion.counting import RowCounter, TableCounts, distinct_labels
from elor_dask.tables.ingestion.scratch import ParsedTable
from elor_dask.tables.learning import spellings
from elor_dask.tables.parsing.cells import ColumnFormat, is_text, prepare
from elor_dask.tables.parsing.kinds import likely_kind
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, ParseRules, Profile
from elor_dask.tables.parsing.text import fold, plain_number
from elor_dask.tables.readers.base import Piece, ReadLog
from elor_dask.tables.readers.table import Table
from elor_dask.tables.target import (
    interval_labels,
    number_levels,
    stated_cuts,
    stated_levels,
    target_rules,
)

_QUICK_BYTES = 8 * 2**20
_PEEK_CELLS = 100_000


@dataclass(frozen=True)
class LevelOptions:
    """What the user said about the target. With cuts or bins, `levels` name the intervals."""

    levels: tuple[Any, ...] | None
    cuts: tuple[float, ...] | None
    bins: int | None

    @classmethod
    def of(
        cls, levels: Iterable[Any] | None, cuts: Iterable[Any] | None, bins: Any
    ) -> "LevelOptions":
        if cuts is not None and bins is not None:
            raise ElorError("--cuts and --bins both cut the target into levels. Give one of them.")
        if bins is not None and not (isinstance(bins, Integral) and 2 <= int(bins) <= MAX_LEVELS):
            raise ElorError(f"--bins must be a whole number from 2 to {MAX_LEVELS}, not {bins!r}.")
        scale = cls(
            None if levels is None else stated_levels(levels),
            None if cuts is None else stated_cuts(cuts),
            None if bins is None else int(bins),
        )
        intervals = len(scale.cuts) + 1 if scale.cuts else scale.bins
        if scale.levels and intervals and len(scale.levels) != intervals:
            raise ElorError(
                f"The target is cut into {intervals} intervals, but --levels names "
                f"{len(scale.levels)}. Give one name for each, or none."
            )
        return scale

    @property
    def stated_kind(self) -> str | None:
        if self.cuts or self.bins:
            return NUMBER
        if self.levels is None:
            return None
        return CATEGORY if isinstance(self.levels[0], str | bool) else NUMBER

    @property
    def rules(self) -> ParseRules:
        return target_rules(self.stated_kind, self.levels or ())

    def kind(self, name: str, profile: Profile) -> str:
        kind = self.stated_kind or likely_kind(profile)
        if kind == DATE:
            raise ElorError(
                f"The target {name!r} holds dates. Check that it is the right column, or if each "
                "date is a level, list them with --levels."
            )
        return kind

    def refuse_early(self, table: Table, name: str) -> None:
        """Stop before a long read if the first rows show a target with too many distinct values."""
        reader = table.readers[0]
        if self.stated_kind or sum(reader.file.size for reader in table.readers) < _QUICK_BYTES:
            return
        rules = table.rules(name, self.rules)
        for columns, _ in reader.batches(Piece(), {name: rules}, ReadLog(), _PEEK_CELLS):
            cells, profile = prepare(name, columns[name], rules)
            labels = distinct_labels(cells, ColumnFormat(CATEGORY if is_text(cells) else NUMBER))
            if not profile.ordered and len(set(map(fold, labels))) > MAX_INFERRED_LEVELS:
                check_inferred_levels(sorted(labels), len(cells))
            return

    def resolve(
        self, counter: RowCounter, parsed: ParsedTable, counts: TableCounts, na: Collection[str]
    ) -> tuple[tuple[Any, ...], tuple[float, ...] | None]:
        """The levels, and the cuts if there are any."""
        cuts = self._bin_edges(counter, parsed) if self.bins else self.cuts
        if cuts:
            return self.levels or interval_labels(cuts), cuts
        if self.levels:
            return self.levels, None
        profile = parsed.profiles[counter.target]
        if profile.ordered and profile.order:
            absent = {"", *map(fold, na)}
            return stated_levels(x for x in profile.order if fold(x) not in absent), None
        return _inferred(counts), None

    def _bin_edges(self, counter: RowCounter, parsed: ParsedTable) -> tuple[float, ...]:
        cuts = counter.cuts(parsed, self.bins or 0)
        if len(cuts) + 1 != self.bins:
            fault = (
                f"So many values of {counter.target!r} are equal that --bins {self.bins} gives "
                f"{len(cuts) + 1} level(s)"
            )
            if not cuts or self.levels:
                raise ElorError(f"{fault}. Place the edges yourself with --cuts.")
            warn(f"{fault}, cut at {listing(cuts)}. To place the edges yourself, use --cuts.")
        return cuts


def _inferred(counts: TableCounts) -> tuple[Any, ...]:
    texts = sorted(spellings({str(label): 1 for label in counts.labels}, match_case=False))
    numbers = [number for text in texts if (number := plain_number(text)) is not None]
    if len(numbers) == len(texts):
        return number_levels(infer_levels(sorted(set(numbers)), counts.labelled).tolist())
    if set(map(fold, texts)) == {"false", "true"}:
        return ("false", "true")
    return tuple(infer_levels(texts, counts.labelled).tolist())
