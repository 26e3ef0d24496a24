"""Choose one level from a distribution over the levels."""

from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError

Decision = str | np.ndarray


def as_decision(decision: Any, n_levels: int | None = None) -> Decision:
    """Check a rule: "mode", "median", or a matrix cost[true, predicted] in rank order."""
    if isinstance(decision, str) and decision in ("mode", "median"):
        return decision
    try:
        cost = np.array(decision, dtype=np.float64)
    except (TypeError, ValueError):
        cost = np.empty(0)
    size = n_levels or (len(cost) if cost.ndim else 0)
    if cost.shape != (size, size) or not np.isfinite(cost).all():
        shape = f"{n_levels} x {n_levels}" if n_levels else "square"
        raise ElorError(
            f"decision must be 'mode', 'median', or a {shape} matrix of finite costs, "
            f"cost[true, predicted] in rank order. It is {decision!r}."
        )
    return cost


def decide(level_proba: np.ndarray, decision: Decision) -> np.ndarray:
    """The chosen rank for each row. Ties go to the lower level."""
    if isinstance(decision, np.ndarray):
        return (level_proba @ decision).argmin(axis=1)
    if decision == "median":
        return (np.cumsum(level_proba[:, :-1], axis=1) < 0.5).sum(axis=1)
    return level_proba.argmax(axis=1)
