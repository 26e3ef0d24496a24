"""Errors and intervals of single rows' probabilities, by the delta method.

An event is a level, or that level and all above it. As in R's `predict.clm`, an interval is
symmetric in the event's log-odds, and so stays between 0 and 1.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from elor_dask.inference.mixtures import mixture_variance
from elor_dask.inference.response import through_scores
from elor_dask.model.model import Model

COLUMNS = (
    *("probability", "se", "ci_low", "ci_high"),
    *("at_least", "at_least_se", "at_least_low", "at_least_high"),
)
_CELLS = 2**20  # of gradients, held at once


def row_intervals(critical: float, model: Any, X: np.ndarray) -> np.ndarray:
    """(rows, levels, COLUMNS), with intervals of `critical` standard errors to each side."""
    n_levels = len(model.levels)
    events = np.vstack([np.eye(n_levels), np.tri(n_levels).T])
    parts = [(share, part, part.whole_covariance) for share, part in model.mixture]
    step = max(1, _CELLS // (n_levels * len(parts[0][2])))
    found = np.empty((len(X), n_levels, len(COLUMNS)))
    for rows in (slice(start, start + step) for start in range(0, len(X), step)):
        each = [(share, *_of_part(part, known, X[rows])) for share, part, known in parts]
        proba = sum(share * own for share, own, _ in each)
        inside, outside = proba @ events.T, proba @ (1 - events).T
        # An event and its opposite have one error, and the rarer of the two loses no digits.
        rarer = np.where((inside <= outside)[..., None], events, 1 - events)
        variance = mixture_variance(
            [
                (share, (rarer * own[:, None]).sum(2), (rarer @ spread * rarer).sum(2).clip(0))
                for share, own, spread in each
            ]
        )
        columns = np.stack(_bounded(inside, outside, np.sqrt(variance), critical), axis=2)
        found[rows] = np.concatenate([columns[:, :n_levels], columns[:, n_levels:]], axis=2)
    return found


def _of_part(model: Model, covariance: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(rows, levels) probabilities, and their (rows, levels, levels) covariance."""
    coef, thresholds, _ = model.trained
    with_fusion = len(covariance) > coef.size + thresholds.size
    proba, gradients = through_scores(model, X, with_fusion).of_each_row()
    carried = (gradients.reshape(-1, len(covariance)) @ covariance).reshape(gradients.shape)
    return proba, carried @ gradients.swapaxes(1, 2)


def _bounded(
    inside: np.ndarray, outside: np.ndarray, se: np.ndarray, critical: float
) -> list[np.ndarray]:
    spread = inside * outside
    margin = np.divide(critical * se, spread, out=np.zeros_like(se), where=spread > 0)
    with np.errstate(divide="ignore"):
        log_odds = np.log(inside) - np.log(outside)
    low, high = special.expit([log_odds - margin, log_odds + margin])
    return [inside / (inside + outside), se, low, high]


def interval_table(values: np.ndarray, rows: Any, levels: np.ndarray) -> pd.DataFrame:
    """From `row_intervals`. `rows` names the rows, as an index or a range does."""
    table = pd.DataFrame(values.reshape(-1, len(COLUMNS)), columns=list(COLUMNS))
    table.insert(0, "level", pd.Index(levels)[np.tile(np.arange(len(levels)), len(values))])
    table.insert(0, "row", pd.Index(rows).to_flat_index().repeat(len(levels)))
    return table
