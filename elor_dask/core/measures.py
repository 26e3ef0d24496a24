"""Measures of ordinal predictions, all from sums that one pass can gather.

A confusion matrix is [true, predicted], weighted, over the whole scale in rank order.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def row_rps(ranks: np.ndarray, level_proba: np.ndarray) -> np.ndarray:
    """Each row's summed squared error of the cumulative probabilities."""
    reached = ranks[:, None] <= np.arange(level_proba.shape[-1] - 1)
    cumulative = np.cumsum(level_proba[..., :-1], axis=-1, dtype=np.float64)
    return np.square(cumulative - reached).sum(axis=-1)


def row_log_loss(ranks: np.ndarray, level_proba: np.ndarray) -> np.ndarray:
    floor = np.finfo(np.result_type(level_proba, np.float32)).tiny
    return -np.log(np.maximum(level_proba[np.arange(len(ranks)), ranks], floor), dtype=np.float64)


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, weights: np.ndarray, n_levels: int
) -> np.ndarray:
    return np.bincount(true * n_levels + predicted, weights, n_levels**2).reshape(n_levels, -1)


def _distance(confusion: np.ndarray) -> np.ndarray:
    ranks = np.arange(len(confusion))
    return np.abs(ranks - ranks[:, None])


def _level_errors(confusion: np.ndarray) -> np.ndarray:
    """The mean absolute error within each true level that occurs."""
    totals = confusion.sum(axis=1)
    return (confusion * _distance(confusion)).sum(axis=1)[totals > 0] / totals[totals > 0]


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator > 0 else np.nan


def _kendall_tau_b(confusion: np.ndarray) -> float:
    ranks = np.arange(len(confusion))
    order, shares = np.sign(ranks - ranks[:, None]), confusion / confusion.sum()
    untied = [margin @ np.abs(order) @ margin for margin in (shares.sum(0), shares.sum(1))]
    return _ratio((shares * (order @ shares @ order.T)).sum(), np.sqrt(untied[0] * untied[1]))


def _kappa(confusion: np.ndarray, power: int) -> float:
    shares, cost = confusion / confusion.sum(), _distance(confusion) ** power
    return 1 - _ratio((cost * shares).sum(), shares.sum(axis=1) @ cost @ shares.sum(axis=0))


FROM_CONFUSION: dict[str, Callable[[np.ndarray], float]] = {
    "accuracy": lambda confusion: np.trace(confusion) / confusion.sum(),
    "mae": lambda confusion: (confusion * _distance(confusion)).sum() / confusion.sum(),
    "amae": lambda confusion: _level_errors(confusion).mean(),
    "mmae": lambda confusion: _level_errors(confusion).max(),
    "kendall_tau_b": _kendall_tau_b,
    "weighted_kappa": lambda confusion: _kappa(confusion, 1),
    "quadratic_kappa": lambda confusion: _kappa(confusion, 2),
}
FROM_PROBABILITIES = {"rps": row_rps, "log_loss": row_log_loss}
LOWER_IS_BETTER = ("mae", "amae", "mmae", "rps", "log_loss")


@dataclass(frozen=True)
class MeasureSums:
    """Everything that the measures need. `losses` follows FROM_PROBABILITIES."""

    n_rows: int
    confusion: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(
        cls, true: np.ndarray, predicted: np.ndarray, level_proba: np.ndarray, weights: np.ndarray
    ) -> "MeasureSums":
        losses = [weights @ loss(true, level_proba) for loss in FROM_PROBABILITIES.values()]
        confusion = confusion_matrix(true, predicted, weights, level_proba.shape[1])
        return cls(len(true), confusion, np.array(losses))

    def __add__(self, other: "MeasureSums") -> "MeasureSums":
        return MeasureSums(
            self.n_rows + other.n_rows, self.confusion + other.confusion, self.losses + other.losses
        )

    def measures(self) -> dict[str, float]:
        found = {name: float(measure(self.confusion)) for name, measure in FROM_CONFUSION.items()}
        means = (self.losses / self.confusion.sum()).tolist()
        return found | dict(zip(FROM_PROBABILITIES, means, strict=True))
