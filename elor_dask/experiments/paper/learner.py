"""What the protocol asks of a method: learn from some rows, and answer for others."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from elor_dask.core.decisions import decide
from elor_dask.experiments.paper.protocol import Protocol

Point = dict[str, Any]  # one value from each of a method's grids


@dataclass(frozen=True, eq=False)
class Answer:
    """A rank for each row, and (rows, levels) probabilities from a method that has them."""

    ranks: np.ndarray
    proba: np.ndarray | None = None

    @classmethod
    def of(cls, proba: np.ndarray, decision: str = "mode") -> "Answer":
        if not np.isfinite(proba).all():
            raise FloatingPointError("Its probabilities are not finite.")
        return cls(decide(proba, decision), proba)


@dataclass(frozen=True, eq=False)
class Lesson:
    """Standardised rows to learn from, with every rank from 0 up, and rows to answer for."""

    X: np.ndarray
    ranks: np.ndarray
    X_new: np.ndarray
    protocol: Protocol

    @property
    def n_levels(self) -> int:
        return int(self.ranks.max()) + 1


class Learner(ABC):
    """Methods that share their fits. It is asked at many points, and keeps what they share.

    Answers come in the order of the family's methods.
    """

    def __init__(self, lesson: Lesson) -> None:
        self.lesson = lesson
        self.notes: list[str] = []  # what was amiss in the last `final`

    def check_memory(self) -> None:  # noqa: B027  (most need next to none)
        """Refuse rows that are too many for a worker."""

    @abstractmethod
    def trial(self, point: Point) -> list[Answer]:
        """The answers by which a point is judged."""

    def final(self, point: Point, learned: bool) -> list[Answer]:
        """The answers that count. `learned` asks an ensemble to add its learned fusion's."""
        return self.trial(point)
