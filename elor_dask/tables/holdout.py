"""Rules that hold rows out by a column: those after some value, or whole groups.

A model and an ingested store record their rule, so a rule must give the same rows in every release.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, check_number, warn
from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.sides import HELD_OUT_SIDE, NEITHER_SIDE, TRAINING_SIDE, ReadRows
from elor_dask.execution.jobs import Job
from elor_dask.tables.column_values import TIME, ColumnValues, as_labels, group_hashes, not_of_kind
from elor_dask.tables.parsing.profile import CATEGORY, DATE, NUMBER, ParseRules
from elor_dask.tables.parsing.text import fold, loose, plain_number

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d.*)?")
_COUNTED_GROUPS = 10_000  # past so many, chance alone gives very nearly the share asked for


@dataclass(frozen=True)
class Keys:
    """What a pass learns of the rows' keys: the lowest distinct ones, and the very highest."""

    distinct: np.ndarray
    n_missing: int

    @classmethod
    def of(cls, keys: np.ndarray, n_missing: int = 0) -> "Keys":
        absent = pd.isna(keys)
        distinct = np.unique(keys[~absent])
        kept = np.append(distinct[:-1][:_COUNTED_GROUPS], distinct[-1:])
        return cls(kept, n_missing + int(absent.sum()))

    def plus(self, other: "Keys") -> "Keys":
        return Keys.of(np.append(self.distinct, other.distinct), self.n_missing + other.n_missing)


