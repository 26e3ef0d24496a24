"""Find the coefficients on which the data put no bound, and give them the default penalty.

A member is separated if moving some coefficients for ever would go on improving its likelihood, as
when a category never has the top level. One column that does this alone can be seen in the rows.
A combination of columns shows only in a fit without a penalty, where its variance grows for ever.

With `C` unset, members are fitted by maximum likelihood. The ridge of C=1 is kept only where that
would go wrong: on a separated coefficient, and on a member with few rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.core.sums import Order
from elor_dask.design.objective import Objective
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.shrinkage import Shrinkage, has_few_rows, has_little_information
from elor_dask.solvers.newton import Solution, minimise_exactly

_PROBE_ROWS = 200
_RUNAWAY = 1e3  # a standard error, times the column's extent, that only separation explains
SUSPECT_STRENGTH = 0.01  # bounds a separated coefficient, and barely moves any other


def separating_columns(objective: Objective, rows: Labelled) -> np.ndarray:
    """(members, columns): whether the column alone sorts the rows into the member's segments.

    The rows hold the design's columns.
    """
    segments = objective.datafit.loss.relabelling.segments
    by_level = [np.flatnonzero(rows.ranks == rank) for rank in np.unique(rows.ranks)]
    # A few rows rule out most columns.
    probes = [rows.X[own[:_PROBE_ROWS]] for own in by_level]
    suspects = _sorting(probes, segments).any(axis=0) & objective.fitted
    found, X = np.zeros((len(segments), len(suspects)), bool), rows.X[:, suspects]
    varies = X.min(axis=0) < X.max(axis=0)
    found[:, suspects] = _sorting([X[own] for own in by_level], segments) & varies
    return found


def _sorting(by_level: list[np.ndarray], segments: np.ndarray) -> np.ndarray:
    low = np.array([X.min(axis=0) for X in by_level])
    high = np.array([X.max(axis=0) for X in by_level])

    def sorts(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(levels - 1, columns): no row up to a level exceeds any row above it."""
        return np.maximum.accumulate(high)[:-1] <= np.minimum.accumulate(low[::-1])[::-1][1:]

    ignored = (np.diff(segments, axis=1) == 0)[..., None]
    return (sorts(low, high) | ignored).all(axis=1) | (sorts(-high, -low) | ignored).all(axis=1)


def separated_alone(objective: Objective, stats: DataStats) -> np.ndarray:
    """The same for all the training rows, from the `stats` of the design's columns."""
    found = separating_columns(objective, stats.sample)
    if found.any() and not stats.is_whole:
        # Strata hold every level at each value of a dummy, but can miss other rare values.
        varied = [np.unique(column).size > 100 for column in stats.sample.X[:1000].T]
        found &= (stats.moments.two_valued & bool(stats.plan.per_cell)) | varied
    return found


@dataclass(frozen=True)
class Separation:
    """Masks are (members, columns), apart from `few_rows`, which is for each member.

    together: separated by a combination of columns. If this rests on a sample, these are only
        suspects, until `confirmed`.
    """

    few_rows: np.ndarray
    alone: np.ndarray
    together: np.ndarray
    shrinkage: Shrinkage

    @property
    def separated(self) -> np.ndarray:
        return self.alone | self.together

    def confirmed(self, objective: Objective, stats: DataStats, solution: Solution) -> "Separation":
        """Once the members have been fitted to all the rows."""
        shrinkage = Shrinkage.at(objective, solution.params, solution.hessian)
        redundant = shrinkage.unidentified & objective.penalty.strength.all()
        together = (
            self.together
            & shrinkage.is_separated(objective.datafit.design.column_stats(stats))
            & ~redundant
        )
        return replace(self, together=together, shrinkage=shrinkage)


def fit_and_find_separation(
    objective: Objective, stats: DataStats, fit: Callable[[Objective], Solution], errors: bool
) -> tuple[Objective, Solution, Separation]:
    """The objective with the penalty that it needs, its `fit` to the sample, and what is separated.

    Without `errors`, separation is not looked for where a penalty bounds it anyway.
    """
    columns, penalty = objective.datafit.design.column_stats(stats), objective.penalty
    alone, ranges = separated_alone(objective, columns), columns.moments.range
    together, few_rows = np.zeros_like(alone), has_few_rows(objective, stats) & penalty.adaptive
    # A wide sample has so few rows for each column that it is separated where the data are not.
    sample_suffices = stats.is_whole or not objective.datafit.is_wide
    if not sample_suffices and (penalty.adaptive or not penalty.strength.any()):
        together |= columns.moments.two_valued
    if penalty.adaptive:
        ridge = penalty.only_on(few_rows[:, None] | alone).at_least(together * SUSPECT_STRENGTH)
        objective = replace(objective, penalty=ridge)
    solution = fit(objective)
    more = has_little_information(objective, stats, solution.hessian) & ~few_rows
    if penalty.adaptive and more.any():
        few_rows, objective = few_rows | more, objective.penalised_at_least(more[:, None])
        solution = fit(objective)
    unbounded = objective.penalty.strength == 0
    shrinkage = Shrinkage.at(objective, solution.params, solution.hessian)
    suspects = shrinkage.may_be_separated(ranges) & ~alone & (unbounded | errors)
    if suspects.any() and sample_suffices and stats.n_rows > objective.fitted.sum():
        together, unpenalised = without_penalty(objective, stats, solution.params, alone)
        if penalty.adaptive and (together & unbounded).any():
            strength = 1.0 if stats.is_whole else SUSPECT_STRENGTH
            objective = objective.penalised_at_least(together * strength)
            solution = fit(objective)
        # One Newton step understates a long way, and here the whole way is known.
        shrinkage = Shrinkage.at(objective, solution.params, solution.hessian)
        shrinkage = replace(shrinkage, shift=unpenalised - solution.params[:, : len(ranges)])
    return objective, solution, Separation(few_rows, alone, together, shrinkage)


def without_penalty(
    objective: Objective, stats: DataStats, start: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the sample with a ridge only on the `known` separated coefficients.

    Returns which others run away, and all the coefficients.
    """
    sample, weighting, p = stats.weighted_sample(), objective.datafit.weighting, known.shape[1]
    # Weights do not decide separation, and at an ordinary size they keep rounding out of the way.
    weighting = replace(weighting, factors=weighting.factors / weighting(sample).weights.mean())
    loose = replace(objective, penalty=objective.penalty.only_on(known))
    loose = loose.with_datafit(weighting=weighting, dtype=np.float64).in_memory(sample)
    solution = minimise_exactly(loose, start=start)

    def variances(hessian: np.ndarray | None) -> np.ndarray:
        assert hessian is not None
        return np.diagonal(covariance(hessian, None, loose.free), axis1=1, axis2=2)[:, :p]

    coef, variance = solution.params[:, :p], variances(solution.hessian)
    runaway = (variance * objective.extent**2 > _RUNAWAY**2) & (variance > coef**2)
    if runaway.any():  # nearly equal columns have large errors too, but even with no signal at all
        null = loose(np.arange(len(start)), loose.start(), Order.HESSIAN)
        runaway &= variance > _RUNAWAY * variances(null.hessian)
    rest = Shrinkage.at(loose, solution.params, solution.hessian)
    if not stats.is_whole:  # the sample may have no row of a rare reference category
        runaway |= rest.unidentified
    return runaway, coef + rest.shift
