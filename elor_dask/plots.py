"""Plots of a fitted model. Each draws on `ax`, or on a new figure, and returns the axes.

`model` is a fitted estimator or the path of a model store. `X`, `y` and `sample_weight` take all
that `fit` takes, and are read block by block.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.measures import MeasureSums
from elor_dask.estimators.base import OrdinalEstimator
from elor_dask.estimators.by_row import column_of, sampled_residuals
from elor_dask.estimators.loading import load
from elor_dask.estimators.rows import rows_for
from elor_dask.inference.kinds import require_coefficients, require_odds_ratios, require_thresholds
from elor_dask.inference.observed import Observed
from elor_dask.inference.performance import Performance, assess
from elor_dask.inference.projection import project
from elor_dask.inference.reasons import Reasons
from elor_dask.inference.summary import COEFFICIENT, by_size, summarise
from elor_dask.inference.terms import find_term, require_formula, term_effects, term_table
from elor_dask.report import (
    feature_charts,
    model_charts,
    reason_charts,
    residual_charts,
    term_charts,
)
from elor_dask.report.drawing import shown
from elor_dask.workflows.datasets import model_from

__all__ = [
    "coefficients",
    "confusion",
    "convergence",
    "effect_curve",
    "heatmap",
    "odds_ratios",
    "projection",
    "reasons",
    "reliability",
    "residual_qq",
    "residuals",
    "term",
    "terms",
]


def terms(model: Any, terms: Sequence[str] | int = 20, *, ax: Axes | None = None) -> Axes:
    """A formula's terms by importance. For an ensemble, bars are means and dots are members.

    `terms` is their names, or how many of the most important to show.
    """
    fitted = require_formula(model_from(model)[0])
    if not isinstance(terms, int | np.integer):
        names = [terms] if isinstance(terms, str) else terms
        terms = [fitted.term_labels[find_term(fitted, name)] for name in names]
    chosen = _chosen(terms, list(term_table(fitted)["term"]))
    return term_charts.draw_ranking(_axes(ax, max(2.4, 1.2 + 0.3 * len(chosen))), fitted, chosen)


def term(model: Any, term: str, *, member: Any = None, ax: Axes | None = None) -> Axes:
    """What one term of a formula adds to the score, from the model's `term_effects`.

    A number is a curve and a factor is points, with 95% intervals, for each member or for the
    level `member`. A pair is a heat map of one member: by default, the one that it matters most to.
    Of many categories, those whose effects are furthest from 0 are shown.
    """
    predictor, provenance = model_from(model)
    fitted = require_formula(predictor)
    label = fitted.term_labels[find_term(fitted, term)]
    effects = term_effects(fitted, label, encoding=provenance.encoding)
    if (count := len(term_charts.variables_of(effects))) > 2:
        raise ElorError(
            f"{label!r} has {count} variables, and a plot has room for two. The model's "
            "term_effects gives it as a table."
        )
    if member is not None:
        member = _member(member, list(effects["member"].unique()))
    return term_charts.draw_term(_axes(ax), fitted, label, effects, member)


def reasons(
    model: Any,
    X: Any,
    terms: Sequence[str] | int = 10,
    *,
    member: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A waterfall from the baseline to the prediction, for the one row in X. See `explain`.

    `terms` is their names, or how many of the strongest to show. The others share a last bar.
    """
    estimator = model if isinstance(model, OrdinalEstimator) else load(model)
    table = estimator.explain(X, member=member)
    if len(table) != 1:
        raise ElorError(
            f"This plot is of one row, and X has {len(table):,}. Pass X.iloc[[7]] or X[7:8]."
        )
    row = (table if isinstance(table, pd.DataFrame) else table.compute()).iloc[0]
    parts, baseline = row.iloc[:-1], row.iloc[-1]
    chosen = _chosen(terms, list(parts.abs().sort_values(ascending=False, kind="stable").index))
    bars, others = parts[chosen], parts.drop(chosen)
    if len(others):
        bars = pd.concat([bars, pd.Series({f"({len(others):,} more)": others.sum()})])
    ax = reason_charts.draw_reasons(_axes(ax, max(2.4, 1.4 + 0.3 * len(bars))), bars, baseline)
    what = "score" if member is None else f"score of member {shown(member)}"
    if Reasons.of(estimator._model, estimator._provenance, member).of_expected_level:
        what = "expected level"
        reason_charts.level_ticks(ax, estimator.levels_.tolist())
    label = f"{what}: from a baseline of {baseline:.2f} (dashed) to {row.sum():.2f}"
    ax.set_xlabel(label, parse_math=False)
    return ax


def coefficients(model: Any, features: Sequence[str] | int = 15, *, ax: Axes | None = None) -> Axes:
    """Each member's standardised coefficients with 95% intervals.

    `features` is their names, or how many of the largest to show.
    """
    table = _coefficients(model)
    chosen = _chosen(features, by_size(table, "term", "coef_std"))
    height = len(chosen) * min(0.6, 0.2 + 0.05 * table["member"].nunique())
    return feature_charts.draw_coefficients(_axes(ax, 1.5 + height), table, chosen)


def odds_ratios(model: Any, features: Sequence[str] | int = 30, *, ax: Axes | None = None) -> Axes:
    """A forest plot of odds ratios, per unit, with 95% intervals. An ensemble has each member's.

    `features` is their names, or how many of the largest to show, in the model's order.
    """
    table = summarise(require_odds_ratios(model_from(model)[0])).dropna(subset="odds_ratio")
    chosen = _chosen(features, by_size(table, "term", "coef_std"))
    if isinstance(features, int | np.integer):
        chosen = [name for name in table["term"].unique() if name in chosen]
    height = len(chosen) * min(0.6, 0.25 + 0.05 * table["member"].nunique())
    return feature_charts.draw_odds_ratios(_axes(ax, 1.2 + height), table, chosen)


