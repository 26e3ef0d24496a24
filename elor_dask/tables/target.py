"""The target of a table: which column it is, and how its cells become ranks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.levels import MAX_LEVELS, UNLABELLED, as_levels
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import Place
from elor_dask.tables.parsing.profile import CATEGORY, NUMBER, ParseRules
from elor_dask.tables.parsing.text import LabelIndex, fold, label_of, plain_number, tidy

_STRAY = -2  # the rank of a label that is not among the levels


@dataclass(frozen=True)
class Target:
    column: str
    levels: tuple[Any, ...]
    cuts: tuple[float, ...] | None = None
    na: tuple[str, ...] = ()
    weight: str | None = None
    weight_type: str | None = None
    weight_na: tuple[str, ...] = ()
    group: str | None = None
    group_na: tuple[str, ...] = ()
    by_label: bool = False  # the levels are numbers that a file gave as labels for its codes

    @property
    def kind(self) -> str:
        """How the column's cells are read."""
        labels = self.cuts is None and isinstance(self.levels[0], str | bool)
        return CATEGORY if labels else NUMBER

    @property
    def rules(self) -> dict[str, ParseRules]:
        """How to read the target, and any weight and group."""
        own = target_rules(self.kind, self.levels)
        rules = {self.column: replace(own, na=_folded(self.na), by_label=self.by_label)}
        if self.weight:
            rules[self.weight] = ParseRules(NUMBER, _folded(self.weight_na))
        if self.group:
            rules[self.group] = ParseRules(CATEGORY, _folded(self.group_na))
        return rules

    def ranks(self, cells: pa.Array, form: ColumnFormat, place: Place) -> np.ndarray:
        if self.kind == NUMBER:
            values = form.values(cells)
            if self.cuts is not None:
                ranks = np.searchsorted(self.cuts, values, side="left")
            else:
                ranks = pd.Index(self.levels, dtype=float).get_indexer(values + 0.0)
                ranks[ranks < 0] = _STRAY
            ranks[np.isnan(values)] = UNLABELLED
        else:
            labels, codes = labels_and_codes(cells)
            index = LabelIndex([str(level) for level in self.levels])
            found = [index.find(label) for label in labels.to_pylist()]
            ranks = np.array([_STRAY if rank is None else rank for rank in found] + [UNLABELLED])
            ranks = ranks[codes]
        if (strays := np.flatnonzero(ranks == _STRAY)).size:
            label = label_of(cells[strays[0]].as_py())
            raise ElorError(
                f"{place(int(strays[0]))}, column {self.column!r}: {label!r} is not among the "
                f"levels {listing(self.levels, 20)}. Correct it, add it to --levels when fitting, "
                f"or if it means 'no answer', pass --na {label!r}."
            )
        return ranks.astype(np.int16)

    def to_json(self) -> dict[str, Any]:
        record = {key: x for key, x in asdict(self).items() if key != "by_label" or x}
        return {key: list(x) if isinstance(x, tuple) else x for key, x in record.items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Target":
        known = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        known |= {key: tuple(x) for key, x in known.items() if isinstance(x, list)}
        return cls(**known)


def _folded(spellings: Iterable[Any]) -> frozenset[str]:
    return frozenset(map(fold, spellings))


def target_rules(kind: str | None, levels: Sequence[Any]) -> ParseRules:
    """A level never means "missing". Nor does "None" among numbers: it may be the lowest level."""
    labels = _folded(levels if kind == CATEGORY else ())
    return ParseRules(kind, not_na=labels | {"none", "nil"}, labels=labels, as_shown=True)


def stated_levels(levels: Iterable[Any]) -> tuple[Any, ...]:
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
            return number_levels([number or 0.0 for number in numbers])
    return tuple(as_levels(levels).tolist())


def number_levels(values: Sequence[float]) -> tuple[Any, ...]:
    whole = all(value % 1 == 0 and abs(value) < 2**53 for value in values)
    return tuple(as_levels([int(value) if whole else value for value in values]).tolist())


def stated_cuts(cuts: Iterable[Any]) -> tuple[float, ...]:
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


def interval_labels(cuts: Sequence[float]) -> tuple[str, ...]:
    """Edges are written in full, so that equal labels mean equal intervals."""
    edges = [label_of(float(cut) + 0.0) for cut in cuts]
    return (f"<= {edges[0]}", *(f"({a}, {b}]" for a, b in pairwise(edges)), f"> {edges[-1]}")
