"""Choose or learn the rule that fuses the members.

A learned fusion has to beat something safe on held-out rows. For linear logistic members on few
rows, that is one model fitted to the same rows. Otherwise it is the paper's simple rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from elor_dask.core.features import pieces
from elor_dask.core.fusion import Fusion, own_groups, softmax, spread
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.folds import effective_rows, fair_sample, folds_of, one_fold_each
from elor_dask.fitting.problem import Problem
from elor_dask.fitting.separation import separating_columns
from elor_dask.fitting.threshold import fit_single
from elor_dask.model.model import Model, SingleModel, evidence_from
from elor_dask.model.record import FALLBACK, Note
from elor_dask.model.settings import Settings
from elor_dask.solvers.combiner import Contest, learn_fusion
from elor_dask.solvers.newton import minimise

_FOLDS = 5
_MAX_ROWS = 50_000
_MAX_CELLS = 4_000_000  # of evidence
_ROWS_PER_PARAMETER = 50  # with fewer, a fit looks too good on its own rows
_FOLD_TOL = 0.01
_FOLD_SMOOTHING = 0.05
_FOLD_STRENGTH = 0.01
_PRIOR_ROWS = 100  # a contest on this many rows is believed by half

# (training rows, rows to judge) -> the evidence on the latter, from members fitted to the former.
Refit = Callable[[Sample, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FusionRows:
    """The rows that a fusion is learned from.

    seen, total: the effective rows in this sample, and in all the training data.
    """

    sample: Sample
    factors: np.ndarray
    seen: float
    total: float
    n_levels: int

    @classmethod
    def of(cls, survey: Survey, settings: Settings, factors: np.ndarray) -> "FusionRows":
        n_levels = int(survey.present.sum())
        sample = fair_sample(survey, min(_MAX_ROWS, _MAX_CELLS // (3 * n_levels)))
        seen = effective_rows(sample, survey, settings, factors)
        total = seen if sample is survey.sample else max(seen, survey.effective_rows(factors))
        return cls(sample, factors, seen, total, n_levels)

    @property
    def weights(self) -> np.ndarray:
        """They sum to the effective rows, so that a ridge weighs as it would on unweighted data."""
        weights = self.sample.weights * self.factors[self.sample.ranks]
        return weights * (self.seen / weights.sum())

    def members_overfit(self, n_parameters: float) -> bool:
        return self.total < _ROWS_PER_PARAMETER * n_parameters

    def are_many(self, n_parameters: float) -> bool:
        """Whether neither members nor fusion can overfit, so that its ridge needs no choosing."""
        enough = self.seen >= _ROWS_PER_PARAMETER * self.n_levels * (3 * self.n_levels - 1)
        return enough and not self.members_overfit(n_parameters)


def with_fusion(
    model: Model,
    problem: Problem,
    survey: Survey,
    params: np.ndarray,
    hessian: np.ndarray | None = None,
) -> Model:
    """The members of `model`, whose solver found `params`, fused."""
    settings, n_parameters = problem.settings, int(problem.kept.sum()) + 2
    if settings.single:
        return model
    if settings.fusion != "learned":
        return replace(model, fusion=paper_fusion(settings, model.level_weights[model.present]))
    rows, single = FusionRows.of(survey, settings, problem.factors), None
    members = _Members(problem, params, hessian)
    if settings.is_likelihood and not rows.are_many(n_parameters):
        single = fit_single(problem, survey, model.record.cov_type)
    if single is None:
        fusion, notes = learn_or_simple(
            settings, survey, rows, n_parameters, members, members.refit
        )
        return replace(model, fusion=fusion, record=model.record.with_notes(notes))
    rival = _Members(single.problem, single.solution.params, None)
    fusion, contest = _learn(
        settings, survey, rows, n_parameters, (members, members.refit), (rival, rival.refit)
    )
    share = 1 - contest.best_share * rows.seen / (rows.seen + _PRIOR_ROWS) * contest.is_won
    notes = _fallback_note(contest, rows, "one model of all the levels")
    mixed = replace(model, fusion=fusion, single=SingleModel(single.model, share))
    return replace(mixed, record=model.record.with_notes(notes))


def paper_fusion(settings: Settings, level_weights: np.ndarray) -> Fusion:
    return Fusion.from_paper(settings.fusion, spread(settings.distribution, level_weights))


def learn_or_simple(
    settings: Settings,
    survey: Survey,
    rows: FusionRows,
    n_parameters: float,
    fitted: Callable[[np.ndarray], np.ndarray],
    refit: Refit,
) -> tuple[Fusion, list[Note]]:
    """The fusion learned from the `fitted` members' evidence, or the simple rule if that wins."""
    fusion, contest = _learn(settings, survey, rows, n_parameters, (fitted, refit), None)
    if not contest.is_won:
        fusion = Fusion("learned", own_groups(rows.n_levels), np.zeros(rows.n_levels))
    return fusion, _fallback_note(contest, rows, "the simple rule")


