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
from elor_dask.solvers.fusion import continue_fusion, fusion_curvature


def with_learned_fusion(
    model: Model, members: Members, past: PastRows, new: NewRows
) -> tuple[Model, np.ndarray | None]:
    """The updated `model`, which has the earlier fusion, with the new one. And its curvature.

    The fusion stays for as long as all the rows are so few that a fit would cross-validate it.
    """
    stats, weighting, fusion = new.data.stats, members.objective.datafit.weighting, model.fusion
    n_rows, sample = (
        new.stats.effective_rows(weighting.factors),
        fusion_sample(stats, model.present),
    )
    misleading = overfits(members.n_effective, n_rows) and not members.left_out_scores
    if past.fusion is None or not FusionRows(sample, weighting, n_rows, misleading).are_many:
        return model, past.fusion
    assert fusion and past.members
    datafit = members.objective.datafit
    coef, thresholds = np.hsplit(
        members.objective.on_columns(members.params), [datafit.design.width]
    )
    if members.left_out_scores:
        scores = members.left_out_scores(
            sample, weights_left_out(sample, stats, weighting.sampling)
        )
    else:
        scores = datafit.design.scores(coef, sample.X)
    log_proba = model.log_proba_at(scores, thresholds)
    ranks, weights, _ = weighting(sample)
    weights, share = weights / weights.sum(), _share_of_new(past, new)
    # The members have moved towards the new rows, and so away from the earlier ones. Those now
    # have residuals too, without which the fusion would make the same move a second time.
    stretch, shifts = drift(members, past.members)
    residuals = fusion(log_proba) - fusion(
        model.log_proba_at(scores / stretch, thresholds - shifts)
    )
    of_new, of_earlier = share * n_rows, (1 - share) * n_rows
    fusion = continue_fusion(
        fusion,
        log_proba,
        ranks,
        of_new * weights,
        of_earlier * weights * residuals,
        of_earlier * past.fusion,
    )
    curvature = (1 - share) * past.fusion + share * fusion_curvature(fusion, log_proba, weights)
    return replace(model, fusion=fusion), curvature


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
