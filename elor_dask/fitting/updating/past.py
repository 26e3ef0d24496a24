"""Sum up a fit's rows for later updates, from what it has computed anyway. It takes no pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from elor_dask.core.information import Information
from elor_dask.core.moments import Moments
from elor_dask.core.stats import DataStats
from elor_dask.design.bags import Tags
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.descent import DescendedMembers
from elor_dask.fitting.folds import fair_sample
from elor_dask.fitting.members import Members
from elor_dask.fitting.smooth_members import SmoothMembers
from elor_dask.fitting.updating.fusion import contrast_of, mean_products
from elor_dask.model.model import Model
from elor_dask.model.past import PastLoss, PastRows
from elor_dask.solvers.discriminant import Scatter
from elor_dask.solvers.preconditioning import ThinHessian

_KEPT_MODES = 600  # of smooth terms, in the square block; the others keep only their diagonal
_FUSION_ROWS = 5000
_LARGEST_FUSION = 600  # weights, as 14 levels have; a larger fusion stays as it was learned


@dataclass(frozen=True, eq=False)
class ThinInformation:
    """After a fit that formed no square matrices. They are made only if more rows come."""

    hessians: list[ThinHessian]

    def whole(self) -> Information:
        matrices = np.array([own.dense() for own in self.hessians])
        each = np.arange(len(self.hessians[0].ridge))
        matrices[:, each, each] -= [own.ridge for own in self.hessians]
        return Information.whole(matrices)


def past_rows(model: Model, members: Members, stats: DataStats) -> PastRows | None:
    """None for a model that cannot be updated."""
    settings, objective = model.settings, members.objective
    has_tokens = any(isinstance(term, Tags) for term in model.terms)
    if settings.varying or settings.l1_ratio or has_tokens or not members.summary:
        return None
    weighting = objective.datafit.weighting
    past = PastRows(stats.totals, stats.squares, weighting.factors, 0 * stats.counts, stats.moments)
    if isinstance(members.summary, Scatter):
        return replace(past, scatter=stacked(members.summary))
    past = replace(
        past,
        columns=_column_moments(model, members, stats),
        members=past_loss(members, stats.n_rows),
        single=past_loss(members.single, stats.n_rows) if members.single else None,
        basis=getattr(objective, "basis", None),
    )
    if not (model.fusion and model.fusion.rule == "learned" and settings.base == "logistic"):
        return past
    sample = fair_sample(stats, _FUSION_ROWS)
    weights = weighting(sample).weights
    weights /= weights.sum()
    with one_blas_thread():
        scores = model.design.scores(model.trained.coef, sample.X)
        log_proba = model.log_proba_at(scores, model.trained.thresholds)
        if model.fusion.weights.size <= _LARGEST_FUSION:
            past = replace(past, scores=mean_products(scores, weights))
        if mixed := model.mixed_with:
            alone = mixed.model.fuse(mixed.model.log_proba(sample.X))
            past = replace(past, contrast=contrast_of(model.fuse(log_proba), alone, weights))
    return past


def stacked(scatter: Scatter) -> np.ndarray:
    return np.vstack([scatter.totals, scatter.gram])


def _column_moments(model: Model, members: Members, stats: DataStats) -> Moments | None:
    """A stream has no look at all its rows' columns, so its sample stands in."""
    design = model.design
    if members.moments or not model.term_labels or design.smooths:
        return members.moments
    own = design.column_stats(stats).moments
    return replace(own, **{k: vars(own)[k] + design.origin for k in ("mean", "low", "high")})


def past_loss(members: Members, n_rows: float) -> PastLoss:
    """At a penalised optimum, the loss's slope is minus the penalty's."""
    if isinstance(members, SmoothMembers):
        return _of_smooths(members, n_rows)
    objective, params = members.objective, members.params
    penalty, p = objective.penalty, len(objective.fitted)
    hessian: Any
    if isinstance(members, DescendedMembers):
        hessian, slope = ThinInformation(members.summary), np.zeros(params.shape)
        slope[:, :p] = penalty.ridge * params[:, :p]
    else:
        hessian = Information.whole(members.summary.matrix - objective.quadratic.matrix)
        slope = (objective.quadratic.matrix @ params[..., None])[..., 0]
    meat = None if members.meat is None else Information.whole(members.meat)
    gradient, strength = -slope * objective.free, np.array(penalty.strength, float)
    return PastLoss(params, gradient, hessian, strength, objective.fitted, meat)


def _of_smooths(members: SmoothMembers, n_rows: float) -> PastLoss:
    """In the weights' own units, and with the modes that the data say most about in the block."""
    priors, unit = members.objective.priors, 1 / members.objective.per_weight
    center, gradient, hessian = members.summary
    shares = priors.shares(hessian.diagonal, priors.precision(members.strengths))
    ranked = np.argsort(-shares[hessian.index], kind="stable")
    index = np.sort(hessian.index[ranked[: _KEPT_MODES + len(priors.unpenalised)]])
    return PastLoss(
        center,
        gradient * unit,
        hessian.on(index).scaled(unit),
        priors.ridge[:, : priors.n_dense].copy(),
        priors.free[0, : priors.n_dense].copy(),
        members.meat and members.meat.on(index).scaled(unit**2),
        members.strengths,
        n_rows,
    )
