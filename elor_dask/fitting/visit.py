"""What a stream learns from one block, and how the findings of several blocks merge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, add_known
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting.selection import Selection
from elor_dask.solvers.newton import minimise_exactly

_BLOCK_TOL = 0.1
WINDOW = 100  # rows whose level shares are compared with those before


@dataclass(frozen=True)
class Update:
    """What some blocks add to the past: curvature, its product with their optima, and meat."""

    hessian: np.ndarray
    pull: np.ndarray
    meat: np.ndarray | None
    optima: np.ndarray  # (blocks, members, parameters)

    def __add__(self, other: "Update") -> "Update":
        optima = np.concatenate([self.optima, other.optima])
        meat = add_known(self.meat, other.meat)
        return Update(self.hessian + other.hessian, self.pull + other.pull, meat, optima)


def newton_update(
    objective: Objective, past: Quadratic, order: Order, rows: Labelled
) -> Update | None:
    """Fit the rows with the past as their prior. Rows with a new level call for a refit instead."""
    if not len(rows) or not objective.datafit.weighting.present[rows.ranks].all():
        return None
    found = minimise_exactly(
        replace(objective, prior=past).in_memory(rows), _BLOCK_TOL, past.center, order
    )
    # At the joint optimum the block's slope balances the past's, which fixes its quadratic.
    pull = (found.hessian @ (found.params - past.center)[..., None])[..., 0]
    return Update(found.hessian - past.matrix, pull, found.meat, found.params[None])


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
    learn: Callable[[Labelled], Any] | None,
    rows: Selection,
) -> Visit:
    stats = describe(rows)
    return Visit(stats, learn(rows) if learn else None, [stats.counts])


def shares_differ(recent: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two sets of level counts differ by much, and by more than chance."""
    if earlier.sum() < WINDOW:
        return False
    table = np.array([recent, earlier])[:, recent + earlier > 0]
    shares = table / table.sum(axis=1, keepdims=True)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chance = special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum())
    return bool(np.abs(shares[0] - shares[1]).sum() / 2 > 0.4 and chance < 1e-9)
