"""The columns' correlations, in memory that grows with the columns and not with their square.

    correlation = factors @ factors.T + inverse(whitening.T @ whitening)

A few dense factors hold what many columns share. The sparse, triangular `whitening` holds the rest:
it takes from each column what a few earlier ones predict, and scales what is left (Vecchia's
approximation). Only what stands out from a sample's noise is kept. So where the rows are many and
the sample has few for each column, this is nearer the truth than the sample's own matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

_FACTORS = 40  # looked for; those that do not stand out from the last of them are dropped
_STANDS_OUT = 2.5
_POWER_STEPS = 3
_NEIGHBOURS = 16
_WINDOW, _PANEL = 2048, 256  # columns among which neighbours are sought, and for how many at once
_CORRELATED, _NEEDED = 4.5, 3.0  # standard errors, of a correlation and then of a slope
_LEAST_VARIANCE = 1e-4  # of a column, that its neighbours leave
_LEEWAY = 1.6  # on the spectrum that sampling alone would give


@dataclass(frozen=True, eq=False)
class Correlation:
    factors: np.ndarray
    whitening: sparse.csr_array

    @classmethod
    def of(cls, unit_columns: np.ndarray, n_rows: float) -> Self:
        """From centred columns of length 1 or 0, which tell as much as `n_rows` plain rows."""
        directions, variances = _leading(unit_columns)
        rest = unit_columns
        if len(variances):
            rest = unit_columns - (unit_columns @ directions) @ directions.T
        whitening = _whitening(np.ascontiguousarray(rest.T), n_rows)
        return cls((directions * np.sqrt(variances)).astype(float), whitening)

    def __getstate__(self) -> dict[str, Any]:
        return {"factors": self.factors, "whitening": self.whitening}  # SuperLU cannot be pickled

    @property
    def is_diagonal(self) -> bool:
        return not self.factors.size and self.whitening.nnz == len(self.factors)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        solve = self._triangle.solve
        return self.factors @ (self.factors.T @ vectors) + solve(solve(vectors, "T"))

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """By Woodbury's identity."""
        shared, transposed = self._woodbury
        white = self.whitening @ vector
        return transposed @ (white - shared @ (shared.T @ white))

    @cached_property
    def _triangle(self) -> Any:
        return splu(self.whitening.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0)

    @cached_property
    def _woodbury(self) -> tuple[np.ndarray, sparse.csr_array]:
        left, sizes, _ = np.linalg.svd(self.whitening @ self.factors, full_matrices=False)
        return left * sizes / np.sqrt(1 + sizes**2), self.whitening.T.tocsr()

    def explains(self, unit_columns: np.ndarray, n_rows: float) -> bool:
        """Whether the columns vary in every direction as this says, to within sampling noise.

        That noise is the Marchenko-Pastur law's. This check alone forms a square matrix.
        """
        varied = unit_columns.any(axis=0)
        if (noise := np.sqrt(varied.sum() / n_rows)) > 0.75 or not varied.any():
            return False
        cells = np.ix_(varied, varied)
        found = (unit_columns.T @ unit_columns)[cells].astype(float)
        ratios = linalg.eigvalsh(found, self.times(np.eye(len(self.factors)))[cells])
        return (1 - noise) ** 2 / _LEEWAY < ratios[0] and ratios[-1] < (1 + noise) ** 2 * _LEEWAY


def _leading(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The principal directions that stand out, and their variances, by subspace iteration."""
    size = min(_FACTORS, *(n // 2 + 1 for n in columns.shape))
    basis = np.random.default_rng(0).standard_normal((columns.shape[1], size), np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(((columns @ basis).T @ columns).T)[0]
    projected = columns @ basis
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    # Where a few factors explain nearly all, what they leave would drown in rounding.
    kept = variances > _STANDS_OUT * max(variances[0], 1.0)
    return basis @ rotation[:, kept], variances[kept]


def _whitening(lines: np.ndarray, n_rows: float) -> sparse.csr_array:
    """Each of the `lines` is a column."""
    variances = np.einsum("ij,ij->i", lines, lines).astype(float)
    sizes = np.sqrt(np.maximum(variances, _LEAST_VARIANCE))
    indices, values = [], []
    for start in range(0, len(lines), _PANEL):
        first, stop = max(0, start - _WINDOW), min(start + _PANEL, len(lines))
        alike = np.abs(lines[start:stop] @ lines[first:stop].T) / sizes[first:stop]
        for column in range(start, stop):
            own = alike[column - start, : column - first] / sizes[column]
            near = np.flatnonzero(own > _CORRELATED / np.sqrt(n_rows))
            near = first + near[np.argsort(-own[near])[:_NEIGHBOURS]]
            slopes, left = np.zeros(0), variances[column]
            if len(near):
                near, slopes, left = _regression(lines, near, column, n_rows)
            # A column that is constant in the sample is taken to be independent of the others.
            size = np.sqrt(max(left, _LEAST_VARIANCE)) if variances[column] else 1.0
            indices.append(np.append(near, column))
            values.append(np.append(-slopes, 1) / size)
    starts = np.cumsum([0, *map(len, indices)])
    return sparse.csr_array((np.concatenate(values), np.concatenate(indices), starts))


def _regression(
    lines: np.ndarray, near: np.ndarray, column: int, n_rows: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Those of the `near` columns that are needed, their slopes, and the variance that is left."""
    own = lines[np.append(near, column)]
    products = (own @ own.T).astype(float) + _LEAST_VARIANCE / 10 * np.eye(len(own))
    kept = np.arange(len(near))
    while True:
        inverse = np.linalg.inv(products[kept][:, kept])
        slopes = inverse @ products[-1, kept]
        left = products[-1, -1] - slopes @ products[-1, kept]
        sureness = slopes**2 / np.diagonal(inverse) * n_rows
        if len(kept) == 1 or sureness.min() > _NEEDED**2 * left:
            return near[kept], slopes, left
        kept = np.delete(kept, sureness.argmin())
