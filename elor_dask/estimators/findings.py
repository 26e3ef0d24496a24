"""Tell the user what a fit or an update has found."""

from collections.abc import Iterable, Mapping

from sklearn.exceptions import ConvergenceWarning

from elor_dask.core.errors import ElorWarning, warn
from elor_dask.core.selection import MISSING_FEATURE, NO_LABEL
from elor_dask.model.record import Note


class _IncrementalWarning(ElorWarning, ConvergenceWarning):
    """One pass fell short. Programs for release 0.2.0 catch that as an `ElorWarning`."""


def warn_of_findings(
    left_out: Mapping[str, int], n_rows: int, notes: Iterable[Note], incremental: bool = False
) -> None:
    late = _IncrementalWarning if incremental else ConvergenceWarning
    for reason in (NO_LABEL, MISSING_FEATURE):
        if count := left_out.get(reason):
            warn(f"Left out {count:,} of the {n_rows:,} rows: {reason}.")
    for note in notes:
        if note.warns:
            warn(note.message, late if note.kind == "not converged" else ElorWarning)
