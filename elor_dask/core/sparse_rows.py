"""Rows that have sparse columns beside their dense features.

A *bag* is a set of sparse columns that one term reads: all of a sparse X, or the hashed words of a
column of text. Each bag belongs to one dense feature, which stands for it wherever features are
named, counted or checked. So no list of names or moments ever has an entry for each sparse column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

HASHED_COLUMNS = 2**20  # in a bag of tokens
ENTRY_BYTES = 12  # a value and its column


@dataclass(frozen=True, eq=False)
class SparseRows:
    """It acts as its `dense` matrix, except that a choice of rows keeps their `bags` too."""

    dense: np.ndarray
    bags: Mapping[int, sparse.csr_array]  # by feature

    ndim = 2

    @classmethod
    def of_matrix(cls, X: Any) -> "SparseRows":
        """All of X as one bag."""
        return cls(np.zeros((X.shape[0], 1)), {0: as_csr(X)})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dense.shape

    @property
    def dtype(self) -> np.dtype:
        return self.dense.dtype

    @property
    def size(self) -> int:
        return self.dense.size + sum(bag.nnz for bag in self.bags.values())

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + ENTRY_BYTES * (self.size - self.dense.size)

    def __len__(self) -> int:
        return len(self.dense)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.dense, dtype, copy=copy)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return self.dense[key]
        if isinstance(key, slice) and key.indices(len(self)) == (0, len(self), 1):
            return self
        return SparseRows(self.dense[key], {at: bag[key] for at, bag in self.bags.items()})


def dense_part(X: Any) -> np.ndarray:
    return X.dense if isinstance(X, SparseRows) else X


def bags_of(X: Any) -> Mapping[int, sparse.csr_array]:
    return X.bags if isinstance(X, SparseRows) else {}


def with_bags(dense: np.ndarray, bags: Mapping[int, sparse.csr_array]) -> Any:
    return SparseRows(dense, bags) if bags else dense


def with_moved_bags(dense: np.ndarray, X: Any, sources: Mapping[int, int]) -> Any:
    """New features, with the bags of X. `sources` gives the old place of each."""
    bags = bags_of(X)
    return with_bags(dense, {new: bags[old] for new, old in sources.items() if old in bags})


def stacked(parts: Sequence[Any]) -> Any:
    """The rows of one array after those of another, whether or not they have bags."""
    bags = {at: sparse.vstack([p.bags[at] for p in parts], "csr") for at in bags_of(parts[0])}
    return with_bags(np.concatenate(list(map(dense_part, parts))), bags)


def is_sparse(X: Any) -> bool:
    """Whether it is a sparse array of SciPy or of pydata's sparse."""
    return sparse.issparse(X) or (hasattr(X, "todense") and hasattr(X, "fill_value"))


def as_csr(X: Any) -> sparse.csr_array:
    """With floats, and each cell stored at most once. The user's matrix is never changed."""
    if is_sparse(X) and not sparse.issparse(X):
        X = X.asformat("coo").to_scipy_sparse() if X.fill_value == 0 else X.todense()
    X = sparse.csr_array(X)
    if X.dtype not in (np.float32, np.float64):
        X = X.astype(np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def row_sums(bag: sparse.csr_array, of_entries: np.ndarray) -> np.ndarray:
    """The sum within each row of a value for each entry."""
    sums, filled = np.zeros(bag.shape[0], of_entries.dtype), np.diff(bag.indptr) > 0
    sums[filled] = np.add.reduceat(of_entries, bag.indptr[:-1][filled])
    return sums


class BagSums(NamedTuple):
    """`sums` is (4, columns): the sum of [x != 0], and the weighted sums of that, x and x^2."""

    sums: sparse.csr_array
    n_entries: int

    @classmethod
    def of(cls, bag: sparse.csr_array, weights: np.ndarray) -> "BagSums":
        values = bag.data.astype(np.float64, copy=False)
        filled = 1.0 * (values != 0)
        pairs = (
            (np.ones_like(weights), filled),
            *((weights, v) for v in (filled, values, values**2)),
        )
        each = [sparse.csr_array(by[None] @ with_values(bag, own)) for by, own in pairs]
        return cls(sparse.vstack(each, "csr"), bag.nnz)

    @property
    def n_rows(self) -> np.ndarray:
        """That have each column."""
        return self.sums[[0]].toarray()[0]

    @property
    def weight(self) -> np.ndarray:
        """Of those rows."""
        return self.sums[[1]].toarray()[0]

    def plus(self, other: "BagSums") -> "BagSums":
        return BagSums(self.sums + other.sums, self.n_entries + other.n_entries)


def with_values(bag: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, bag.indices, bag.indptr), bag.shape)
