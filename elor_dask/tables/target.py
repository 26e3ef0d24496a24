"""The target of a table: which column it is, and how its cells become ranks."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.levels import UNLABELLED
from elor_dask.core.variables import SURVEY_VECTORS
from elor_dask.tables.parsing.cells import ColumnFormat, labels_and_codes
from elor_dask.tables.parsing.kinds import Place
from elor_dask.tables.parsing.profile import CATEGORY, NUMBER, ParseRules
from elor_dask.tables.parsing.text import LabelIndex, fold, label_of

_STRAY = -2  # the rank of a label that is not among the levels


@dataclass(frozen=True)
class Target:
    """With the columns of weights and groups. Empty levels or cuts have yet to be found."""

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
    group2: str | None = None
    group2_na: tuple[str, ...] = ()
    strata: str | None = None
    strata_na: tuple[str, ...] = ()
    fpc: str | None = None
    fpc_na: tuple[str, ...] = ()

    @property
    def design(self) -> dict[str, str]:
        """The columns that say how the rows were sampled, by the names of their options."""
        columns = {option: getattr(self, option) for option in ("group", *SURVEY_VECTORS)}
        return {option: name for option, name in columns.items() if name is not None}

    @property
    def kind(self) -> str | None:
        """How the column's cells are read. None leaves it to the cells."""
        if self.cuts is not None:
            return NUMBER
        if not self.levels:
            return None
        return CATEGORY if isinstance(self.levels[0], str | bool) else NUMBER

    @property
    def rules(self) -> dict[str, ParseRules]:
        """How to read the target, and any weight and design."""
        labels = _folded(self.levels if self.kind == CATEGORY else ())
        # A level never means "missing". Nor does "None" among numbers: it may be the lowest level.
        not_na = labels | {"none", "nil"}
        own = ParseRules(
            self.kind, _folded(self.na), not_na, labels, as_shown=True, by_label=self.by_label
        )
        rules = {self.column: own}
        if self.weight:
            rules[self.weight] = ParseRules(NUMBER, _folded(self.weight_na))
        for option, name in self.design.items():
            kind = NUMBER if option == "fpc" else CATEGORY
            rules[name] = ParseRules(kind, _folded(getattr(self, f"{option}_na")))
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

    def weights(
        self,
        columns: Mapping[str, pa.Array],
        formats: Mapping[str, ColumnFormat],
        labelled: np.ndarray,
        place: Place,
    ) -> np.ndarray | None:
        """Refuse negative weights, and missing ones in rows that have a label."""
        if not self.weight:
            return None
        values = formats[self.weight].values(columns[self.weight])
        if (bad := (values < 0) | (np.isnan(values) & labelled)).any():
            row = int(bad.argmax())
            fault = "missing" if np.isnan(values[row]) else f"negative ({label_of(values[row])})"
            raise ElorError(
                f"{place(row)}, column {self.weight!r}: the weight is {fault}. Correct it; a "
                "weight of 0 leaves the row out."
            )
        return np.nan_to_num(values)

    def to_json(self) -> dict[str, Any]:
        optional = ("by_label", *SURVEY_VECTORS)
        record = {key: x for key, x in asdict(self).items() if x or not key.startswith(optional)}
        return {key: list(x) if isinstance(x, tuple) else x for key, x in record.items()}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Target":
        known = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        known |= {key: tuple(x) for key, x in known.items() if isinstance(x, list)}
        return cls(**known)


def _folded(spellings: Iterable[Any]) -> frozenset[str]:
    return frozenset(map(fold, spellings))
