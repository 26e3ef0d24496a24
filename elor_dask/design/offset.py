"""A feature that is added to every member's score as it is, like R's offset()."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from elor_dask.core.stats import DataStats
from elor_dask.design.term import Coefficients, Term


@dataclass(frozen=True, eq=False)
class Offset(Term):
    @classmethod
    def learn(cls, inputs: np.ndarray, stats: DataStats, **options: Any) -> Self:
        return cls(inputs, stats.features.center[inputs])

    def coefficients(self, extent: np.ndarray) -> Coefficients:
        return Coefficients(np.zeros((len(extent), len(extent))), extent, fixed=1.0)
