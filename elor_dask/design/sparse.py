"""Columns of which each row touches only a few, and the products that a fit takes with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

LANES = 4  # members that one instruction of the compiled code serves
_CACHE_LINE = 8  # numbers


def zero_lanes(n: int, n_members: int) -> np.ndarray:
    """(n, lanes) zeros that start on a cache line, since a vector that straddles two is slow."""
    lanes = -(-n_members // LANES) * LANES
    cells = np.zeros(n * lanes + _CACHE_LINE)
    first = -cells.ctypes.data // cells.itemsize % _CACHE_LINE
    return cells[first : first + n * lanes].reshape(n, lanes)


def in_lanes(by_member: np.ndarray) -> np.ndarray:
    """(members, n) as (n, lanes), padded with zeros. The `.T` of a result comes back uncopied."""
    if len(by_member) % LANES == 0:
        return np.ascontiguousarray(by_member.T, np.float64)
    lanes = zero_lanes(by_member.shape[1], len(by_member))
    lanes[:, : len(by_member)] = by_member.T
    return lanes


@dataclass(frozen=True, eq=False)
class SparseBlock:
    """Row r has `value[e, r]` in column `index[e, r]`, for each of its few entries e."""

    index: np.ndarray
    value: np.ndarray
    width: int

    @classmethod
    def stacked(cls, blocks: Sequence["SparseBlock"]) -> "SparseBlock":
        """The rows of one block after those of another."""
        index, value = np.hstack([b.index for b in blocks]), np.hstack([b.value for b in blocks])
        return cls(index, value, blocks[0].width)

    @property
    def n_rows(self) -> int:
        return self.index.shape[1]

    def take(self, rows: np.ndarray) -> "SparseBlock":
        return SparseBlock(self.index.take(rows, axis=1), self.value.take(rows, axis=1), self.width)

    def __mul__(self, other: "SparseBlock") -> "SparseBlock":
        return PairBlock(self, other)

    def squared(self) -> "SparseBlock":
        return SparseBlock(self.index, np.square(self.value), self.width)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        """(members, rows), from (members, width) coefficients."""
        return (coef.take(self.index, axis=1) * self.value).sum(axis=1)

    def gradient(self, on_scores: np.ndarray) -> np.ndarray:
        """(members, width), from (members, rows) derivatives."""
        index = self.index.ravel().astype(np.intp)
        each = [np.bincount(index, (self.value * own).ravel(), self.width) for own in on_scores]
        return np.reshape(each, (len(on_scores), self.width))


class PairBlock(SparseBlock):
    """Each column of `left` times each of `right`, whose columns run fastest.

    Its entries are worked out when they are asked for. Compiled code reads the two sides instead,
    which many pairs share.
    """

    def __init__(self, left: SparseBlock, right: SparseBlock) -> None:
        self.left, self.right = left, right

    @property
    def n_rows(self) -> int:
        return self.left.n_rows

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.left.width * self.right.width

    @property
    def index(self) -> np.ndarray:  # type: ignore[override]
        return _flat(self.left.index[:, None] * np.int32(self.right.width) + self.right.index)

    @property
    def value(self) -> np.ndarray:  # type: ignore[override]
        return _flat(self.left.value[:, None] * self.right.value)

    def squared(self) -> "PairBlock":
        return PairBlock(self.left.squared(), self.right.squared())


def _flat(entries: np.ndarray) -> np.ndarray:
    left, right, n_rows = entries.shape
    return entries.reshape(left * right, n_rows)


@dataclass(frozen=True, eq=False)
class CompressedBlock(SparseBlock):
    """Rows of any length, as in CSR: row r has the entries from `starts[r]` up to `starts[r + 1]`.

    Only wide terms have such blocks, so they are never stacked, sorted or multiplied together.
    """

    starts: np.ndarray

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> "CompressedBlock":
        index, value = matrix.indices.astype(np.int32, copy=False), matrix.data
        starts = matrix.indptr.astype(np.int64)
        return cls(index, value.astype(np.float64, copy=False), matrix.shape[1], starts)

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    @property
    def matrix(self) -> sparse.csr_array:
        parts = self.value, self.index, self.starts.astype(np.int32)
        return sparse.csr_array(parts, (self.n_rows, self.width))

    def squared(self) -> "CompressedBlock":
        return CompressedBlock(self.index, np.square(self.value), self.width, self.starts)

    def scores(self, coef: np.ndarray) -> np.ndarray:
        matrix = self.matrix
        if len(self.index) > self.width:
            return (matrix @ coef.T).T
        # SciPy would first copy all the coefficients, which costs more than so few rows do.
        return np.reshape([matrix @ own for own in coef], (len(coef), self.n_rows))

    def gradient(self, on_scores: np.ndarray) -> np.ndarray:
        return on_scores @ self.matrix
