"""Which stream each solver has, and the discriminant's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.fitting.discriminant import Discriminant, scatter_of
from elor_dask.fitting.members import Members, Newton
from elor_dask.fitting.newton_stream import NewtonStream
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.smooth import Smoother
from elor_dask.fitting.smooth_stream import SmoothStream
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.visit import Learner
from elor_dask.model.record import Note
from elor_dask.solvers.discriminant import Scatter


class DiscriminantStream(Stream):
    """The discriminant's sums simply add up, so its stream is exact."""

    def _learner(self, objective: Objective, n_blocks: int) -> Learner:
        return partial(_block_scatter, objective.datafit)

    def _updated(self, update: Any, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        if refit or self.past is None:
            whole = scatter_of(self.objective.datafit, self.stats.sample)
            return replace(self, past=whole, rows_at_refit=self.stats.n_rows)._rescaled()
        return replace(self, past=self.past + update)._rescaled()

    def _shortfall(self) -> list[Note]:
        return []

    @cached_property
    def _members(self) -> Members:
        assert self.objective and isinstance(self.parts.solver, Discriminant)
        return Members(
            self.objective, self.parts.solver.solve(self.objective, self.past), self.past
        )


def _block_scatter(datafit: DataFit, rows: Labelled, _: DataStats) -> Scatter:
    return scatter_of(datafit, rows)


_STREAMS: dict[type, Callable[..., Stream]] = {
    Newton: NewtonStream,
    Discriminant: DiscriminantStream,
    Smoother: SmoothStream,
}


def new_stream(parts: Parts, levels: np.ndarray, cov_type: str | None) -> Stream:
    stream = next(own for solver, own in _STREAMS.items() if isinstance(parts.solver, solver))
    return stream(parts, levels, cov_type)
