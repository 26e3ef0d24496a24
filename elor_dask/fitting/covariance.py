"""Covariance of the members' parameters: classical, sandwich or cluster-robust."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError
from elor_dask.core.linalg import solve
from elor_dask.core.sampling import Labelled, Sample
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.design.objective import Objective
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.selection import Selection

_GROUP_BYTES = 48 * 2**20  # of summed gradients, held at once
_FEW_CASES = 5  # rows of a category

RowGradients = Callable[[Labelled], np.ndarray]  # each row's own, unweighted
GroupSums = tuple[np.ndarray, np.ndarray]  # sorted ids, and (groups, all parameters) gradients


def covariance(
    hessian: np.ndarray,
    meat: np.ndarray | None,
    free: np.ndarray,
    separated: np.ndarray | None = None,
) -> np.ndarray:
    """H^-1, or H^-1 meat H^-1, for each member. It is NaN for parameters that were not fitted.

    Separated rows are fitted perfectly, so the sandwich would call their coefficient precise. The
    (member, column) pairs in `separated` get at least the classical variance.
    """
    result = np.full(hessian.shape, np.nan)
    for member, fitted in enumerate(free):
        cells, own = np.ix_(fitted, fitted), result[member]
        if not np.isfinite(hessian[member][cells]).all():
            continue
        own[cells] = inverse = solve(hessian[member][cells], np.eye(fitted.sum()))
        if meat is not None:
            loose = np.flatnonzero(separated[member] if separated is not None else [])
            classical = own[loose, loose]
            own[cells] = inverse @ meat[member][cells] @ inverse
            own[loose, loose] = np.maximum(own[loose, loose], classical)
    return result


def rests_on_few_cases(
    objective: Objective, stats: DataStats, hessian: np.ndarray, robust: np.ndarray, grouped: bool
) -> np.ndarray:
    """(members, columns): where a robust variance collapses.

    A coefficient makes the gradients of its own rows sum to 0. So if those are a few rows, or lie
    in one or two groups, their spread says nothing of its error.
    """
    columns = objective.datafit.design.column_stats(stats)
    sample, moments, sampling = (
        columns.sample,
        columns.moments,
        objective.datafit.weighting.sampling,
    )
    dummies = np.flatnonzero(moments.two_valued & ~moments.constant)
    counts = np.ones(len(sample)) if sampling else np.maximum(sample.weights, 1)
    high = counts @ (sample.X[:, dummies] == moments.high[dummies])
    cases = np.minimum(high, counts.sum() - high)
    if not stats.is_whole:  # the sample has only some of them
        share = (moments.mean - moments.low)[dummies] / moments.range[dummies]
        total = stats.n_rows if sampling else stats.totals.sum()
        cases = np.maximum(cases, np.round(np.minimum(share, 1 - share) * total))
    few = np.zeros((len(robust), len(objective.fitted)), bool)
    few[:, dummies] = cases <= _FEW_CASES
    if grouped:  # a classical variance is too large for rows with small sampling weights
        classical = covariance(hessian, None, objective.free) / (100 if sampling else 10)
        few |= np.diagonal(robust < classical, axis1=1, axis2=2)[:, : few.shape[1]]
    return few & objective.fitted


def check_groups(stats: DataStats) -> None:
    if stats.n_groups < 2:
        raise ElorError(
            "Cluster-robust errors need at least two groups, and all rows are in one. "
            "Check the groups, or leave them out."
        )


def cluster_meat(
    gradients: RowGradients, weighting: Weighting, shape: tuple[int, ...], data: TrainingData
) -> np.ndarray:
    """The outer products of each group's summed gradient, times G / (G - 1) as in R's sandwich.

    `shape` is (members, parameters) for a matrix for each member, or (1, all of them) for one.

    A group's rows may be anywhere, so its sum must be held until a pass ends. Where there are too
    many to hold, each pass takes one share of them.
    """
    size = shape[0] * shape[1]
    n_shares = -(-data.stats.n_groups * 8 * size // _GROUP_BYTES)
    meat, n_groups = np.zeros((*shape, shape[1])), 0
    for share in range(n_shares):
        summarise = partial(_group_sums, gradients, weighting, size, share, n_shares)
        ids, sums = data.summed(summarise, _merge)
        by_member = sums.reshape(len(ids), *shape).swapaxes(0, 1)
        meat += by_member.swapaxes(1, 2) @ by_member
        n_groups += len(ids)
    return meat * n_groups / (n_groups - 1)


def _group_sums(
    gradients: RowGradients,
    weighting: Weighting,
    size: int,
    share: int,
    n_shares: int,
    rows: Sample | Selection,
) -> GroupSums:
    mine = np.flatnonzero(rows.group % np.uint64(n_shares) == share)
    ids, group = np.unique(rows.group[mine], return_inverse=True)
    sums = np.zeros((len(ids), size))
    for batch in batches(len(mine), size):
        some = Labelled(rows.X[mine[batch]], rows.ranks[mine[batch]], rows.weights[mine[batch]])
        each = gradients(some).reshape(len(some), size)
        touched, totals = _total(group[batch], each, weighting(some).weights)
        sums[touched] += totals
    return ids, sums


def _total(ids: np.ndarray, values: np.ndarray, weights: np.ndarray) -> GroupSums:
    distinct, index = np.unique(ids, return_inverse=True)
    adder = sparse.csr_array((weights, (index, np.arange(len(ids)))), (len(distinct), len(ids)))
    return distinct, adder @ values


def _merge(left: GroupSums, right: GroupSums) -> GroupSums:
    ids = np.concatenate([left[0], right[0]])
    return _total(ids, np.concatenate([left[1], right[1]]), np.ones(len(ids)))