def _learn(
    settings: Settings,
    survey: Survey,
    rows: FusionRows,
    n_parameters: float,
    members: tuple[Callable[[np.ndarray], np.ndarray], Refit],
    single: tuple[Callable[[np.ndarray], np.ndarray], Refit] | None,
) -> tuple[Fusion, Contest]:
    """The learned fusion, and how it fared against the `single` model or else the simple rule."""
    folds, n_levels = folds_of(rows.sample, survey, settings, _FOLDS), rows.n_levels
    if refitting := rows.members_overfit(n_parameters):
        sample, folds = one_fold_each(rows.sample, folds)
        rows = replace(rows, sample=sample)

    def evidence(fitted: Callable[[np.ndarray], np.ndarray], refit: Refit) -> np.ndarray:
        return _out_of_fold(rows.sample, folds, refit) if refitting else fitted(rows.sample.X)

    of_members = evidence(*members)
    safe = softmax(own_groups(n_levels) @ of_members if single is None else evidence(*single))
    ranks = (np.cumsum(survey.present) - 1)[rows.sample.ranks]
    return learn_fusion(of_members, ranks, rows.weights, folds, safe, rows.are_many(n_parameters))


def _fallback_note(contest: Contest, rows: FusionRows, safe: str) -> list[Note]:
    if contest.is_won:
        return []
    message = (
        f"The learned fusion did not beat {safe} on held-out rows (RPS {contest.learned:.4f} "
        f"against {contest.safe:.4f}, with {rows.seen:,.0f} effective rows), so the probabilities "
        f"and marginal effects are those of {safe}."
    )
    return [Note(FALLBACK, message, warns=False)]


@dataclass(frozen=True)
class _Members:
    """Fitted threshold members, which can give their evidence and be fitted again to a fold."""

    problem: Problem
    params: np.ndarray
    hessian: np.ndarray | None

    def __call__(self, X: np.ndarray) -> np.ndarray:
        problem = self.problem
        p, params = problem.features.width, problem.on_columns(self.params)
        coef = params[:, :p].astype(problem.dtype)
        scores = np.hstack([coef @ problem.expand(X[i]).T for i in pieces(len(X), p)], dtype=float)
        return evidence_from(problem.settings, int(problem.present.sum()), scores, params[:, p:])

    def refit(self, training: Sample, X: np.ndarray) -> np.ndarray:
        return replace(self, params=self._fit(training))(X)

    def _fit(self, training: Sample) -> np.ndarray:
        problem, settings = self.problem, self.problem.settings
        if settings.base == "discriminant":
            return problem.discriminate(problem.scatter(training))
        if settings.base == "logistic" and problem.basis is not None and self.hessian is not None:
            # A kernel's Hessians take long, and the full fit's is close.
            solve = partial(minimise, tol=_FOLD_TOL * 10, max_evaluations=100, final=Order.GRADIENT)
            return solve(problem.in_memory(training), self.params, hessian=self.hessian).params
        problem = replace(problem, smoothing=max(problem.smoothing, _FOLD_SMOOTHING))
        if settings.has_default_penalty:  # these rows may be separated where all rows are not
            alone = separating_columns(training, problem.loss.relabelling)
            problem = problem.at_least(np.maximum(alone, _FOLD_STRENGTH))
        # Starting from the full fit would leave the judged rows' mark on separated columns.
        return problem.solve(training, _FOLD_TOL).params


def _out_of_fold(sample: Sample, folds: np.ndarray, refit: Refit) -> np.ndarray:
    """The evidence on each row, from members that were fitted without its fold."""
    found = []
    for judged in folds[folds.any(axis=1)] > 0:
        # Members need every level, so one that lies wholly in this fold stays in training.
        training = ~judged | ~np.isin(sample.ranks, sample.ranks[~judged])
        scale = sample.weights.sum() / sample.weights[training].sum()
        rows = replace(sample[training], weights=sample.weights[training] * scale)
        found.append(refit(rows, sample.X[judged]))
    return np.hstack(found)  # `one_fold_each` has put the rows in the order of their folds
