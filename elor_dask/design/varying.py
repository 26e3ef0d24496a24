"""Terms that move each threshold on its own, or stretch the latent noise, as in R's clm.

    P(y <= j | x) = F((threshold_j + shift_j - score) / exp(log scale))

A row then has several *predictors*: its score, a shift for each cut, and its log scale, in that
order. Each column of the design feeds one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from elor_dask.design.parametric import Parametric
from elor_dask.design.parametric_margins import DenseMargin
from elor_dask.design.term import Term

SCORE, LOG_SCALE = 0, -1  # places among the predictors


@dataclass(frozen=True, eq=False)
class Cuts(DenseMargin, kind="cuts"):
    """Repeats a term's other columns for each cut between the levels that have rows."""

    labels: np.ndarray

    def _columns(self, values: np.ndarray) -> np.ndarray:
        return np.ones((len(values), len(self.labels)))

    def names(self, call: str) -> list[str]:
        return self.labels.tolist()


@dataclass(frozen=True, eq=False)
class Varying(Parametric):
    """A term that is no part of the score. `argument` is the estimator's that asks for it."""

    argument: ClassVar[str]


@dataclass(frozen=True, eq=False)
class Nominal(Varying):
    """Its last margin is `Cuts`, so it has all its columns for one cut, then for the next."""

    argument: ClassVar = "nominal"

    @property
    def cuts(self) -> list[str]:
        return self.margins[-1].names("")

    @property
    def plain_label(self) -> str:
        """Its label, were the term in the score."""
        return ":".join(self.calls[:-1])

    @property
    def columns_of_one_cut(self) -> list[str]:
        """Their names, were the term in the score."""
        return Parametric.names(replace(self, margins=self.margins[:-1], calls=self.calls[:-1]), ())

    def names(self, feature_names: Sequence[str]) -> list[str]:
        columns = self.columns_of_one_cut
        return [f"nominal({column}) {cut}" for cut in self.cuts for column in columns]


@dataclass(frozen=True, eq=False)
class Scale(Varying):
    argument: ClassVar = "scale"

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return [f"scale({name})" for name in super().names(feature_names)]


def feeds(terms: Sequence[Term], n_cuts: int) -> np.ndarray:
    """(predictors, columns): whether the column feeds the predictor."""

    def places(term: Term) -> np.ndarray:
        if isinstance(term, Nominal):
            return np.arange(1, n_cuts + 1).repeat(len(term.origin) // n_cuts)
        return np.full(len(term.origin), LOG_SCALE if isinstance(term, Scale) else SCORE)

    return np.eye(n_cuts + 2, dtype=bool)[:, np.concatenate([places(term) for term in terms])]


def row_thresholds(predictors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(cuts, rows): each row's own thresholds, from the (1, cuts) that all share."""
    return thresholds.T + predictors[1:-1]


def crossed(thresholds: np.ndarray) -> np.ndarray:
    """For each row, whether its own thresholds are out of order."""
    return np.asarray((np.diff(thresholds, axis=0) < 0).any(axis=0))


def in_order(thresholds: np.ndarray) -> np.ndarray:
    """The nearest thresholds that never fall: any that cross are pooled at their mean.

    That is isotonic regression, by its max-min formula. Sorting them would instead give a level
    the more probability, the further below 0 the model puts it.
    """
    rows = crossed(thresholds)
    if not rows.any():
        return thresholds
    own, ordered = thresholds[:, rows], thresholds.copy()
    pooled = np.full(own.shape, -np.inf)
    for first in range(len(own)):
        means = np.cumsum(own[first:], axis=0) / np.arange(1, len(own) - first + 1)[:, None]
        pooled[first:] = np.maximum(pooled[first:], np.minimum.accumulate(means[::-1])[::-1])
    ordered[:, rows] = pooled
    return ordered


def inverse_scale(predictors: np.ndarray) -> Any:
    """1 / scale for each row. It is bounded, so that products with it stay finite."""
    return np.exp(-predictors[LOG_SCALE].clip(-300, 300))
