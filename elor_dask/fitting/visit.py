"""What a stream learns from one block, and how the findings of several blocks merge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, Sums, add_known
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting.influence import Held, Influence
from elor_dask.fitting.selection import Selection
from elor_dask.solvers.newton import minimise_exactly

_BLOCK_TOL = 0.1
# How far a short step moves scores: in root mean square, and through any one column.
_USUAL_MOVE, _LARGEST_MOVE = 0.1, 0.5
_ROWS_PER_PARAMETER = 20  # in a block's sample, for it to give the block's curvature
WINDOW = 100  # rows whose level shares are compared with those before

Learner = Callable[[Labelled, DataStats], Any]  # of a block's rows, and their statistics


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each member's matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


@dataclass(frozen=True)
class Summary:
    """Some rows' loss as a sum of quadratics, each taken at a point of its own, and their meat.

    slope: at parameters of 0.
    first, second: the sums of H point and of point' H point, from which `drift` follows.
    """

    hessian: np.ndarray
    slope: np.ndarray
    meat: np.ndarray | None
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def at(
        cls, point: np.ndarray, gradient: np.ndarray, hessian: Any, meat: np.ndarray | None
    ) -> "Summary":
        first = times(hessian, point)
        return cls(hessian, gradient - first, meat, first, (first * point).sum(axis=1))

    @classmethod
    def of(cls, objective: Objective, rows: Labelled, point: np.ndarray, order: Order) -> "Summary":
        sums = _sums_at(objective, rows, point, order)
        return cls.at(point, sums.gradient, sums.hessian, sums.meat)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.hessian + other.hessian,
            self.slope + other.slope,
            add_known(self.meat, other.meat),
            self.first + other.first,
            self.second + other.second,
        )

    def gradient(self, params: np.ndarray) -> np.ndarray:
        return self.slope + times(self.hessian, params)

    def drift(self, params: np.ndarray) -> np.ndarray:
        """For each member, the sum of (params - point)' H (params - point)."""
        return self.second + (params * (times(self.hessian, params) - 2 * self.first)).sum(axis=1)

    def with_points_moved(self, step: np.ndarray) -> "Summary":
        return replace(self, first=self.first + times(self.hessian, step), second=self.drift(-step))


@dataclass(frozen=True)
class Update:
    """What some blocks add to the past: a summary of their ordinary rows, and the other rows.

    points: the sum of those at which each block's quadratic was taken.
    """

    summary: Summary
    held: Held
    points: np.ndarray
    n_blocks: int = 1

    def __add__(self, other: "Update") -> "Update":
        return Update(
            self.summary + other.summary,
            self.held + other.held,
            self.points + other.points,
            self.n_blocks + other.n_blocks,
        )


def newton_update(
    objective: Objective,
    past: Quadratic,
    order: Order,
    earlier: tuple[Moments, int],
    room: int,
    rows: Labelled,
    stats: DataStats,
) -> Update | None:
    """The rows' quadratic, near their optimum with the past as prior. None if a level is new.

    Mostly the past's own optimum is near enough, and one sweep over the rows then does.
    `earlier` has the moments and the number of the past's rows. Up to `room` rows are held.
    """
    if not len(rows) or not objective.datafit.weighting.present[rows.ranks].all():
        return None
    if (design := objective.datafit.design).is_linear:
        # The objective knows the first rows alone, in which a rare dummy may have been all 0.
        own = stats.moments.extent(design.features.center)
        objective = replace(objective, extent=np.maximum(objective.extent, own))
    moments = earlier[0] + stats.moments
    mean_weight = (moments.weight.max() or np.inf) / (earlier[1] + len(rows))
    influence = Influence.among(objective, rows, moments, mean_weight)
    held, rows = influence.split(rows, room)
    if objective.datafit.loss.is_likelihood:
        # A sample's weights would be squared in the meat of sampling weights.
        is_fair = order < Order.MEAT or not objective.datafit.weighting.sampling
        enough = _ROWS_PER_PARAMETER * past.center.shape[1]
        if is_fair and enough <= len(stats.sample) < len(rows) / 2:
            sample = influence.without(held, stats).weighted_sample()
            sums = _sums_at(objective, sample, past.center, order)
            gradient = _sums_at(objective, rows, past.center, Order.GRADIENT).gradient
        else:
            sums = _sums_at(objective, rows, past.center, order)
            gradient = sums.gradient
        assert sums.hessian is not None
        hessian = past.matrix + sums.hessian
        if np.isfinite(hessian).all():
            optimum = Quadratic.around(past.center, gradient, hessian, objective.free).center
            if _is_short(objective, past.center, optimum - past.center, hessian):
                summary = Summary.at(past.center, gradient, sums.hessian, sums.meat)
                return Update(summary, held, past.center)
    found = minimise_exactly(
        replace(objective, prior=past).in_memory(rows), _BLOCK_TOL, past.center, order
    )
    # At the joint optimum the block's slope balances the past's, which fixes its quadratic.
    gradient = times(past.matrix, past.center - found.params)
    summary = Summary.at(found.params, gradient, found.hessian - past.matrix, found.meat)
    return Update(summary, held, found.params)


def _sums_at(objective: Objective, rows: Labelled, params: np.ndarray, order: Order) -> Sums:
    """With no penalty."""
    no_penalty = replace(objective.penalty, strength=0 * objective.penalty.strength)
    unpenalised = replace(objective, penalty=no_penalty).in_memory(rows)
    return unpenalised(np.arange(len(params)), params, order)


def with_summary(
    objective: Objective, summary: Summary, rows: Labelled, near: np.ndarray
) -> Objective:
    """The loss of the `rows` plus the summary, whose value is counted from a point `near` by."""
    objective, slopes = objective.in_memory(rows), summary.gradient(near)
    on_rows = objective.evaluate
    assert on_rows

    def evaluate(datafit: DataFit, members: np.ndarray, params: np.ndarray, order: Order) -> Sums:
        sums, step = on_rows(datafit, members, params, order), params - near[members]
        slope, change = slopes[members], times(summary.hessian[members], step)
        return Sums(
            sums.value + (step * (slope + change / 2)).sum(axis=1),
            sums.gradient + slope + change,
            None if sums.hessian is None else sums.hessian + summary.hessian[members],
            sums.meat,
        )

    return replace(objective, evaluate=evaluate)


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
