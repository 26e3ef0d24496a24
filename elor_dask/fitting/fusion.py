"""Choose or learn the rule that fuses the members.

A learned fusion has to beat something safe on held-out rows. For linear logistic members on few
rows, that is one model fitted to the same rows. Otherwise it is the paper's simple rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from elor_dask.core.fusion import Fusion, own_segments, softmax, spread
from elor_dask.core.sampling import Sample
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.fitting.assembly import assemble, names_of
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.folds import (
    effective_rows,
    fair_sample,
    folds_of,
    one_fold_each,
    weights_left_out,
)
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import fallback_note
from elor_dask.fitting.parts import Parts
from elor_dask.model.model import Model, SingleModel
from elor_dask.model.record import Note
from elor_dask.model.settings import Settings
from elor_dask.solvers.fusion import Contest, learn_fusion

_FOLDS = 5
_MAX_ROWS = 50_000
_MAX_CELLS = 4_000_000  # of the members' log-probabilities
_ROWS_PER_PARAMETER = 50  # with fewer, a fit looks too good on its own rows
_MOST = 0.8  # of the effective rows, for a sample to stand in for them all
_PRIOR_ROWS = 25  # on this many rows, the learned fusion gets half of its best share


class Contender(NamedTuple):
    """Members' log-probabilities on some rows: as they are, or once refitted to other rows.

    Members that can tell what they would give a row if it were `left_out` need no refitting.
    """

    fitted: Callable[[np.ndarray], np.ndarray]
    refitted: Callable[[Sample, np.ndarray], np.ndarray]
    left_out: Callable[[Sample, np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True)
class FusionRows:
    """The rows that a fusion is learned from.

    seen: how many effective rows they are.
    members_overfit: whether the members have so few rows that they must be judged out of fold.
    """

    sample: Sample
    weighting: Weighting
    seen: float
    members_overfit: bool

    @classmethod
    def of(cls, stats: DataStats, weighting: Weighting, n_coefficients: float) -> "FusionRows":
        sample = fusion_sample(stats, stats.present)
        seen = total = effective_rows(sample, stats, weighting)
        if sample is not stats.sample:
            total = max(seen, stats.effective_rows(weighting.factors))
        return cls(sample, weighting, seen, overfits(n_coefficients, total))

    @property
    def weights(self) -> np.ndarray:
        """They sum to the effective rows, so that a ridge weighs as it would on unweighted data."""
        weights = self.weighting(self.sample).weights
        return weights * (self.seen / weights.sum())

    @property
    def are_many(self) -> bool:
        """Whether neither members nor fusion can overfit, so that its ridge needs no choosing."""
        n_levels = int(self.weighting.present.sum())
        enough = self.seen >= _ROWS_PER_PARAMETER * n_levels * (3 * n_levels - 1)
        return enough and not self.members_overfit


def fusion_sample(stats: DataStats, present: np.ndarray) -> Sample:
    return fair_sample(stats, min(_MAX_ROWS, _MAX_CELLS // (3 * int(present.sum()))))


def overfits(n_coefficients: float, n_rows: float) -> bool:
    return n_rows < _ROWS_PER_PARAMETER * (n_coefficients + 2)


def paper_fusion(settings: Settings, level_weights: np.ndarray) -> Fusion:
    return Fusion.from_paper(settings.fusion, spread(settings.distribution, level_weights))


def with_fusion(
    model: Model, members: Members, parts: Parts, data: TrainingData
) -> tuple[Model, Members]:
    """The `model` that was assembled from these `members`, with the fusion of its settings.

    Both come back with any single model that they are mixed with.
    """
    settings, objective, stats = parts.settings, members.objective, data.stats
    if settings.single:
        return model, members
    if settings.fusion != "learned":
        fusion = paper_fusion(settings, model.level_weights[model.present])
        return replace(model, fusion=fusion), members
    rows = FusionRows.of(stats, objective.datafit.weighting, members.n_effective)
    members = replace(members, fusion_rows=rows)
    ensemble, whole = _contender(model, members, parts), None
    # A lasso's single model would predict from columns that the members have removed.
    if settings.has_errors and not (rows.are_many or settings.l1_ratio):
        whole = _sample_as_data(data, rows.weighting)
    if whole is None:
        fusion, notes = learned_or_simple(ensemble, rows, stats, settings.seed)
        return replace(model, fusion=fusion, record=model.record.with_notes(notes)), members

    parts = parts.as_single()
    alone = parts.settings
    design, cov_type = objective.datafit.design, model.record.cov_type
    objective = parts.objective(whole.stats, data.levels, design, rows.weighting.factors)
    member = parts.solver.fit(objective, whole, names_of(alone, design, whole), cov_type)
    single = assemble(alone, member, whole, cov_type)
    fusion, contest = _learn(
        ensemble, _contender(single, member, parts), rows, stats, settings.seed
    )
    share = contest.best_share * rows.seen / (rows.seen + _PRIOR_ROWS) if contest.is_won else 0.0
    notes = fallback_note("one model of all the levels", contest.learned, contest.safe, rows.seen)
    record = model.record.with_notes(notes)
    model = replace(model, fusion=fusion, mixed_with=SingleModel(single, 1 - share), record=record)
    return model, replace(members, single=member)


def learned_or_simple(
    ensemble: Contender, rows: FusionRows, stats: DataStats, seed: int
) -> tuple[Fusion, list[Note]]:
    fusion, contest = _learn(ensemble, None, rows, stats, seed)
    if not contest.is_won:
        fusion = Fusion("learned", own_segments(len(fusion.bias)), np.zeros_like(fusion.bias))
    return fusion, fallback_note("the simple rule", contest.learned, contest.safe, rows.seen)


def _sample_as_data(data: TrainingData, weighting: Weighting) -> TrainingData | None:
    """The sample as if it were all the rows, unless those tell much more."""
    stats = data.stats
    if not stats.is_whole:
        if "fpc" in data.rows.survey_parts:  # it would not be the fpc of the sample
            return None
        sample = stats.weighted_sample()
        weights = weighting(sample).weights
        if weights.sum() ** 2 / (weights @ weights) < _MOST * stats.effective_rows(
            weighting.factors
        ):
            return None
        counts = np.bincount(sample.ranks, minlength=len(stats.counts))
        stats = replace(stats, sample=sample, counts=counts, plan=replace(stats.plan, rate=1.0))
    return TrainingData(data.rows, data.levels, stats)


def log_proba_of(model: Model, members: Members, params: np.ndarray, X: np.ndarray) -> np.ndarray:
    """What the `members` of this `model` would give some rows, if they had these parameters."""
    datafit = members.objective.datafit
    coef, thresholds = np.hsplit(members.objective.on_columns(params), [datafit.design.width])
    return model.log_proba_at(datafit.design.scores(coef, X, datafit.dtype), thresholds)


def _contender(model: Model, members: Members, parts: Parts) -> Contender:
    datafit, log_proba = members.objective.datafit, partial(log_proba_of, model, members)

    def refitted(training: Sample, X: np.ndarray) -> np.ndarray:
        return log_proba(parts.solver.refit(members, training), X)

    def left_out(rows: Sample, weights: np.ndarray) -> np.ndarray:
        assert members.left_out_scores
        thresholds = members.params[:, -datafit.loss.relabelling.width :]
        return model.log_proba_at(members.left_out_scores(rows, weights), thresholds)

    return Contender(
        partial(log_proba, members.params), refitted, members.left_out_scores and left_out
    )


def _learn(
    ensemble: Contender, single: Contender | None, rows: FusionRows, stats: DataStats, seed: int
) -> tuple[Fusion, Contest]:
    """The learned fusion, and how it fared against the `single` model or else the simple rule."""
    folds = folds_of(rows.sample, stats, rows.weighting.sampling, seed, _FOLDS)
    if rows.members_overfit and not ensemble.left_out:
        sample, folds = one_fold_each(rows.sample, folds)
        rows = replace(rows, sample=sample)

    def judged(contender: Contender) -> np.ndarray:
        if contender.left_out:
            weights = weights_left_out(rows.sample, stats, rows.weighting.sampling)
            return contender.left_out(rows.sample, weights)
        if rows.members_overfit:
            return _out_of_fold(contender, rows.sample, folds)
        return contender.fitted(rows.sample.X)

    log_proba, ranks = judged(ensemble), rows.weighting(rows.sample).ranks
    safe = judged(single) if single else own_segments(int(stats.present.sum())) @ log_proba
    return learn_fusion(log_proba, ranks, rows.weights, folds, softmax(safe), rows.are_many)


def _out_of_fold(contender: Contender, sample: Sample, folds: np.ndarray) -> np.ndarray:
    """Each row's log-probabilities, from members that were fitted without its fold."""
    found = []
    for judged in folds[folds.any(axis=1)] > 0:
        # Members need every level, so one that lies wholly in this fold stays in training.
        training = ~judged | ~np.isin(sample.ranks, sample.ranks[~judged])
        scale = sample.weights.sum() / sample.weights[training].sum()
        rows = replace(sample[training], weights=sample.weights[training] * scale)
        found.append(contender.refitted(rows, sample.X[judged]))
    return np.hstack(found)  # `one_fold_each` has put the rows in the order of their folds
