"""Choose or learn the rule that fuses the members."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.features import pieces
from elor_dask.core.fusion import Fusion, spread
from elor_dask.core.hashing import Purpose, content_ids, uniform
from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import Sample, SamplePlan, deal_folds
from elor_dask.core.sums import Need
from elor_dask.models.diagnostics import gram
from elor_dask.models.model import evidence_from
from elor_dask.models.problem import Problem
from elor_dask.models.settings import Settings
from elor_dask.models.survey import Survey
from elor_dask.solvers.combiner import learn_fusion
from elor_dask.solvers.newton import minimise

_FOLDS = 5
_MAX_ROWS = 50_000
_MAX_CELLS = 4_000_000  # of evidence
_ROWS_PER_PARAMETER = 50  # with fewer, a fit looks too good on its own rows
_FOLD_TOL = 0.01
_FOLD_SMOOTHING = 0.05

# (training rows, rows to judge) -> the evidence on the latter, from members fitted to the former.
Refit = Callable[[Sample, np.ndarray], np.ndarray]


def fuse_members(
    problem: Problem, survey: Survey, params: np.ndarray, hessian: np.ndarray | None = None
) -> Fusion | None:
    settings, n_levels = problem.settings, int(problem.present.sum())

    def evidence(params: np.ndarray, X: np.ndarray) -> np.ndarray:
        p, params = problem.features.width, problem.on_columns(params)
        coef = params[:, :p].astype(problem.dtype)
        scores = np.hstack([coef @ problem.expand(X[i]).T for i in pieces(len(X), p)], dtype=float)
        return evidence_from(settings, n_levels, scores, params[:, p:])

    def refit(training: Sample, X: np.ndarray) -> np.ndarray:
        if settings.base == "discriminant":
            return evidence(problem.discriminate(problem.scatter(training)), X)
        if settings.base == "logistic" and problem.basis is not None and hessian is not None:
            objective = problem.in_memory(
                training
            )  # Hessians are dear, and the full fit's is close
            tol = _FOLD_TOL * 10
            found = minimise(
                objective,
                params,
                tol=tol,
                max_evaluations=100,
                final=Need.GRADIENT,
                hessian=hessian,
            )
            return evidence(found.params, X)
        # Starting from the full fit would leave the judged rows' mark on separated columns.
        blunter = replace(problem, smoothing=max(problem.smoothing, _FOLD_SMOOTHING))
        return evidence(blunter.solve(training, _FOLD_TOL).params, X)

    n_parameters = int(problem.kept.sum()) + 2
    fitted = partial(evidence, params)
    return choose_fusion(settings, survey, problem.factors, n_parameters, fitted, refit)


def choose_fusion(
    settings: Settings,
    survey: Survey,
    factors: np.ndarray,
    n_parameters: float,
    fitted: Callable[[np.ndarray], np.ndarray],
    refit: Refit,
) -> Fusion | None:
    """The paper's rule, or one learned on the sample from the `fitted` members' evidence."""
    if settings.single:
        return None
    present, n_levels = survey.present, int(survey.present.sum())
    if settings.fusion != "learned":
        gamma = spread(settings.distribution, (survey.totals * factors)[present])
        return Fusion.from_paper(settings.fusion, gamma)
    sample = fusion_sample(survey)
    observed, folds = n_observations(survey, settings), None
    if observed < _ROWS_PER_PARAMETER * n_parameters:
        sample, folds = _split(sample, folds_of(sample, survey, settings, _FOLDS))
        evidence = _out_of_fold(sample, folds, 3 * n_levels - 2, refit)
    else:
        evidence = fitted(sample.X)
        if not has_fixed_ridge(survey, observed, n_parameters):
            folds = folds_of(sample, survey, settings, _FOLDS)
    ranks = (np.cumsum(present) - 1)[sample.ranks]
    return learn_fusion(evidence, ranks, sample.weights * factors[sample.ranks], folds)


def has_fixed_ridge(survey: Survey, observed: float, n_parameters: float) -> bool:
    """Whether so many observations are enough to learn the fusion without cross-validation."""
    n_levels = int(survey.present.sum())
    seen = observed * min(1, _fusion_rows(survey) / survey.n_rows)
    rows_each = min(observed / n_parameters, seen / (n_levels * (3 * n_levels - 1)))
    return rows_each >= _ROWS_PER_PARAMETER


def _fusion_rows(survey: Survey) -> int:
    return _fair_size(survey, min(_MAX_ROWS, _MAX_CELLS // (3 * int(survey.present.sum()))))


def fusion_sample(survey: Survey) -> Sample:
    """The rows that the fusion is learned from."""
    return fair_sample(survey, _fusion_rows(survey))


def _fair_size(survey: Survey, size: int) -> int:
    return size if survey.is_whole else min(size, int(survey.n_rows * survey.rate))


def fair_sample(survey: Survey, size: int) -> Sample:
    """About `size` rows, with the levels' true shares and the weight of as many ordinary rows."""
    plan = SamplePlan.of(_fair_size(survey, size), survey.n_rows, int(survey.present.sum()))
    if plan.rate == 1:
        return survey.sample
    sample = survey.sample.standing_for(survey.totals, plan)
    return replace(sample, weights=sample.weights * len(sample) / survey.n_rows)


