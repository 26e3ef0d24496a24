"""The terms together. A member's score is the sum of their columns times its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from elor_dask.core.batches import batches
from elor_dask.core.features import Features
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.bags import SparseSlopes, Tags, Words
from elor_dask.design.groups import GroupEffect
from elor_dask.design.linear import Linear
from elor_dask.design.matrix import DesignMatrix, SplitMatrix
from elor_dask.design.nystroem import Nystroem
from elor_dask.design.offset import Offset
from elor_dask.design.parametric import Parametric
from elor_dask.design.smooth import Smooth
from elor_dask.design.sparse import SparseBlock
from elor_dask.design.term import Inputs, Term
from elor_dask.design.varying import Nominal, Scale

SomeRows = TypeVar("SomeRows", bound=Labelled)

# Each kind of term, under the name that stores know it by.
TERMS: dict[str, type[Term]] = {
    "linear": Linear,
    "nystroem": Nystroem,
    "offset": Offset,
    "parametric": Parametric,
    "smooth": Smooth,
    "group": GroupEffect,
    "sparse": SparseSlopes,
    "text": Words,
    "tags": Tags,
    "nominal": Nominal,
    "scale": Scale,
}


class TermSpec(NamedTuple):
    """A term before it has seen any data. `inputs` are feature indices, or None for all."""

    kind: str
    inputs: Sequence[int] | None
    options: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Design:
    """Terms with dense columns come before those with sparse ones."""

    features: Features
    terms: tuple[Term, ...]

    @classmethod
    def learn(cls, specs: Sequence[TermSpec], stats: DataStats) -> "Design":
        features = stats.features
        every = range(len(features.center))
        terms = (
            TERMS[kind].learn(np.array(every if inputs is None else inputs), stats, **options)
            for kind, inputs, options in specs
        )
        return cls(features, tuple(terms))

    @property
    def origin(self) -> np.ndarray:
        """What has been taken off each column."""
        return np.concatenate([term.origin for term in self.terms])

    @property
    def width(self) -> int:
        return sum(len(term.origin) for term in self.terms)

    @property
    def spans(self) -> list[slice]:
        """The columns of each term."""
        ends = np.cumsum([0, *(len(term.origin) for term in self.terms)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def smooths(self) -> list[Smooth]:
        return [term for term in self.terms if isinstance(term, Smooth)]

    @property
    def dense(self) -> "Design":
        """The design without its smooth terms."""
        return replace(self, terms=self.terms[: len(self.terms) - len(self.smooths)])

    @property
    def is_linear(self) -> bool:
        """Whether the columns are just the features, with one slope each."""
        first, *others = self.terms
        return not others and type(first) is Linear and self.reads_all(first)

    @property
    def kernel(self) -> Nystroem | None:
        return next((term for term in self.terms if isinstance(term, Nystroem)), None)

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return [name for term in self.terms for name in term.names(feature_names)]

    def matrix(
        self,
        X: np.ndarray,
        dtype: DTypeLike = np.float64,
        impute: bool = True,
        compiled: bool = False,
    ) -> DesignMatrix:
        rows = Inputs(X, self.features, dtype, impute, compiled)
        blocks = [term.block(rows) for term in self.terms]
        dense = [block for block in blocks if isinstance(block, np.ndarray)]
        sparse = [block for block in blocks if isinstance(block, SparseBlock)]
        columns = dense[0] if len(dense) == 1 else np.hstack([np.empty((len(X), 0), dtype), *dense])
        return SplitMatrix(columns, sparse, compiled) if sparse else DesignMatrix(columns)

    def scores(
        self, coef: np.ndarray, X: np.ndarray, dtype: DTypeLike = np.float64, compiled: bool = False
    ) -> np.ndarray:
        """(members, rows), for any number of rows. They go with the centred thresholds."""
        scores = np.empty((len(coef), len(X)))
        for rows in batches(len(X), self.width):
            scores[:, rows] = self.matrix(X[rows], dtype, compiled=compiled).scores(coef)
        return scores

    def in_columns(self, rows: SomeRows) -> SomeRows:
        """The same rows, with the design's columns in place of the features."""
        return rows if self.is_linear else replace(rows, X=self.matrix(rows.X).columns)

    def column_stats(self, stats: DataStats) -> DataStats:
        """The same for the first pass's findings. The moments of new columns are the sample's."""
        if self.is_linear or not len(stats.sample):
            return stats
        sample = self.in_columns(stats.sample)
        moments = Moments.of(sample.X, sample.weights * stats.totals.sum() / sample.weights.sum())
        return replace(stats, sample=sample, moments=moments)

    def reads_all(self, term: Term) -> bool:
        return np.array_equal(term.inputs, np.arange(len(self.features.center)))
