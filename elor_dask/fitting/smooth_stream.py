"""`partial_fit` for formulas with smooth terms.

The first batch fixes the terms. The rows so far are summed up as a quadratic, and each new block is
fitted together with that, on the client. The strengths go on adapting as the rows grow.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.fitting.mixed import approximation_note
from elor_dask.fitting.notes import no_errors_note, rescaled_weights_note
from elor_dask.fitting.smooth import IN_MEMORY, threads
from elor_dask.fitting.smooth_members import SmoothMembers, smooth_members
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.visit import Learner
from elor_dask.solvers.smoothing import minimise_and_smooth

_ONE_BLOCK = replace(IN_MEMORY, tol=0.01, max_updates=2)


@dataclass(frozen=True, eq=False)
class SmoothStream(Stream):
    past: SmoothMembers | None = None  # type: ignore[assignment]

    def _round_size(self, done: int, block_rows: float) -> int:
        return 1

    def _learner(self, objective: Any, n_blocks: int) -> Learner:
        return _plain_rows

    def _updated(self, update: Labelled | None, refit: bool, new_level: bool) -> Self:
        assert self.stats and self.objective
        stats, problem, past = self.stats, self.objective, self.past
        if stats.present.sum() < 2 or not (update or refit or new_level or past is None):
            return self
        with threads(stats) as in_threads:
            if new_level or refit or past is None:
                objective = problem.on_sample(stats, in_threads)
                params, strengths = problem.start(objective, stats)
                solution = minimise_and_smooth(objective, params, strengths, IN_MEMORY)
                stream, meat = replace(self, rows_at_refit=stats.n_rows), None
            else:
                assert update
                objective = replace(past.objective, map=in_threads, past=past.summary)
                objective = objective.holding(update.X, objective.datafit.weighting(update))
                solution = minimise_and_smooth(objective, past.params, past.strengths, _ONE_BLOCK)
                stream, meat = self, past.meat
            members = smooth_members(objective, solution, self.data, self.cov_type, meat=meat)
        return replace(stream, past=members)

    @property
    def _members(self) -> SmoothMembers:
        assert self.past
        return self.past

    def _notes(self) -> list[Any]:
        objective = self._members.objective
        assert self.stats
        return [
            *approximation_note(objective, "the rows came in batches"),
            *no_errors_note(self._members.errors, objective.priors.free, objective.priors.n_dense),
            *rescaled_weights_note(self.stats, objective.datafit.weighting.sampling),
        ]


def _plain_rows(rows: Labelled, _: DataStats) -> Labelled:
    return Labelled(rows.X, rows.ranks, rows.weights)
