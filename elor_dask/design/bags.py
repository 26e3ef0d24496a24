"""Terms with a coefficient for each column of a bag; see `core.sparse_rows`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from elor_dask.core.errors import ElorError
from elor_dask.core.sparse_rows import row_sums, with_values
from elor_dask.core.stats import DataStats
from elor_dask.design.margins import Margin
from elor_dask.design.smooth import Prior, Smooth
from elor_dask.design.sparse import CompressedBlock
from elor_dask.design.term import Inputs, Term

_USUAL_SIZES = 4  # times the median column's; a column of larger values has a unit of its own


@dataclass(frozen=True, eq=False)
class SparseSlopes(Term):
    """One slope for each column of a sparse X, as a fitted model has them."""

    @classmethod
    def of_width(cls, width: int) -> Self:
        return cls(np.zeros(1, int), np.zeros(width))

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        return cls.of_width(len(stats.bags[inputs[0]].weight))

    def block(self, rows: Inputs) -> CompressedBlock:
        return CompressedBlock.of(rows.bags[self.inputs[0]])

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return [f"x{index}" for index in range(len(self.origin))]

    def to_json(self) -> dict[str, Any]:
        return {"width": len(self.origin)}

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls.of_width(values["width"])


@dataclass(frozen=True, eq=False)
class Bag(Smooth):
    """A wide term under a ridge. Only the `kept` columns of its bag have coefficients."""

    margins: tuple[Any, ...]
    kept: np.ndarray

    def kept_columns(self, rows: Inputs) -> sparse.csr_array:
        bag = rows.bags[self.inputs[0]]
        return bag if len(self.kept) == bag.shape[1] else bag[:, self.kept]


@dataclass(frozen=True, eq=False)
class UsedColumns(Bag):
    """The columns of a sparse X that vary, as they are fitted.

    Only columns that fill most rows are centred, since that leaves the others sparse.

    ridge: each column's, at a strength of 1. Where C is stated, it is as for dense columns.
    Otherwise the term then moves the score by about 1, and columns of a usual size count alike:
    standardising would give the rarest words the most freedom.
    """

    ridge: np.ndarray

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        _, weight, first, second = stats.bags[inputs[0]].sums.toarray()
        total = stats.totals.sum()
        squares = second - first * first / total
        # What is left of a constant column is rounding.
        kept = np.flatnonzero(squares > 1e-12 * second)
        if not len(kept):
            raise ElorError("No column of X varies in the training rows. Check how X was made.")
        weight, squares = weight[kept], squares[kept]
        origin = np.where(weight > total / 2, first[kept] / total, 0)
        ridge = squares / total if options["standardize"] else np.ones(len(kept))
        if not options["stated"]:
            if options["standardize"]:
                sizes = squares / weight
                ridge = np.maximum(1, sizes / (_USUAL_SIZES**2 * np.median(sizes)))
            ridge = ridge * (squares / ridge).sum() / total
        return cls(inputs, origin, "X", (), np.zeros(0, bool), kept, ridge)

    def block(self, rows: Inputs) -> CompressedBlock:
        columns = self.kept_columns(rows)
        if self.origin.any():
            ones = sparse.csr_array(np.ones((len(rows.X), 1)))
            columns = columns - ones @ sparse.csr_array(self.origin[None])
        return CompressedBlock.of(columns)

    def prior(self) -> Prior:
        return Prior(None, self.ridge[None])


@dataclass(frozen=True, eq=False)
class Tokens(Margin, kind="tokens"):
    """The column that a bag's tokens come from."""


@dataclass(frozen=True, eq=False)
class Tags(Bag):
    """An effect for each tag that training had, which adds to the score of each row with it.

    values: what each kept column has in place of 1.
    """

    values: np.ndarray

    fewest_rows: ClassVar = 1

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        sums, label = stats.bags[inputs[0]], options["label"]
        kept = np.flatnonzero(sums.n_rows >= cls.fewest_rows)
        if not len(kept):
            raise ElorError(
                f"{label} has no token that is in {cls.fewest_rows} or more training rows. Check "
                "the column, or leave the term out."
            )
        values = cls._values(sums.weight[kept] / stats.totals.sum())
        margins = (Tokens(options["expression"]),)
        return cls(inputs, np.zeros(len(kept)), label, margins, np.zeros(0, bool), kept, values)

    @staticmethod
    def _values(shares: np.ndarray) -> np.ndarray:
        return np.ones(len(shares))

    def block(self, rows: Inputs) -> CompressedBlock:
        return CompressedBlock.of(self.kept_columns(rows))

    def prior(self) -> Prior:
        return Prior(None, np.ones((1, len(self.kept))))


@dataclass(frozen=True, eq=False)
class Words(Tags):
    """TF-IDF: rarer words count for more, and each row is scaled to a length of 1."""

    fewest_rows: ClassVar = 2

    @staticmethod
    def _values(shares: np.ndarray) -> np.ndarray:
        return 1 - np.log(shares)

    def block(self, rows: Inputs) -> CompressedBlock:
        columns = self.kept_columns(rows)
        values = self.values[columns.indices]
        values /= np.sqrt(row_sums(columns, values**2)).repeat(np.diff(columns.indptr))
        return CompressedBlock.of(with_values(columns, values))
