"""How the columns of a table become the features of a model, and the JSON that records it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from elor_dask.core.errors import ElorError
from elor_dask.core.variables import BAGS, BOOLEAN, MISSING, Variable
from elor_dask.tables.ids import IdLabels
from elor_dask.tables.options import EncodingOptions as EncodingOptions
from elor_dask.tables.parsing import text
from elor_dask.tables.parsing.cells import MICROSECONDS_PER_DAY, missing_codes, missing_instants
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, ParseRules
from elor_dask.tables.parsing.text import LabelIndex, fold
from elor_dask.tables.target import Target

JSON_VERSION = 2  # adds coded columns; a record is marked with the oldest that describes it
MAX_FEATURES = 10_000
POOL, ABSENT = "(other)", MISSING
# A label's slot is the index of its dummy, or one of these if it has none.
REFERENCE, UNKNOWN = -1, -2

TRUTH = {
    **dict.fromkeys(["false", "f", "no", "n", "0"], REFERENCE),
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 0),
}


@dataclass(frozen=True)
class Column:
    """One input column. Its features are its value or dummies, then (other), then (missing).

    If it is `coded`, as for a formula, it has one feature: a number that is NaN where missing, or 0
    for the reference and otherwise one more than the index of the dummy. Its categories may then
    be `IdLabels`, which match only as they are spelled, and are never pooled.

    A column of text or tags is coded. Its feature is 0 or NaN, and stands for a bag of tokens.
    """

    name: str
    kind: str
    nullable: bool = False
    flagged: bool = False  # has a feature that is 1 where the cell is missing
    na: tuple[str, ...] = ()
    categories: Sequence[str] = ()  # the reference first
    pooled: tuple[str, ...] = ()
    match_case: bool = False
    unit: str = ""  # the percent or currency sign that its numbers were written with
    coded: bool = False
    separator: str = ""  # between its tags
    tokens: Sequence[str] = ()  # the commonest first

    @property
    def continuous(self) -> bool:
        return self.kind in (NUMBER, DATE)

    @property
    def is_bag(self) -> bool:
        return self.kind in BAGS

    @property
    def has_ids(self) -> bool:
        return isinstance(self.categories, IdLabels)

    @property
    def feature_names(self) -> list[str]:
        if self.coded:
            return [self.name]
        flag = [ABSENT] if self.flagged else []
        if self.kind != CATEGORY:
            return [self.name, *(f"{self.name}={label}" for label in flag)]
        labels = [*self.categories[1:], *([POOL] if self.pooled else []), *flag]
        return [f"{self.name}={label}" for label in labels]

    @cached_property
    def width(self) -> int:
        return len(self.feature_names)

    @cached_property
    def variable(self) -> Variable:
        if self.continuous or self.is_bag:
            return Variable(self.name, self.kind)
        extra = (POOL,) * bool(self.pooled) + (ABSENT,) * self.flagged
        if isinstance(self.categories, IdLabels):
            return Variable(self.name, self.kind, self.categories.followed_by(extra), has_ids=True)
        labels = ("False", "True") if self.kind == BOOLEAN else self.categories
        return Variable(self.name, self.kind, (*labels, *extra))

    def as_coded(self) -> "Column":
        return replace(self, coded=True)

    @cached_property
    def _index(self) -> LabelIndex:
        return LabelIndex([*self.categories, *self.pooled], self.match_case)

    def slots(self, labels: pa.Array) -> np.ndarray:
        """Which of the column's features each label sets, or UNKNOWN if it was not seen."""
        if isinstance(self.categories, IdLabels):
            return self.categories.find(labels) - 1
        return np.array(list(map(self.slot, labels.to_pylist())), int)

    def slot(self, label: str) -> int:
        """The same for one label, of a column that has no ids."""
        if self.kind == BOOLEAN:
            return TRUTH.get(fold(label), UNKNOWN)
        position = self._index.find(label)
        return UNKNOWN if position is None else min(position, len(self.categories)) - 1

    @property
    def unseen_slot(self) -> int:
        return len(self.categories) - 1 if self.pooled else UNKNOWN

    @property
    def missing_slot(self) -> int:
        n_labels = 2 if self.kind == BOOLEAN else len(self.categories) + bool(self.pooled)
        return n_labels - 1 if self.flagged else UNKNOWN

    @cached_property
    def rules(self) -> ParseRules:
        """A label that the model knows is never taken for a spelling of "missing"."""
        na = frozenset(map(fold, self.na))
        if isinstance(self.categories, IdLabels):
            known = self.categories.lowered_among(text.MISSING | text.BLANKS)
            return ParseRules(CATEGORY, na, known, ids=True)
        known = frozenset(map(fold, [*self.categories, *self.pooled]))
        return ParseRules(self.kind if self.continuous else CATEGORY, na, known, known)

    @cached_property
    def missing_values(self) -> frozenset[float]:
        """The numbers, or for dates the days since 1970, that stand for "missing"."""
        if self.kind != DATE:
            return frozenset(missing_codes(self.rules))
        days = missing_instants(self.rules) / MICROSECONDS_PER_DAY
        return frozenset(days[~np.isnan(days)].tolist())

    def to_json(self) -> dict[str, Any]:
        record = {
            "name": self.name,
            "kind": self.kind,
            "nullable": self.nullable,
            "missing_indicator": self.flagged,
            "na": list(self.na),
        }
        if self.unit:
            record["unit"] = self.unit
        if self.coded:
            record["coded"] = True
        if self.is_bag:
            record |= {"separator": self.separator, "tokens": list(self.tokens)}
        elif self.has_ids:
            record["ids"] = list(self.categories)
        elif self.kind == CATEGORY:
            record |= {
                "reference": self.categories[0],
                "dummies": list(self.categories[1:]),
                "pooled": list(self.pooled),
                "match_case": self.match_case,
            }
        return record

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Column":
        kind = record["kind"]
        if kind not in (NUMBER, DATE, BOOLEAN, CATEGORY, *BAGS):
            raise KeyError(kind)
        common = record["name"], kind, record["nullable"], record["missing_indicator"]
        coded = record.get("coded", False)
        if kind in BAGS:
            bag = {"separator": record["separator"], "tokens": IdLabels.of(record["tokens"])}
            return cls(*common, tuple(record["na"]), coded=True, **bag)
        if kind != CATEGORY:
            return cls(*common, tuple(record["na"]), unit=record.get("unit", ""), coded=coded)
        if "ids" in record:
            return cls(*common, tuple(record["na"]), IdLabels.of(record["ids"]), coded=True)
        categories, pooled = (record["reference"], *record["dummies"]), tuple(record["pooled"])
        return cls(
            *common, tuple(record["na"]), categories, pooled, record["match_case"], coded=coded
        )


