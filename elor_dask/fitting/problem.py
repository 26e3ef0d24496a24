"""The members' shared objective, on rows in memory or as passes over the blocks."""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from elor_dask.core.features import Features, pieces
from elor_dask.core.hinge import HingeLoss
from elor_dask.core.links import LINKS
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order, Sums
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.compiling import worth_compiling
from elor_dask.execution.rows import Rows
from elor_dask.fitting.selection import Selection, select_rows
from elor_dask.model.settings import Settings
from elor_dask.solvers.discriminant import Scatter, discriminate
from elor_dask.solvers.newton import Solution, minimise
from elor_dask.solvers.objective import DataSums, Objective, Quadratic

MACHINE_TOL = 1e-6  # in standard errors; the last Newton step then squares it
SMOOTHINGS = (1.0, 0.25, 0.05, 0.01, 0.002)  # of the hinge, each started from the one before
SMOOTHING_IN_PASSES = 0.25
_MAX_ITERATIONS = 200
_WIDE = 400
_MAX_CELLS = 20_000_000  # of expanded rows, held at once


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
    kept: the coefficients that are fitted.
    extent: the largest size of the column that each coefficient multiplies.
    dtype: the type in which products with the rows are taken.
    basis: for a kernel, carries the solver's coefficients to those of the kernel columns.
    strength: the ridge's on each member's coefficients, where it is not 1 / C throughout.
    compiled: whether sums come from the compiled kernel; see `for_rows`.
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
    basis: np.ndarray | None = None
    smoothing: float = SMOOTHING_IN_PASSES
    compiled: bool = False
    strength: np.ndarray | None = None

    @cached_property
    def loss(self) -> CumulativeLoss | HingeLoss:
        relabelling = self.settings.relabelling(int(self.present.sum()))
        if self.settings.base == "svm":
            return HingeLoss(relabelling, self.smoothing)
        return CumulativeLoss(relabelling, LINKS[self.settings.link])

    @property
    def free(self) -> np.ndarray:
        used = self.loss.relabelling.used
        return np.hstack([np.broadcast_to(self.kept, (len(used), len(self.kept))), used])

    @property
    def capacity(self) -> int:
        """How many rows can be held expanded."""
        return _MAX_CELLS // self.features.width

    @property
    def is_wide(self) -> bool:
        """Whether a Hessian of these plain columns costs as much as many gradient passes."""
        return self.basis is None and self.features.width >= _WIDE

    @property
    def _units(self) -> np.ndarray:
        """The size of each column, as the penalty sees it."""
        standardised = self.settings.standardize and self.features.kernel is None
        return self.features.scale if standardised else np.ones(len(self.kept))

    @property
    def strengths(self) -> np.ndarray:
        """(members, coefficients)."""
        strength = 1 / (self.settings.C or 1) if self.strength is None else self.strength
        return np.broadcast_to(strength, (self.loss.relabelling.n_members, len(self.kept)))

    def at_least(self, strength: np.ndarray | float) -> "Problem":
        return replace(self, strength=np.maximum(self.strengths, strength))

    @property
    def ridge(self) -> Quadratic:
        """The stated objective divided by C, so that its Hessian is the information."""
        diagonal = self.strengths * self._units**2
        return Quadratic.ridge(np.pad(diagonal, ((0, 0), (0, self.loss.relabelling.width))))

    def in_double(self) -> "Problem":
        return replace(self, dtype=np.dtype(np.float64))

    def for_rows(self, n_rows: int) -> "Problem":
        """With the compiled kernel, if there is one for this model and so many rows repay it."""
        return replace(
            self,
            compiled=self.settings.compiles(self.features.width)
            and worth_compiling(n_rows, self.features.width),
        )

    def expand(self, X: np.ndarray) -> np.ndarray:
        return self.features.expand(X, self.dtype, self.layout.nullable is not None)

    def on_columns(self, params: np.ndarray) -> np.ndarray:
        """The solver's parameters, with the coefficients of the columns that `expand` gives."""
        if self.basis is None:
            return params
        rank = len(self.kept)
        return np.hstack([params[:, :rank] @ self.basis.T, params[:, rank:]])

    def choose(self, block: Block) -> Selection:
        return select_rows(block, self.layout, self.levels)

    def compact(self, ranks: np.ndarray) -> np.ndarray:
        """Ranks among the levels that are present."""
        return ranks if self.present.all() else (np.cumsum(self.present) - 1)[ranks]

    def start(self, rows: Sample | Selection) -> np.ndarray:
        """No coefficients, and the thresholds that give the level shares."""
        totals = np.bincount(rows.ranks, rows.weights, len(self.levels)) * self.factors
        thresholds = self.loss.start(totals[self.present])
        return np.hstack([np.zeros((len(thresholds), len(self.kept))), thresholds])

    def _weighed(self, rows: Sample | Selection) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ranks, weights, and weights for the meat."""
        factors = self.factors[rows.ranks]
        weights = rows.weights * factors
        # A frequency stands for so many rows. Any other weight scales one row's gradient.
        squared = weights * (weights if self.settings.weight_type == "sampling" else factors)
        return self.compact(rows.ranks), weights, squared

    def parts(self, rows: Sample | Selection) -> Iterator[Part]:
        """The rows in pieces, ready for the loss. There is one even if there are no rows."""
        vectors = self._weighed(rows)
        for piece in pieces(max(1, len(rows.ranks)), self.features.width):
            yield Part(self.expand(rows.X[piece]), *(vector[piece] for vector in vectors))

    def _loss_of(self, members: np.ndarray) -> CumulativeLoss | HingeLoss:
        everyone = len(members) == self.loss.relabelling.n_members
        return self.loss if everyone else self.loss.of_members(members)

    def _part_sums(
        self, parts: Iterable[Part], members: np.ndarray, params: np.ndarray, order: Order
    ) -> Sums:
        loss = self._loss_of(members)
        each = (loss.sums(p.Z, p.ranks, p.weights, params, order, p.meat_weights) for p in parts)
        return reduce(operator.iadd, each)

    def _row_sums(
        self, rows: Sample | Selection, members: np.ndarray, params: np.ndarray, order: Order
    ) -> Sums:
        if not self.compiled:
            return self._part_sums(self.parts(rows), members, params, order)
        from elor_dask.design.compiled.logit import logit_sums

        loss, center = self._loss_of(members), self.features.center.astype(self.dtype)
        assert isinstance(loss, CumulativeLoss)
        return logit_sums(loss, rows.X, center, *self._weighed(rows), params, order)

    def _objective(self, data: DataSums, penalty: Quadratic | None = None) -> Objective:
        noise, ordered = 4 * float(np.finfo(self.dtype).eps), self.settings.base != "svm"
        return Objective(
            data, penalty or self.ridge, self.free, self.extent, noise, ordered, self.is_wide
        )

    def _whitened(self, on_columns: DataSums) -> DataSums:
        """Whiten the sums, which is far less work than whitening the rows."""
        if self.basis is None:
            return on_columns
        back = self.on_columns(np.eye(self.free.shape[1]))

        def data(members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
            sums = on_columns(members, params @ back, order)
            hessian = None if sums.hessian is None else back @ sums.hessian @ back.T
            return Sums(sums.value, sums.gradient @ back.T, hessian)

        return data

    def _held(self, rows: Sample | Selection) -> list[Part] | None:
        if self.basis is None:
            return None if self.compiled else list(self.parts(rows))
        if len(rows.ranks) > self.capacity:
            return None
        basis = self.basis.astype(self.dtype)
        return [replace(part, Z=part.Z @ basis) for part in self.parts(rows)]

    def _on_rows(self, rows: Sample | Selection, held: list[Part] | None) -> DataSums:
        if held is not None:
            return partial(self._part_sums, held)
        return self._whitened(partial(self._row_sums, rows))

    def in_memory(self, rows: Sample | Selection, penalty: Quadratic | None = None) -> Objective:
        return self._objective(self._on_rows(rows, self._held(rows)), penalty)

    def solve(
        self,
        rows: Sample | Selection,
        tol: float = MACHINE_TOL,
        start: np.ndarray | None = None,
        final: Order = Order.HESSIAN,
        penalty: Quadratic | None = None,
    ) -> Solution:
        """Exact Newton on rows in memory. From a cold start, a hinge is sharpened in steps."""
        stages, held = [(self, tol)], self._held(rows)
        if self.settings.base == "svm":
            # A large C leaves a tiny objective on separable rows, and so tiny decrements.
            size = max(1.0, float(self.settings.C or 1)) ** -0.5
            blunt = [h for h in SMOOTHINGS if h > self.smoothing and start is None]
            stages = [(replace(self, smoothing=h), max(tol, h / 2) * size) for h in blunt]
            stages.append((self, max(tol, self.smoothing / 10) * size))
        params = self.start(rows) if start is None else start
        for problem, stage_tol in stages:
            objective = problem._objective(problem._on_rows(rows, held), penalty)
            found = minimise(
                objective, params, tol=stage_tol, max_evaluations=_MAX_ITERATIONS, final=final
            )
            params = found.params
        return found

    def over(self, rows: Rows, pass_numbers: Iterator[int]) -> Objective:
        """The objective on all rows, at one pass for each evaluation."""
        light = replace(self, basis=None)  # tasks have no use for it

        def one_pass(members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
            # A float32 Hessian of kernel columns would not survive whitening.
            precise = self.basis is not None and order >= Order.HESSIAN
            summarise = partial(
                (light.in_double() if precise else light)._block_sums, members, params, order
            )
            few_tasks = (
                self.is_wide if order >= Order.HESSIAN else self.compiled
            )  # bulky, or slight
            name = f"pass {next(pass_numbers)}"
            return rows.reduce(name, summarise, operator.add, few_tasks).unpacked()

        return replace(
            self._objective(self._whitened(one_pass)), dear=self.basis is not None or self.is_wide
        )

    def _block_sums(
        self, members: np.ndarray, params: np.ndarray, order: Order, block: Block
    ) -> Sums:
        rows = self.choose(block)
        if not self.is_wide or order < Order.HESSIAN:
            return self._row_sums(rows, members, params, order).packed()
        # One member at a time, whose matrices are then small enough to reuse their memory.
        alone = zip(members[:, None], params[:, None], strict=True)
        return Sums.stacked([self._row_sums(rows, *member, order).packed() for member in alone])

    def scatter(self, rows: Sample | Selection | Block) -> Scatter:
        """The discriminant's sums, over the whole scale."""
        rows, n_levels = self.choose(rows) if isinstance(rows, Block) else rows, len(self.levels)
        parts = replace(self, present=np.ones(n_levels, bool)).parts(rows)
        return reduce(operator.add, (Scatter.of(p.Z, p.ranks, p.weights, n_levels) for p in parts))

    def discriminate(self, scatter: Scatter) -> np.ndarray:
        return discriminate(
            scatter, self.loss.relabelling, self._units, self.settings.u, self.settings.C
        )
