"""A value that is added to every member's score as it is, like R's offset()."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from elor_dask.design.parametric import Parametric
from elor_dask.design.term import Coefficients


@dataclass(frozen=True, eq=False)
class Offset(Parametric):
    def coefficients(self, extent: np.ndarray) -> Coefficients:
        return Coefficients(np.zeros(1), self.extent, fixed=1.0)

    def names(self, feature_names: Sequence[str]) -> list[str]:
        return []
