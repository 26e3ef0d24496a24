"""Random numbers tied to row numbers, so that chunking and workers cannot change them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from elor_dask.core.sparse_rows import bags_of, dense_part, row_sums

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_CACHED_ROWS = 256  # hashed together, so that their temporaries stay in the cache
_CACHED_ENTRIES = 2**14


class Purpose(IntEnum):
    """Each use has its own stream, or held-out rows would be the sampled ones.

    Models record their held-out rows by seed alone, so these values and the hash are part of the
    store format.
    """

    HOLDOUT = 1
    SAMPLE = 2
    FOLD = 3
    RESIDUAL = 4
    GROUP = 5


def scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a bijection of uint64 that looks random."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def uniform(ids: np.ndarray, seed: int, purpose: Purpose) -> np.ndarray:
    """One number in [0, 1) for each integer id."""
    stream = scramble(scramble(np.array([seed], np.uint64) + _GOLDEN) + np.uint64(purpose))
    bits = scramble(ids.astype(np.uint64) * _GOLDEN + stream)
    return (bits >> np.uint64(11)).astype(np.int64) * 2.0**-53


def content_ids(X: np.ndarray) -> np.ndarray:
    """An id for each row that depends on its values alone."""
    ids = _dense_ids(dense_part(X))
    for bag in bags_of(X).values():
        bits = bag.data.astype(np.float64, copy=False).view(np.uint64)
        entries = bag.indices.astype(np.uint64)
        for start in range(0, bag.nnz, _CACHED_ENTRIES):
            own = slice(start, start + _CACHED_ENTRIES)
            entries[own] = scramble(bits[own] + entries[own] * _GOLDEN) * (bag.data[own] != 0)
        ids = scramble(ids) + row_sums(bag, entries)
    return ids


def _dense_ids(X: np.ndarray) -> np.ndarray:
    ids, columns = (
        np.empty(len(X), np.uint64),
        np.arange(1, X.shape[1] + 1, dtype=np.uint64) * _GOLDEN,
    )
    for start in range(0, len(X), _CACHED_ROWS):
        rows = slice(start, start + _CACHED_ROWS)
        bits = np.add(X[rows], 0.0, dtype=np.float64, order="C").view(np.uint64)  # turns -0 into 0
        ids[rows] = scramble(bits + columns).sum(axis=1, dtype=np.uint64)
    return ids


@dataclass(frozen=True)
class Holdout:
    """The rows whose number hashes into [low, high), or with `outside`, all the others."""

    low: float
    high: float
    seed: int
    outside: bool = False

    @classmethod
    def held_out(cls, fraction: float, seed: int) -> "Holdout":
        return cls(0.0, fraction, seed)

    @classmethod
    def training(cls, fraction: float, seed: int) -> "Holdout":
        return cls(0.0, fraction, seed, outside=True)

    def mask(self, rows: np.ndarray) -> np.ndarray:
        draw = uniform(rows, self.seed, Purpose.HOLDOUT)
        return ((draw >= self.low) & (draw < self.high)) != self.outside