@dataclass(frozen=True)
class Encoding:
    """`matrix_columns` has all columns of the plain matrix that a formula took inputs from."""

    inputs: tuple[Column, ...]
    missing: str = "impute"
    target: Target | None = None
    matrix_columns: tuple[str, ...] = ()

    @classmethod
    def of_matrix(cls, names: Sequence[str], missing: str) -> "Encoding":
        """For a formula, whose terms deal with NaN themselves, so that no pass need look for it."""
        columns = tuple(Column(name, NUMBER, nullable=missing != "error") for name in names)
        return cls(columns, missing, matrix_columns=tuple(names))

    @classmethod
    def of_numbers(cls, names: Iterable[str], missing: str = "impute") -> "Encoding":
        return cls(tuple(Column(name, NUMBER) for name in names), missing)

    @property
    def columns(self) -> list[str]:
        return [column.name for column in self.inputs]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(column.variable for column in self.inputs)

    @property
    def bags(self) -> dict[int, Column]:
        """The columns of text or tags, by their features."""
        return {span.start: c for c, span in zip(self.inputs, self.spans, strict=True) if c.is_bag}

    @property
    def is_coded(self) -> bool:
        return any(column.coded for column in self.inputs)

    def as_coded(self) -> "Encoding":
        return replace(self, inputs=tuple(column.as_coded() for column in self.inputs))

    @cached_property
    def spans(self) -> list[slice]:
        """The features of each input column."""
        ends = np.cumsum([column.width for column in self.inputs], dtype=int).tolist()
        return [slice(end - c.width, end) for c, end in zip(self.inputs, ends, strict=True)]

    @property
    def n_features(self) -> int:
        return self.spans[-1].stop if self.inputs else 0

    @property
    def feature_names(self) -> list[str]:
        names: dict[str, None] = {}
        for name in (name for column in self.inputs for name in column.feature_names):
            unique, copy = name, 1
            while unique in names:  # a column may be called "a=b", and a category "(other)"
                copy += 1
                unique = f"{name} ({copy})"
            names[unique] = None
        return list(names)

    @property
    def nullable(self) -> np.ndarray:
        marks = np.zeros(self.n_features, bool)
        for column, span in zip(self.inputs, self.spans, strict=True):
            marks[span.start if column.continuous else span] = column.nullable
        return marks

    def unit_warnings(self, units: Mapping[str, str | None]) -> list[str]:
        """Where new data may be on another scale. A currency sign left off changes no value."""
        messages = []
        for column in self.inputs:
            then, now = column.unit, units.get(column.name)
            if now is not None and now != then and ("%" in (then, now) or (then and now)):
                messages.append(
                    f"Column {column.name!r} has {_in_unit(now)}, but had {_in_unit(then)} in "
                    "training. Check that the scale is the same"
                    + (": 12% is read as 0.12." if "%" in (then, now) else ".")
                )
        return messages

    def to_json(self) -> dict[str, Any]:
        return {
            "version": JSON_VERSION if self.is_coded else 1,
            "missing": self.missing,
            "columns": [column.to_json() for column in self.inputs],
            "target": self.target.to_json() if self.target else None,
        } | ({"matrix_columns": list(self.matrix_columns)} if self.matrix_columns else {})

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Encoding":
        try:
            if record["version"] > JSON_VERSION:
                raise ElorError(
                    f"The column encoding has version {record['version']}, and this elor-dask "
                    f"reads up to {JSON_VERSION}. Upgrade it."
                )
            target = Target.from_json(record["target"]) if record["target"] else None
            columns = tuple(map(Column.from_json, record["columns"]))
            return cls(columns, record["missing"], target, tuple(record.get("matrix_columns", ())))
        except (KeyError, TypeError) as error:
            raise ElorError(
                f"The store's column encoding is damaged ({error!r}). Write the store again."
            ) from None


def encoding_of(record: Mapping[str, Any] | None, features: Sequence[str]) -> Encoding:
    """How a model reads named columns. One with no record takes numbers, and none missing."""
    return Encoding.from_json(record) if record else Encoding.of_numbers(features, "error")


def _in_unit(unit: str) -> str:
    return f"numbers in {unit}" if unit else "plain numbers"
