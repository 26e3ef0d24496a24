"""Measures of ordinal predictions.

Each takes NumPy, pandas, Dask or zarr input, reads it block by block and returns a float. Errors
count steps along `levels`, the labels from lowest to highest. Pass the model's `levels_`: without
it the scale is an ordered Categorical's, or the numbers that occur. Rows with no true label are
left out.
"""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED

from elor_dask.core import measures
from elor_dask.core.errors import check_choice
from elor_dask.core.levels import as_levels, infer_levels, to_ranks
from elor_dask.estimators.measuring import measure
from elor_dask.estimators.pairing import check_pairing

__all__ = [
    "accuracy",
    "amae",
    "get_scorer",
    "kendall_tau_b",
    "log_loss",
    "mae",
    "mmae",
    "quadratic_kappa",
    "rps",
    "weighted_kappa",
]


def accuracy(y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None) -> float:
    """The share of rows whose level is predicted exactly."""
    return measure("accuracy", y_true, y_pred, levels, sample_weight)


def mae(y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None) -> float:
    """Mean absolute error, in steps along the scale."""
    return measure("mae", y_true, y_pred, levels, sample_weight)


def amae(y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None) -> float:
    """The mean of the levels' own mean absolute errors, over the true levels that occur."""
    return measure("amae", y_true, y_pred, levels, sample_weight)


def mmae(y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None) -> float:
    """The largest of the levels' own mean absolute errors."""
    return measure("mmae", y_true, y_pred, levels, sample_weight)


def kendall_tau_b(
    y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None
) -> float:
    """Kendall's rank correlation, with ties. NaN if either side is constant."""
    return measure("kendall_tau_b", y_true, y_pred, levels, sample_weight)


def weighted_kappa(
    y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None
) -> float:
    """Cohen's kappa with linear weights."""
    return measure("weighted_kappa", y_true, y_pred, levels, sample_weight)


def quadratic_kappa(
    y_true: Any, y_pred: Any, *, levels: Any = None, sample_weight: Any = None
) -> float:
    """Cohen's kappa with quadratic weights."""
    return measure("quadratic_kappa", y_true, y_pred, levels, sample_weight)


def rps(y_true: Any, level_proba: Any, *, levels: Any = None, sample_weight: Any = None) -> float:
    """Ranked probability score: the mean summed squared error of cumulative probabilities."""
    return measure("rps", y_true, level_proba, levels, sample_weight)


def log_loss(
    y_true: Any, level_proba: Any, *, levels: Any = None, sample_weight: Any = None
) -> float:
    """The mean negative log-probability of the true level. Columns are in rank order."""
    return measure("log_loss", y_true, level_proba, levels, sample_weight)


_SCORERS = {
    "neg_" * (name in measures.LOWER_IS_BETTER) + name: name
    for name in (*measures.FROM_CONFUSION, *measures.FROM_PROBABILITIES)
}


def get_scorer(name: str, *, levels: Any = None) -> Any:
    """A scorer for scikit-learn's `scoring=`, which uses the fitted model's whole scale.

    Higher is better, so the names are "accuracy", "neg_mae", "neg_amae", "neg_mmae",
    "kendall_tau_b", "weighted_kappa", "quadratic_kappa", "neg_rps" and "neg_log_loss". Give
    `levels` to score another library's classifier on text labels. Under metadata routing, ask for
    weights as with scikit-learn's own scorers: `.set_score_request(sample_weight=True)`.
    """
    check_choice("The scorer", name, _SCORERS)
    return _Scorer(_SCORERS[name], levels)


class _Scorer(BaseEstimator):
    """The base class derives `set_score_request`, and the routing of weights, from `score`."""

    __metadata_request__score = {"estimator": UNUSED}  # noqa: RUF012

    def __init__(self, name: str, levels: Any) -> None:
        self.name, self.levels = name, levels

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks each of them this, when routing is off."""
        return True

    def score(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        check_pairing(X=X, y=y)
        levels = _levels_of(estimator) if self.levels is None else as_levels(self.levels)
        if self.name in measures.FROM_PROBABILITIES:
            placing = np.eye(len(levels))[to_ranks(np.asarray(estimator.classes_), levels)]
            output = estimator.predict_proba(X) @ placing
        else:
            output = estimator.predict(X)
        value = measure(self.name, y, output, levels, sample_weight)
        return -value if self.name in measures.LOWER_IS_BETTER else value

    __call__ = score


def _levels_of(estimator: Any) -> np.ndarray:
    """The scale of the model inside any pipelines, searches and wrappers."""
    inner = estimator
    while inner is not None and not hasattr(inner, "levels_"):
        held = (
            getattr(inner, name, None) for name in ("best_estimator_", "estimator_", "estimator")
        )
        first = next((model for model in held if model is not None), None)
        inner = inner.steps[-1][1] if hasattr(inner, "steps") else first
    if inner is None:
        return infer_levels(np.asarray(estimator.classes_).tolist(), np.iinfo(int).max)
    return inner.levels_
