"""A model's parameters as a table."""

from typing import Any

import numpy as np
import pandas as pd

from elor_dask.inference.kinds import (
    cut_names,
    fitted_members,
    has_odds_ratios,
    require_thresholds,
    why_no_coefficients,
)
from elor_dask.inference.wald import CONFIDENCE, against_zero, critical_value, interval
from elor_dask.model.model import Model

COEFFICIENT, THRESHOLD = "coefficient", "threshold"
_UNTESTABLE = ("separated", "penalised", "redundant")


def summarise(model: Any, confidence: float = CONFIDENCE) -> pd.DataFrame:
    """One row for each coefficient and each finite threshold of each member that was trained."""
    model = require_thresholds(model)
    tables = [_member_table(model, member, confidence) for member in fitted_members(model)]
    return pd.concat(tables, ignore_index=True)


def _member_table(model: Model, member: int, confidence: float) -> pd.DataFrame:
    features = () if why_no_coefficients(model) else model.feature_names
    p, name, cuts = len(features), model.member_names[member], cut_names(model.levels)
    own = cuts if model.settings.single else ["", *cuts, ""][member : member + 2]
    coef_se, thresholds_se = model.standard_errors
    coef = np.append(model.coef[member, :p], model.thresholds[member])
    se = np.append(coef_se[member, :p], thresholds_se[member])
    # A threshold's zero is arbitrary, so it gets no test, odds ratio or standardised value.
    slopes = np.where(np.arange(len(coef)) < p, 1.0, np.nan)
    odds = slopes * (1.0 if has_odds_ratios(model) else np.nan)
    notes = flags(model, [*features, *[None] * len(own)], name, but="collinear")
    if any("penalised" in note for note in notes):  # the thresholds move with the coefficients
        notes[p:] = [", ".join(filter(None, ["penalised", note])) for note in notes[p:]]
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
                "coef_std": coef * np.append(model.features.scale[:p], [np.nan] * len(own)),
                "odds_ratio": np.exp(coef * odds),
                "odds_ratio_low": np.exp(bounds["ci_low"] * odds),
                "odds_ratio_high": np.exp(bounds["ci_high"] * odds),
                "note": notes,
            }
        )
    return table[np.isfinite(coef)]


def flags(model: Any, features: list[Any], member: str | None = None, but: str = "") -> list[str]:
    """The kinds of note, `but` one, that concern each feature, in one member or in any."""
    found: dict[Any, list[str]] = {feature: [] for feature in features}
    for note in model.record.notes:
        if note.kind == but:
            continue
        if note.columns and note.members:
            pairs = zip(note.columns, note.members, strict=True)
            concerned = [column for column, whose in pairs if member in (None, whose)]
        elif note.kind == "not converged":
            concerned = features if member in (None, *note.members) else []
        else:
            concerned = list(note.columns)
        for feature in found.keys() & concerned:
            found[feature].append(note.kind)
    return [", ".join(dict.fromkeys(found[feature])) for feature in features]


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
