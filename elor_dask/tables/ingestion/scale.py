"""Work out a table's ordered scale from --levels, --cuts, --bins or the column itself."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.levels import (
    MAX_INFERRED_LEVELS,
    MAX_LEVELS,
    as_levels,
    check_inferred_levels,
    infer_levels,
)
from elor_dask.tables.ingestion.counting import RowCounter, TableCounts, distinct_labels
from elor_dask.tables.ingestion.scratch import ParsedTable
from elor_dask.tables.learning import spellings
from elor_dask.tables.parsing.cells import ColumnFormat, is_text, prepare
from elor_dask.tables.parsing.kinds import likely_kind
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, Profile
from elor_dask.tables.parsing.text import fold, label_of, plain_number, tidy
from elor_dask.tables.readers.base import Piece, ReadLog
from elor_dask.tables.readers.table import Table
from elor_dask.tables.target import Target

_QUICK_BYTES = 8 * 2**20
_PEEK_CELLS = 100_000


def stated_scale(
    levels: Iterable[Any] | None, cuts: Iterable[Any] | None, bins: Any
) -> tuple[tuple[Any, ...], tuple[float, ...] | None]:
    """The levels and cuts of a `Target`, as far as the user gave them."""
    if cuts is not None and bins is not None:
        raise ElorError("--cuts and --bins both cut the target into levels. Give one of them.")
    if bins is not None and not (isinstance(bins, Integral) and 2 <= int(bins) <= MAX_LEVELS):
        raise ElorError(f"--bins must be a whole number from 2 to {MAX_LEVELS}, not {bins!r}.")
    names = () if levels is None else _stated_levels(levels)
    edges = () if cuts is None else _stated_cuts(cuts)
    intervals = len(edges) + 1 if edges else bins
    if names and intervals and len(names) != intervals:
        raise ElorError(
            f"The target is cut into {intervals} intervals, but --levels names {len(names)}. "
            "Give one name for each, or none."
        )
    return names, edges if intervals else None


def refuse_early(table: Table, target: Target) -> None:
    """Stop before a long read if the first rows show a target with too many distinct values."""
    if target.kind or sum(reader.file.size for reader in table.readers) < _QUICK_BYTES:
        return
    name, rules = target.column, table.rules(target.rules)
    for columns, _ in table.readers[0].batches(Piece(), rules, ReadLog(), _PEEK_CELLS):
        cells, profile = prepare(name, columns[name], rules[name])
        labels = distinct_labels(cells, ColumnFormat(CATEGORY if is_text(cells) else NUMBER))
        if not profile.ordered and len(set(map(fold, labels))) > MAX_INFERRED_LEVELS:
            check_inferred_levels(sorted(labels), len(cells))
        return


def target_kind(target: Target, profile: Profile) -> str:
    kind = target.kind or likely_kind(profile)
    if kind == DATE:
        raise ElorError(
            f"The target {target.column!r} holds dates. Check that it is the right column, or if "
            "each date is a level, list them with --levels."
        )
    return kind


def with_scale(
    counter: RowCounter, parsed: ParsedTable, counts: TableCounts, bins: int | None
) -> Target:
    """The counter's target, with the levels and cuts that the user left to the data."""
    target, profile = counter.target, parsed.profiles[counter.target.column]
    cuts = _bin_edges(counter, parsed, int(bins)) if bins else target.cuts
    if cuts:
        return replace(target, levels=target.levels or _interval_labels(cuts), cuts=cuts)
    if target.levels:
        return target
    if profile.ordered and profile.order:
        absent = {"", *map(fold, target.na)}
        levels = _stated_levels(x for x in profile.order if fold(x) not in absent)
        return replace(target, levels=levels, by_label=not isinstance(levels[0], str))
    return replace(target, levels=_inferred(counts))


def _bin_edges(counter: RowCounter, parsed: ParsedTable, bins: int) -> tuple[float, ...]:
    cuts = counter.cuts(parsed, bins)
    if len(cuts) + 1 != bins:
        fault = (
            f"So many values of {counter.target.column!r} are equal that --bins {bins} gives "
            f"{len(cuts) + 1} level(s)"
        )
        if not cuts or counter.target.levels:
            raise ElorError(f"{fault}. Place the edges yourself with --cuts.")
        warn(f"{fault}, cut at {listing(cuts)}. To place the edges yourself, use --cuts.")
    return cuts


def _inferred(counts: TableCounts) -> tuple[Any, ...]:
    texts = sorted(spellings({str(label): 1 for label in counts.labels}, match_case=False))
    numbers = [number for text in texts if (number := plain_number(text)) is not None]
    if len(numbers) == len(texts):
        return _number_levels(infer_levels(sorted(set(numbers)), counts.labelled).tolist())
    if set(map(fold, texts)) == {"false", "true"}:
        return ("false", "true")
    return tuple(infer_levels(texts, counts.labelled).tolist())


def _stated_levels(levels: Iterable[Any]) -> tuple[Any, ...]:
    """Levels as given. Labels that are all numbers are numbers, since a file cannot say."""
    if not isinstance(levels, str | set | frozenset) and isinstance(levels, Iterable):
        levels = list(levels)
        if levels and all(isinstance(level, bool | np.bool_) for level in levels):
            return tuple(as_levels(levels).tolist())
        levels = [tidy(level) for level in levels]
        numbers = [plain_number(level) for level in levels]
        if "" in levels:
            raise ElorError(f"--levels has an empty label: {listing(levels, 20)}. Remove it.")
        if None not in numbers:
            return _number_levels([number or 0.0 for number in numbers])
    return tuple(as_levels(levels).tolist())


def _number_levels(values: Sequence[float]) -> tuple[Any, ...]:
    whole = all(value % 1 == 0 and abs(value) < 2**53 for value in values)
    return tuple(as_levels([int(value) if whole else value for value in values]).tolist())


def _stated_cuts(cuts: Iterable[Any]) -> tuple[float, ...]:
    items = list(cuts) if isinstance(cuts, Iterable) and not isinstance(cuts, str) else [cuts]
    numbers = [number for item in items if (number := plain_number(tidy(item))) is not None]
    if not items or len(numbers) < len(items) or any(a >= b for a, b in pairwise(numbers)):
        raise ElorError(
            f"--cuts must be finite numbers in increasing order, such as 0,15,60, not "
            f"{listing(items, 20) or 'nothing'}. The two open ends are added for you."
        )
    if len(numbers) >= MAX_LEVELS:
        raise ElorError(f"{len(numbers):,} cuts make more levels than the limit of {MAX_LEVELS}.")
    return tuple(numbers)


def _interval_labels(cuts: Sequence[float]) -> tuple[str, ...]:
    """Edges are written in full, so that equal labels mean equal intervals."""
    edges = [label_of(float(cut) + 0.0) for cut in cuts]
    return (f"<= {edges[0]}", *(f"({a}, {b}]" for a, b in pairwise(edges)), f"> {edges[-1]}")
