"""Find columns that make a fit ill-defined, and say so."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.features import Features, pieces
from elor_dask.core.grouping import Grouping
from elor_dask.core.sampling import Sample
from elor_dask.execution.rows import Block, Layout, Rows
from elor_dask.models.survey import Survey
from elor_dask.models.training import choose_rows

_DOUBLE = np.dtype(np.float64)
_SHOWN = 6
_PROBE_ROWS = 200
_ENOUGH_CLUSTERS = 30


@dataclass(frozen=True)
class Note:
    """A finding about a fit. It is raised as a warning, and kept with the model.

    Where it has both `columns` and `members`, they pair up.
    """

    kind: str
    message: str
    columns: tuple[str, ...] = ()
    members: tuple[str, ...] = ()


def gram(features: Features, X: np.ndarray, impute: bool) -> np.ndarray:
    """Z'Z of the centred columns after a column of ones."""
    total = np.zeros((features.width + 1,) * 2)
    for piece in pieces(*X.shape):
        Z = features.expand(X[piece], _DOUBLE, impute)
        Z = np.hstack([np.ones((len(Z), 1)), Z])
        total += Z.T @ Z
    return total


def gram_of_all(rows: Rows, levels: np.ndarray, features: Features) -> np.ndarray:
    summarise = partial(_block_gram, rows.layout, levels, features)
    return rows.reduce("check columns", summarise, operator.add)


def _block_gram(layout: Layout, levels: np.ndarray, features: Features, block: Block) -> np.ndarray:
    return gram(features, choose_rows(block, layout, levels).X, layout.nullable is not None)


def redundancy_note(names: Sequence[str], redundant: np.ndarray, dropped: bool) -> list[Note]:
    columns = tuple(np.array(names, dtype=object)[redundant])
    if not columns:
        return []
    outcome = (
        "Each gets a coefficient of 0 and no standard error"
        if dropped
        else "Only the penalty decides how their effect is shared out"
    )
    message = (
        f"Redundant columns, constant or a combination of earlier ones: {listing(columns)}. "
        f"{outcome}. Leave them out to silence this."
    )
    return [Note("redundant", message, columns)]


def separating_columns(sample: Sample, grouping: Grouping, present: np.ndarray) -> np.ndarray:
    """(members, columns): whether the column alone sorts the rows into the member's groups."""
    by_level = [np.flatnonzero(sample.ranks == rank) for rank in np.flatnonzero(present)]
    # A few rows rule out most columns.
    suspects = _sorting([sample.X[rows[:_PROBE_ROWS]] for rows in by_level], grouping).any(axis=0)
    found, X = np.zeros((grouping.n_members, suspects.size), bool), sample.X[:, suspects]
    varies = X.min(axis=0) < X.max(axis=0)
    found[:, suspects] = _sorting([X[rows] for rows in by_level], grouping) & varies
    return found


def _sorting(by_level: list[np.ndarray], grouping: Grouping) -> np.ndarray:
    low = np.array([X.min(axis=0) for X in by_level])
    high = np.array([X.max(axis=0) for X in by_level])

    def sorts(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(levels - 1, columns): no row up to a level exceeds any row above it."""
        return np.maximum.accumulate(high)[:-1] <= np.minimum.accumulate(low[::-1])[::-1][1:]

    ignored = (np.diff(grouping.groups, axis=1) == 0)[..., None]
    return (sorts(low, high) | ignored).all(axis=1) | (sorts(-high, -low) | ignored).all(axis=1)


def separated(survey: Survey, grouping: Grouping, runaway: np.ndarray) -> np.ndarray:
    """(members, columns): columns that alone separate a member, or failing those the `runaway`."""
    found = separating_columns(survey.sample, grouping, survey.present)
    if found.any() and not survey.is_whole:
        # The sample has every level at each value of a dummy, but can miss other rare values.
        varied = [np.unique(column).size > 100 for column in survey.sample.X[:1000].T]
        found &= survey.moments.two_valued | varied
    return found | (runaway & ~found.any(axis=1, keepdims=True))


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
        "The data put no bound on such a coefficient, so its size and standard error mean little. "
        "Pool rare categories, drop the column, or use a smaller C."
    )
    pairs = tuple(names[c] for c in columns.tolist()), tuple(members[m] for m in whose.tolist())
    return [Note("separated", message, *pairs)]


def empty_level_note(levels: np.ndarray, present: np.ndarray) -> list[Note]:
    if present.all():
        return []
    empty = levels[~present].tolist()
    message = (
        f"No training row has the level {listing(empty)}. It stays on the scale, with a "
        "probability of practically 0."
    )
    return [Note("empty level", message, members=tuple(map(str, empty)))]


def few_clusters_note(n_clusters: int) -> list[Note]:
    if n_clusters >= _ENOUGH_CLUSTERS:
        return []
    message = (
        f"The cluster-robust errors rest on only {n_clusters} groups. With fewer than "
        f"{_ENOUGH_CLUSTERS}, they tend to be too small, and so do intervals and p-values."
    )
    return [Note("few clusters", message)]


def convergence_note(
    members: Sequence[str], decrement: np.ndarray, tol: float, out_of_passes: bool
) -> list[Note]:
    late = tuple(np.array(members, dtype=object)[~(decrement <= tol)])
    if not late:
        return []
    who = f"Member {listing(late)}" if len(members) > 1 else "The model"
    far = decrement.max()
    where = f"about {far:.2g} standard errors" if np.isfinite(far) else "an unknown distance"
    cure = "Raise max_passes" if out_of_passes else "Try a smaller C or a larger tol"
    message = f"{who} did not converge, and stopped {where} from the optimum. {cure}."
    return [Note("not converged", message, members=late)]
