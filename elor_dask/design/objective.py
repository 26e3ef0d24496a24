"""What a solver sees: the penalised loss and its derivatives at a point, and the problem's shape.

The rows behind it are in memory or are read in passes. A solver cannot tell which.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, Sums
from elor_dask.design.datafit import Batch, DataFit
from elor_dask.design.matrix import DesignMatrix
from elor_dask.design.penalty import Penalty, Quadratic, as_matrix

_MAX_CELLS = 20_000_000  # of a design matrix that is held in memory

# (datafit, members, their parameters, order) -> their summed losses, from one look at the rows.
Evaluate = Callable[[DataFit, np.ndarray, np.ndarray, Order], Sums]


@dataclass(frozen=True, eq=False)
class Objective:
    """One independent problem for each member. `in_memory` or `in_passes` gives it its rows.

    fitted: the coefficients that are fitted. The others are `fixed`, or else redundant and 0.
    fixed, extent, basis: as in `term.Coefficients`, over all the terms. `fixed` is NaN for none.
    prior: where given, it replaces the penalty. A stream sums up its past in one.
    costly_hessian: whether a Hessian takes as long as dozens of gradients.
    """

    datafit: DataFit
    penalty: Penalty
    fitted: np.ndarray
    fixed: np.ndarray
    extent: np.ndarray
    basis: np.ndarray | None
    prior: Quadratic | None = None
    evaluate: Evaluate | None = None
    rows: Labelled | None = None
    costly_hessian: bool = False

    @classmethod
    def of(
        cls, datafit: DataFit, stats: DataStats, strength: float | None, l1_ratio: float = 0.0
    ) -> Self:
        """`strength` is for terms that have none of their own. None is 1, until a fit chooses."""
        design = datafit.design
        of_features = stats.moments.extent(design.features.center)
        terms = [term.coefficients(of_features[term.inputs]) for term in design.terms]
        extent, widths = (
            np.concatenate([term.extent for term in terms]),
            [len(term.extent) for term in terms],
        )
        fixed = np.repeat(np.array([term.fixed for term in terms], float), widths)
        own = np.repeat(np.array([term.strength for term in terms], float), widths)
        basis = None
        if any(term.basis is not None for term in terms):
            basis = linalg.block_diag(
                *(np.eye(len(t.extent)) if t.basis is None else t.basis for t in terms)
            )
        strengths = np.nan_to_num(own, nan=1.0 if strength is None else strength)
        forms = [term.penalty for term in terms]
        diagonal = all(form.ndim == 1 for form in forms)
        penalty = Penalty(
            np.concatenate(forms) if diagonal else linalg.block_diag(*map(as_matrix, forms)),
            np.tile(strengths, (datafit.loss.relabelling.n_members, 1)),
            least=np.nan_to_num(own),
            adaptive=strength is None,
            l1_ratio=l1_ratio,
        )
        return cls(datafit, penalty, np.isnan(fixed), fixed, extent, basis)

    @property
    def has_errors(self) -> bool:
        return self.datafit.loss.is_likelihood and self.basis is None

    @property
    def capacity(self) -> int:
        """For how many rows the design matrix can be held."""
        return _MAX_CELLS // self.datafit.design.width

    @cached_property
    def free(self) -> np.ndarray:
        """(members, parameters): those that a solver may move."""
        used = self.datafit.loss.relabelling.used
        return np.hstack([np.broadcast_to(self.fitted, (len(used), len(self.fitted))), used])

    @cached_property
    def quadratic(self) -> Quadratic:
        return self.prior or self.penalty.quadratic(self.datafit.loss.relabelling.width)

    def with_datafit(self, **changes: Any) -> Self:
        return replace(self, datafit=replace(self.datafit, **changes))

    def smoothed(self, smoothing: float) -> Self:
        return self.with_datafit(loss=replace(self.datafit.loss, smoothing=smoothing))

    def penalised_at_least(self, strength: np.ndarray | float) -> Self:
        return replace(self, penalty=self.penalty.at_least(strength))

    def on_columns(self, params: np.ndarray) -> np.ndarray:
        """The solver's parameters, with the coefficients of the design's own columns."""
        if self.basis is None:
            return params
        coef, thresholds = np.hsplit(params, [len(self.fitted)])
        return np.hstack([coef @ self.basis.T, thresholds])

    def in_memory(self, rows: Labelled) -> Self:
        datafit, basis = self.datafit, self.basis
        if datafit.is_compiled or (basis is not None and len(rows) > self.capacity):
            evaluate = self._in_basis(lambda datafit, *point: datafit.sums(rows, *point))
        else:
            held = list(datafit.batches(rows))
            if basis is not None:
                basis = basis.astype(datafit.dtype)
                held = [Batch(DesignMatrix(Z.columns @ basis), targets) for Z, targets in held]
            evaluate = partial(_on_batches, held)
        return replace(self, evaluate=evaluate, rows=rows, costly_hessian=datafit.is_wide)

    def in_passes(self, one_pass: Evaluate) -> Self:
        costly = self.datafit.is_wide or self.basis is not None
        return replace(self, evaluate=self._in_basis(one_pass), costly_hessian=costly)

    def _in_basis(self, on_columns: Evaluate) -> Evaluate:
        """Carry the sums to the solver's basis, which is far less work than carrying the rows."""
        if self.basis is None:
            return on_columns
        back = self.on_columns(np.eye(self.free.shape[1]))

        def evaluate(
            datafit: DataFit, members: np.ndarray, params: np.ndarray, order: Order
        ) -> Sums:
            sums = on_columns(datafit, members, params @ back, order)
            hessian = None if sums.hessian is None else back @ sums.hessian @ back.T
            return Sums(sums.value, sums.gradient @ back.T, hessian)

        return evaluate

    def start(self) -> np.ndarray:
        """For rows in memory: no slopes, and the thresholds that give the levels' shares."""
        assert self.rows is not None
        ranks, weights, _ = self.datafit.weighting(self.rows)
        loss = self.datafit.loss
        thresholds = loss.start(np.bincount(ranks, weights, loss.relabelling.n_levels))
        return np.hstack([np.tile(np.nan_to_num(self.fixed), (len(thresholds), 1)), thresholds])

    def starting_at(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        """The objective and the start for a solver. One with more constraints may change both."""
        return self, start

    def __call__(self, members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
        assert self.evaluate is not None
        sums, penalty = self.evaluate(self.datafit, members, params, order), self.quadratic
        for row, member in enumerate(members):
            slope = penalty.slope(member, params[row])
            sums.value[row] += slope @ (params[row] - penalty.center[member]) / 2
            sums.gradient[row] += slope
            if sums.hessian is not None:
                sums.hessian[row] += penalty.matrix[member]
        if sums.hessian is not None and not self.datafit.loss.is_likelihood:
            # A hinge's threshold may have no row near its margin, and so no curvature. This keeps
            # its step under 2, and vanishes at the optimum.
            cuts = np.arange(len(self.fitted), params.shape[1])
            sums.hessian[:, cuts, cuts] += np.abs(sums.gradient[:, cuts]) / 2
        return sums

    @property
    def noise(self) -> float:
        """The relative rounding error of the value."""
        return 4 * float(np.finfo(self.datafit.dtype).eps)

    def is_feasible(self, member: int, params: np.ndarray) -> bool:
        return not self.datafit.loss.is_likelihood or bool((self._gaps(member, params) > 0).all())

    def curvature_change(self, member: int, params: np.ndarray, step: np.ndarray) -> float:
        """About the largest relative change that a step can make to any row's curvature."""
        if not self.datafit.loss.is_likelihood:
            return np.inf
        size, p = np.abs(step), len(self.fitted)
        on_gaps = np.abs(self._gaps(member, step) / self._gaps(member, params))
        return size[:p] @ self.extent + size[p:].max() + 2 * on_gaps.max(initial=0)

    def _gaps(self, member: int, params: np.ndarray) -> np.ndarray:
        p = len(self.fitted)
        thresholds = params[p:][self.free[member, p:]]
        return thresholds[1:] - thresholds[:-1]


def _on_batches(held: list[Batch], datafit: DataFit, *point: Any) -> Sums:
    return datafit.batch_sums(held, *point)
