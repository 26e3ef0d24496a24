"""Choose the landmarks and the width of a kernel that all members share."""

from dataclasses import replace

import numpy as np

from elor_dask.core.features import Features
from elor_dask.core.hashing import content_ids
from elor_dask.core.kernel import Kernel
from elor_dask.fitting.first_pass import Survey
from elor_dask.model.settings import Settings

_ROWS_PER_CENTRE = 40  # for k-means
_OFFSET_ROWS = 1000  # the offsets only keep sums small, so a rough mean will do


def _unit(settings: Settings, features: Features) -> np.ndarray:
    return features.scale if settings.standardize else np.ones_like(features.scale)


def scale_gamma(settings: Settings, survey: Survey) -> float:
    """scikit-learn's "scale": 1 / (features x the variance of all that the kernel sees)."""
    moments, unit = survey.moments, _unit(settings, survey.features())
    variance = np.mean(moments.squares / survey.totals.sum() / unit**2)
    variance += 0 if settings.standardize else np.var(moments.mean)
    return float(1 / (len(unit) * variance)) if variance > 0 else 1.0


def with_kernel(settings: Settings, survey: Survey) -> Features:
    """Landmarks are distinct rows in order of their draws, or k-means centres of such rows."""
    features, sample, wanted = survey.features(), survey.sample, settings.n_components
    unit = _unit(settings, features)
    order = np.argsort(sample.draw)
    first = np.unique(content_ids(sample.X[order]), return_index=True)[1]

    def centred(rows: np.ndarray) -> np.ndarray:
        return features.expand(sample.X[rows], np.dtype(np.float64), impute=True)

    landmarks = centred(order[np.sort(first)[:wanted]])
    if settings.landmark_method == "kmeans" and len(first) > wanted:
        from sklearn.cluster import (
            KMeans,  # only the client gets here; workers need no scikit-learn
        )

        rows = order[: _ROWS_PER_CENTRE * wanted]
        clusters = KMeans(wanted, init=landmarks / unit, n_init=1, max_iter=25)
        clusters.fit(centred(rows) / unit, sample_weight=sample.weights[rows])
        landmarks = clusters.cluster_centers_ * unit
    gamma = scale_gamma(settings, survey) if isinstance(settings.gamma, str) else settings.gamma
    kernel = Kernel(landmarks, float(gamma), unit, np.zeros(len(landmarks)))
    offset = kernel.columns(centred(order[:_OFFSET_ROWS])).mean(axis=0)
    # Exact in float32, so that passes in either precision centre the columns alike.
    return replace(features, kernel=replace(kernel, offset=offset.astype(np.float32).astype(float)))
