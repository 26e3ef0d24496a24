"""What the protocol asks of a family of methods: fit on some rows, and predict others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.decisions import decide
from elor_dask.experiments.paper.protocol import Protocol

Candidate = dict[str, Any]  # one value for each hyperparameter, as in a grid search


@dataclass(frozen=True, eq=False)
class Prediction:
    """A rank for each row, and (rows, levels) probabilities from a method that has them."""

    ranks: np.ndarray
    proba: np.ndarray | None = None

    @classmethod
    def of(cls, proba: np.ndarray, decision: str = "mode") -> "Prediction":
        if not np.isfinite(proba).all():
            raise FloatingPointError("Its probabilities are not finite.")
        return cls(decide(proba, decision), proba)


@dataclass(frozen=True, eq=False)
class Fold:
    """Standardised training rows, whose ranks run from 0 with no gap, and the rows to predict."""

    X: np.ndarray
    ranks: np.ndarray
    X_new: np.ndarray
    protocol: Protocol

    @property
    def n_levels(self) -> int:
        return int(self.ranks.max()) + 1


class Fitter(ABC):
    """Fits a family of methods on one fold, and keeps the work that candidates can share.

    It returns one prediction for each of the family's methods, in their order.
    """

    def __init__(self, fold: Fold) -> None:
        self.fold = fold
        self.notes: list[str] = []  # warnings about the last `final` fit

    def check_memory(self) -> None:  # noqa: B027  (most families need next to none)
        """Refuse a fold that is too large for a worker."""

    @abstractmethod
    def trial(self, candidate: Candidate, /) -> list[Prediction]:
        """Fit and predict during cross-validation, where an approximate fit is good enough."""

    def final(self, candidate: Candidate, learned: bool, /) -> list[Prediction]:
        """Fit and predict for the test score. With `learned`, add the learned fusion's."""
        return self.trial(candidate)
