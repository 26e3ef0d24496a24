"""A term turns some features into some columns, each of which gets a coefficient in each member."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from elor_dask.core.features import Features
from elor_dask.core.sparse_rows import bags_of, dense_part
from elor_dask.core.stats import DataStats
from elor_dask.design.sparse import SparseBlock


@dataclass(frozen=True, eq=False)
class Inputs:
    """A batch of rows for the terms to read. The options are those of `DataFit`.

    If X is given as `SparseRows`, it is kept as its dense features and its `bags`.
    `margins` keeps the blocks of smooth terms' margins, since many pairs have the same.
    """

    X: np.ndarray
    features: Features
    dtype: Any
    impute: bool
    compiled: bool
    bags: Mapping[int, Any] = field(init=False)
    margins: dict[Any, SparseBlock] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "bags", bags_of(self.X))
        object.__setattr__(self, "X", dense_part(self.X))

    @cached_property
    def centred(self) -> np.ndarray:
        return self.features.centred(self.X, self.dtype, self.impute)


class Coefficients(NamedTuple):
    """How a solver treats a term's coefficients.

    penalty: S, in the penalty `strength * coef' S coef / 2`. A vector is its diagonal.
    extent: the largest absolute value of each one's column, which bounds what a step does to a
    score.
    strength: where given, the penalty's strength, whatever the user's C.
    fixed: where given, the value that they all keep.
    basis: where given, the solver's coefficients are not the columns' own, which are basis @ coef.
        Such a model has no standard errors.
    """

    penalty: np.ndarray
    extent: np.ndarray
    strength: float | None = None
    fixed: float | None = None
    basis: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Fields are arrays or plain values, so that a term can save itself.

    inputs: the indices of the features that it reads.
    origin: what has been taken off each of its columns to keep sums small. The thresholds that
        users see have it added back.
    """

    inputs: np.ndarray
    origin: np.ndarray

    @classmethod
    @abstractmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        """The term for the training rows of which the first pass found these `stats`."""

    def coefficients(self, extent: np.ndarray) -> Coefficients:
        """For a term with dense columns. `extent` is the largest size of each centred input."""
        raise NotImplementedError

    def block(self, rows: Inputs) -> np.ndarray | SparseBlock:
        """Its columns on some rows. A term that needs its inputs as they are overrides this."""
        reads_all = np.array_equal(self.inputs, np.arange(rows.X.shape[1]))
        return self.columns(rows.centred if reads_all else rows.centred[:, self.inputs])

    def columns(self, centred: np.ndarray) -> np.ndarray:
        """(rows, columns), from the centred inputs and in their float type."""
        return centred

    def names(self, feature_names: Sequence[str]) -> list[str]:
        """Of its columns, or none if their coefficients mean nothing to a reader."""
        return [feature_names[index] for index in self.inputs]

    def to_json(self) -> dict[str, Any]:
        values = ((own.name, getattr(self, own.name)) for own in fields(self))
        return {name: np.asarray(value).tolist() for name, value in values}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        arrays = {name: np.array(v) for name, v in values.items() if isinstance(v, list)}
        return cls(**values | arrays)
