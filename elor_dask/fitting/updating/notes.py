"""Which standard errors an updated model can have, and which earlier findings it keeps."""

from dataclasses import replace

import numpy as np

from elor_dask.execution.rows import Rows
from elor_dask.fitting.notes import Names, convergence_note
from elor_dask.fitting.visit import WINDOW, shares_differ
from elor_dask.model.model import Model
from elor_dask.model.record import Note

_EARLIER = "Before the update: "
# It takes the rows to find these again. Beside smooth terms, so does what concerns a coefficient.
_UNCHECKED = (
    "collinear",
    "unchecked",
    "fractional counts",
    "not converged",
    "no errors",
    "sorted",
    "long step",
)
_OF_COEFFICIENTS = ("separated", "few rows")


def errors_after(earlier: Model, rows: Rows, verb: str) -> tuple[str | None, list[Note]]:
    """The kind of errors, and a note if the earlier model had some that must now be withheld."""
    record = earlier.record
    if not record.cov_type or (earlier.covariance is None and not earlier.design.smooths):
        return None, []
    if record.cov_type == "cluster":
        kind = "design-based" if record.survey else "cluster-robust"
        fault = f"{kind} errors, which need every row of a cluster"
    elif not record.converged:
        fault = "the errors of a fit that did not converge"
    elif (wanted := earlier.settings.covariance_type(rows.weighted, rows.grouped)) == "cluster":
        fault = "its errors with rows that come in clusters"
    elif wanted == "sandwich" and record.cov_type != "sandwich":
        fault = "classical errors with rows that have sampling weights"
    else:
        return record.cov_type, []
    message = f"{verb} cannot update {fault}, so the model has none. For them, fit all the rows."
    return None, [Note("no errors", message)]


def late_note(names: Names, distance: np.ndarray, tol: float, out_of_passes: bool) -> list[Note]:
    """An update has the first fit's settings, and no option to change them."""
    cure = "Check the new rows for extreme values, or fit all the rows"
    cure += ", with a larger max_passes" * out_of_passes
    return convergence_note(names, distance, tol, out_of_passes, cure)


def checked_for_sorting(counts: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, list[Note]]:
    """Compare the level shares of the latest rows, in the `window`, with those before them.

    `counts` are of all the rows. A window that is too small to tell is returned, to be added to.
    """
    if window.sum() < WINDOW:
        return window, []
    message = (
        "The level shares of the new rows differ sharply from those of the earlier rows, as when "
        "batches are sorted by label. The model may then be many standard errors from one fit to "
        "all the rows. Give such batches to a single update, or fit all the rows."
    )
    return 0 * window, [Note("sorted", message)] * shares_differ(window, counts - window)


def carried(earlier: Model, model: Model) -> list[Note]:
    """Earlier notes that nothing has checked or replaced. They say when they were true."""
    kinds = _UNCHECKED + _OF_COEFFICIENTS * bool(model.design.smooths)
    found = []
    for note in earlier.record.of_kind(*kinds):
        # A member that once stopped short passes that on, whatever became of the others.
        if note.kind == "not converged" or not model.record.of_kind(note.kind):
            prefix = "" if note.kind == "no errors" else _EARLIER
            message = prefix + note.message.removeprefix(_EARLIER)
            found.append(replace(note, message=message, warns=False))
    return found
