"""Update a learned fusion, and the share of the single model that it is mixed with."""

from dataclasses import replace

import numpy as np

from elor_dask.core.fusion import softmax
from elor_dask.fitting.folds import weights_left_out
from elor_dask.fitting.fusion import FusionRows, fusion_sample, log_proba_of, overfits
from elor_dask.fitting.members import Members
from elor_dask.fitting.updating.batch import NewRows
from elor_dask.fitting.updating.curvature import drift
from elor_dask.model.model import Model
from elor_dask.model.past import PastRows
from elor_dask.solvers.fusion import continue_fusion

_STAND_INS = 2000


def mean_products(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`PastRows.scores`, from (members, rows) scores and weights that sum to 1."""
    with_one = np.vstack([np.ones(len(weights)), scores])
    return (with_one * weights) @ with_one.T


def _stand_ins(products: np.ndarray) -> np.ndarray:
    """(members, rows): normal scores, with the mean and the covariance of the earlier rows'."""
    mean = products[1:, :1]
    values, vectors = np.linalg.eigh(products[1:, 1:] - mean * mean.T)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    return mean + root @ np.random.default_rng(0).standard_normal((len(mean), _STAND_INS))


def with_learned_fusion(
    model: Model, members: Members, past: PastRows, new: NewRows
) -> tuple[Model, np.ndarray]:
    """The updated `model`, which has the earlier fusion, with the new one. And its next `scores`.

    The fusion stays for as long as all the rows are so few that a fit would cross-validate it.
    """
    fusion, datafit = model.fusion, members.objective.datafit
    assert fusion and past.members and past.scores is not None
    stats, weighting = new.data.stats, datafit.weighting
    sample, share = fusion_sample(stats, model.present), _share_of_new(past, new)
    ranks, weights, _ = weighting(sample)
    weights = weights / weights.sum()
    coef, thresholds = np.hsplit(
        members.objective.on_columns(members.params), [datafit.design.width]
    )
    if members.left_out_scores:
        scores = members.left_out_scores(
            sample, weights_left_out(sample, stats, weighting.sampling)
        )
    else:
        scores = datafit.design.scores(coef, sample.X)
    stretch, shifts = drift(members, past.members)

    n_rows = new.stats.effective_rows(weighting.factors)
    misleading = overfits(members.n_effective, n_rows) and not members.left_out_scores
    if FusionRows(sample, weighting, n_rows, misleading).are_many:
        # Made-up rows stand in for the earlier ones, labelled with the probabilities that they had.
        # So where the members have moved towards the new rows, the fusion does not do so again. A
        # stored curvature would not serve, as its flat directions turn when the thresholds move.
        stand_ins = _stand_ins(past.scores)
        of_earlier = fusion(model.log_proba_at(stand_ins, thresholds - shifts))
        of_new = weights * (ranks == np.arange(len(of_earlier))[:, None])
        targets = np.hstack([of_earlier * (1 - share) / _STAND_INS, of_new * share])
        log_proba = model.log_proba_at(np.hstack([stand_ins * stretch, scores]), thresholds)
        model = replace(model, fusion=continue_fusion(fusion, log_proba, n_rows * targets))
    stretched = past.scores * np.outer(np.append(1, stretch), np.append(1, stretch))
    return model, (1 - share) * stretched + share * mean_products(scores, weights)


def single_share(
    earlier: Model, members: Members, past: PastRows, new: NewRows
) -> tuple[float, float]:
    """The single model's new share, and the `contrast` of all the rows.

    RPS is a parabola in the share. That of the new rows is taken before they are learned from, and
    that of the earlier rows has its low point at the earlier share.
    """
    mixed, weighting = earlier.mixed_with, members.objective.datafit.weighting
    assert mixed and members.single and past.members and past.single
    sample = fusion_sample(new.data.stats, earlier.present)
    ranks, weights, _ = weighting(sample)
    weights, share = weights / weights.sum(), _share_of_new(past, new)
    fused = earlier.fuse(log_proba_of(earlier, members, past.members.center, sample.X))
    alone = softmax(log_proba_of(mixed.model, members.single, past.single.center, sample.X))
    truth = ranks == np.arange(len(fused))[:, None]
    errors = np.cumsum(fused + mixed.share * (alone - fused) - truth, axis=0)
    slope = (errors * np.cumsum(alone - fused, axis=0)).sum(axis=0) @ weights
    contrast = (1 - share) * past.contrast + share * contrast_of(fused, alone, weights)
    return float(np.clip(mixed.share - share * slope / (contrast + 1e-300), 0, 1)), contrast


def contrast_of(fused: np.ndarray, alone: np.ndarray, weights: np.ndarray) -> float:
    """The mean squared distance, as RPS takes it, between two (levels, rows) probabilities."""
    return float(np.square(np.cumsum(alone - fused, axis=0)).sum(axis=0) @ weights)


def _share_of_new(past: PastRows, new: NewRows) -> float:
    return float(new.data.stats.totals @ past.factors / (new.stats.totals @ past.factors))
