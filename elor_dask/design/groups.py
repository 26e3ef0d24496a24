"""A random intercept for each value of a variable, or for each combination of two."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from elor_dask.core.stats import DataStats
from elor_dask.design.expression import Expression
from elor_dask.design.margins import LAST, Margin
from elor_dask.design.smooth import WIDE_TERM, Prior, Smooth
from elor_dask.design.sparse import SparseBlock
from elor_dask.design.term import Inputs


def group_keys(expressions: tuple[Expression, ...], X: np.ndarray) -> np.ndarray:
    """Each row's group as one number. Two values make a complex one, which sorts as they do."""
    return joined_keys([np.nan_to_num(expression(X), nan=LAST) for expression in expressions])


def joined_keys(values: list[np.ndarray]) -> np.ndarray:
    return values[0] + 1j * values[1] if len(values) > 1 else values[0]


@dataclass(frozen=True, eq=False)
class Ids(Margin, kind="ids"):
    """`of_groups` is the variable's value in each group, with `LAST` for missing."""

    of_groups: np.ndarray


@dataclass(frozen=True, eq=False)
class GroupEffect(Smooth):
    """A column for each group that training had. The last is for all others, and stays at 0."""

    margins: tuple[Any, ...]

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        return cls.of(inputs, options["label"], options["expressions"], options["keys"])

    @classmethod
    def of(
        cls, inputs: np.ndarray, label: str, expressions: Sequence[Expression], keys: np.ndarray
    ) -> Self:
        """With a group for each of the sorted `keys`."""
        parts = [keys.real, keys.imag][: len(expressions)]
        margins = tuple(Ids(own, part.copy()) for own, part in zip(expressions, parts, strict=True))
        return cls(inputs, np.zeros(len(keys) + 1), label, margins, np.zeros(0, bool))

    @property
    def n_groups(self) -> int:
        return len(self.origin) - 1

    @cached_property
    def _index(self) -> pd.Index:
        keys = joined_keys([margin.of_groups for margin in self.margins])
        if np.array_equal(keys, np.arange(len(keys))):  # codes, which need no hash table
            return pd.RangeIndex(len(keys))
        index = pd.Index(keys)
        index.get_indexer(index[:1])  # builds the table, which two threads must not do at once
        return index

    def places(self, X: np.ndarray) -> np.ndarray:
        """The number of each row's group, or -1 if training lacked it."""
        keys = group_keys(tuple(margin.expression for margin in self.margins), X)
        if isinstance(self._index, pd.RangeIndex):
            is_code = (keys >= 0) & (keys < self.n_groups) & (keys == np.floor(keys))
            return np.where(is_code, keys, -1)
        return self._index.get_indexer(pd.Index(keys))

    def block(self, rows: Inputs) -> SparseBlock:
        place = self.places(rows.X)
        index = np.where(place < 0, self.n_groups, place).astype(np.int32)
        return SparseBlock(index[None], 1.0 * (place >= 0)[None], len(self.origin))

    def prior(self) -> Prior:
        """Independent effects, whose variance is 1 over the one strength."""
        width = len(self.origin)
        return Prior(np.eye(width) if width <= WIDE_TERM else None, np.ones((1, width)), True)
