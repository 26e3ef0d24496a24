"""Tell the user what a fit or an update has found."""

from collections.abc import Iterable, Mapping

from sklearn.exceptions import ConvergenceWarning

from elor_dask.core.errors import ElorWarning, warn
from elor_dask.core.selection import MISSING_FEATURE, NO_LABEL
from elor_dask.model.record import Note


def warn_of_findings(left_out: Mapping[str, int], n_rows: int, notes: Iterable[Note]) -> None:
    for reason in (NO_LABEL, MISSING_FEATURE):
        if count := left_out.get(reason):
            warn(f"Left out {count:,} of the {n_rows:,} rows: {reason}.")
    for note in notes:
        if note.warns:
            warn(note.message, ConvergenceWarning if note.kind == "not converged" else ElorWarning)
