"""Covariance of the members' parameters: classical, sandwich or cluster-robust."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from elor_dask.core.errors import ElorError
from elor_dask.core.features import pieces
from elor_dask.core.linalg import solve
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.sampling import Sample
from elor_dask.execution.blocks import Block
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.problem import Problem

_CLUSTER_BYTES = 48 * 2**20  # of summed gradients, held at once

Clusters = tuple[np.ndarray, np.ndarray]  # sorted ids, and (clusters, members x parameters) sums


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


def check_clusters(survey: Survey) -> None:
    if survey.n_groups < 2:
        raise ElorError(
            "Cluster-robust errors need at least two groups, and all rows are in one. "
            "Check the groups, or leave them out."
        )


def cluster_meat(
    problem: Problem,
    params: np.ndarray,
    rows: Rows,
    survey: Survey,
    pass_numbers: Iterator[int],
    joint: bool = False,
) -> np.ndarray:
    """The outer products of each cluster's summed gradient, times G / (G - 1) as in R's sandwich.

    A cluster's rows may be anywhere, so its sum must be held until a pass ends. Where there are too
    many to hold, each pass takes one share of them. With `joint`, the result is one matrix over
    all members' parameters.
    """
    n_shares = -(-survey.n_groups * params.nbytes // _CLUSTER_BYTES)
    shape = (1, params.size) if joint else params.shape
    meat, n_clusters = np.zeros((*shape, shape[1])), 0
    for share in range(n_shares):
        summarise = partial(_cluster_sums, problem.in_double(), params, share, n_shares)
        if survey.is_whole:
            ids, sums = summarise(survey.sample)
        else:
            ids, sums = rows.reduce(f"pass {next(pass_numbers)}", summarise, _merge)
        by_member = sums.reshape(len(ids), *shape).swapaxes(0, 1)
        meat += by_member.swapaxes(1, 2) @ by_member
        n_clusters += len(ids)
    return (meat[0] if joint else meat) * n_clusters / (n_clusters - 1)


def _cluster_sums(
    problem: Problem, params: np.ndarray, share: int, n_shares: int, rows: Block | Sample
) -> Clusters:
    sample = rows if isinstance(rows, Sample) else problem.choose(rows).sample(0)
    mine = np.flatnonzero(sample.group % np.uint64(n_shares) == share)
    ids, cluster = np.unique(sample.group[mine], return_inverse=True)
    sums = np.zeros((len(ids), params.size))
    for piece in pieces(len(mine), params.size):
        (part,) = problem.parts(sample[mine[piece]])
        assert isinstance(problem.loss, CumulativeLoss)
        gradients = problem.loss.row_gradients(part.Z, part.ranks, params)
        touched, totals = _total(cluster[piece], gradients.reshape(len(part.Z), -1), part.weights)
        sums[touched] += totals
    return ids, sums


def _total(ids: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Clusters:
    distinct, index = np.unique(ids, return_inverse=True)
    adder = sparse.csr_array((weights, (index, np.arange(len(ids)))), (len(distinct), len(ids)))
    return distinct, adder @ values


def _merge(left: Clusters, right: Clusters) -> Clusters:
    ids = np.concatenate([left[0], right[0]])
    return _total(ids, np.concatenate([left[1], right[1]]), np.ones(len(ids)))