@dataclass(frozen=True, kw_only=True)
class ColumnHoldout(ABC):
    """Each row gets a key from its value in the column, and the key decides its side.

    `na` and `not_na` are the spellings that the column was read with.
    """

    option: ClassVar[str]
    column: str
    na: tuple[str, ...] = ()
    not_na: tuple[str, ...] = ()

    @property
    @abstractmethod
    def argument(self) -> dict[str, Any]:
        """The argument of `ingest` that asks for it."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """How a table's cells are read."""

    @abstractmethod
    def is_like(self, other: "ColumnHoldout") -> bool:
        """Whether the two were asked for in the same way."""

    @abstractmethod
    def _keys(self, column: ColumnValues, start: int, stop: int) -> np.ndarray: ...

    @abstractmethod
    def _holds_out(self, keys: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _given(self, distinct: np.ndarray) -> Self:
        """The rule for a column with these keys. One that would empty a side is refused."""

    @property
    def rules(self) -> ParseRules:
        na, not_na = (frozenset(map(fold, texts)) for texts in (self.na, self.not_na))
        return ParseRules(self.kind, na, not_na, as_shown=True)

    def settled(self, column: ColumnValues, job: Job) -> Self:
        """The finished rule, after one pass over the column."""
        calls = [partial(self._summarise, column, *span) for span in column.spans]
        keys = job.reduce_tasks("choose held-out rows", calls, Keys.plus)
        if not len(keys.distinct):
            raise ElorError(
                f"Column {self.column!r} has no values for {self.option}. Name another column."
            )
        rule = self._given(keys.distinct)
        if keys.n_missing:
            warn(
                f"{keys.n_missing:,} row(s) have no value in column {self.column!r}, so they "
                "could belong to either side. They are kept out of training, and are not scored "
                "as held out."
            )
        return rule

    def sides(self, column: ColumnValues) -> ReadRows:
        return partial(self._sides, column)

    def refuse_target(self, target: str | None) -> None:
        if target is not None and fold(target) == fold(self.column):
            raise ElorError(
                f"{self.option} names the target, {target!r}, so the held-out levels would never "
                "be learned. Name a column of dates or groups."
            )

    def to_json(self) -> dict[str, Any]:
        return {key: list(x) if isinstance(x, tuple) else x for key, x in asdict(self).items()}

    def _summarise(self, column: ColumnValues, start: int, stop: int) -> Keys:
        return Keys.of(self._keys(column, start, stop))

    def _sides(self, column: ColumnValues, start: int, stop: int) -> np.ndarray:
        keys = self._keys(column, start, stop)
        sides = np.where(self._holds_out(keys), HELD_OUT_SIDE, TRAINING_SIDE)
        return np.where(pd.isna(keys), NEITHER_SIDE, sides).astype(np.int8)


@dataclass(frozen=True, kw_only=True)
class After(ColumnHoldout):
    """The rows whose value is greater than `after`. A date without a time is that whole day."""

    option = "--holdout-after"
    after: str

    def __post_init__(self) -> None:
        if _point(self.after) is None:
            raise ElorError(
                f"--holdout-after takes a number, a date such as 2024-06-30, or a time such as "
                f"'2024-06-30 18:00+02:00', not {self.after!r}. Write it in that way, however "
                "the table writes its own."
            )

    def __str__(self) -> str:
        return f"{self.column!r} after {self.after}"

    @property
    def argument(self) -> dict[str, Any]:
        return {"holdout_after": {self.column: self.after}}

    @property
    def kind(self) -> str:
        return DATE if _ISO_TIME.fullmatch(self.after) else NUMBER

    @property
    def _last(self) -> Any:
        """The greatest value that a training row can have."""
        point = _point(self.after)
        return point + np.timedelta64(1, "D") - np.timedelta64(1, "us") if self._is_day else point

    @property
    def _is_day(self) -> bool:
        return self.kind == DATE and len(self.after) == len("2024-06-30")

    def is_like(self, other: ColumnHoldout) -> bool:
        same = isinstance(other, After) and other.kind == self.kind and other._last == self._last
        return bool(same) and fold(other.column) == fold(self.column)

    def check_zone(self, zone: str | None) -> None:
        """Midnight in the column's `zone` is not midnight in UTC, and either could be meant."""
        if zone and self.kind == DATE and not datetime.fromisoformat(self.after).tzinfo:
            time = f"{self.after} 23:59:59" if self._is_day else self.after
            raise ElorError(
                f"Column {self.column!r} has a time zone ({zone}), and {self.after} has none. Add "
                f"its offset from UTC, as in --holdout-after '{self.column}={time}+02:00', or Z "
                "for UTC itself."
            )

    def _keys(self, column: ColumnValues, start: int, stop: int) -> np.ndarray:
        values = column.read(start, stop)
        if values.dtype == object:  # a store has them as labels
            labels, codes = as_labels(self.column, values)
            points = [self._checked(label) for label in labels]
            return np.array([*points, None], TIME if self.kind == DATE else float)[codes]
        if (values.dtype == TIME) != (self.kind == DATE):
            raise not_of_kind(
                self.column, values[pd.notna(values).argmax()], self.kind, self.option
            )
        return values

    def _checked(self, label: str) -> Any:
        point = _point(label)
        if point is None or isinstance(point, float) != (self.kind == NUMBER):
            raise not_of_kind(self.column, label, self.kind, self.option)
        return point

    def _holds_out(self, keys: np.ndarray) -> np.ndarray:
        return keys > self._last  # NumPy rounds a Python float to float32, if the keys are that

    def _given(self, distinct: np.ndarray) -> Self:
        ends = distinct[[0, -1]]
        if self._holds_out(ends).sum() == 1:
            return self
        labels, _ = as_labels(self.column, ends)
        fault = (
            "No row is left to train on" if self._holds_out(ends).all() else "No row is held out"
        )
        raise ElorError(
            f"{fault} by {self}: the column runs from {labels[0]} to {labels[-1]}. Choose a value "
            "from the first of these to below the last."
        )


@dataclass(frozen=True, kw_only=True)
class Groups(ColumnHoldout):
    """Each distinct value draws a number from its hash and the seed, and is held out below `cut`.

    Values that differ only in letter case go together, unless `match_case`. `n_groups` and
    `n_held_out` count the values, if they were few enough to count.
    """

    option = "--holdout-groups"
    share: float
    seed: int = 0
    match_case: bool = False
    cut: float = 0.0
    n_groups: int | None = None
    n_held_out: int | None = None

    def __str__(self) -> str:
        counted = f"{self.n_held_out:,} of the {self.n_groups:,}" if self.n_groups else None
        return f"{counted or f'{100 * self.share:g}% of the'} values of {self.column!r}"

    @property
    def argument(self) -> dict[str, Any]:
        return {"holdout_groups": {self.column: self.share}}

    @property
    def kind(self) -> str:
        return CATEGORY

    def is_like(self, other: ColumnHoldout) -> bool:
        same = isinstance(other, Groups) and (other.share, other.seed) == (self.share, self.seed)
        return same and fold(other.column) == fold(self.column)

    def _keys(self, column: ColumnValues, start: int, stop: int) -> np.ndarray:
        values = column.read(start, stop)
        if column.is_hashed:
            return np.where(values < 0, np.nan, uniform(values, self.seed, Purpose.GROUP))
        labels, codes = as_labels(self.column, values)
        ids = group_hashes(labels if self.match_case else list(map(loose, labels)))
        return np.append(uniform(ids, self.seed, Purpose.GROUP), np.nan)[codes]

    def _holds_out(self, keys: np.ndarray) -> np.ndarray:
        return keys < self.cut

    def _given(self, distinct: np.ndarray) -> Self:
        if (n_groups := len(distinct)) == 1:
            raise ElorError(
                f"Column {self.column!r} has only one value, so --holdout-groups would leave one "
                "side empty. Name a column with several."
            )
        if n_groups > _COUNTED_GROUPS:
            return replace(self, cut=self.share, n_groups=None, n_held_out=None)
        n_held_out = min(max(1, int(self.share * n_groups + 0.5)), n_groups - 1)
        cut = float(distinct[n_held_out])
        return replace(self, cut=cut, n_groups=n_groups, n_held_out=n_held_out)


def requested(holdout: Any, after: Any, groups: Any) -> ColumnHoldout | None:
    """The rule that the arguments of `fit` or `ingest` ask for, if it follows a column."""
    given = {"--holdout": holdout or None, After.option: after, Groups.option: groups}
    if len(both := [option for option, value in given.items() if value is not None]) > 1:
        raise ElorError(f"{both[0]} and {both[1]} both choose the held-out rows. Give one of them.")
    if after is not None:
        column, value = _pair(After.option, after, "date", "2024-06-30")
        return After(column=column, after=str(value).strip())
    if groups is None:
        return None
    column, share = _pair(Groups.option, groups, "school", 0.2)
    if isinstance(share, str) and (number := plain_number(share.strip())) is not None:
        share = number
    check_number("The share of --holdout-groups", share, "between 0 and 1", lambda x: 0 < x < 1)
    return Groups(column=column, share=float(share))


def recorded(header: Mapping[str, Any] | None) -> ColumnHoldout | None:
    """The rule in a dataset's header, or in a model's record of its training."""
    if not (record := (header or {}).get("holdout_column")):
        return None
    values: dict[str, Any] = {k: tuple(x) if isinstance(x, list) else x for k, x in record.items()}
    return After(**values) if "after" in record else Groups(**values)


def _pair(option: str, given: Any, column: str, example: Any) -> tuple[str, Any]:
    if isinstance(given, str) and "=" in given:
        given = dict([given.rsplit("=", 1)])
    if isinstance(given, Mapping) and len(given) == 1:
        ((name, value),) = given.items()
        if str(name).strip():
            return str(name).strip(), value
    raise ElorError(
        f"{option} takes one column and its value, as in {column}={example}, or in Python "
        f"{ {column: example} }, not {given!r}."
    )


def _point(text: str) -> Any:
    """A number, or an ISO 8601 date or time as an instant in UTC. None for any other text."""
    if not _ISO_TIME.fullmatch(text):
        return plain_number(text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    offset = np.timedelta64(time.utcoffset() or timedelta())
    return np.datetime64(time.replace(tzinfo=None), "us") - offset
