"""The driver for formulas with smooth terms: fit the sample, polish in passes, take the errors."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.core.losses import Targets
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.design.priors import Priors
from elor_dask.design.smooth_objective import Slope, SmoothObjective, block_slope
from elor_dask.execution.machine import cpu_count
from elor_dask.fitting import mixed, notes
from elor_dask.fitting.columns import check_columns
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members, history_of
from elor_dask.fitting.notes import Names
from elor_dask.fitting.parametric import ColumnData, as_linear, with_offsets
from elor_dask.fitting.separation import separated_alone
from elor_dask.fitting.shrinkage import has_few_rows
from elor_dask.fitting.smooth_members import smooth_members
from elor_dask.model.record import Note
from elor_dask.solvers.smoothing import SmoothSolution, Stopping, minimise_and_smooth

_MOST_BESIDE_SMOOTHS = 1000  # parametric coefficients
_LARGE_GRADIENT = 500_000  # cells; such sums should be merged where they are made
_LEAST_RIDGE = 1e-3  # bounds a coefficient that several columns separate together
_FIRST_STRENGTH = 4.0  # a term then moves the score by about a half
_STRONGEST_WIDE_START = 16.0  # a standard deviation of a quarter
_THREADED_CELLS = 20_000  # rows times terms, below which threads cost more than they save
TOL_IN_PASSES = 10  # times `tol`; no pass is spent on a hundredth of the estimates' own variance
_TOL_OF_SUM = 0.1
ROWS_PER_GAIN = 10_000  # a unit of marginal likelihood on so many rows changes no prediction
IN_MEMORY = Stopping(tol=1e-3, gain=1.0, max_updates=25, max_evaluations=300)
ROUGHLY = Stopping(tol=0.1, gain=2.0, max_updates=8, max_evaluations=60)


@dataclass(frozen=True)
class SmoothProblem:
    """All that is known before the solver starts.

    dense: the objective of the parametric terms alone, if there are any.
    """

    datafit: DataFit
    dense: Objective | None

    @classmethod
    def of(cls, datafit: DataFit, stats: DataStats, strength: float | None) -> "SmoothProblem":
        design = datafit.design.dense
        if design.width > _MOST_BESIDE_SMOOTHS:
            raise ElorError(
                f"A formula with terms such as s() or re() may have {_MOST_BESIDE_SMOOTHS:,} "
                f"unpenalised coefficients, and this has {design.width:,}. Put its largest "
                "factors in s()."
            )
        # The solver scales the loss by what a unit of weight is worth, and C must keep its meaning.
        strength = strength and strength * per_weight(datafit, stats)
        dense = (
            Objective.of(replace(datafit, design=design), stats, strength) if design.terms else None
        )
        return cls(datafit, dense)

    def with_datafit(self, **changes: Any) -> "SmoothProblem":
        return replace(self, datafit=replace(self.datafit, **changes))

    def penalised_at_least(self, strength: float) -> "SmoothProblem":
        return replace(self, dense=self.dense and self.dense.penalised_at_least(strength))

    def priors(self) -> Priors:
        cuts, dense = self.datafit.loss.relabelling.used, self.dense
        if dense is None:
            return Priors.of(self.datafit.design, np.zeros((len(cuts), 0)), np.zeros(0, bool), cuts)
        ridge = np.maximum(dense.penalty.strength, _LEAST_RIDGE) * np.diagonal(dense.penalty.matrix)
        return Priors.of(self.datafit.design, ridge, dense.fitted, cuts)

    def on_sample(self, stats: DataStats, map: Any) -> SmoothObjective:
        """The sample stands for all the rows, but is worth only as much as its own."""
        sample, copies = stats.even_sample
        ranks, weights, meat_weights = self.datafit.weighting(sample)
        datafit, scale = (
            replace(self.datafit, compile=True),
            per_weight(self.datafit, stats, copies),
        )
        objective = SmoothObjective(datafit, self.priors(), [], scale, map, per_row=scale)
        return objective.holding(sample.X, Targets(ranks, weights * copies, meat_weights * copies))

    def start(self, objective: SmoothObjective, stats: DataStats) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and the strengths."""
        weighting, priors = self.datafit.weighting, objective.priors
        thresholds = self.datafit.loss.start((stats.totals * weighting.factors)[weighting.present])
        params = np.zeros(priors.free.shape)
        params[:, -thresholds.shape[1] :] = thresholds
        params[:, : priors.n_dense] = np.nan_to_num(self.dense.fixed) if self.dense else 0
        first = [
            np.full(len(prior.penalties), _FIRST_STRENGTH ** (2 * len(term.margins) - 1))
            for term, prior in zip(self.datafit.design.smooths, priors.terms, strict=True)
        ]
        return params, np.tile(np.concatenate(first), (len(params), 1))


