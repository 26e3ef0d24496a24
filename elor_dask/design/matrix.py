"""The design's columns on a batch of rows, and the three products that a fit takes with them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from elor_dask.core.losses import Curvature, Derivatives
from elor_dask.core.sums import Sums, join_blocks, weighted_grams
from elor_dask.design.sparse import LANES, SparseBlock, in_lanes


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """(rows, coefficients). Products are taken in its float type."""

    columns: np.ndarray

    def scores(self, coef: np.ndarray) -> np.ndarray:
        """(members, rows). Every score is computed here, or in the compiled twins of this."""
        return coef.astype(self.columns.dtype, copy=False) @ self.columns.T

    def gradient(self, on_scores: np.ndarray) -> np.ndarray:
        """Carries (..., rows) derivatives along the scores to the (..., coefficients)."""
        *lead, n_rows = on_scores.shape
        flat = on_scores.reshape(math.prod(lead), n_rows).astype(self.columns.dtype, copy=False)
        return (flat @ self.columns).reshape(*lead, self.columns.shape[1])

    def cross_products(self, weights: np.ndarray) -> np.ndarray:
        """Z' diag(w) Z for each member's w."""
        return weighted_grams(self.columns, weights, self.columns.dtype)

    def sums(self, loss: Derivatives) -> Sums:
        """The chain rule: from a loss's derivatives to those along coefficients and thresholds."""
        gradient = np.hstack([self.gradient(loss.on_scores), loss.on_thresholds], dtype=np.float64)
        return Sums(loss.value.astype(np.float64), gradient, *map(self._matrices, loss.curvatures))

    def _matrices(self, form: Curvature) -> np.ndarray:
        on_coefs = self.cross_products(form.scores)
        return join_blocks(on_coefs, self.gradient(form.mixed), form.thresholds)


@dataclass(frozen=True, eq=False)
class SplitMatrix(DesignMatrix):
    """Dense `columns`, followed by sparse blocks. For their Hessian, see `CrossProducts`."""

    blocks: Sequence[SparseBlock]
    compiled: bool

    def scores(self, coef: np.ndarray) -> np.ndarray:
        start = self.columns.shape[1]
        scores = super().scores(coef[:, :start])
        if self.compiled and self.blocks:
            from elor_dask.design.compiled import sparse

            return np.add(scores, sparse.scores(self.blocks, coef[:, start:]), out=scores)
        for block in self.blocks:
            scores += block.scores(coef[:, start : start + block.width])
            start += block.width
        return scores

    def gradient(self, on_scores: np.ndarray) -> np.ndarray:
        *lead, n_rows = on_scores.shape
        flat = on_scores.reshape(math.prod(lead), n_rows)
        width = self.columns.shape[1] + sum(block.width for block in self.blocks)
        total = np.zeros((width, len(flat) + -len(flat) % LANES))
        self.add_gradient(flat, total)
        return total.T[: len(flat)].reshape(*lead, width)

    def add_gradient(self, on_scores: np.ndarray, total: np.ndarray) -> None:
        """To a (columns, lanes) `total`, so that a batch costs nothing for columns it lacks."""
        start, members = self.columns.shape[1], slice(len(on_scores))
        total[:start, members] += super().gradient(on_scores).T
        if self.compiled:
            from elor_dask.design.compiled import sparse

            return sparse.add_gradient(self.blocks, in_lanes(on_scores), total[start:])
        for block in self.blocks:
            total[start : start + block.width, members] += block.gradient(on_scores).T
            start += block.width

    def only(self, kept: Sequence[bool]) -> "SplitMatrix":
        """The dense columns, and the blocks that are `kept`."""
        return SplitMatrix(self.columns, list(compress(self.blocks, kept)), self.compiled)

    def squared(self) -> "SplitMatrix":
        """Its `gradient` of the rows' curvatures is the diagonal of the cross-products."""
        blocks = [block.squared() for block in self.blocks]
        return SplitMatrix(np.square(self.columns), blocks, self.compiled)
