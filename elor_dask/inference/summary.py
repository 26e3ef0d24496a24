"""A model's parameters as a table."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.design.linear import Linear
from elor_dask.design.parametric import Parametric
from elor_dask.design.parametric_margins import Slope
from elor_dask.design.term import Term
from elor_dask.design.varying import Nominal, Varying
from elor_dask.inference.kinds import has_odds_ratios, require_thresholds
from elor_dask.inference.wald import CONFIDENCE, against_zero, critical_value, interval
from elor_dask.model.model import Model

COEFFICIENT, THRESHOLD = "coefficient", "threshold"
_OF_COEFFICIENTS = (
    "redundant",
    "separated",
    "penalised",
    "few cases",
    "not converged",
    "approximate",
)
_UNTESTABLE = ["redundant", "separated", "penalised", "few cases"]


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
    scale = np.full(len(coef), np.nan)
    scale[:p] = np.hstack([_scales(model, term) for term in model.terms])[:p]
    kinds = [
        term.argument if isinstance(term, Varying) else COEFFICIENT
        for term in model.terms
        for _ in term.names(model.feature_names)
    ] + [THRESHOLD] * len(own)
    # A nominal coefficient raises a threshold, and so lowers the odds of being above it.
    odds = slopes * np.where(np.array(kinds) == Nominal.argument, -1.0, 1.0)
    odds *= 1.0 if has_odds_ratios(model) else np.nan
    flags = _flags(model, features, [name], _OF_COEFFICIENTS)
    flags = pd.concat([flags, _threshold_flags(model, member, flags)])
    tested = np.where(is_untestable(flags), np.nan, se)
    bounds = interval(coef, tested, confidence, model.record.design_df)
    log_odds = [bound * odds for bound in bounds.values()]
    with np.errstate(over="ignore"):
        table = pd.DataFrame(
            {
                "member": name,
                "term": [*features, *own],
                "kind": kinds,
                "coef": coef,
                "se": se,
                **against_zero(coef * slopes, tested, model.record.design_df),
                **bounds,
                "coef_std": coef * scale,
                "odds_ratio": np.exp(coef * odds),
                "odds_ratio_low": np.exp(np.minimum(*log_odds)),
                "odds_ratio_high": np.exp(np.maximum(*log_odds)),
                "note": as_notes(flags),
            }
        )
    return table[np.isfinite(coef)]


def _scales(model: Model, term: Term) -> np.ndarray:
    """The standard deviation of each of a term's columns in training, where that is known."""
    is_plain = type(term) is Linear
    if isinstance(term, Parametric):
        first, *others = term.margins
        is_plain = not others and type(first) is Slope and first.expression.tree[0] == "variable"
        if not is_plain:
            return term.scale
    return model.features.scale[term.inputs] if is_plain else np.full(len(term.origin), np.nan)


def _flags(
    model: Any, terms: Sequence[str], members: list[str], kinds: Sequence[str]
) -> pd.DataFrame:
    """A row for each term and a column for each kind of note: whether such a note concerns it."""
    return pd.DataFrame(
        {kind: model.record.marked(kind, terms, members).any(axis=0) for kind in kinds}
    )


def column_flags(model: Any, names: Sequence[str]) -> pd.DataFrame:
    """The kinds of note that concern each of these columns, in any member."""
    return _flags(model, names, model.member_names, ("collinear", *_OF_COEFFICIENTS))


def _threshold_flags(model: Model, member: int, of_coefficients: pd.DataFrame) -> pd.DataFrame:
    """Thresholds move with penalised coefficients, and run off with a separated reference."""
    cuts, name = range(model.thresholds.shape[1]), model.member_names[member]
    flags = pd.DataFrame(False, cuts, of_coefficients.columns)
    flags["penalised"] = of_coefficients["penalised"].any()
    for kind in ("not converged", "approximate"):
        flags[kind] = model.record.marked(kind, [""], [name]).item()
    separated = np.flatnonzero(of_coefficients["separated"])
    if model.covariance is not None and len(separated):
        # A threshold runs off if, by their covariance, it follows those coefficients.
        own, p = np.nan_to_num(model.covariance[member][separated]), model.coef.shape[1]
        shared = own[:, p:] + (own[:, :p] @ model.design.origin)[:, None]
        slopes = shared / model.standard_errors[0][member, separated, None] ** 2
        flags["separated"] = np.abs(slopes.sum(axis=0)) > 0.5
    return flags


def as_notes(flags: pd.DataFrame) -> list[str]:
    return [", ".join(compress(flags, row)) for row in flags.to_numpy()]


def is_untestable(flags: pd.DataFrame) -> np.ndarray:
    """Where a Wald test and interval would mislead."""
    return flags[_UNTESTABLE].any(axis=1).to_numpy()


def by_size(table: pd.DataFrame, name: str, value: str) -> list[str]:
    """The names, from the largest value down. Separated ones have no size, and go last.

    A value counts as the end of its interval that is nearer to 0. Otherwise columns that nearly
    repeat each other would lead, with values that are large only because they are unknown.
    """
    size, relative_error = table[value].abs(), 1 / table["z"].abs()
    if "se" in table:  # a penalised value has no z, but its error still tells how sure it is
        relative_error = table["se"] / table[value.removesuffix("_std")].abs()
    sure = 1 - critical_value(CONFIDENCE) * relative_error
    keys = pd.DataFrame(
        {
            "separated": table["note"].str.contains("separated"),
            "sure": size * sure.clip(lower=0),
            "size": size,
        }
    )
    largest = keys.groupby(table[name], sort=False).max()
    return largest.sort_values(list(keys), ascending=[True, False, False]).index.tolist()
