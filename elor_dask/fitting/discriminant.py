"""Fit discriminant members, in closed form from one pass for the scatter."""

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.fitting.columns import fits_in_memory
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import Names, no_direction_note
from elor_dask.solvers.discriminant import Scatter, discriminate


def scatter_of(datafit: DataFit, rows: Labelled) -> Scatter:
    """Over the whole scale, so that a level may first appear in later rows."""
    design, factors = datafit.design, datafit.weighting.factors
    weights = rows.weights * factors[rows.ranks]
    each = (
        Scatter.of(design.matrix(rows.X[at]).columns, rows.ranks[at], weights[at], len(factors))
        for at in batches(max(1, len(rows)), design.width)
    )
    return reduce(operator.add, each)


@dataclass(frozen=True)
class Discriminant:
    u: float
    C: float | None

    def fit(
        self, objective: Objective, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        summarise, stats = partial(scatter_of, objective.datafit), data.stats
        in_memory = fits_in_memory(objective, stats)
        scatter = summarise(stats.sample) if in_memory else data.one_pass(summarise)
        params = self.solve(objective, scatter)
        flat = np.count_nonzero(params[:, : len(objective.fitted)], axis=1) == 0
        return Members(objective, params, scatter, notes=no_direction_note(names, flat))

    def n_matrices(self, n_members: int, cov_type: str | None) -> int:
        return 1

    def refit(self, members: Members, rows: Labelled) -> np.ndarray:
        return self.solve(members.objective, scatter_of(members.objective.datafit, rows))

    def solve(self, objective: Objective, scatter: Scatter) -> np.ndarray:
        units = np.sqrt(np.diagonal(objective.penalty.matrix))
        return discriminate(scatter, objective.datafit.loss.relabelling, units, self.u, self.C)
