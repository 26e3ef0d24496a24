"""The peer to compare with: dask-ml's `Incremental` around one-versus-all logistic SGD."""

import warnings
from functools import partial
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
from dask_ml.wrappers import Incremental
from sklearn.base import BaseEstimator
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import StandardScaler

from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.cluster import watched
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import select_rows

# `Incremental` reads ahead without limit, so given all blocks at once it would fill the workers.
_BLOCKS_AT_ONCE = 4
# It also gives each block all of `sample_weight`, so the weights travel with the labels.
_TARGET = np.dtype([("rank", np.intp), ("weight", np.float64)])


class OneVersusAllSGD(BaseEstimator):
    """Predicts as a `Model` does. The first block's means and scales standardise and impute."""

    def __init__(self, levels: np.ndarray) -> None:
        self.levels = levels

    def partial_fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        if not len(X):
            return self
        if not hasattr(self, "sgd_"):
            with warnings.catch_warnings(category=RuntimeWarning, action="ignore"):  # all missing
                self.scaler_ = StandardScaler().fit(X)
            # With scikit-learn's default steps, one pass gives clearly worse probabilities.
            self.sgd_ = SGDClassifier(
                "log_loss", learning_rate="constant", eta0=0.01, average=True, random_state=0
            )
        weights = y["weight"] / y["weight"].mean()  # their unit must not set the size of a step
        self.sgd_.partial_fit(self._scaled(X), y["rank"], np.arange(len(self.levels)), weights)
        return self

    fit = partial_fit  # `Incremental` asks for it, and never calls it

    def level_proba(self, X: np.ndarray) -> np.ndarray:
        if not len(X):
            return np.empty((0, len(self.levels)))
        return self.sgd_.predict_proba(self._scaled(X))

    def decide(self, level_proba: np.ndarray) -> np.ndarray:
        return level_proba.argmax(axis=1)

    def _scaled(self, X: np.ndarray) -> np.ndarray:
        scaled = self.scaler_.transform(X)
        scaled[np.isnan(scaled)] = 0
        return scaled


def fit_peer(rows: Rows, levels: np.ndarray) -> OneVersusAllSGD:
    """Make one pass, in random order. Blocks are read in parallel and fitted one at a time."""
    incremental = Incremental(OneVersusAllSGD(levels), scoring="accuracy", shuffle_blocks=False)
    order = np.random.default_rng(0).permutation(len(rows.blocks))
    for first in range(0, len(order), _BLOCKS_AT_ONCE):
        arrays = _arrays(rows, levels, order[first : first + _BLOCKS_AT_ONCE])
        watched(partial(incremental.partial_fit, *arrays))
    if not hasattr(incremental.estimator_, "sgd_"):
        raise ElorError("None of these rows has a label and a weight. Sweep over more rows.")
    return incremental.estimator_


def _arrays(rows: Rows, levels: np.ndarray, blocks: np.ndarray) -> tuple[da.Array, da.Array]:
    reads = (partial(_training_part, rows.layout, levels, rows.blocks[index]) for index in blocks)
    parts = [dask.delayed(read, name="read", pure=False)() for read in reads]
    X = [da.from_delayed(part[0], (np.nan, rows.n_features), rows.dtype) for part in parts]
    y = [da.from_delayed(part[1], (np.nan,), _TARGET) for part in parts]
    return da.concatenate(X), da.concatenate(y)


def _training_part(layout: Layout, levels: np.ndarray, source: Any) -> tuple[np.ndarray, ...]:
    chosen = select_rows(source if isinstance(source, Block) else source(), layout, levels)
    target = np.empty(len(chosen.ranks), _TARGET)
    target["rank"], target["weight"] = chosen.ranks, chosen.weights
    return chosen.X, target
