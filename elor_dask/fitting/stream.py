"""The incremental solver, which looks at each row once.

The rows so far are summarised by a quadratic: their optimum and their curvature. Each block is
fitted with that as its prior, and its own quadratic is then added. A quadratic taken far from the
final optimum is a poor summary, so while the reservoir still holds every row they are refitted
exactly each time their number doubles. They are also refitted when a new level appears.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.linalg import solve
from elor_dask.core.sampling import SamplePlan
from elor_dask.core.sums import Order, add_known
from elor_dask.execution.blocks import Layout
from elor_dask.execution.rows import Rows
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting import diagnostics
from elor_dask.fitting.assembly import active_names, assemble
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.ensemble import with_fusion
from elor_dask.fitting.first_pass import Survey, plan_for
from elor_dask.fitting.posing import pose
from elor_dask.fitting.problem import SMOOTHING_IN_PASSES, Problem
from elor_dask.fitting.separation import separated_alone, separation_note
from elor_dask.fitting.shrinkage import Shrinkage, penalised_note
from elor_dask.fitting.visit import WINDOW, Round, Update, shares_differ, visit_block
from elor_dask.model.model import Model
from elor_dask.model.record import FALLBACK, FitRecord, Note
from elor_dask.model.settings import Settings
from elor_dask.solvers.discriminant import Scatter
from elor_dask.solvers.objective import Quadratic

_MOST_BLOCKS = 32  # in one round; rounds do not depend on the workers, so neither does the result
_WEAKEST_PENALTY = 1e6  # a stream cannot know which columns are redundant, so C stays finite


@dataclass(frozen=True, eq=False)
class Stream:
    """The state after some rows. `absorb` returns the next, so a refused batch changes nothing."""

    settings: Settings
    levels: np.ndarray
    cov_type: str | None
    factors: np.ndarray | None = None  # where not given, the first batch fixes them
    rows_offered: int = 0
    survey: Survey | None = None
    problem: Problem | None = None
    past: Quadratic | Scatter | None = None
    meat: np.ndarray | None = None
    rows_at_refit: int = 0
    window: np.ndarray | None = None
    unshuffled: bool = False
    n_passes: int = 1
    settled: Model | None = None  # after a `fit`, whose rows are gone: its fusion stays

    @classmethod
    def after(
        cls,
        model: Model,
        problem: Problem,
        survey: Survey,
        past: Quadratic | Scatter,
        meat: np.ndarray | None = None,
    ) -> "Stream":
        """Carry on from an exact fit."""
        cov_type = None if model.record.cov_type == "cluster" else model.record.cov_type
        problem = replace(problem.in_double(), smoothing=SMOOTHING_IN_PASSES)
        stream = cls(model.settings, model.levels, cov_type, None, survey.n_rows, survey)
        return replace(stream, problem=problem, past=past, meat=meat).settle(model)

    def settle(self, model: Model) -> "Stream":
        """Forget the reservoir, so that a fitted estimator holds none of its training rows."""
        assert self.survey
        survey = replace(self.survey, sample=self.survey.sample[np.arange(0)])
        return replace(self, survey=survey, settled=model)

    def absorb(self, rows: Rows) -> "Stream":
        """Visit the blocks in random order, in rounds that double in size."""
        draws = uniform(np.arange(len(rows.blocks)), self.settings.seed, Purpose.FOLD)
        order, stream, done = np.argsort(draws).tolist(), self, 0
        while done < len(order):
            blocks = order[done : done + min(max(done, 1), _MOST_BLOCKS)]
            done += len(blocks)
            offered = self.rows_offered + rows.n_rows * done // len(order)
            about = rows.n_rows * len(blocks) // len(order)  # for the progress reports
            with one_blas_thread():
                stream = stream._round(rows.subset(blocks, about), offered)
        if stream.unshuffled and not self.unshuffled:
            warn(
                "The rows seem to be sorted by label: the level shares change sharply from batch "
                "to batch. The incremental solver needs shuffled rows, and its fit may be poor. "
                "Shuffle them, or use fit with the newton solver, which takes any order."
            )
        return replace(stream, rows_offered=self.rows_offered + rows.n_rows)

    def _round(self, rows: Rows, offered: int) -> "Stream":
        plan = plan_for(rows, max(offered, 1), len(self.levels))
        if self.survey is None or not self.survey.n_rows:
            plan = replace(plan, rate=1.0)  # the first block is fitted whole
        problem = self.problem and replace(self.problem, layout=rows.layout).for_rows(offered)
        visit = partial(
            visit_block,
            self.settings.seed,
            self._order,
            rows.layout,
            self.levels,
            plan,
            self.rows_offered,
            problem,
            self.past,
        )
        found = rows.reduce(f"rows to {offered:,}", visit, partial(Round.merged, plan=plan))
        survey = self.survey.merged(found.survey, plan) if self.survey else found.survey
        stream = replace(self._watched(found.counts), survey=survey)
        if not survey.n_rows:
            return stream
        afresh = survey.is_whole and survey.n_rows >= 2 * self.rows_at_refit
        new_level = self.past is None or (problem and (survey.present != problem.present).any())
        if problem is None or (afresh and self._is_provisional(problem)):
            problem = self.pose(rows.layout, survey)
        if self.settings.base == "discriminant":  # its sums simply add up, so the stream is exact
            stream = replace(stream, problem=replace(problem, present=survey.present))
            if afresh or self.past is None:
                whole = problem.scatter(survey.sample)
                return replace(stream, past=whole, rows_at_refit=survey.n_rows)._rescaled()
            return replace(stream, past=self.past + found.update)._rescaled()
        if new_level and self.settled:
            raise ElorError(
                f"This batch has the level {listing(self.levels[survey.present > problem.present])}"
                ", which the rows given to fit lacked. Fit again on all the rows."
            )
        stream = replace(stream, problem=replace(problem, present=survey.present))
        if survey.present.sum() < 2:
            return stream
        if new_level or afresh:
            return replace(stream, past=None)._rescaled()._refitted(plan)
        return (stream._updated(found.update) if found.update else stream)._rescaled()

    def pose(self, layout: Layout, survey: Survey) -> Problem:
        settings = self.settings
        settings = replace(settings, C=_WEAKEST_PENALTY) if settings.C == np.inf else settings
        problem = pose(settings, layout, self.levels, survey)
        return problem if self.factors is None else replace(problem, factors=self.factors)

    def _is_provisional(self, problem: Problem) -> bool:
        """Whether to take new means or landmarks. A full set of landmarks stays."""
        kernel = problem.features.kernel
        return kernel is None or len(kernel.landmarks) < self.settings.n_components

    def _rescaled(self) -> "Stream":
        """With the penalty on the scale of all rows so far. A column may be constant at first."""
        assert self.survey and self.problem
        if self.problem.features.kernel is not None:
            return self
        features = replace(self.problem.features, scale=self.survey.features().scale)
        problem, past = replace(self.problem, features=features), self.past
        if isinstance(past, Quadratic):
            change = problem.ridge.matrix - self.problem.ridge.matrix
            matrix, pull = past.matrix + change, (change @ past.center[..., None])[..., 0]
            past = Quadratic(past.center - _solved(matrix, pull, problem.free), matrix)
        return replace(self, problem=problem, past=past)

    def _refitted(self, plan: SamplePlan) -> "Stream":
        assert self.survey and self.problem
        survey = self.survey
        # A reservoir that has dropped rows counts for no more than the rows that it holds.
        sample = survey.sample.standing_for(
            survey.totals * len(survey.sample) / survey.n_rows, plan
        )
        found = self.problem.solve(sample, tol=0.01, final=self._order)
        past = Quadratic(found.params, found.hessian)
        return replace(self, past=past, meat=found.meat, rows_at_refit=survey.n_rows)

    def _updated(self, update: Update) -> "Stream":
        assert isinstance(self.past, Quadratic) and self.problem
        hessian = self.past.matrix + update.hessian
        params = self.past.center + _solved(hessian, update.pull, self.problem.free)
        for member, free in enumerate(self.problem.free):
            cuts = slice(len(self.problem.kept), None)
            if (np.diff(params[member, cuts][free[cuts]]) <= 0).any():
                params[member] = update.optima[:, member].mean(axis=0)
        return replace(
            self, past=Quadratic(params, hessian), meat=add_known(self.meat, update.meat)
        )

    def _watched(self, counts: list[np.ndarray]) -> "Stream":
        """Compare the level shares of the latest rows with those of all before them."""
        seen = self.survey.counts if self.survey else np.zeros(len(self.levels), int)
        window, unshuffled = 0 * seen if self.window is None else self.window, self.unshuffled
        for block in counts:
            seen, window = seen + block, window + block
            if window.sum() >= WINDOW:
                unshuffled = unshuffled or shares_differ(window, seen - window)
                window = 0 * seen
        return replace(self, window=window, unshuffled=unshuffled)

    @property
    def is_ready(self) -> bool:
        """Whether two levels have been seen, so that there is a model."""
        return self.past is not None and self.survey is not None and self.survey.present.sum() >= 2

    @property
    def _order(self) -> Order:
        return Order.MEAT if self.cov_type == "sandwich" else Order.HESSIAN

    @cached_property
    def _params(self) -> np.ndarray:
        assert self.problem and self.past
        if isinstance(self.past, Scatter):
            return self.problem.discriminate(self.past)
        return self.past.center

    @cached_property
    def members(self) -> Model:
        """The model so far without its fusion, which takes longer to learn than a batch."""
        assert self.survey and self.problem and self.past
        errors = None
        if self.cov_type is not None and isinstance(self.past, Quadratic):
            errors = covariance(self.past.matrix, self.meat, self.problem.free)
        notes = diagnostics.empty_level_note(self.levels, self.survey.present)
        record = FitRecord(
            self.n_passes, not self.unshuffled, self.cov_type, [], notes, dict(self.survey.left_out)
        )
        model = assemble(self.problem, self.survey, self._params, errors, None, record)
        return replace(model, settings=self.settings)

    @cached_property
    def model(self) -> Model:
        assert self.survey and self.problem and self.past
        with one_blas_thread():
            record = self.members.record.with_notes(self._coefficient_notes())
            members = replace(self.members, record=record)
            if not self.settled or self.settings.fusion != "learned":
                return with_fusion(members, self.problem, self.survey, self._params)
        if single := self.settled.single:  # it has seen only the rows given to `fit`
            seen = self.settled.level_weights.sum() / members.level_weights.sum()
            single = replace(single, share=single.share * seen)
        record = record.with_notes([] if single else self._settled_notes(FALLBACK))
        return replace(members, fusion=self.settled.fusion, single=single, record=record)

    def _settled_notes(self, *kinds: str) -> list[Note]:
        notes = self.settled.record.notes if self.settled else []
        return [note for note in notes if note.kind in kinds]

    def _coefficient_notes(self) -> list[Note]:
        """Which coefficients are separated, or moved by the penalty that a stream always keeps."""
        assert self.survey and self.problem
        problem, past, errors = self.problem, self.past, self.members.covariance
        if not self.settings.is_likelihood or not isinstance(past, Quadratic):
            return []
        shrinkage = Shrinkage.at(problem, past.center, past.matrix)
        # More rows cannot separate what the rows given to `fit` did not.
        separated = np.zeros(shrinkage.shift.shape, bool)
        separated = separated if self.settled else separated_alone(problem, self.survey)
        notes = self._settled_notes("redundant", "collinear", "few rows", "separated")
        notes += separation_note(separated, problem.layout.feature_names, active_names(problem))
        if errors is None:
            return notes
        errors = covariance(past.matrix, self.meat, problem.free)
        notes += diagnostics.fractional_counts_note(self.settings, self.survey, str(self.cov_type))
        return notes + penalised_note(problem, shrinkage, errors, separated)


def _solved(matrices: np.ndarray, right: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Each member's matrix^-1 @ right over its free parameters, and 0 for the others."""
    result = np.zeros_like(right)
    for member, own in enumerate(free):
        result[member, own] = solve(matrices[member][np.ix_(own, own)], right[member, own])
    return result