def _kinds(sample: Sample, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """One row of each kind (features and level), each row's kind, and whether it is a count table.

    In a count table the same features come with several levels, and so equal rows are separate
    observations. Elsewhere they are copies, like a weight that only says a row is important.
    """
    pattern = np.unique(ids, return_inverse=True)[1]
    codes = pattern * (sample.ranks.max() + 1) + sample.ranks
    _, first, kind = np.unique(codes, return_index=True, return_inverse=True)
    mixed = np.bincount(pattern[first])[pattern] > 1
    return first, kind, bool(sample.weights[mixed].sum() > sample.weights.sum() / 2)


def _counts(sample: Sample, survey: Survey, settings: Settings) -> np.ndarray:
    """How many observations each row of a count table stands for."""
    whole = sample is survey.sample and bool(np.all(sample.weights % 1 == 0))
    return sample.weights if whole and settings.weight_type == "frequency" else np.ones(len(sample))


def n_observations(survey: Survey, settings: Settings) -> float:
    """How many separate observations the training rows are."""
    sample = survey.sample
    if not survey.is_whole:
        return survey.n_rows
    first, _, is_table = _kinds(sample, content_ids(sample.X))
    return float(_counts(sample, survey, settings).sum()) if is_table else len(first)


def folds_of(sample: Sample, survey: Survey, settings: Settings, n_folds: int) -> np.ndarray:
    """(folds, rows) shares, which follow the rows' values. Groups and copies stay together."""
    clusters, cluster = np.unique(sample.group, return_inverse=True)
    if len(clusters) >= n_folds:
        order = np.argsort(uniform(clusters, settings.seed, Purpose.FOLD))
        return 1.0 * (np.argsort(order)[cluster] % n_folds == np.arange(n_folds)[:, None])
    # Columns that add nothing to the model must not change its folds either.
    redundant = redundant_columns(gram(survey.features(), sample.X, impute=True))[1:]
    ids = content_ids(sample.X[:, ~redundant])
    draw, (first, kind, is_table) = uniform(ids, settings.seed, Purpose.FOLD), _kinds(sample, ids)
    if is_table:
        return deal_folds(sample.ranks, draw, _counts(sample, survey, settings), n_folds)
    return deal_folds(sample.ranks[first], draw[first], np.ones(len(first)), n_folds)[:, kind]


def _split(sample: Sample, folds: np.ndarray) -> tuple[Sample, np.ndarray]:
    """Repeat any row that is shared between folds, so that each is in just one."""
    fold, row = np.nonzero(folds)
    split = replace(sample[row], weights=sample.weights[row] * folds[fold, row])
    return split, 1.0 * (fold == np.arange(_FOLDS)[:, None])


def _out_of_fold(sample: Sample, folds: np.ndarray, height: int, refit: Refit) -> np.ndarray:
    evidence = np.empty((height, len(sample)))
    for judged in folds > 0:
        if judged.any():
            # Members need every level, so one that lies wholly in this fold stays in training.
            training = ~judged | ~np.isin(sample.ranks, sample.ranks[~judged])
            scale = sample.weights.sum() / sample.weights[training].sum()
            rows = replace(sample[training], weights=sample.weights[training] * scale)
            evidence[:, judged] = refit(rows, sample.X[judged])
    return evidence
