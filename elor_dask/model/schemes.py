"""Which members a model has: one for each level, or one alone.

Members are trained on the levels that have rows. Users and stores see the whole scale, on which a
declared level without rows keeps its place.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from elor_dask.core.relabelling import Relabelling


class Estimates(NamedTuple):
    """Each member's coefficients, thresholds, and covariance of the two in that order."""

    coef: np.ndarray
    thresholds: np.ndarray
    covariance: np.ndarray | None


def cut_names(levels: np.ndarray) -> list[str]:
    """Each boundary of the scale, named as in R."""
    return [f"{low}|{high}" for low, high in pairwise(levels.tolist())]


class Scheme(ABC):
    public: int | slice  # picks from an array over the members what an estimator shows

    @abstractmethod
    def relabelling(self, n_levels: int) -> Relabelling: ...

    @abstractmethod
    def labels(self, levels: np.ndarray) -> np.ndarray:
        """What each member is known by."""

    @abstractmethod
    def threshold_names(self, levels: np.ndarray, member: int) -> Sequence[str]: ...

    @abstractmethod
    def trained(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which members of the whole scale are trained, and which of their thresholds."""

    @abstractmethod
    def on_whole_scale(
        self, trained: Estimates, present: np.ndarray, cuts: np.ndarray
    ) -> Estimates:
        """`cuts` has the threshold above each level that gives its share when there is no score."""


class OneModel(Scheme):
    public = 0

    def relabelling(self, n_levels: int) -> Relabelling:
        return Relabelling.single(n_levels)

    def labels(self, levels: np.ndarray) -> np.ndarray:
        return np.array(["all"], dtype=object)

    def threshold_names(self, levels: np.ndarray, member: int) -> Sequence[str]:
        return cut_names(levels)

    def trained(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array([0]), np.flatnonzero(present)[:-1]

    def on_whole_scale(
        self, trained: Estimates, present: np.ndarray, cuts: np.ndarray
    ) -> Estimates:
        """A level without rows has two equal thresholds, which are infinite at an end."""
        coef, thresholds, covariance = trained
        p, below = coef.shape[1], np.cumsum(present)[:-1]
        thresholds = np.hstack([[[-np.inf]], thresholds, [[np.inf]]])[:, below]
        if covariance is not None:
            source = np.append(np.arange(p), np.where(np.isinf(thresholds[0]), -1, p + below - 1))
            padded = np.pad(covariance, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
            covariance = padded[:, source[:, None], source]
        return Estimates(coef, thresholds, covariance)


class OnePerLevel(Scheme):
    public = slice(None)

    def relabelling(self, n_levels: int) -> Relabelling:
        return Relabelling.ensemble(n_levels)

    def labels(self, levels: np.ndarray) -> np.ndarray:
        return levels

    def threshold_names(self, levels: np.ndarray, member: int) -> Sequence[str]:
        return ["", *cut_names(levels), ""][member : member + 2]

    def trained(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(present), np.arange(2)

    def on_whole_scale(
        self, trained: Estimates, present: np.ndarray, cuts: np.ndarray
    ) -> Estimates:
        """The member of a level without rows has no slopes, and no room between its thresholds."""

        def spread(values: np.ndarray, fill: np.ndarray | float) -> np.ndarray:
            whole = np.full((len(present), *values.shape[1:]), fill, np.float64)
            whole[present] = values
            return whole

        thresholds = spread(trained.thresholds, cuts[:, None])
        thresholds[0, 0], thresholds[-1, 1] = -np.inf, np.inf
        covariance = None if trained.covariance is None else spread(trained.covariance, np.nan)
        return Estimates(spread(trained.coef, 0), thresholds, covariance)