def heatmap(source: Any, features: Sequence[str] | int = 30, *, ax: Axes | None = None) -> Axes:
    """Features by level: a model's coefficients, or the table from its `marginal_effects`.

    Both are per standard deviation. `features` is their names, or how many of the largest to show.
    """
    if isinstance(source, pd.DataFrame):
        table = _table_of(
            "marginal_effects", source, "feature", "level", "effect", "effect_std", "z", "note"
        )
        if table.duplicated(["feature", "level"]).any():
            raise ElorError("These effects are of several subgroups or values. Select one's rows.")
        chosen = _chosen(features, by_size(table, "feature", "effect_std"))
    else:
        table = _coefficients(source)
        chosen = _chosen(features, by_size(table, "term", "coef_std"))
    return feature_charts.draw_heatmap(_axes(ax, 2.2 + 0.24 * len(chosen)), table, chosen)


def effect_curve(curves: pd.DataFrame, column: str, *, ax: Axes | None = None) -> Axes:
    """One column's curves, from the table that the model's `effect_curves` returns."""
    curves = _table_of("effect_curves", curves, "column", "value", "level", "probability")
    _chosen([column], list(curves["column"].unique()))
    return feature_charts.draw_curve(_axes(ax), curves[curves["column"] == column])


def projection(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    member: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each level's scores on one member's projection, with that member's thresholds.

    `member` is a level; a base model alone needs none. Boxes hold the middle half of a level's
    rows, and whiskers run from 5% to 95%.
    """
    fitted, rows = _labelled(model, X, y, sample_weight)
    found = {p.member: p for p in project(Observed.of(require_thresholds(fitted), rows))}
    alone = member is None and fitted.settings.single
    name = fitted.member_names[0] if alone else _member(member, list(found))
    return model_charts.draw_projection(_axes(ax), found[name], fitted)


def reliability(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Each level's observed share against its predicted probability, in bins of a tenth.

    Bins of fewer than ten rows are left out.
    """
    fitted, rows = _labelled(model, X, y, sample_weight)
    performance = assess(Performance, fitted, rows)
    return model_charts.draw_reliability(_axes(ax), performance, fitted.levels)


def confusion(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, ax: Axes | None = None
) -> Axes:
    """The share of each true level that is predicted as each level."""
    fitted, rows = _labelled(model, X, y, sample_weight)
    sums = assess(MeasureSums, fitted, rows)
    return model_charts.draw_confusion(_axes(ax), sums.confusion, fitted.levels)


def residuals(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    against: Any = None,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Surrogate residuals of up to 20,000 rows, with their quartiles and the expected ones.

    `against` names a column of X, or has a value for each row. By default it is the predicted rank.
    A trend shows a term that the model lacks, and a changing spread shows a scale effect.
    """
    fitted, provenance = model_from(model)
    label = against if isinstance(against, str) else getattr(against, "name", None)
    if isinstance(against, str):
        against = column_of(X, against)
    table = sampled_residuals(
        fitted, provenance, X, y, random_state, sample_weight=sample_weight, against=against
    )
    column, label = ("rank", "predicted mean rank") if against is None else ("against", label)
    return residual_charts.draw_residuals(
        _axes(ax), table, column, shown(label or "value"), fitted.settings.link
    )


def residual_qq(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Surrogate residuals' quantiles against the link's. A bend suggests another link."""
    fitted, provenance = model_from(model)
    table = sampled_residuals(fitted, provenance, X, y, random_state, sample_weight=sample_weight)
    return residual_charts.draw_quantiles(_axes(ax), table["residual"], fitted.settings.link)


def convergence(model: Any, *, ax: Axes | None = None) -> Axes:
    """Each member's distance from its optimum at each evaluation. The dotted line is `tol`."""
    fitted = model_from(model)[0]
    steps = model_charts.convergence_steps(fitted)
    if steps.empty:
        raise ElorError(
            "This model has no history of Newton steps. Only the newton solver keeps one."
        )
    return model_charts.draw_convergence(_axes(ax), steps, fitted.settings.tol)


def _axes(ax: Axes | None, height: float = 4.0) -> Axes:
    if ax is not None:
        return ax
    # Importing pyplot chooses a backend, which a caller with its own axes may not want.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]


def _member(member: Any, names: list[str]) -> str:
    if str(member) not in names:
        raise ElorError(f"member must be one of {listing(names, 20)}, not {member!r}.")
    return str(member)


def _coefficients(model: Any) -> pd.DataFrame:
    table = summarise(require_coefficients(model_from(model)[0]))
    return table[table["kind"] == COEFFICIENT]


def _labelled(model: Any, X: Any, y: Any, weight: Any) -> tuple[Any, Any]:
    if y is None:
        raise ElorError("This plot needs the labels. Pass y.")
    fitted, provenance = model_from(model)
    return fitted, rows_for(fitted, provenance, X, y, weight)


def _table_of(method: str, table: Any, *columns: str) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame) or table.empty or not set(columns) <= set(table):
        raise ElorError(f"This plot takes the table that the model's {method}(X) returns.")
    return table


def _chosen(features: Sequence[str] | int, ranked: list[str]) -> list[str]:
    if isinstance(features, int | np.integer):
        names = ranked[: max(features, 0)]
    else:
        names = [features] if isinstance(features, str) else list(features)
    if (unknown := [name for name in names if name not in ranked]) or not names:
        raise ElorError(
            f"Cannot plot {listing(unknown) or 'nothing'}. Choose from {listing(ranked)}."
        )
    return names
