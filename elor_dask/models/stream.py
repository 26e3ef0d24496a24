"""The incremental solver, which looks at each row once.

The rows so far are summarised by a quadratic: their optimum and their curvature. Each block is
fitted with that as its prior, and its own quadratic is then added. A quadratic taken far from the
final optimum is a poor summary, so while the reservoir still holds every row they are refitted
exactly each time their number doubles. They are also refitted when a new level appears.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from elor_dask.core.errors import ElorError, listing, warn
from elor_dask.core.hashing import Purpose, uniform
from elor_dask.core.linalg import solve
from elor_dask.core.losses import Need, add_known
from elor_dask.core.sampling import SamplePlan
from elor_dask.execution.rows import Block, Layout, Rows
from elor_dask.execution.threads import one_blas_thread
from elor_dask.models import diagnostics
from elor_dask.models.assembly import assemble
from elor_dask.models.covariance import covariance
from elor_dask.models.ensemble import fuse_members
from elor_dask.models.model import FitRecord, Model
from elor_dask.models.posing import pose
from elor_dask.models.problem import SMOOTHING_IN_PASSES, Problem
from elor_dask.models.settings import Settings
from elor_dask.models.survey import Survey, plan_for
from elor_dask.models.training import choose_rows
from elor_dask.solvers.discriminant import Scatter
from elor_dask.solvers.objective import Quadratic

_MOST_BLOCKS = 32  # in one round; rounds do not depend on the workers, so neither does the result
_WEAKEST_PENALTY = 1e6  # a stream cannot know which columns are redundant, so C stays finite
_BLOCK_TOL = 0.1
_WINDOW = 100  # rows whose level shares are compared with those before


@dataclass(frozen=True)
class _Update:
    """What some blocks add to the past: curvature, its product with their optima, and meat."""

    hessian: np.ndarray
    pull: np.ndarray
    meat: np.ndarray | None
    optima: np.ndarray  # (blocks, members, parameters)

    def __add__(self, other: "_Update") -> "_Update":
        optima = np.concatenate([self.optima, other.optima])
        meat = add_known(self.meat, other.meat)
        return _Update(self.hessian + other.hessian, self.pull + other.pull, meat, optima)


@dataclass(frozen=True)
class _Round:
    survey: Survey
    update: Any  # an _Update, the discriminant's Scatter, or None
    counts: list[np.ndarray]  # by level, for each block

    def merged(self, other: "_Round", plan: SamplePlan) -> "_Round":
        update = self.update + other.update if self.update and other.update else None
        survey = self.survey.merged(other.survey, plan)
        return _Round(survey, update or self.update or other.update, self.counts + other.counts)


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
            with one_blas_thread():
                stream = stream._round(rows.subset(blocks), offered)
        if stream.unshuffled and not self.unshuffled:
            warn(
                "The rows seem to be sorted by label: the level shares change sharply from batch "
                "to batch. The incremental solver needs shuffled rows, and its fit may be poor. "
                "Shuffle them, or use fit with the newton solver, which takes any order."
            )
        return replace(stream, rows_offered=self.rows_offered + rows.n_rows)

    def _round(self, rows: Rows, offered: int) -> "Stream":
        plan = plan_for(max(offered, 1), len(self.levels), rows.n_features)
        if self.problem is None:
            plan = replace(plan, rate=1.0)  # the first block is fitted whole
        problem = self.problem and replace(self.problem, layout=rows.layout)
        visit = partial(
            _visit,
            self.settings.seed,
            self._need,
            rows.layout,
            self.levels,
            plan,
            self.rows_offered,
            problem,
            self.past,
        )
        found = rows.reduce(f"rows to {offered:,}", visit, partial(_Round.merged, plan=plan))
        survey = self.survey.merged(found.survey, plan) if self.survey else found.survey
        stream = replace(self._watched(found.counts), survey=survey)
        if not survey.n_rows:
            return stream
        if problem is None:
            settings = self.settings
            settings = replace(settings, C=_WEAKEST_PENALTY) if np.inf == settings.C else settings
            problem = pose(settings, rows.layout, self.levels, survey)
            problem = problem if self.factors is None else replace(problem, factors=self.factors)
        if self.settings.base == "discriminant":  # its sums simply add up, so the stream is exact
            past = problem.scatter(survey.sample) if self.past is None else self.past
            if isinstance(past, Scatter) and isinstance(found.update, Scatter):
                past += found.update
            return replace(stream, problem=replace(problem, present=survey.present), past=past)
        new_level = self.past is None or (survey.present != problem.present).any()
        if new_level and self.settled:
            raise ElorError(
                f"This batch has the level {listing(self.levels[survey.present > problem.present])}"
                ", which the rows given to fit lacked. Fit again on all the rows."
            )
        stream = replace(stream, problem=replace(problem, present=survey.present))
        if survey.present.sum() < 2:
            return stream
        if new_level or (survey.is_whole and survey.n_rows >= 2 * self.rows_at_refit):
            return stream._refitted(plan)
        return stream._updated(found.update) if found.update else stream

    def _refitted(self, plan: SamplePlan) -> "Stream":
        assert self.survey and self.problem
        survey = self.survey
        # A reservoir that has dropped rows counts for no more than the rows that it holds.
        sample = survey.sample.standing_for(
            survey.totals * len(survey.sample) / survey.n_rows, plan
        )
        found = self.problem.solve(sample, tol=0.01, final=self._need)
        past = Quadratic(found.params, found.hessian)
        return replace(self, past=past, meat=found.meat, rows_at_refit=survey.n_rows)

    def _updated(self, update: _Update) -> "Stream":
        assert isinstance(self.past, Quadratic) and self.problem
        hessian, params = self.past.matrix + update.hessian, self.past.center.copy()
        for member, free in enumerate(self.problem.free):
            step = solve(hessian[member][np.ix_(free, free)], update.pull[member, free])
            params[member, free] += step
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
            if window.sum() >= _WINDOW:
                unshuffled = unshuffled or shares_differ(window, seen - window)
                window = 0 * seen
        return replace(self, window=window, unshuffled=unshuffled)

    @property
    def is_ready(self) -> bool:
        """Whether two levels have been seen, so that there is a model."""
        return self.past is not None and self.survey is not None and self.survey.present.sum() >= 2

    @property
    def _need(self) -> Need:
        return Need.MEAT if self.cov_type == "sandwich" else Need.HESSIAN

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
            1, not self.unshuffled, self.cov_type, [], notes, dict(self.survey.left_out)
        )
        model = assemble(self.problem, self.survey, self._params, errors, None, record)
        return replace(model, settings=self.settings)

    @cached_property
    def model(self) -> Model:
        assert self.survey and self.problem and self.past
        if self.settled and self.settings.fusion == "learned":
            return replace(self.members, fusion=self.settled.fusion)
        with one_blas_thread():
            fusion = fuse_members(self.problem, self.survey, self._params)
        return replace(self.members, fusion=fusion)


def shares_differ(recent: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether two sets of level counts differ by much, and by more than chance."""
    if earlier.sum() < _WINDOW:
        return False
    table = np.array([recent, earlier])[:, recent + earlier > 0]
    shares = table / table.sum(axis=1, keepdims=True)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chance = special.chdtrc(table.shape[1] - 1, ((table - expected) ** 2 / expected).sum())
    return bool(np.abs(shares[0] - shares[1]).sum() / 2 > 0.4 and chance < 1e-9)


def _visit(
    seed: int,
    need: Need,
    layout: Layout,
    levels: np.ndarray,
    plan: SamplePlan,
    first_row: int,
    problem: Problem | None,
    past: Quadratic | Scatter | None,
    block: Block,
) -> _Round:
    chosen = choose_rows(block, layout, levels)
    survey = Survey.of(chosen, layout, len(levels), plan, chosen.sample(seed, first_row))
    if problem is not None and isinstance(past, Scatter):
        return _Round(survey, problem.scatter(chosen), [survey.counts])
    if (
        problem is None
        or not isinstance(past, Quadratic)
        or not survey.n_rows
        or survey.counts[~problem.present].any()
    ):
        return _Round(survey, None, [survey.counts])
    found = problem.solve(chosen, _BLOCK_TOL, past.center, need, past)
    # At the joint optimum the block's slope balances the past's, which fixes its quadratic.
    pull = (found.hessian @ (found.params - past.center)[..., None])[..., 0]
    update = _Update(found.hessian - past.matrix, pull, found.meat, found.params[None])
    return _Round(survey, update, [survey.counts])
