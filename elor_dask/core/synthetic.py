"""Synthetic ordinal data, generated block by block."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_CORRELATION = 0.6  # between neighbouring columns; it fades with distance
_PILOT_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Generator:
    """Levels are equal slices of a latent value: a signal plus logistic noise.

    The noise's size depends on the features too, so no single direction suits every level.
    """

    seed: int
    directions: np.ndarray  # (features, 4)
    nonlinear: bool
    cuts: np.ndarray

    @classmethod
    def of(cls, n_features: int, n_levels: int, seed: int, nonlinear: bool) -> "Generator":
        random = np.random.default_rng([seed, 0])
        directions = random.normal(size=(n_features, 4))
        pilot = _features(random, _PILOT_ROWS, n_features)
        directions /= (pilot @ directions).std(axis=0)
        latent = cls(seed, directions, nonlinear, np.empty(0))._latent(random, pilot)
        return cls(
            seed, directions, nonlinear, np.quantile(latent, np.arange(1, n_levels) / n_levels)
        )

    def block(self, index: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """float32 features and int16 ranks."""
        random = np.random.default_rng([self.seed, 1, index])
        X = _features(random, n_rows, len(self.directions))
        return X, np.searchsorted(self.cuts, self._latent(random, X)).astype(np.int16)

    def _latent(self, random: np.random.Generator, X: np.ndarray) -> np.ndarray:
        main, spread, second, third = (X @ self.directions.astype(X.dtype)).T
        signal = 2 * main
        if self.nonlinear:
            signal = 2 * np.sin(1.5 * main) + second**2 + main * third
        return signal + np.exp(0.4 * spread) * random.logistic(size=len(X))


def _features(random: np.random.Generator, n_rows: int, n_features: int) -> np.ndarray:
    columns = random.standard_normal((n_features, n_rows), dtype=np.float32)
    for previous, column in pairwise(columns):
        column *= (1 - _CORRELATION**2) ** 0.5
        column += _CORRELATION * previous
    return np.ascontiguousarray(columns.T)
