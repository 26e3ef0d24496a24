"""The one driver: fit the members to the sample, polish them in passes, and take the covariance."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from elor_dask.core.hinge import SHARPEST
from elor_dask.core.linalg import redundant_columns
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order, Sums
from elor_dask.design.datafit import DataFit
from elor_dask.design.objective import Objective
from elor_dask.design.penalty import Quadratic
from elor_dask.fitting import notes
from elor_dask.fitting.columns import check_columns, fits_in_memory, gram
from elor_dask.fitting.covariance import MOST_JOINT, cluster_meat, covariance, rests_on_few_cases
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.notes import Names
from elor_dask.fitting.separation import fit_and_find_separation, separating_columns
from elor_dask.fitting.shrinkage import Shrinkage
from elor_dask.model.record import Note
from elor_dask.solvers.newton import MACHINE_TOL, Solution, Step, minimise, minimise_exactly

_ROUGH_SHARE = 0.1  # of the sample, for a first fit
_CORRECTING_SHARE = 0.25  # of the sample, for third derivatives
_CHEAP_HESSIANS = 320  # members x columns, up to which compiled ones take less time than a pass
_LEAST_STRENGTH = 1e-4  # of the ridge on a sample, which may happen to lack some direction
FOLD_TOL = 0.01
_FOLD_SMOOTHING = 0.05
_FOLD_STRENGTH = 0.01

ErrorsFrom = Callable[[Any], tuple[np.ndarray | None, list[Note]]]  # a meat: covariance, all notes


@dataclass(frozen=True)
class Members:
    """Fitted members, in the solver's terms.

    objective: with the columns, precision and penalty that the fit chose.
    summary: all that is needed of their rows to carry on with more.
    errors: of the coefficients and the user's thresholds, where no `covariance` implies them.
    edf: (members, terms) effective degrees of freedom, where those are not just counts.
    loglik: the first member's, without the penalty, where the solver knows it.
    moments: of a parametric formula's uncentred columns, on all the rows.
    columns: the first pass over those columns, whose sample has their rare values.
    waiting: set while a small ensemble's clusters are yet to be summed; see `fitting.joint_meat`.
    joint_meat: of all its members and any learned fusion together, once they are.
    single: the one model of all the levels that they are mixed with.
    fusion_rows: the `FusionRows` from which their fusion was learned, if it was.
    """

    objective: Any
    params: np.ndarray
    summary: Any
    meat: Any = None
    covariance: np.ndarray | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    converged: bool = True
    errors: np.ndarray | None = None
    edf: np.ndarray | None = None
    loglik: float | None = field(default=None, kw_only=True)
    moments: Moments | None = field(default=None, kw_only=True)
    columns: DataStats | None = field(default=None, kw_only=True)
    waiting: ErrorsFrom | None = field(default=None, kw_only=True)
    joint_meat: np.ndarray | None = field(default=None, kw_only=True)
    single: "Members | None" = field(default=None, kw_only=True)
    fusion_rows: Any = field(default=None, kw_only=True)

    left_out_scores: ClassVar[Any] = None  # a method of members that need no refit to give them

    @property
    def n_effective(self) -> float:
        """How many coefficients a member has, in effect."""
        return float(self.objective.fitted.sum())


@dataclass(frozen=True)
class Newton:
    """The solver of every base model that minimises a loss."""

    tol: float
    max_passes: int

    def fit(
        self, objective: Objective, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        return fit_members(objective, data, names, cov_type, self.tol, self.max_passes)

    def n_matrices(self, n_members: int, cov_type: str | None) -> int:
        """How many square matrices a pass sums."""
        return n_members * (2 if cov_type == "sandwich" else 1)

    def refit(self, members: Members, rows: Labelled) -> np.ndarray:
        """The parameters that the same members get on some of their rows, roughly."""
        objective, summary = members.objective, members.summary
        assert isinstance(summary, Quadratic)
        if objective.basis is not None and objective.datafit.loss.is_likelihood:
            # A kernel's Hessians take long, and the full fit's is close.
            descend = partial(
                minimise, tol=10 * FOLD_TOL, max_evaluations=100, final=Order.GRADIENT
            )
            return descend(objective.in_memory(rows), members.params, hessian=summary.matrix).params
        objective = for_fold(objective, rows)
        # Starting from the full fit would leave the other rows' mark on separated columns.
        objective = objective.smoothed(max(objective.datafit.loss.smoothing, _FOLD_SMOOTHING))
        return minimise_exactly(objective.in_memory(rows), FOLD_TOL).params


def for_fold(objective: Objective, rows: Labelled) -> Objective:
    """With the penalty that these rows need. They may be separated where all rows are not."""
    if not objective.penalty.adaptive:
        return objective
    separated = separating_columns(objective, objective.datafit.design.in_columns(rows))
    return objective.penalised_at_least(np.maximum(separated, _FOLD_STRENGTH))


def fit_members(
    objective: Objective,
    data: TrainingData,
    names: Names,
    cov_type: str | None,
    tol: float,
    max_passes: int,
) -> Members:
    """Bring each member within `tol` standard errors of its optimum on all the rows."""
    checked = check_columns(objective, data, names, tol)
    return fit_checked(*checked, data, names, cov_type, tol, max_passes)


def fit_checked(
    objective: Objective,
    found: list[Note],
    data: TrainingData,
    names: Names,
    cov_type: str | None,
    tol: float,
    max_passes: int,
) -> Members:
    """The same, once redundant columns are set aside. `found` has the notes on those."""
    stats, final = data.stats, final_order(cov_type)

    # 1. Fit the sample. If it holds every row, that is the answer.
    if in_memory := fits_in_memory(objective, stats):
        objective = objective.smoothed(SHARPEST)
        fit = partial(_fit_whole, stats.sample, min(tol, MACHINE_TOL), final)
    else:
        fit = partial(_fit_sample, stats)
    if objective.has_errors:
        objective, solution, separation = fit_and_find_separation(
            objective, stats, fit, bool(cov_type)
        )
    else:
        solution, separation = fit(objective), None
    history = history_of(names, "memory" if in_memory else "sample", solution.steps)

    # 2. Polish on all rows, at one pass for each step.
    if not in_memory:
        solution = minimise(
            objective.in_passes(partial(sums_of_one_pass, data)),
            solution.params,
            tol=tol,
            max_evaluations=max_passes - data.n_passes,
            final=final,
            hessian=solution.hessian,
            sample=_for_first_step(objective, stats, final),
            report=partial(data.rows.job.listener.stepped, names.members),
        )
        history += history_of(names, "pass", solution.steps)
        separation = separation and separation.confirmed(objective, stats, solution)

    # 3. Take the covariance, and say which coefficients it cannot be trusted for.
    if separation:
        found += notes.few_rows_note(names, separation.few_rows)
        found += notes.separation_note(names, separation.separated)
    late = notes.convergence_note(names, solution.decrement, tol, data.n_passes >= max_passes)

    def errors_from(meat: Any) -> tuple[np.ndarray | None, list[Note]]:
        if not (separation and cov_type):
            return None, found + late
        separated, hessian = separation.separated, solution.hessian
        errors = covariance(hessian, meat, objective.free, separated)
        errors[~solution.exact] = np.nan
        more = notes.few_groups_note(data.n_clusters) if cov_type == "cluster" else []
        more += doubts(
            objective, stats, names, hessian, errors, separation.shrinkage, separated, cov_type
        )
        return errors, found + more + late

    meat, datafit, params = solution.meat, objective.datafit, solution.params
    clustered = bool(separation) and cov_type == "cluster"
    waits = clustered and len(params) > 1 and params.size <= MOST_JOINT
    if clustered and not waits:
        gradients = partial(datafit.row_gradients, params)
        meat = cluster_meat(gradients, datafit.weighting, params.shape, data)
    errors, every_note = (None, found + late) if waits else errors_from(meat)
    summary = Quadratic(solution.params, solution.hessian)
    members = Members(
        objective, solution.params, summary, solution.meat, errors, history, every_note, not late
    )
    penalty = objective.quadratic.slope(0, solution.params[0]) @ solution.params[0] / 2
    return replace(
        members, loglik=float(penalty - solution.value[0]), waiting=errors_from if waits else None
    )


def doubts(
    objective: Objective,
    stats: DataStats,
    names: Names,
    hessian: np.ndarray,
    errors: np.ndarray,
    shrinkage: Shrinkage,
    separated: np.ndarray,
    cov_type: str,
) -> list[Note]:
    """Notes on the coefficients, other than `separated` ones, whose `errors` would mislead."""
    moved = shrinkage.moved(objective, errors) & ~separated
    found = notes.fractional_counts_note(stats, objective.datafit.weighting.sampling, cov_type)
    found += notes.penalised_note(names, moved, warns=objective.penalty.adaptive)
    if cov_type != "classical":
        few = rests_on_few_cases(objective, stats, hessian, errors, cov_type == "cluster")
        found += notes.few_cases_note(names, few & ~separated)
    return found


def final_order(cov_type: str | None) -> Order:
    """What the last evaluation has to compute for these standard errors."""
    return {None: Order.GRADIENT, "sandwich": Order.MEAT}.get(cov_type, Order.HESSIAN)


def _fit_whole(rows: Labelled, tol: float, final: Order, objective: Objective) -> Solution:
    return minimise_exactly(objective.in_memory(rows), tol, final=final)


def _fit_sample(stats: DataStats, objective: Objective) -> Solution:
    """The sample's optimum and Hessian, reached from those of a smaller sample."""
    design, plan = objective.datafit.design, stats.plan
    if objective.datafit.is_wide:
        # With so few rows for each column, its optimum overfits. Stop within the sampling error.
        sample = stats.weighted_sample()
        error = (design.width * stats.n_rows / len(sample)) ** 0.5
        return minimise_exactly(
            objective.penalised_at_least(_LEAST_STRENGTH).in_memory(sample), error
        )
    if objective.basis is not None:  # dummies mean nothing to a kernel, and its columns are many
        plan = replace(
            plan,
            rate=min(plan.rate, 0.9 * objective.capacity / stats.n_rows),
            per_level=plan.per_level // 10 + 32,
            per_cell=0,
            by_weight=min(plan.by_weight, objective.capacity // 20),
        )
    small = stats.weighted_sample(plan.part(_ROUGH_SHARE))
    if objective.basis is not None:
        rough, tol = minimise_exactly(objective.in_memory(small), 10.0), 10.0
    else:
        rough, tol = minimise_exactly(objective.penalised_at_least(1.0).in_memory(small), 0.01), 0.1
        redundant = redundant_columns(gram(design, small))[1:]
        if (redundant & objective.fitted).any():
            objective = objective.penalised_at_least(_LEAST_STRENGTH)
    objective = objective.in_memory(stats.weighted_sample(plan))
    return minimise(objective, rough.params, tol=tol, max_evaluations=50, hessian=rough.hessian)


def _for_first_step(objective: Objective, stats: DataStats, final: Order) -> Objective | None:
    """The objective on a sample, where one pass with Hessians is quicker than two without."""
    size = len(objective.free) * objective.datafit.design.width
    if final < Order.HESSIAN or not objective.datafit.is_compiled or size > _CHEAP_HESSIANS:
        return None
    return objective.in_memory(stats.weighted_sample(stats.plan.part(_CORRECTING_SHARE)))


def sums_of_one_pass(
    data: TrainingData, datafit: DataFit, members: np.ndarray, params: np.ndarray, order: Order
) -> Sums:
    second = order >= Order.HESSIAN
    if second and datafit.design.kernel:  # in float32, it would not survive the change of basis
        datafit = replace(datafit, dtype=np.float64)
    # Large Hessians should be merged where they are made, and a compiled gradient is too quick
    # to be worth a task of its own.
    few_tasks = datafit.is_wide if second else datafit.is_compiled
    summarise = partial(_block_sums, datafit, members, params, order)
    return data.one_pass(summarise, operator.add, few_tasks).unpacked()


def _block_sums(
    datafit: DataFit, members: np.ndarray, params: np.ndarray, order: Order, rows: Labelled
) -> Sums:
    if not datafit.is_wide or order < Order.HESSIAN:
        return datafit.sums(rows, members, params, order).packed()
    # One member at a time, whose matrices are then small enough to reuse their memory.
    alone = zip(members[:, None], params[:, None], strict=True)
    return Sums.stacked([datafit.sums(rows, *member, order).packed() for member in alone])


def history_of(names: Names, stage: str, steps: list[Step]) -> list[dict[str, Any]]:
    return [
        {
            "stage": stage,
            "step": number,
            "member": name,
            "objective": float(step.value[member]),
            "decrement": float(step.decrement[member]),
            "exact_hessian": bool(step.exact),
            "seconds": step.seconds,
        }
        for number, step in enumerate(steps, 1)
        for member, name in enumerate(names.members)
        if np.isfinite(step.value[member])
    ]
