"""One slope for each feature."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from elor_dask.core.stats import DataStats
from elor_dask.design.term import Coefficients, Term


@dataclass(frozen=True, eq=False)
class Linear(Term):
    """The ridge applies to each slope per `unit` of its feature."""

    unit: np.ndarray

    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        features = stats.features
        return cls(inputs, features.center[inputs], features.unit(options["standardize"])[inputs])

    def coefficients(self, extent: np.ndarray) -> Coefficients:
        return Coefficients(self.unit**2, extent)
