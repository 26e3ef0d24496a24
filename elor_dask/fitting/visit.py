"""What a stream learns from one block, and how the findings of several blocks merge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, Sums, add_known
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting.selection import Selection
from elor_dask.solvers.newton import minimise_exactly

_BLOCK_TOL = 0.1
# How far a short step moves scores: in root mean square, and through any one column.
_USUAL_MOVE, _LARGEST_MOVE = 0.1, 0.5
_ROWS_PER_PARAMETER = 20  # in a block's sample, for it to give the block's curvature
WINDOW = 100  # rows whose level shares are compared with those before

Learner = Callable[[Labelled, DataStats], Any]  # of a block's rows, and their statistics


@dataclass(frozen=True)
class Update:
    """The quadratic that some blocks add to the past, and their meat.

    pull: minus its slope at the past's optimum.
    points: the sum of those at which each block's quadratic was taken.
    """

    hessian: np.ndarray
    pull: np.ndarray
    meat: np.ndarray | None
    points: np.ndarray
    n_blocks: int = 1

    def __add__(self, other: "Update") -> "Update":
        return Update(
            self.hessian + other.hessian,
            self.pull + other.pull,
            add_known(self.meat, other.meat),
            self.points + other.points,
            self.n_blocks + other.n_blocks,
        )


def newton_update(
    objective: Objective, past: Quadratic, order: Order, rows: Labelled, stats: DataStats
) -> Update | None:
    """The rows' quadratic, near their optimum with the past as prior. None if a level is new.

    Mostly the past's own optimum is near enough, and one sweep over the rows then does.
    """
    if not len(rows) or not objective.datafit.weighting.present[rows.ranks].all():
        return None
    if (design := objective.datafit.design).is_linear:
        # The objective knows the first rows alone, in which a rare dummy may have been all 0.
        own = stats.moments.extent(design.features.center)
        objective = replace(objective, extent=np.maximum(objective.extent, own))
    if objective.datafit.loss.is_likelihood:
        sums = _sums_at(objective, past.center, order, rows, stats)
        assert sums.hessian is not None
        hessian = past.matrix + sums.hessian
        if np.isfinite(hessian).all():
            optimum = Quadratic.around(past.center, sums.gradient, hessian, objective.free).center
            if _is_short(objective, past.center, optimum - past.center, hessian):
                return Update(sums.hessian, -sums.gradient, sums.meat, past.center)
    found = minimise_exactly(
        replace(objective, prior=past).in_memory(rows), _BLOCK_TOL, past.center, order
    )
    # At the joint optimum the block's slope balances the past's, which fixes its quadratic.
    pull = (found.hessian @ (found.params - past.center)[..., None])[..., 0]
    return Update(found.hessian - past.matrix, pull, found.meat, found.params)


def _sums_at(
    objective: Objective, params: np.ndarray, order: Order, rows: Labelled, stats: DataStats
) -> Sums:
    """The gradient of all the rows, with no penalty. Their sample gives the rest, if it can."""
    no_penalty = replace(objective.penalty, strength=0 * objective.penalty.strength)
    members, unpenalised = np.arange(len(params)), replace(objective, penalty=no_penalty)
    # A sample's weights would be squared in the meat of sampling weights.
    is_fair = order < Order.MEAT or not objective.datafit.weighting.sampling
    if not (is_fair and _ROWS_PER_PARAMETER * params.shape[1] <= len(stats.sample) < len(rows) / 2):
        return unpenalised.in_memory(rows)(members, params, order)
    gradient = unpenalised.in_memory(rows)(members, params, Order.GRADIENT).gradient
    sampled = unpenalised.in_memory(stats.weighted_sample())(members, params, order)
    return replace(sampled, gradient=gradient)


def _is_short(
    objective: Objective, params: np.ndarray, step: np.ndarray, hessian: np.ndarray
) -> bool:
    """Whether the loss is all but quadratic over the step, for common rows and for rare ones."""
    p = len(objective.fitted)
    # Along all thresholds together, the curvature is that along the rows' scores.
    along_step, along_scores = np.einsum("mi,mij,mj->m", step, hessian, step), hessian[:, p:, p:]
    return bool(
        (along_step <= _USUAL_MOVE**2 * along_scores.sum(axis=(1, 2))).all()
        and (np.abs(step[:, :p]) * objective.extent <= _LARGEST_MOVE).all()
        and (np.abs(step[:, p:]) <= _LARGEST_MOVE).all()
        # No gap between two thresholds changes by a quarter.
        and all(
            objective.is_feasible(member, end)
            for way in (4, -4)
            for member, end in enumerate(params + way * step)
        )
    )


@dataclass(frozen=True)
class Visit:
    stats: DataStats
    update: Any  # an Update, the discriminant's Scatter, or None
    counts: list[np.ndarray]  # by level, for each block

    def __add__(self, other: "Visit") -> "Visit":
        both = self.update and other.update
        update = self.update + other.update if both else self.update or other.update
        return Visit(self.stats + other.stats, update, self.counts + other.counts)


def visit(
    describe: Callable[[Selection], DataStats],
    learn: Learner | None,
    rows: Selection,
) -> Visit:
    stats = describe(rows)
    return Visit(stats, learn(rows, stats) if learn else None, [stats.counts])


def shares_differ(recent: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two sets of level counts differ by much, and by more than chance."""
    if earlier.sum() < WINDOW:
        return False
    table = np.array([recent, earlier])[:, recent + earlier > 0]
    shares = table / table.sum(axis=1, keepdims=True)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chance = special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum())
    return bool(np.abs(shares[0] - shares[1]).sum() / 2 > 0.4 and chance < 1e-9)
