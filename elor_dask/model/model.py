"""A fitted model as a plain record, and its predictions on rows in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from elor_dask.core.decisions import decide
from elor_dask.core.features import Features, pieces
from elor_dask.core.fusion import Fusion, group_log_proba, member_proba, softmax, spread
from elor_dask.core.links import LINKS
from elor_dask.core.relabelling import Relabelling
from elor_dask.model.record import FitRecord
from elor_dask.model.settings import Settings

_DOUBLE = np.dtype(np.float64)
_SMALLEST_GAP = 1e-9
_COMPILED_CELLS = 2**16  # of probabilities, fused at once


def member_names(settings: Settings, levels: np.ndarray) -> list[str]:
    return ["all"] if settings.single else [str(label) for label in levels.tolist()]


def evidence_from(
    settings: Settings, n_levels: int, scores: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Log group probabilities, after stretching any member whose thresholds are under min_gap."""
    relabelling, thresholds = settings.relabelling(n_levels), thresholds.copy()
    if settings.base == "svm":  # its equal thresholds may be crossed by rounding
        thresholds = np.maximum.accumulate(relabelling.edges(thresholds), axis=1)[:, 1:-1]
    if settings.gap:
        closed, scores = relabelling.used.all(axis=1), scores.copy()
        middle = thresholds[closed].mean(axis=1, keepdims=True)
        gap = np.diff(thresholds[closed], axis=1)
        stretch = np.maximum(settings.gap / np.maximum(gap, _SMALLEST_GAP), 1)
        scores[closed] = (scores[closed] - middle) * stretch
        thresholds[closed] = np.maximum(gap, settings.gap) * [-0.5, 0.5]
    return group_log_proba(scores, thresholds, relabelling, LINKS[settings.link])


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """From members' evidence to probabilities. Arrays cover the whole scale, empty levels too.

    fusion: over the levels that have rows; None for a single model.
    """

    settings: Settings
    levels: np.ndarray
    level_counts: np.ndarray
    level_weights: np.ndarray
    feature_names: tuple[str, ...]
    features: Features
    fusion: Fusion | None
    record: FitRecord

    @cached_property
    def present(self) -> np.ndarray:
        return self.level_counts > 0

    @property
    def member_names(self) -> list[str]:
        return member_names(self.settings, self.levels)

    @abstractmethod
    def _evidence(self, X: np.ndarray) -> np.ndarray: ...

    def compiled_if(self, worthwhile: bool) -> Self:
        """The same model, set to score rows with compiled code if it has any."""
        return self

    def _pieces(self, n_rows: int) -> Iterator[slice]:
        return pieces(n_rows, self.features.width)

    def level_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """(rows, levels), in rank order."""
        proba, fuse = np.zeros((len(X), len(self.levels)), dtype), self.fusion or softmax
        for piece in self._pieces(len(X)):
            proba[piece, self.present] = fuse(self._evidence(X[piece])).T
        return np.maximum(proba, np.finfo(dtype).tiny, out=proba)

    def member_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """(rows, members, levels). The member of a level without rows gives the level shares."""
        weights, present = self.level_weights, np.flatnonzero(self.present)
        gamma = spread(self.settings.distribution, weights[present])
        proba = np.empty((len(X), len(weights), len(weights)), dtype)
        proba[:] = weights / weights.sum()
        for piece in self._pieces(len(X)):
            by_member = member_proba(self._evidence(X[piece]), gamma)
            proba[piece, present[:, None], present] = by_member.transpose(2, 0, 1)
        return np.maximum(proba, np.finfo(dtype).tiny, out=proba)

    def decide(self, level_proba: np.ndarray) -> np.ndarray:
        return decide(level_proba, self.settings.decision)


@dataclass(frozen=True, eq=False)
class SingleModel:
    """One model of all the levels, and its share in an ensemble's probabilities."""

    model: "Model"
    share: float


@dataclass(frozen=True, eq=False)
class Model(Predictor):
    """Threshold members, in the user's units.

    coef: (members, features), or for a kernel model (members, landmarks).
    thresholds: (members, cuts), infinite at open ends.
    covariance: (members, parameters, parameters), with thresholds taken at centred features.
    single: what a fusion that was learned from few rows is mixed with.
    """

    coef: np.ndarray
    thresholds: np.ndarray
    covariance: np.ndarray | None
    compiled: bool = False
    single: SingleModel | None = None

    @property
    def mixture(self) -> list[tuple[float, "Model"]]:
        """The unmixed models whose probabilities, in these shares, add up to this one's."""
        if self.single is None:
            return [(1.0, self)]
        parts = (
            (1 - self.single.share, replace(self, single=None)),
            (self.single.share, self.single.model),
        )
        return [(share, model) for share, model in parts if share]

    def level_proba(self, X: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        if self.single is None:
            return super().level_proba(X, dtype)
        proba = np.sum([share * model.level_proba(X) for share, model in self.mixture], axis=0)
        return np.maximum(proba.astype(dtype), np.finfo(dtype).tiny)

    def compiled_if(self, worthwhile: bool) -> Self:
        compiled = (
            worthwhile and self.settings.compiles(self.features.width) and not self.settings.gap
        )
        return self if compiled == self.compiled else replace(self, compiled=compiled)

    @cached_property
    def standard_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Of `coef` and of `thresholds`. NaN where there is none."""
        if self.covariance is None:
            return np.full(self.coef.shape, np.nan), np.full(self.thresholds.shape, np.nan)
        p, variance = self.coef.shape[1], np.diagonal(self.covariance, axis1=1, axis2=2)
        known, center = np.nan_to_num(self.covariance), self.features.center
        shift = (known[:, :p, :p] @ center @ center)[:, None] + 2 * known[:, p:, :p] @ center
        return np.sqrt(np.abs(variance[:, :p])), np.sqrt(np.abs(variance[:, p:] + shift))

    @cached_property
    def _active(self) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and centred thresholds among the levels that have rows."""
        centred = self.thresholds - (self.coef @ self.features.origin)[:, None]
        if self.settings.single:
            return self.coef, centred[:, np.flatnonzero(self.present)[:-1]]
        return self.coef[self.present], centred[self.present]

    def _pieces(self, n_rows: int) -> Iterator[slice]:
        if not self.compiled:
            return super()._pieces(n_rows)
        step = max(_COMPILED_CELLS // len(self.levels), 2048)  # it takes its rows a tile at a time
        return (slice(start, start + step) for start in range(0, n_rows, step))

    @cached_property
    def _relabelling(self) -> Relabelling:
        return self.settings.relabelling(int(self.present.sum()))

    def _evidence(self, X: np.ndarray) -> np.ndarray:
        coef, thresholds = self._active
        if self.compiled and X.dtype in (np.float32, np.float64):
            from elor_dask.design.compiled.evidence import logit_evidence

            return logit_evidence(X, self.features.center, coef, thresholds, self._relabelling)
        scores = coef @ self.features.expand(X, _DOUBLE, impute=True).T
        return evidence_from(self.settings, int(self.present.sum()), scores, thresholds)
