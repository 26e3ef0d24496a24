"""What the incremental solver learns from one block, and how such findings merge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from elor_dask.core.sampling import SamplePlan
from elor_dask.core.sums import Order, add_known
from elor_dask.execution.blocks import Block, Layout
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.problem import Problem
from elor_dask.fitting.selection import select_rows
from elor_dask.solvers.discriminant import Scatter
from elor_dask.solvers.objective import Quadratic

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


@dataclass(frozen=True)
class Round:
    survey: Survey
    update: Any  # an Update, the discriminant's Scatter, or None
    counts: list[np.ndarray]  # by level, for each block

    def merged(self, other: "Round", plan: SamplePlan) -> "Round":
        update = self.update + other.update if self.update and other.update else None
        survey = self.survey.merged(other.survey, plan)
        return Round(survey, update or self.update or other.update, self.counts + other.counts)


def shares_differ(recent: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two sets of level counts differ by much, and by more than chance."""
    if earlier.sum() < WINDOW:
        return False
    table = np.array([recent, earlier])[:, recent + earlier > 0]
    shares = table / table.sum(axis=1, keepdims=True)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chance = special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum())
    return bool(np.abs(shares[0] - shares[1]).sum() / 2 > 0.4 and chance < 1e-9)


def visit_block(
    seed: int,
    order: Order,
    layout: Layout,
    levels: np.ndarray,
    plan: SamplePlan,
    first_row: int,
    problem: Problem | None,
    past: Quadratic | Scatter | None,
    block: Block,
) -> Round:
    chosen = select_rows(block, layout, levels)
    sample, compiled = chosen.sample(seed, first_row), bool(problem and problem.compiled)
    survey = Survey.of(chosen, layout, len(levels), plan, sample, compiled)
    if problem is not None and isinstance(past, Scatter):
        return Round(survey, problem.scatter(chosen), [survey.counts])
    if (
        problem is None
        or not isinstance(past, Quadratic)
        or not survey.n_rows
        or survey.counts[~problem.present].any()
    ):
        return Round(survey, None, [survey.counts])
    found = problem.solve(chosen, _BLOCK_TOL, past.center, order, past)
    # At the joint optimum the block's slope balances the past's, which fixes its quadratic.
    pull = (found.hessian @ (found.params - past.center)[..., None])[..., 0]
    update = Update(found.hessian - past.matrix, pull, found.meat, found.params[None])
    return Round(survey, update, [survey.counts])
