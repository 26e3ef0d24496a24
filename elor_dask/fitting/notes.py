"""What a fit tells its user about the data. Each function gives one note, or none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.stats import DataStats
from elor_dask.model.record import FALLBACK, Note

_ENOUGH_GROUPS = 30
_SHOWN = 6


class Names(NamedTuple):
    """Of the design's columns, and of the members that are trained."""

    columns: Sequence[str]
    members: Sequence[str]


def _chosen(names: Sequence[str], mask: np.ndarray) -> tuple[str, ...]:
    """The names where the mask holds, or for a (members, columns) mask, holds in any member."""
    mask = np.atleast_2d(mask).sum(axis=0)
    return tuple(names[index] for index in np.flatnonzero(mask).tolist())


def _who(names: Names, mask: np.ndarray) -> str:
    return f"Member {listing(_chosen(names.members, mask))}" if len(mask) > 1 else "The model"


def _pairs(names: Names, mask: np.ndarray) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The column and the member of each cell of a (members, columns) mask."""
    columns, members = np.argwhere(mask.T).T.tolist()
    return tuple(names.columns[c] for c in columns), tuple(names.members[m] for m in members)


def redundancy_note(names: Names, redundant: np.ndarray, dropped: bool) -> list[Note]:
    if not (columns := _chosen(names.columns, redundant)):
        return []
    outcome = (
        "Each gets a coefficient of 0 and no standard error"
        if dropped
        else "Only the penalty decides how their effect is shared out"
    )
    message = (
        f"Redundant columns, constant or a combination of earlier ones: {listing(columns)}. "
        f"{outcome}. Leave them out to silence this. A power of a large number, such as a year, "
        "can be redundant through rounding alone: centre the number first."
    )
    return [Note("redundant", message, columns)]


def collinear_note(
    names: Names, collinear: np.ndarray, explained: float, warns: bool
) -> list[Note]:
    if not (columns := _chosen(names.columns, collinear)):
        return []
    message = (
        f"Nearly collinear columns: the others explain over {explained:.0%} of "
        f"{listing(columns)}. The data have few rows in which one of these changes alone, so read "
        "their coefficients together, and do not quote the marginal effect of one."
    )
    return [Note("collinear", message, columns, warns=warns)]


def separation_note(names: Names, separated: np.ndarray) -> list[Note]:
    if not separated.any():
        return []
    places = [
        repr(column) + f" in member {listing(_chosen(names.members, mask))}" * (len(mask) > 1)
        for column, mask in zip(names.columns, separated.T, strict=True)
        if mask.any()
    ]
    more = f"; and {len(places) - _SHOWN:,} more" if len(places) > _SHOWN else ""
    message = (
        f"Separation: some levels never occur on one side of {'; '.join(places[:_SHOWN])}{more}. "
        "The data put no bound on such a coefficient, so it has no p-value or interval. "
        "Pool rare categories or levels, or drop the column."
    )
    return [Note("separated", message, *_pairs(names, separated))]


def penalised_note(names: Names, moved: np.ndarray, warns: bool) -> list[Note]:
    if not moved.any():
        return []
    message = (
        f"The penalty moves the coefficient of {listing(_chosen(names.columns, moved))} "
        "by over a quarter of its standard error, so it has no p-value or interval. "
        "C=inf (-C inf) fits without a penalty."
    )
    return [Note("penalised", message, *_pairs(names, moved), warns=warns)]


def few_cases_note(names: Names, few: np.ndarray) -> list[Note]:
    if not few.any():
        return []
    message = (
        f"The coefficient of {listing(_chosen(names.columns, few))} rests on a few rows "
        "or groups. Its robust error may be far too small, so it has no p-value or interval."
    )
    return [Note("few cases", message, *_pairs(names, few), warns=False)]


def few_rows_note(names: Names, few: np.ndarray) -> list[Note]:
    if not few.any():
        return []
    message = f"{_who(names, few)} has few rows for its coefficients, and keeps a ridge of C=1."
    return [Note("few rows", message, members=_chosen(names.members, few), warns=False)]


def fractional_counts_note(stats: DataStats, sampling: bool, cov_type: str | None) -> list[Note]:
    """Cluster-robust errors do not depend on the weights' scale, and so need no note."""
    if sampling or cov_type in (None, "cluster") or not (stats.sample.weights % 1).any():
        return []
    message = (
        f"The weights are taken as counts, so the standard errors are those of "
        f"{stats.totals.sum():,.0f} rows and not of {stats.n_rows:,}, but they are not whole "
        "numbers. For survey weights, set weight_type='sampling' (--weight-type sampling)."
    )
    return [Note("fractional counts", message)]


