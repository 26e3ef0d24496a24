"""Brant's test of parallel slopes (Biometrics 46, 1990).

One cumulative link model claims that the K - 1 binary splits of the scale share their slopes. The
splits are fitted freely, in shared passes, and a Wald test compares them. ELOR's own members will
not do: neighbours share a cut, so their differences have a nearly singular covariance.
"""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
from dask.utils import format_bytes
from scipy import linalg, special

from elor_dask.core.errors import ElorError
from elor_dask.core.linalg import solve, unit_diagonal
from elor_dask.core.sums import Order
from elor_dask.execution.cluster import memory_per_task
from elor_dask.execution.passes import FAN_IN
from elor_dask.fitting.covariance import check_clusters, cluster_meat
from elor_dask.fitting.posing import checked_columns, pose
from elor_dask.fitting.problem import Problem
from elor_dask.fitting.threshold import solve_members
from elor_dask.inference.kinds import cut_names, require_coefficients
from elor_dask.inference.observed import Observed
from elor_dask.inference.splits import SplitSettings, joined, pair_sums
from elor_dask.solvers.newton import Solution

OVERALL = "(overall)"
_SINGULAR = 1e-10


def parallel_slopes(observed: Observed) -> pd.DataFrame:
    """A row for all features together, and then one for each."""
    _check(observed)
    model, rows, survey, passes = observed.model, observed.rows, observed.survey, count(2)
    problem = pose(SplitSettings.like(model.settings), rows.layout, model.levels, survey)
    problem, _ = checked_columns(problem, survey, rows, passes)
    splits = solve_members(problem, survey, observed.plan, rows, passes, Order.HESSIAN)
    solution, separated = splits.solution, splits.separated.any(axis=0)
    if not (solution.decrement <= problem.settings.tol).all():
        raise ElorError(
            "The binary fits behind the test did not converge, so it would mean nothing. "
            "Raise max_passes, or pool rare categories and levels."
        )
    tested, p = problem.kept & ~separated, rows.n_features
    slopes = np.where(problem.kept, solution.params[:, :p], np.nan)
    steps = np.diff(slopes, axis=0)
    covariance = _covariance(problem, solution, observed, passes)[:, :p, :, :p]
    covariance = np.diff(np.diff(covariance, axis=0), axis=2)  # of the steps

    def wald(features: np.ndarray) -> tuple[float, int, float]:
        step = steps[:, features].ravel()
        own = covariance[:, features[:, None], :, features].transpose(2, 0, 3, 1)
        return _wald(step, own.reshape(len(step), len(step)), survey.n_groups * rows.grouped)

    chosen = [np.flatnonzero(tested), *(np.array([j])[: int(tested[j])] for j in range(p))]
    table = pd.DataFrame(map(wald, chosen), columns=["statistic", "df", "p_value"])
    table.insert(0, "feature", [OVERALL, *model.feature_names])
    spread = np.ptp(slopes, axis=0)
    standardised = spread * problem.features.scale
    table["spread"] = np.append(np.nan, spread)
    table["spread_std"] = np.append(
        standardised[tested].max() if tested.any() else np.nan, standardised
    )
    for cut, slope in zip(cut_names(model.levels[survey.present]), slopes, strict=True):
        table[f"coef_{cut}"] = np.append(np.nan, slope)
    notes = np.append("", np.select([~problem.kept, separated], ["redundant", "separated"], ""))
    untestable = (table["df"] > 0) & table["p_value"].isna()
    table["note"] = np.where(
        untestable, "too few groups" if rows.grouped else "too few rows", notes
    )
    return table


def _check(observed: Observed) -> None:
    model, survey = require_coefficients(observed.model), observed.survey
    if (n_splits := int(survey.present.sum()) - 1) < 2:
        raise ElorError(
            "Slopes can differ only between cuts, and fewer than three levels have rows. "
            "There is nothing to test."
        )
    if model.record.cov_type == "cluster" and not observed.rows.grouped:
        raise ElorError(
            "The model was fitted on clustered rows, and a test that ignored that would reject "
            "too often. Give the rows' groups."
        )
    if observed.has_training_labels and not observed.is_training and not observed.rows.weighted:
        raise ElorError("The model was fitted with weights on these rows. Give the weights too.")
    if observed.rows.grouped:
        check_clusters(survey)
    needed = (FAN_IN + 2) * 4 * n_splits * (n_splits + 1) * (observed.rows.n_features + 1) ** 2
    if needed > (available := memory_per_task()):
        raise ElorError(
            f"The test needs about {format_bytes(needed)} for the splits' joint covariance, but a "
            f"task has {format_bytes(available)}. Give the workers more memory (--memory-limit)."
        )


def _covariance(
    problem: Problem, solution: Solution, observed: Observed, passes: Iterator[int]
) -> np.ndarray:
    """(split, parameter, split, parameter). The splits share rows, so it is far from diagonal."""
    rows, survey, params = observed.rows, observed.survey, solution.params
    sampled = rows.weighted and problem.settings.weight_type == "sampling"
    hessians = solution.hessian
    if rows.grouped:
        meat = cluster_meat(problem, params, rows, survey, passes, joint=True)
    else:
        summarise = partial(pair_sums, problem, params, sampled)
        if survey.is_whole:
            pairs = summarise(survey.sample)
        else:
            pairs = rows.reduce(f"pass {next(passes)}", summarise, operator.add)
        meat = joined(pairs, len(params))
        if not sampled:
            hessians = pairs[np.equal(*np.triu_indices(len(params)))]
    breads, cells = np.zeros_like(hessians), np.ix_(problem.free[0], problem.free[0])
    for bread, hessian in zip(breads, hessians, strict=True):
        bread[cells] = solve(hessian[cells], np.eye(problem.free[0].sum()))
    bread = linalg.block_diag(*breads)
    return (bread @ meat @ bread).reshape(params.shape * 2)


def _wald(estimate: np.ndarray, covariance: np.ndarray, n_groups: int) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and its p-value. `n_groups` is 0 without clusters."""
    df = len(estimate)
    scaled, scale = unit_diagonal(covariance)
    factor, failed = linalg.lapack.dpotrf(scaled, lower=True) if df else (scaled, True)
    if failed or np.diagonal(factor).min() ** 2 < _SINGULAR or 0 < n_groups <= df:
        return np.nan, df, np.nan
    statistic = np.square(linalg.solve_triangular(factor, estimate / scale, lower=True)).sum()
    if not n_groups:
        return statistic, df, special.chdtrc(df, statistic)
    # Hotelling's correction: a covariance from few clusters makes the chi-square far too eager.
    rest = n_groups - df
    return statistic, df, special.fdtrc(df, rest, statistic * rest / (df * (n_groups - 1)))
