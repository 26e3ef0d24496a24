"""Find the coefficients on which the data put no bound.

A member is separated if moving some coefficients for ever would go on improving its likelihood, as
when a category never has the top level. One column that does this alone can be seen in the rows.
A combination of columns shows only in a fit without a penalty, where its variance grows for ever.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.relabelling import Relabelling
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order
from elor_dask.fitting.covariance import covariance
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.problem import Problem
from elor_dask.model.record import Note
from elor_dask.solvers.newton import Solution

_PROBE_ROWS = 200
_SHOWN = 6
_RUNAWAY = 1e3  # a standard error, times the column's extent, that only separation explains


def separating_columns(sample: Sample, relabelling: Relabelling) -> np.ndarray:
    """(members, columns): whether the column alone sorts the rows into the member's groups."""
    by_level = [np.flatnonzero(sample.ranks == rank) for rank in np.unique(sample.ranks)]
    # A few rows rule out most columns.
    suspects = _sorting([sample.X[rows[:_PROBE_ROWS]] for rows in by_level], relabelling).any(
        axis=0
    )
    found, X = np.zeros((relabelling.n_members, suspects.size), bool), sample.X[:, suspects]
    varies = X.min(axis=0) < X.max(axis=0)
    found[:, suspects] = _sorting([X[rows] for rows in by_level], relabelling) & varies
    return found


def _sorting(by_level: list[np.ndarray], relabelling: Relabelling) -> np.ndarray:
    low = np.array([X.min(axis=0) for X in by_level])
    high = np.array([X.max(axis=0) for X in by_level])

    def sorts(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(levels - 1, columns): no row up to a level exceeds any row above it."""
        return np.maximum.accumulate(high)[:-1] <= np.minimum.accumulate(low[::-1])[::-1][1:]

    ignored = (np.diff(relabelling.groups, axis=1) == 0)[..., None]
    return (sorts(low, high) | ignored).all(axis=1) | (sorts(-high, -low) | ignored).all(axis=1)


def separated_alone(problem: Problem, survey: Survey) -> np.ndarray:
    """(members, columns): the columns that separate a member by themselves, in all the rows."""
    found = separating_columns(survey.sample, problem.loss.relabelling)
    if found.any() and not survey.is_whole:
        # The sample has every level at each value of a dummy, but can miss other rare values.
        varied = [np.unique(column).size > 100 for column in survey.sample.X[:1000].T]
        found &= survey.moments.two_valued | varied
    return found


def separated_together(
    problem: Problem, sample: Sample, start: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, Problem, Solution]:
    """The coefficients that run away when only the `known` separated ones are penalised.

    That problem and its solution are returned too.
    """
    # Weights do not decide separation, and at an ordinary size they keep rounding out of the way.
    size = float(np.mean(sample.weights * problem.factors[sample.ranks]))
    loose = replace(problem.in_double(), factors=problem.factors / size, strength=1.0 * known)
    solution, p = loose.solve(sample, start=start), problem.features.width
    variance = _variances(loose, solution.hessian)
    runaway = (variance * problem.extent**2 > _RUNAWAY**2) & (
        variance > solution.params[:, :p] ** 2
    )
    if runaway.any():  # nearly equal columns have large errors too, but even with no signal at all
        null = loose.in_memory(sample)(np.arange(len(start)), loose.start(sample), Order.HESSIAN)
        assert null.hessian is not None
        runaway &= variance > _RUNAWAY * _variances(loose, null.hessian)
    return runaway, loose, solution


def _variances(problem: Problem, hessian: np.ndarray) -> np.ndarray:
    classical = covariance(hessian, None, problem.free)
    return np.diagonal(classical, axis1=1, axis2=2)[:, : problem.features.width]


def separation_note(
    separated: np.ndarray, names: Sequence[str], members: Sequence[str]
) -> list[Note]:
    columns, whose = np.nonzero(separated.T)
    if not len(columns):
        return []
    places = [
        repr(names[column])
        + f" in member {listing(members[m] for m in whose[columns == column].tolist())}"
        * (len(members) > 1)
        for column in np.unique(columns).tolist()
    ]
    more = f"; and {len(places) - _SHOWN:,} more" if len(places) > _SHOWN else ""
    message = (
        f"Separation: some levels never occur on one side of {'; '.join(places[:_SHOWN])}{more}. "
        "The data put no bound on such a coefficient, so it has no p-value or interval. "
        "Pool rare categories or levels, or drop the column."
    )
    return [Note.on_coefficients("separated", message, separated, names, members)]