def rescaled_weights_note(stats: DataStats, sampling: bool) -> list[Note]:
    """For a model that estimates its own penalties, to which the weights' scale matters."""
    if sampling or not (stats.sample.weights % 1).any():
        return []
    message = (
        "The weights are not whole numbers, so they are not taken as counts. Smoothness, variances "
        "and errors are those of the rows' effective number, by Kish's formula. Round the weights "
        "if they are counts, or else set weight_type='sampling' (--weight-type sampling)."
    )
    return [Note("fractional counts", message)]


def unchecked_note(least_strength: float) -> Note:
    cause = "The columns are too many to look for redundancy or joint separation, so "
    if least_strength:
        message = f"every coefficient keeps a ridge of C={1 / least_strength:g} at the least."
    else:
        message = "with C=inf some coefficients may be arbitrary. State a finite C."
    return Note("unchecked", cause + message, warns=not least_strength)


def empty_level_note(levels: np.ndarray, present: np.ndarray) -> list[Note]:
    if not (empty := levels[~present].tolist()):
        return []
    message = (
        f"No training row has the level {listing(empty)}. It stays on the scale, with a "
        "probability of practically 0."
    )
    return [Note("empty level", message, members=tuple(map(str, empty)))]


def few_groups_note(n_groups: int) -> list[Note]:
    if n_groups >= _ENOUGH_GROUPS:
        return []
    message = (
        f"The cluster-robust errors rest on only {n_groups} groups. With fewer than "
        f"{_ENOUGH_GROUPS}, they tend to be too small, and so do intervals and p-values."
    )
    return [Note("few clusters", message)]


def no_errors_note(errors: np.ndarray | None, free: np.ndarray, n_named: int) -> list[Note]:
    """For a model with smooth terms, whose first coefficients are the named ones."""
    if errors is None or not (np.isnan(errors[:, :n_named]) & free[:, :n_named]).any():
        return []
    message = (
        "The coefficients have no standard errors: beside terms with so many groups or cells, "
        "those would take too much memory, too many passes, or a stream's earlier rows. Use fewer "
        "coefficients or groups, one model in place of the ensemble, or fit in place of "
        "partial_fit. cov_type=None (--cov none) skips the attempt."
    )
    return [Note("no errors", message)]


def convergence_note(
    names: Names, decrement: np.ndarray, tol: float, out_of_passes: bool, cure: str = ""
) -> list[Note]:
    if not (late := ~(decrement <= tol)).any():
        return []
    far = decrement.max()
    where = f"about {far:.2g} standard errors" if np.isfinite(far) else "an unknown distance"
    cure = cure or ("Raise max_passes" if out_of_passes else "Try a smaller C or a larger tol")
    message = f"{_who(names, late)} did not converge, and stopped {where} from the optimum. {cure}."
    return [Note("not converged", message, members=_chosen(names.members, late))]


def stream_note(unshuffled: bool, new_level: bool = False, uneven: bool = False) -> list[Note]:
    """For a stream whose one look at each row was not enough. The arguments are the causes."""
    causes = {
        "the level shares change sharply from batch to batch, as when rows are sorted by label or "
        "by a strong feature": unshuffled,
        "a level first came late, as it does in rows sorted by label, and the solver had to start "
        "again from its sample": new_level,
        "a few rows have extreme values or weights": uneven,
    }
    cause = "; and ".join(cause for cause, applies in causes.items() if applies)
    message = (
        "The incremental solver did not converge, so its estimates may be over a standard error "
        f"from the exact ones: {cause or 'later rows differ from earlier ones'}. "
        "Use fit with solver='newton' (--solver newton), which is exact on any rows in any order."
    )
    return [Note("not converged", message)]


def no_direction_note(names: Names, flat: np.ndarray) -> list[Note]:
    if not (members := _chosen(names.members, flat)):
        return []
    whose = f"the segments of member {listing(members)}" if len(flat) > 1 else "the levels"
    message = (
        f"No direction puts the means of {whose} in order, so their shares are predicted for every "
        "row. Check the order of the levels, or try kernel='rbf'."
    )
    return [Note("no direction", message, members=members)]


def fallback_note(safe: str, learned_rps: float, safe_rps: float, n_rows: float) -> list[Note]:
    if learned_rps < safe_rps:
        return []
    message = (
        f"The learned fusion did not beat {safe} on held-out rows (RPS {learned_rps:.4f} against "
        f"{safe_rps:.4f}, with {n_rows:,.0f} effective rows), so the probabilities and marginal "
        f"effects are those of {safe}."
    )
    return [Note(FALLBACK, message, warns=False)]
