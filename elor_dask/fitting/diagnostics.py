"""Find columns that make a fit ill-defined, and say so."""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.features import Features, pieces
from elor_dask.core.linalg import solve, unit_diagonal
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.rows import Rows
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.selection import select_rows
from elor_dask.model.record import Note
from elor_dask.model.settings import Settings

_DOUBLE = np.dtype(np.float64)
_INFLATED = 10  # the usual limit on a variance inflation factor
_ENOUGH_CLUSTERS = 30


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
    return gram(features, select_rows(block, layout, levels).X, layout.nullable is not None)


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


def collinear_note(
    names: Sequence[str], gram: np.ndarray, kept: np.ndarray, dummy: np.ndarray
) -> list[Note]:
    """Name the columns that the others explain nearly, by their variance inflation factors.

    Dummies are not named. A rare reference category inflates them all, and does no harm.
    """
    columns = np.append(True, kept)
    correlation = unit_diagonal(gram[np.ix_(columns, columns)])[0]
    inflation = np.diagonal(solve(correlation, np.eye(len(correlation))))[1:]
    found = tuple(np.array(names, dtype=object)[kept][(inflation > _INFLATED) & ~dummy[kept]])
    if not found:
        return []
    message = (
        f"Nearly collinear columns: the others explain over {1 - 1 / _INFLATED:.0%} of "
        f"{listing(found)}. The data have few rows in which one of these changes alone, so read "
        "their coefficients together, and do not quote the marginal effect of one."
    )
    return [Note("collinear", message, found, warns=False)]


def fractional_counts_note(settings: Settings, survey: Survey, cov_type: str) -> list[Note]:
    """Cluster-robust errors do not depend on the weights' scale, and so need no note."""
    counted = settings.weight_type == "frequency" and cov_type != "cluster"
    if not counted or not (survey.sample.weights % 1).any():
        return []
    message = (
        f"The weights are taken as counts, so the standard errors are those of "
        f"{survey.totals.sum():,.0f} rows and not of {survey.n_rows:,}, but they are not whole "
        "numbers. For survey weights, set weight_type='sampling' (--weight-type sampling)."
    )
    return [Note("fractional counts", message)]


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
