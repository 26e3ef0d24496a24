"""Nystrom features: the Gaussian kernel between each row and a fixed set of landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from elor_dask.core.hashing import content_ids
from elor_dask.core.stats import DataStats
from elor_dask.design.term import Coefficients, Term

_RANK_CUTOFF = 1e-12  # of the largest eigenvalue
FAR = 1e6  # past this squared norm, the expanded square has lost too many digits
_ROWS_PER_CENTRE = 40  # for k-means
_ORIGIN_ROWS = 1000  # the origin only keeps sums small, so a rough mean will do


def scale_gamma(stats: DataStats, standardize: bool) -> float:
    """scikit-learn's "scale": 1 / (features x the variance of all that the kernel sees)."""
    moments, unit = stats.moments, stats.features.unit(standardize)
    variance = np.mean(moments.squares / stats.totals.sum() / unit**2)
    variance += 0 if standardize else np.var(moments.mean)
    return float(1 / (len(unit) * variance)) if variance > 0 else 1.0


@dataclass(frozen=True, eq=False)
class Nystroem(Term):
    """A column exp(-gamma |(x - landmark) / unit|^2) for each landmark. Landmarks are centred too.

    If `whitened`, the penalty is the score's squared norm in the kernel's space, and otherwise that
    of the columns' coefficients.
    """

    landmarks: np.ndarray
    gamma: float
    unit: np.ndarray
    whitened: bool = True

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        """Landmarks are distinct rows in order of their draws, or k-means centres of such rows."""
        features, sample, wanted = stats.features, stats.sample, options["n_components"]
        unit, order = features.unit(options["standardize"])[inputs], np.argsort(sample.draw)
        first = np.unique(content_ids(sample.X[order]), return_index=True)[1]

        def centred(rows: np.ndarray) -> np.ndarray:
            return features.centred(sample.X[rows])[:, inputs]

        landmarks = centred(order[np.sort(first)[:wanted]])
        if options["landmark_method"] == "kmeans" and len(first) > wanted:
            from sklearn.cluster import (
                KMeans,
            )  # only the client gets here, and workers start sooner

            rows = order[: _ROWS_PER_CENTRE * wanted]
            clusters = KMeans(wanted, init=landmarks / unit, n_init=1, max_iter=25)
            clusters.fit(centred(rows) / unit, sample_weight=sample.weights[rows])
            landmarks = clusters.cluster_centers_ * unit
        gamma = options["gamma"]
        gamma = scale_gamma(stats, options["standardize"]) if gamma == "scale" else float(gamma)
        term = cls(inputs, np.zeros(len(landmarks)), landmarks, gamma, unit, options["whitened"])
        origin = term.columns(centred(order[:_ORIGIN_ROWS])).mean(axis=0)
        # Exact in float32, so that passes in either precision centre the columns alike.
        return replace(term, origin=origin.astype(np.float32).astype(float))

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return []

    def columns(self, centred: np.ndarray) -> np.ndarray:
        dtype, z = centred.dtype, centred * (self.gamma**0.5 / self.unit)
        if self.radius > FAR:
            exponent = -cdist(z, self._points, "sqeuclidean").astype(dtype, copy=False)
        else:
            z = np.clip(z, -FAR, FAR)  # still far from every landmark, but its square is finite
            rows = np.column_stack([z, np.square(z).sum(axis=1), np.ones(len(z))])
            exponent = rows.astype(dtype, copy=False) @ self._expanded.astype(dtype, copy=False)
        values = np.exp(exponent, out=exponent)
        values -= self.origin.astype(dtype)
        return values

    def coefficients(self, extent: np.ndarray) -> Coefficients:
        basis, size = None, len(self.landmarks)
        if self.whitened:  # the columns times this basis are the usual Nystrom features
            values, vectors = np.linalg.eigh(self._between_landmarks())
            kept = values > _RANK_CUTOFF * values[-1]
            basis, size = vectors[:, kept] / np.sqrt(values[kept]), int(kept.sum())
        return Coefficients(np.eye(size), np.ones(size), basis=basis)

    @cached_property
    def rank(self) -> int:
        """How many independent features the landmarks give."""
        values = np.linalg.eigvalsh(self._between_landmarks())
        return int((values > _RANK_CUTOFF * values[-1]).sum())

    @cached_property
    def radius(self) -> float:
        """The largest squared norm of a landmark, in units of the kernel's width."""
        return float(-self._expanded[-1].min())

    @cached_property
    def _points(self) -> np.ndarray:
        return self.landmarks * (self.gamma**0.5 / self.unit)

    @cached_property
    def _expanded(self) -> np.ndarray:
        """[z, |z|^2, 1] times this is minus the squared distance to each point."""
        norms = np.square(self._points).sum(axis=1)
        return np.vstack([2 * self._points.T, -np.ones(len(norms)), -norms])

    def _between_landmarks(self) -> np.ndarray:
        return np.exp(-cdist(self._points, self._points, "sqeuclidean"))
