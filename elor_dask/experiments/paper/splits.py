"""A data set's partitions into training and test rows."""

from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import numpy as np

from elor_dask.core.errors import ElorError

_FEWEST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Split:
    """Ranks count from 0 on a scale of `n_levels`. A missing feature is NaN."""

    number: int
    n_levels: int
    X: np.ndarray
    ranks: np.ndarray
    X_test: np.ndarray
    test_ranks: np.ndarray

    @cached_property
    def digest(self) -> str:
        found = sha256(repr((self.n_levels, self.X.shape)).encode())
        for array in (self.X, self.ranks, self.X_test, self.test_ranks):
            found.update(array.astype("<f8").tobytes())
        return found.hexdigest()[:32]


def checked_split(
    title: str, number: int, X: np.ndarray, ranks: np.ndarray, test: np.ndarray, n_levels: int
) -> Split:
    """Make the split whose test rows `test` marks, unless it is too small."""
    if (~test).sum() < _FEWEST_ROWS or len(np.unique(ranks[~test])) < 2 or not test.any():
        raise ElorError(
            f"Split {number} of {title} has {(~test).sum()} training row(s) in "
            f"{len(np.unique(ranks[~test]))} level(s), and {test.sum()} test row(s). It needs at "
            f"least {_FEWEST_ROWS} training rows in two levels, and a test row."
        )
    return Split(number, n_levels, X[~test], ranks[~test], X[test], ranks[test])


def stratified_folds(ranks: np.ndarray, n_folds: int, *seed: int) -> np.ndarray:
    """Each row's fold. Unlike `StratifiedKFold`, this accepts levels with fewer rows than folds."""
    shuffled = np.random.default_rng(seed).permutation(len(ranks))
    folds = np.empty(len(ranks), int)
    folds[shuffled[np.argsort(ranks[shuffled], kind="stable")]] = np.arange(len(ranks)) % n_folds
    return folds
