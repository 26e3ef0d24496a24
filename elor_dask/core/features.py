"""The features' means and standard deviations in training."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True, eq=False)
class Features:
    center: np.ndarray
    scale: np.ndarray

    def centred(
        self, X: np.ndarray, dtype: DTypeLike = np.float64, impute: bool = True
    ) -> np.ndarray:
        """X less its means, which with `impute` also stand in for missing values.

        Centring comes before any product, or a column such as a timestamp would lose its digits.
        """
        exact = np.result_type(dtype, X.dtype)
        Z = np.subtract(X, self.center.astype(exact), dtype=exact).astype(dtype, copy=False)
        if impute:
            Z[np.isnan(Z)] = 0
        return Z

    def has_center(self, means: np.ndarray) -> bool:
        """The tolerance is for rows that were float32 on one of the two occasions."""
        return np.allclose(means, self.center, 1e-6, 1e-6 * self.scale)

    def unit(self, standardize: bool) -> np.ndarray:
        """What a penalty or a kernel measures each feature in."""
        return self.scale if standardize else np.ones_like(self.scale)
