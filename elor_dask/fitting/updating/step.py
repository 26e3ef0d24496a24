"""Notice an update that has moved too far for the earlier rows' quadratic to stand for them."""

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.core.moments import Moments
from elor_dask.design.parametric import Parametric
from elor_dask.model.model import Model
from elor_dask.model.past import PastLoss, PastRows
from elor_dask.model.record import Note

# Squared lengths of a step, in the curvature of one earlier row. A logistic row has about 0.3 along
# its score, so the first is a change of 0.4 in a typical score. An outlier bends a single slope,
# which changes the scores in that column's tails much more than that, so it takes less.
_LONG, _LONG_FOR_AN_OUTLIER = 0.05, 0.005
_CHANCE = 4  # times the squared length that the earlier rows' sampling error accounts for
_EXTREME = 10  # standard deviations beyond the earlier rows' range


def long_step_note(
    earlier: Model, rows: PastRows, past: PastLoss, center: np.ndarray, new: Moments
) -> list[Note]:
    """`center` is the new optimum, and `new` is of the new rows' features."""
    step, total = center - past.center, rows.totals @ rows.factors
    length = (step * past.hessian.times(step)).sum(axis=1).max() / total
    n_rows = total**2 / (rows.squares @ rows.factors**2)
    extremes = _extremes(earlier, rows.features, new)
    if extremes and length > _LONG_FOR_AN_OUTLIER:
        cause = (
            f"The new rows have extreme values of {listing(extremes)}, such as "
            f"{next(iter(extremes.values())):g}, which"
        )
        cure = "Correct them and update the earlier model again, or fit all the rows"
    elif length > _LONG + _CHANCE * step.shape[1] / n_rows:
        cause, cure = "The new rows are unlike the earlier ones, and", "Fit all the rows"
    else:
        return []
    message = (
        f"{cause} moved the model beyond where its summary of the earlier rows holds. It may "
        f"predict worse than one fit to all the rows. {cure}."
    )
    return [Note("long step", message, tuple(extremes))]


def _extremes(model: Model, old: Moments, new: Moments) -> dict[str, float]:
    """Each feature's value that is far out, the furthest first. Curves are flat out there."""
    above, below = new.high - old.high, old.low - new.low
    beyond = np.maximum(above, below) / old.scale(max(old.weight.max(initial=0), 1e-300))
    has_slope = np.full(len(beyond), not model.term_labels)
    for term in model.terms:
        if isinstance(term, Parametric):
            has_slope[list(term.inputs)] = True
    far = has_slope & ~old.constant & (beyond > _EXTREME)
    values = np.where(above > below, new.high, new.low)
    return {model.feature_names[i]: values[i] for i in np.argsort(-beyond) if far[i]}
