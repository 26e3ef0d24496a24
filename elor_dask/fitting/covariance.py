"""Covariance of the members' parameters: classical, sandwich, cluster-robust or design-based."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError, warn
from elor_dask.core.linalg import solve, unit_diagonal
from elor_dask.core.sampling import Labelled, Sample
from elor_dask.core.stats import DataStats
from elor_dask.design.datafit import Weighting
from elor_dask.design.design import Design
from elor_dask.design.groups import GroupEffect
from elor_dask.design.objective import Objective
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.selection import Selection, paired
from elor_dask.fitting.survey import Survey

MOST_JOINT = 1_000  # parameters whose joint covariance a model keeps: 8 MB
_GROUP_BYTES = 48 * 2**20  # of summed gradients, held at once
_FEW_CASES = 5  # rows of a category
_UNEQUAL = 1.1  # the ratio of two sampling fractions past which rows need weights
_ROUNDING = 1e-10

RowGradients = Callable[[Labelled], np.ndarray]  # each row's own, unweighted
Units = Callable[[Sample | Selection], np.ndarray]  # the id of each row's unit
Scale = Callable[[Sample | Selection], np.ndarray]  # what multiplies each row's gradient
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
    if stats.n_groups == 1:  # a survey that sampled single rows has none
        raise ElorError(
            "Cluster-robust errors need at least two groups, and all rows are in one. "
            "Check the groups, or leave them out."
        )


def check_survey(data: TrainingData, design: Design) -> None:
    """Before the fit, so that a design which cannot give errors is refused early."""
    if not (survey := data.survey):
        return
    if any(isinstance(term, GroupEffect) or term.prior().basis is None for term in design.smooths):
        raise ElorError(
            "The errors of re(), text(), tags() and very wide smooth terms come from the model, "
            "and cannot follow strata, an fpc or two-way clusters. Take those terms out of the "
            "formula, or fit without errors: cov_type=None (--cov none)."
        )
    if not data.rows.weighted and survey.fraction.max() > _UNEQUAL * survey.fraction.min():
        warn(
            "By fpc, the strata were sampled at different rates, but the rows have no weights "
            "and count equally. For estimates of the population, give sample_weight (--weight)."
        )


def cluster_meat(
    gradients: RowGradients, weighting: Weighting, shape: tuple[int, ...], data: TrainingData
) -> np.ndarray:
    """The outer products of each group's summed gradient, times G / (G - 1) as in R's sandwich.

    With a survey design or two-way clusters, it is what takes their place.
    `shape` is (members, parameters) for a matrix for each member, or (1, all of them) for one.
    """
    return ClusterSums.of(gradients, weighting, shape, data).meat


@dataclass(frozen=True)
class ClusterSums:
    """(matrices, parameters, parameters) sums, which give the meat of any of the parameters.

    With two-way clusters, `net` is that of each way less that of their combinations (Cameron,
    Gelbach and Miller, 2011), and `gross` is without the subtraction.
    """

    net: np.ndarray
    gross: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        gradients: RowGradients,
        weighting: Weighting,
        shape: tuple[int, ...],
        data: TrainingData,
    ) -> "ClusterSums":
        products = _Products(gradients, weighting, shape, data)
        if not (survey := data.survey):
            return cls(products.corrected(_by_group, data.stats.n_groups))
        if "group2" not in survey.record.parts:
            return cls(_stratified_meat(products, survey))
        first, second = survey.sampled.tolist()
        both = products.corrected(_by_group, first) + products.corrected(_by_second, second)
        pairs = products.corrected(_by_pair, min(first * second, data.stats.n_rows))
        return cls(both - pairs, both)

    def part(self, own: slice) -> "ClusterSums":
        gross = None if self.gross is None else self.gross[:, own, own]
        return ClusterSums(self.net[:, own, own], gross)

    @property
    def meat(self) -> np.ndarray:
        return self.net if self.gross is None else _never_negative(self.net, self.gross)


@dataclass(frozen=True)
class _Products:
    """Sums the outer products of gradients, once those are added up in units such as groups."""

    gradients: RowGradients
    weighting: Weighting
    shape: tuple[int, ...]
    data: TrainingData

    def over(self, units: Units, about: int, scale: Scale | None = None) -> tuple[np.ndarray, int]:
        """The sum, and how many units there are. `about` is a rough count of them.

        A unit's rows may be anywhere, so its sum must be held until a pass ends. Where there are
        too many to hold, each pass takes one share of them.
        """
        size = self.shape[0] * self.shape[1]
        n_shares = -(-about * 8 * size // _GROUP_BYTES)
        meat, count = np.zeros((*self.shape, self.shape[1])), 0
        for share in range(n_shares):
            arguments = self.gradients, self.weighting, units, scale, size, share, n_shares
            ids, sums = self.data.summed(partial(_group_sums, *arguments), _merge)
            meat += _outer(sums, self.shape)
            count += len(ids)
        return meat, count

    def corrected(self, units: Units, about: int) -> np.ndarray:
        meat, count = self.over(units, about)
        return meat * count / (count - 1)

    def over_rows(self, scale: Scale) -> np.ndarray:
        summarise = partial(_row_products, self.gradients, self.weighting, scale, self.shape)
        return self.data.summed(summarise)


def _stratified_meat(products: _Products, survey: Survey) -> np.ndarray:
    """The sum over strata of (1 - f) n / (n - 1) sum (u - mean u)(u - mean u)', as in R's survey.

    u is a cluster's summed gradient, n the stratum's clusters, and f their sampling fraction. The
    inner sum is sum u u' - t t' / n, for the stratum's total t.
    """
    n = survey.sampled
    factors = (1 - survey.fraction) * n / np.maximum(n - 1, 1)
    scale = partial(_of_stratum, survey.strata, np.sqrt(factors))
    if "group" in survey.record.parts:
        squares = products.over(_by_group, survey.record.n_clusters, scale)[0]
    else:
        squares = products.over_rows(scale)
    scale = partial(_of_stratum, survey.strata, np.sqrt(factors / n))
    return squares - products.over(_by_second, len(n), scale)[0]


def _never_negative(net: np.ndarray, gross: np.ndarray) -> np.ndarray:
    """With few groups, `net` can be negative in some direction. There, nothing is subtracted."""
    meat = net.copy()
    for own, upper in zip(meat, gross, strict=True):
        if not np.isfinite(upper).all():
            continue
        # Directions are taken where `upper` is the identity, so the columns' units do not matter.
        scaled, scale = unit_diagonal(upper)
        values, vectors = np.linalg.eigh(scaled)
        kept = values > _ROUNDING * values[-1]
        root = vectors[:, kept] * np.sqrt(values[kept])
        inverse = root / values[kept] / scale[:, None]
        shares, turned = np.linalg.eigh(inverse.T @ own @ inverse)
        negative = shares < -(_ROUNDING**0.5)
        directions = scale[:, None] * root @ turned[:, negative]
        directions[np.diagonal(upper) == 0] = 0  # an open end's threshold gets no rounding noise
        own += directions * (1 - shares[negative]) @ directions.T
    return meat


def _by_group(rows: Sample | Selection) -> np.ndarray:
    return rows.group


def _by_second(rows: Sample | Selection) -> np.ndarray:
    return np.zeros(len(rows), np.uint64) if rows.second is None else rows.second


def _by_pair(rows: Sample | Selection) -> np.ndarray:
    return paired(rows.group, _by_second(rows))


def _of_stratum(strata: np.ndarray, values: np.ndarray, rows: Sample | Selection) -> np.ndarray:
    return values[np.searchsorted(strata, _by_second(rows))]


def _outer(sums: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    by_member = sums.reshape(len(sums), *shape).swapaxes(0, 1)
    return by_member.swapaxes(1, 2) @ by_member


def _row_products(
    gradients: RowGradients,
    weighting: Weighting,
    scale: Scale,
    shape: tuple[int, ...],
    rows: Sample | Selection,
) -> np.ndarray:
    meat, size = np.zeros((*shape, shape[1])), shape[0] * shape[1]
    weights = weighting(rows).weights * scale(rows)
    for batch in batches(len(rows), size):
        some = Labelled(rows.X[batch], rows.ranks[batch], rows.weights[batch])
        meat += _outer(gradients(some).reshape(len(some), size) * weights[batch, None], shape)
    return meat


def _group_sums(
    gradients: RowGradients,
    weighting: Weighting,
    units: Units,
    scale: Scale | None,
    size: int,
    share: int,
    n_shares: int,
    rows: Sample | Selection,
) -> GroupSums:
    unit, weights = units(rows), weighting(rows).weights * (scale(rows) if scale else 1)
    mine = np.flatnonzero(unit % np.uint64(n_shares) == share)
    ids, group = np.unique(unit[mine], return_inverse=True)
    sums = np.zeros((len(ids), size))
    for batch in batches(len(mine), size):
        some = Labelled(rows.X[mine[batch]], rows.ranks[mine[batch]], rows.weights[mine[batch]])
        each = gradients(some).reshape(len(some), size)
        touched, totals = _total(group[batch], each, weights[mine[batch]])
        sums[touched] += totals
    return ids, sums


def _total(ids: np.ndarray, values: np.ndarray, weights: np.ndarray) -> GroupSums:
    distinct, index = np.unique(ids, return_inverse=True)
    adder = sparse.csr_array((weights, (index, np.arange(len(ids)))), (len(distinct), len(ids)))
    return distinct, adder @ values


def _merge(left: GroupSums, right: GroupSums) -> GroupSums:
    ids = np.concatenate([left[0], right[0]])
    return _total(ids, np.concatenate([left[1], right[1]]), np.ones(len(ids)))