def per_weight(datafit: DataFit, stats: DataStats, noise: np.ndarray | float = 1.0) -> float:
    """How many observations a unit of weight is worth: 1 for counts, and by Kish's formula else.

    `noise` is each sampled row's copies, if the sample is to be judged and not all the rows.
    """
    sample, copies = stats.even_sample
    _, weights, variances = datafit.weighting(sample)
    if (sample.weights % 1).any():  # whatever they were declared to be, these are no counts
        variances = weights**2
    return float(weights @ copies / (variances @ (copies * noise)))


@contextmanager
def threads(stats: DataStats) -> Iterator[Any]:
    """A `map` that keeps its order, so that results do not depend on the number of cores."""
    if stats.sample.X.size < _THREADED_CELLS:
        yield map
        return
    with ThreadPoolExecutor(min(cpu_count(), 8)) as pool:
        yield pool.map


@dataclass(frozen=True)
class Smoother:
    """The solver of formulas with smooth terms."""

    tol: float
    max_passes: int
    standardize: bool
    seed: int

    def n_matrices(self, n_members: int, cov_type: str | None) -> int:
        return 0

    def in_memory(self, stats: DataStats) -> Stopping:
        return IN_MEMORY

    def fit(
        self, problem: SmoothProblem, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        problem, found, separated = self._checked(problem, data, names)
        stats, stopping = data.stats, self.in_memory(data.stats)
        tol = max(self.tol, stopping.tol)
        with threads(stats) as in_threads, ExitStack() as keeping:
            objective = problem.on_sample(stats, in_threads)
            if not all(objective.priors.are_narrow):  # it will take many passes
                keeping.enter_context(data.keeping_rows())
            stopping = _on_sample(stopping, objective.priors, stats)
            solution = minimise_and_smooth(objective, *problem.start(objective, stats), stopping)
            history = history_of(names, "memory" if stats.is_whole else "sample", solution.steps)
            if not stats.is_whole:
                tol = min(TOL_IN_PASSES * self.tol, _loosest_tol(objective.priors))
                objective = in_passes(objective, problem, data)
                solution = self._polished(objective, solution, data, names, tol)
                history += history_of(names, "pass", solution.steps)
            out_of_passes, distance = data.n_passes >= self.max_passes, solution.distance
            approximate = mixed.approximation_note(
                objective, mixed.why_not_laplace(objective, data)
            )
            if mixed.has_groups(objective) and not approximate:
                members, distance = mixed.laplace_members(
                    objective, solution, data, cov_type, separated
                )
            else:
                members = smooth_members(objective, solution, data, cov_type, separated)
                if not approximate and solution.loss is not None:  # groups need integrating out
                    loglik = -float(solution.loss[0]) / objective.per_weight
                    members = replace(members, loglik=loglik)
        late = notes.convergence_note(names, distance, tol, out_of_passes)
        found += approximate + notes.rescaled_weights_note(
            stats, problem.datafit.weighting.sampling
        )
        found += notes.no_errors_note(
            members.errors, objective.priors.free, objective.priors.n_dense
        )
        if problem.dense and separated is not None and members.errors is not None:
            moved = members.moved_by_ridge() & ~separated
            found += notes.penalised_note(names, moved, warns=problem.dense.penalty.adaptive)
        if cov_type == "cluster":
            found += notes.few_groups_note(data.n_clusters)
        return replace(members, history=history, notes=found + late, converged=not late)

    def _polished(
        self,
        objective: SmoothObjective,
        start: SmoothSolution,
        data: TrainingData,
        names: Names,
        tol: float,
    ) -> SmoothSolution:
        if (passes := self.max_passes - data.n_passes) < 1:
            return replace(start, distance=np.full(len(start.params), np.inf), steps=[], loss=None)
        stopping = Stopping(tol, gain=1.0, max_updates=3, max_evaluations=passes, near=3, growth=3)
        if not all(objective.priors.are_narrow):
            # A first step overshoots where wide terms overlap, and would mislead their strengths.
            gain = data.stats.n_rows / ROWS_PER_GAIN
            stopping = replace(stopping, gain=gain, max_updates=8, near=0.4, growth=0.05)
            start = replace(start, strengths=_loosened(start.strengths, objective.priors))
        report = partial(data.rows.job.listener.stepped, names.members)
        return minimise_and_smooth(objective, start.params, start.strengths, stopping, report)

    def _checked(
        self, problem: SmoothProblem, data: TrainingData, names: Names
    ) -> tuple[SmoothProblem, list[Note], np.ndarray | None]:
        """With redundant parametric columns set aside, and a ridge on separated ones."""
        if problem.dense is None:
            return problem, [], None
        design = problem.dense.datafit.design
        columns, names = ColumnData.of(data, design, self.seed), with_offsets(names, design)
        dense = as_linear(problem.dense, columns.stats, self.standardize)
        dense, found = check_columns(dense, columns, names, self.tol)
        separated = separated_alone(dense, columns.stats)
        if dense.penalty.adaptive:
            few_rows = has_few_rows(dense, columns.stats)
            dense = replace(dense, penalty=dense.penalty.only_on(separated | few_rows[:, None]))
            found += notes.few_rows_note(names, few_rows)
        return (
            replace(problem, dense=dense),
            found + notes.separation_note(names, separated),
            separated,
        )


def _loosened(strengths: np.ndarray, priors: Priors) -> np.ndarray:
    """A sample with a row or none for each group may show no variance at all. From so strong a
    penalty, the way back gains too little at first to be taken."""
    most = np.full(strengths.shape[1], np.inf)
    for place, is_narrow in zip(priors.strengths, priors.are_narrow, strict=True):
        most[place] = np.inf if is_narrow else _STRONGEST_WIDE_START
    return np.minimum(strengths, most)


def _on_sample(whole: Stopping, priors: Priors, stats: DataStats) -> Stopping:
    if stats.is_whole:
        return replace(whole, tol=min(whole.tol, _loosest_tol(priors)))
    return replace(whole, tol=ROUGHLY.tol) if all(priors.are_narrow) else ROUGHLY


def _loosest_tol(priors: Priors) -> float:
    """The distance is a mean over all coefficients, in which a wide term's hide the parametric."""
    if all(priors.are_narrow) or not priors.n_dense:
        return np.inf
    return _TOL_OF_SUM / priors.free.shape[1] ** 0.5


def in_passes(
    objective: SmoothObjective, problem: SmoothProblem, data: TrainingData
) -> SmoothObjective:
    """The objective of the sample, made that of all the rows."""
    scale = per_weight(problem.datafit, data.stats)
    return replace(objective, per_weight=scale, one_pass=partial(_one_pass, data, problem.datafit))


def _one_pass(data: TrainingData, datafit: DataFit, columns: np.ndarray, diagonal: bool) -> Slope:
    datafit = replace(datafit, compile=datafit.compile or data.rows.in_process)
    summarise = partial(block_slope, datafit, columns, diagonal)
    return data.one_pass(summarise, few_tasks=columns.size > _LARGE_GRADIENT)
