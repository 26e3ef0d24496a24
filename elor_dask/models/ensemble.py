"""Choose or learn the rule that fuses the members."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elor_dask.core.features import pieces
from elor_dask.core.fusion import Fusion, spread
from elor_dask.core.hashing import Purpose, content_ids, uniform
from elor_dask.core.linalg import redundant_columns
from elor_dask.core.sampling import Sample, SamplePlan, deal_folds
from elor_dask.models.diagnostics import gram
from elor_dask.models.model import evidence_from
from elor_dask.models.problem import Problem
from elor_dask.models.settings import Settings
from elor_dask.models.survey import Survey
from elor_dask.solvers.combiner import learn_fusion

_FOLDS = 5
_MAX_ROWS = 50_000
_MAX_CELLS = 4_000_000  # of evidence
_ROWS_PER_PARAMETER = 50  # with fewer, a fit looks too good on its own rows
_FOLD_TOL = 0.01

# (training rows, rows to judge) -> the evidence on the latter, from members fitted to the former.
Refit = Callable[[Sample, np.ndarray], np.ndarray]


def fuse_members(problem: Problem, survey: Survey, params: np.ndarray) -> Fusion | None:
    problem, n_levels = problem.in_double(), int(problem.present.sum())

    def evidence(params: np.ndarray, X: np.ndarray) -> np.ndarray:
        p = problem.features.width
        scores = np.hstack([params[:, :p] @ problem.expand(X[i]).T for i in pieces(len(X), p)])
        return evidence_from(problem.settings, n_levels, scores, params[:, p:])

    def refit(training: Sample, X: np.ndarray) -> np.ndarray:
        # Starting from the full fit would leave the judged rows' mark on separated columns.
        return evidence(problem.solve(training, _FOLD_TOL).params, X)

    n_parameters = int(problem.kept.sum()) + 2
    return choose_fusion(
        problem.settings,
        survey,
        problem.factors,
        n_parameters,
        lambda X: evidence(params, X),
        refit,
    )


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
    size = min(_MAX_ROWS, _MAX_CELLS // (3 * n_levels))
    if not survey.is_whole:
        size = min(size, int(survey.n_rows * survey.rate))
    sample = survey.sample.standing_for(survey.totals, SamplePlan.of(size, survey.n_rows, n_levels))
    share = len(sample) / survey.n_rows
    counted = settings.weight_type == "frequency" and np.all(survey.sample.weights % 1 == 0)
    n_observations = survey.totals.sum() if counted else survey.n_rows
    copies = sample.weights.round() if counted and share == 1 else np.ones(len(sample))
    folds = None
    if n_observations < _ROWS_PER_PARAMETER * n_parameters:
        sample, folds = _split(sample, _folds(sample, survey, copies, settings.seed))
        evidence = _out_of_fold(sample, folds, 3 * n_levels - 2, refit)
    else:
        evidence = fitted(sample.X)
        if n_observations * share < _ROWS_PER_PARAMETER * n_levels * (3 * n_levels - 1):
            folds = _folds(sample, survey, copies, settings.seed)
    ranks = (np.cumsum(present) - 1)[sample.ranks]
    return learn_fusion(evidence, ranks, sample.weights * factors[sample.ranks] * share, folds)


def _folds(sample: Sample, survey: Survey, copies: np.ndarray, seed: int) -> np.ndarray:
    """Folds follow the rows' values, not their positions, and keep clusters together."""
    clusters, cluster = np.unique(sample.group, return_inverse=True)
    if len(clusters) >= _FOLDS:
        order = np.argsort(uniform(clusters, seed, Purpose.FOLD))
        return 1.0 * (np.argsort(order)[cluster] % _FOLDS == np.arange(_FOLDS)[:, None])
    return deal_folds(sample.ranks, _draws(sample, survey, seed), copies, _FOLDS)


def _draws(sample: Sample, survey: Survey, seed: int) -> np.ndarray:
    """A random number for each distinct row, which columns that add nothing leave as it is."""
    redundant = redundant_columns(gram(survey.features(), sample.X, impute=True))[1:]
    return uniform(content_ids(sample.X[:, ~redundant]), seed, Purpose.FOLD)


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
