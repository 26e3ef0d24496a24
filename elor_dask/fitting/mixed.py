"""Finish a fit that has group effects: by the Laplace approximation, where that is affordable."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from elor_dask.design.groups import GroupEffect
from elor_dask.design.smooth_objective import SmoothObjective
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.smooth_members import SmoothMembers, smooth_members
from elor_dask.model.record import Note
from elor_dask.solvers.laplace import Laplace
from elor_dask.solvers.smoothing import SmoothSolution

_MOST_DENSE = 2500  # groups outside the largest term, which share a dense matrix
_MOST_CELLS = 30_000_000  # rows times parametric coefficients
_STORED_COLUMNS = 2000  # a larger model keeps only its errors


def why_not_laplace(objective: SmoothObjective, data: TrainingData) -> str | None:
    design, sizes = objective.datafit.design, _sizes(objective)
    reasons = {
        "this is an ensemble": len(objective.priors.free) > 1,
        "the formula has other smooth terms": len(sizes) < len(design.smooths),
        "the rows are more than the sample holds": not data.stats.is_whole,
        f"the smaller terms have over {_MOST_DENSE:,} groups": sum(sizes) - max(sizes, default=0)
        > _MOST_DENSE,
        "the other coefficients are many": data.stats.n_rows * design.dense.width > _MOST_CELLS,
        "the weights are not counts": abs(objective.per_weight - 1) > 1e-9,
        "the link is not log-concave": not objective.datafit.loss.is_convex,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def approximation_note(objective: SmoothObjective, reason: str | None) -> list[Note]:
    if not (reason and has_groups(objective)):
        return []
    message = (
        "The group effects are fitted by penalised quasi-likelihood, and not by the Laplace "
        f"approximation, since {reason}. With only a few rows in each group, their standard "
        "deviation and the coefficients tend to be too small."
    )
    return [Note("approximate", message, warns=False)]


def has_groups(objective: SmoothObjective) -> bool:
    return bool(_sizes(objective))


def _sizes(objective: SmoothObjective) -> list[int]:
    terms = objective.datafit.design.smooths
    return [term.n_groups for term in terms if isinstance(term, GroupEffect)]


def laplace_members(
    objective: SmoothObjective,
    start: SmoothSolution,
    data: TrainingData,
    cov_type: str | None,
    separated: np.ndarray | None,
) -> tuple[SmoothMembers, np.ndarray]:
    """The one member, and its distance from the optimum. A group's column is also its mode."""
    priors, datafit, rows = objective.priors, objective.datafit, data.stats.sample
    matrix, p, params = datafit.design.matrix(rows.X), priors.n_dense, start.params[0].copy()
    order = np.argsort(np.negative(_sizes(objective)), kind="stable")
    groups = np.concatenate([np.r_[priors.modes[term]] for term in order])
    blocks = [matrix.blocks[term] for term in order]  # type: ignore[attr-defined]
    cells = [(block.value[0], (np.arange(len(rows)), block.index[0])) for block in blocks]
    each = [sparse.csr_array(c, (len(rows), b.width)) for c, b in zip(cells, blocks, strict=True)]
    fitted = np.flatnonzero(priors.free[0, :p])
    free = np.append(fitted, priors.unpenalised[p:])
    laplace = Laplace(
        datafit.loss,
        datafit.weighting(rows),
        matrix.columns[:, fitted],
        matrix.columns @ (params[:p] * ~priors.free[0, :p]),
        priors.ridge[0, fitted],
        sparse.csr_array(sparse.hstack(each)),
        np.repeat(order, [block.width for block in blocks]),
        params[groups],
    )
    is_classical = cov_type == "classical"
    fit = laplace.fit(np.append(params[free], start.strengths[0] ** -0.5), is_classical)
    params[free], params[groups] = fit.params[: len(free)], fit.effects
    strengths = fit.params[None, len(free) :] ** -2
    solution = replace(start, params=params[None], strengths=strengths)
    members = smooth_members(
        objective, solution, data, None if is_classical else cov_type, separated
    )
    variances = np.zeros(len(params))
    variances[groups] = fit.variances
    known = 1 - priors.precision(strengths)[0] * variances
    assert members.edf is not None
    members.edf[0, -len(order) :] = [known[span].sum() for span in priors.modes]
    members = replace(members, loglik=float(fit.loglik))
    if is_classical:
        fixed = fit.covariance[: len(free), : len(free)]
        members = _with_errors(members, free, fixed, variances)
    return members, np.array([fit.distance])


def _with_errors(
    members: SmoothMembers, free: np.ndarray, fixed: np.ndarray, variances: np.ndarray
) -> SmoothMembers:
    """`fixed` is the covariance of the `free` parameters. Groups' errors take those as known."""
    design, is_free = members.objective.datafit.design, members.objective.priors.free[0]
    n_cuts = len(is_free) - design.width
    # The user's thresholds have the columns' origins added back.
    shown = np.eye(len(free))
    shown[-n_cuts:, :-n_cuts] = design.origin[free[:-n_cuts]]
    errors = np.where(is_free, np.sqrt(variances), np.nan)
    errors[free] = np.sqrt(np.diagonal(shown @ fixed @ shown.T))
    if design.width > _STORED_COLUMNS:
        return replace(members, errors=errors[None])
    # Effects on probabilities need the joint covariance, in which groups offset the thresholds.
    covariance = members.posteriors[0].dense()
    follows = covariance[:, free] @ np.linalg.inv(covariance[np.ix_(free, free)])
    covariance += follows @ (fixed - covariance[np.ix_(free, free)]) @ follows.T
    covariance[~np.outer(is_free, is_free)] = np.nan
    return replace(members, errors=errors[None], covariance=covariance[None])
