"""A model's parameters as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.inference.kinds import has_odds_ratios, require_thresholds
from elor_dask.inference.wald import CONFIDENCE, against_zero, critical_value, interval
from elor_dask.model.model import Model

COEFFICIENT, THRESHOLD = "coefficient", "threshold"
_OF_COEFFICIENTS = ("redundant", "separated", "penalised", "few cases", "not converged")
_UNTESTABLE = ("redundant", "separated", "penalised", "few cases")


def summarise(model: Any, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """One row for each coefficient and each finite threshold of each member that was trained."""
    model = require_thresholds(model)
    tables = [_member_table(model, member, confidence) for member in model.trained_members]
    return pd.concat(tables, ignore_index=True)


def _member_table(model: Model, member: int, confidence: float) -> pd.DataFrame:
    features, name = model.design.names(model.feature_names), model.member_names[member]
    p, own = len(features), model.settings.scheme.threshold_names(model.levels, member)
    coef_se, thresholds_se = model.standard_errors
    coef = np.append(model.coef[member, :p], model.thresholds[member])
    se = np.append(coef_se[member, :p], thresholds_se[member])
    # A threshold's zero is arbitrary, so it gets no test, odds ratio or standardised value.
    slopes = np.where(np.arange(len(coef)) < p, 1.0, np.nan)
    odds = slopes * (1.0 if has_odds_ratios(model) else np.nan)
    notes = _flags(model, features, [name], _OF_COEFFICIENTS)
    notes += _threshold_flags(model, member, notes)
    tested = np.where(is_untestable(np.array(notes)), np.nan, se)
    bounds = interval(coef, tested, confidence)
    with np.errstate(over="ignore"):
        table = pd.DataFrame(
            {
                "member": name,
                "term": [*features, *own],
                "kind": [COEFFICIENT] * p + [THRESHOLD] * len(own),
                "coef": coef,
                "se": se,
                **against_zero(coef * slopes, tested),
                **bounds,
                "coef_std": coef
                * np.append(
                    model.features.scale if model.design.is_linear else [np.nan] * p,
                    [np.nan] * len(own),
                ),
                "odds_ratio": np.exp(coef * odds),
                "odds_ratio_low": np.exp(bounds["ci_low"] * odds),
                "odds_ratio_high": np.exp(bounds["ci_high"] * odds),
                "note": notes,
            }
        )
    return table[np.isfinite(coef)]


def _flags(
    model: Any, columns: Sequence[str], members: list[str], kinds: Sequence[str]
) -> list[str]:
    marked = {kind: model.record.marked(kind, columns, members).any(axis=0) for kind in kinds}
    return [", ".join(kind for kind in kinds if marked[kind][j]) for j in range(len(columns))]


def flags(model: Any) -> list[str]:
    """The kinds of note that concern each feature, in any member."""
    return _flags(model, model.feature_names, model.member_names, ("collinear", *_OF_COEFFICIENTS))


def _threshold_flags(model: Model, member: int, of_coefficients: list[str]) -> list[str]:
    """Thresholds move with penalised coefficients, and run off with a separated reference."""
    errors = model.standard_errors[1][member]
    found = {
        "separated": np.zeros(len(errors), bool),
        "penalised": np.full(len(errors), any("penalised" in note for note in of_coefficients)),
        "not converged": model.record.marked(
            "not converged", [""] * len(errors), [model.member_names[member]]
        )[0],
    }
    separated = np.flatnonzero(["separated" in note for note in of_coefficients])
    if model.covariance is not None and len(separated):
        # A threshold runs off if, by their covariance, it follows those coefficients.
        own, p = np.nan_to_num(model.covariance[member][separated]), model.coef.shape[1]
        shared = own[:, p:] + (own[:, :p] @ model.design.origin)[:, None]
        slopes = shared / model.standard_errors[0][member, separated, None] ** 2
        found["separated"] = np.abs(slopes.sum(axis=0)) > 0.5
    return [", ".join(kind for kind in found if found[kind][cut]) for cut in range(len(errors))]


def is_untestable(notes: np.ndarray) -> np.ndarray:
    """Where these `flags` say that a Wald test and interval would mislead."""
    found = [np.char.find(notes.astype(str), kind) >= 0 for kind in _UNTESTABLE]
    return np.any(found, axis=0)


def by_size(table: pd.DataFrame, name: str, value: str) -> list[str]:
    """The names, from the largest value down. Separated ones have no size, and go last.

    A value counts as the end of its interval that is nearer to 0. Otherwise columns that nearly
    repeat each other would lead, with values that are large only because they are unknown.
    """
    size, sure = table[value].abs(), 1 - critical_value(CONFIDENCE) / table["z"].abs()
    if "se" in table:  # a penalised value has no z, but its error still tells how sure it is
        sure = (
            1 - critical_value(CONFIDENCE) * table["se"] / table[value.removesuffix("_std")].abs()
        )
    keys = pd.DataFrame(
        {
            "separated": table["note"].str.contains("separated"),
            "sure": size * sure.clip(lower=0),
            "size": size,
        }
    )
    largest = keys.groupby(table[name], sort=False).max()
    return largest.sort_values(list(keys), ascending=[True, False, False]).index.tolist()
