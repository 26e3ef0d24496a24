"""The members' shared objective, on rows in memory or as passes over the blocks."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from elor_dask.core.features import Features, pieces
from elor_dask.core.links import LINKS
from elor_dask.core.losses import CumulativeLoss, Need, Sums
from elor_dask.core.sampling import Sample
from elor_dask.execution.rows import Block, Layout, Rows
from elor_dask.models.settings import Settings
from elor_dask.models.training import Chosen, choose_rows
from elor_dask.solvers.newton import Solution, minimise
from elor_dask.solvers.objective import DataSums, Objective, Quadratic

MACHINE_TOL = 1e-6  # in standard errors; the last Newton step then squares it
_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Part:
    Z: np.ndarray
    ranks: np.ndarray
    weights: np.ndarray
    meat_weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a task needs to turn rows into sums. Members know only the `present` levels.

    factors: multiply the row weights, by level.
    kept: the columns that get a coefficient.
    extent: the largest size of each centred column.
    dtype: the type in which products with the rows are taken.
    """

    settings: Settings
    layout: Layout
    levels: np.ndarray
    present: np.ndarray
    factors: np.ndarray
    features: Features
    kept: np.ndarray
    extent: np.ndarray
    dtype: np.dtype

    @cached_property
    def loss(self) -> CumulativeLoss:
        grouping = self.settings.grouping(int(self.present.sum()))
        return CumulativeLoss(grouping, LINKS[self.settings.link])

    @property
    def free(self) -> np.ndarray:
        used = self.loss.grouping.used
        return np.hstack([np.broadcast_to(self.kept, (len(used), len(self.kept))), used])

    @property
    def ridge(self) -> Quadratic:
        """The stated objective divided by C, so that its Hessian is the information."""
        grouping, scale = self.loss.grouping, self.features.scale
        strengths = (scale**2 if self.settings.standardize else scale**0) / self.settings.C
        return Quadratic.ridge(np.append(strengths, np.zeros(grouping.width)), grouping.n_members)

    def in_double(self) -> "Problem":
        return replace(self, dtype=np.dtype(np.float64))

    def expand(self, X: np.ndarray) -> np.ndarray:
        return self.features.expand(X, self.dtype, self.layout.nullable is not None)

    def choose(self, block: Block) -> Chosen:
        return choose_rows(block, self.layout, self.levels)

    def compact(self, ranks: np.ndarray) -> np.ndarray:
        """Ranks among the levels that are present."""
        return ranks if self.present.all() else (np.cumsum(self.present) - 1)[ranks]

    def start(self, rows: Sample | Chosen) -> np.ndarray:
        """No coefficients, and the thresholds that give the level shares."""
        totals = np.bincount(rows.ranks, rows.weights, len(self.levels)) * self.factors
        thresholds = self.loss.start(totals[self.present])
        return np.hstack([np.zeros((len(thresholds), len(self.kept))), thresholds])

    def parts(self, rows: Sample | Chosen) -> Iterator[Part]:
        """The rows in pieces, ready for the loss. There is one even if there are no rows."""
        factors = self.factors[rows.ranks]
        ranks, weights = self.compact(rows.ranks), rows.weights * factors
        # A frequency stands for so many rows. Any other weight scales one row's gradient.
        squared = weights * (weights if self.settings.weight_type == "sampling" else factors)
        for piece in pieces(max(1, len(ranks)), self.features.width):
            yield Part(self.expand(rows.X[piece]), ranks[piece], weights[piece], squared[piece])

    def sums(
        self, parts: Iterable[Part], members: np.ndarray, params: np.ndarray, need: Need
    ) -> Sums:
        everyone = len(members) == self.loss.grouping.n_members
        loss = self.loss if everyone else self.loss.of_members(members)
        each = (loss.sums(p.Z, p.ranks, p.weights, params, need, p.meat_weights) for p in parts)
        return reduce(operator.add, each)

    def _objective(self, data: DataSums, penalty: Quadratic | None = None) -> Objective:
        noise = 4 * float(np.finfo(self.dtype).eps)
        return Objective(data, penalty or self.ridge, self.free, self.extent, noise)

    def in_memory(self, rows: Sample | Chosen, penalty: Quadratic | None = None) -> Objective:
        return self._objective(partial(self.sums, list(self.parts(rows))), penalty)

    def solve(
        self,
        rows: Sample | Chosen,
        tol: float = MACHINE_TOL,
        start: np.ndarray | None = None,
        final: Need = Need.HESSIAN,
        penalty: Quadratic | None = None,
    ) -> Solution:
        """Exact Newton on rows in memory."""
        start = self.start(rows) if start is None else start
        objective = self.in_memory(rows, penalty)
        return minimise(objective, start, tol=tol, max_evaluations=_MAX_ITERATIONS, final=final)

    def over(self, rows: Rows, pass_numbers: Iterator[int]) -> Objective:
        """The objective on all rows, at one pass for each evaluation."""

        def one_pass(members: np.ndarray, params: np.ndarray, need: Need) -> Sums:
            summarise = partial(self._block_sums, members, params, need)
            return rows.reduce(f"pass {next(pass_numbers)}", summarise, operator.add)

        return self._objective(one_pass)

    def _block_sums(
        self, members: np.ndarray, params: np.ndarray, need: Need, block: Block
    ) -> Sums:
        return self.sums(self.parts(self.choose(block)), members, params, need)
