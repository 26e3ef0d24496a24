"""The target of a table: which column it is, and how its cells become ranks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.levels import MAX_LEVELS, UNLABELLED, as_levels
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import CATEGORY, Place
from elor_dask.tables.parsing.profile import NUMBER, ParseRules
from elor_dask.tables.parsing.text import LabelIndex, fold, label_of, plain_number, tidy

_STRAY = -2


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

    @property
    def kind(self) -> str:
        """How the column's cells are read."""
        labels = self.cuts is None and isinstance(self.levels[0], str | bool)
        return CATEGORY if labels else NUMBER

    @property
    def rules(self) -> ParseRules:
        return replace(target_rules(self.kind, self.levels), na=frozenset(map(fold, self.na)))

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
        return {
            "column": self.column,
            "levels": list(self.levels),
            "cuts": None if self.cuts is None else list(self.cuts),
            "na": list(self.na),
            "weight": self.weight,
            "weight_type": self.weight_type,
            "weight_na": list(self.weight_na),
            "group": self.group,
            "group_na": list(self.group_na),
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Target":
        cuts = None if record["cuts"] is None else tuple(record["cuts"])
        return cls(
            record["column"],
            tuple(record["levels"]),
            cuts,
            tuple(record["na"]),
            record["weight"],
            record["weight_type"],
            tuple(record.get("weight_na", ())),
            record.get("group"),
            tuple(record.get("group_na", ())),
        )


def target_rules(kind: str | None, levels: Sequence[Any]) -> ParseRules:
    """A level is never missing. Nor is "None" among numbers: it may well be the lowest level."""
    labels = frozenset(map(fold, levels if kind == CATEGORY else ()))
    return ParseRules(
        not_na=labels | {"none", "nil"},
        labels=labels,
        as_text=kind == CATEGORY,
        as_number=kind == NUMBER,
        as_shown=True,
    )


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
