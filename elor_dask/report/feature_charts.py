"""Charts of what features do, drawn from the tables that the estimators return."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from elor_dask.report.drawing import (
    GREY,
    colour_cells,
    date_ticks,
    legend,
    level_colours,
    name_rows,
    name_ticks,
    plain,
    shown,
)

_MOST_CATEGORIES = 16


def draw_coefficients(ax: Axes, summary: pd.DataFrame, terms: Sequence[str]) -> Axes:
    members, handles = summary["member"].unique(), []
    offsets = np.linspace(-0.4, 0.4, len(members) + 2)[1:-1]
    for member, offset, colour in zip(members, offsets, level_colours(len(members)), strict=True):
        own = summary[summary["member"] == member].set_index("term").loc[list(terms)]
        scale, rows = own["coef_std"] / own["coef"], np.arange(len(terms)) + offset
        ax.hlines(rows, own["ci_low"] * scale, own["ci_high"] * scale, color=colour, lw=1.5)
        handles += ax.plot(own["coef_std"], rows, "o", color=colour, markersize=4.5)
    for row in range(0, len(terms), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f3f4f6", zorder=0, lw=0)
    ax.axvline(0, color=GREY, lw=0.8, zorder=1)
    name_rows(ax, _marked(summary, "term", terms))
    intervals = ", with 95% interval" * bool(summary["se"].notna().any())
    ax.set_xlabel(f"coefficient per standard deviation{intervals}")
    if len(members) > 1:
        legend(ax, handles, list(members), "member")
    return plain(ax)


def draw_odds_ratios(ax: Axes, summary: pd.DataFrame, terms: Sequence[str]) -> Axes:
    members, handles = summary["member"].unique(), []
    offsets = np.linspace(-0.4, 0.4, len(members) + 2)[1:-1]
    for member, offset, colour in zip(members, offsets, level_colours(len(members)), strict=True):
        own = summary[summary["member"] == member].set_index("term").loc[list(terms)]
        rows, ratios = np.arange(len(terms)) + offset, own["odds_ratio"]
        ax.hlines(rows, own["odds_ratio_low"], own["odds_ratio_high"], color=colour, lw=1.5)
        handles += ax.plot(ratios.mask(own["note"] == "redundant"), rows, "s", color=colour, ms=4.5)
    ax.axvline(1, color=GREY, lw=0.8, zorder=1)
    ax.set_xscale("log")
    # Plain numbers, and enough of them even if all the ratios are near 1.
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    ax.xaxis.set_major_locator(steps if decades > 1 else ticker.MaxNLocator(9, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    name_rows(ax, _marked(summary, "term", terms))
    intervals = ", with 95% interval" * bool(summary["odds_ratio_low"].notna().any())
    ax.set_xlabel(f"odds ratio of a higher level{intervals}")
    if len(members) > 1:
        legend(ax, handles, list(members), "member")
    return plain(ax)


def draw_heatmap(ax: Axes, table: pd.DataFrame, features: Sequence[str]) -> Axes:
    """`table` holds coefficients or marginal effects."""
    if "effect" in table:
        name, level, value, factor, form = "feature", "level", "effect_std", 100, "+.1f"
        meaning = "percentage points per standard deviation"
    else:
        name, level, value, factor, form = "term", "member", "coef_std", 1, "+.2f"
        meaning = "coefficient per standard deviation"
    levels = list(table[level].unique())
    grid = table.pivot(index=name, columns=level, values=value)
    values = grid.reindex(index=features, columns=levels).to_numpy() * factor
    limit = np.nan_to_num(np.abs(values)).max() or 1.0
    mesh = colour_cells(ax, values, form, cmap="RdBu_r", vmin=-limit, vmax=limit)
    name_rows(ax, _marked(table, name, features))
    name_ticks(ax.xaxis, levels, crowded=65)
    ax.set_xlabel(level)
    ax.figure.colorbar(mesh, ax=ax, label=meaning, aspect=30)
    return ax


def _marked(table: pd.DataFrame, name: str, features: Sequence[str]) -> list[str]:
    kinds = table["note"].str.extract("(separated|penalised|collinear|too steep)", expand=False)
    marks = kinds.groupby(table[name]).first().dropna()
    return [f"{each} ({marks[each]})" if each in marks else each for each in features]


def draw_curve(ax: Axes, curve: pd.DataFrame, with_legend: bool = True) -> Axes:
    """`curve` is the rows of one column in a table of effect curves."""
    levels, label, handles = list(curve["level"].unique()), shown(curve["column"].iloc[0]), []
    values = curve.loc[curve["level"] == levels[0], "value"].to_numpy()
    categorical, kept = isinstance(values[0], str), np.arange(len(values))
    if categorical and len(values) > _MOST_CATEGORIES:
        kept = _best_known(curve, len(values))
        label += f" ({len(kept)} of {len(values):,} categories)"
    x = np.arange(len(kept)) if categorical else values.astype(np.float64)
    if curve["column"].iloc[0] in curve.attrs.get("dates", ()) and not categorical:
        x += dates.date2num(np.datetime64("1970-01-01"))
        date_ticks(ax)
    offsets = np.linspace(-0.3, 0.3, len(levels) + 2)[1:-1]
    for level, offset, colour in zip(levels, offsets, level_colours(len(levels)), strict=True):
        own = curve[curve["level"] == level].iloc[kept]
        if categorical or len(x) == 1:
            at = x + offset * categorical
            ax.vlines(at, own["ci_low"], own["ci_high"], color=colour, lw=1.2)
            handles += ax.plot(at, own["probability"], "o", color=colour, markersize=4)
        else:
            ax.fill_between(x, own["ci_low"], own["ci_high"], color=colour, alpha=0.2, lw=0)
            handles += ax.plot(x, own["probability"], color=colour)
    if categorical:
        ax.set_xlim(-0.5, len(kept) - 0.5)
        name_ticks(ax.xaxis, (shown(value, 18) for value in values[kept]))
    ax.set_xlabel(label, parse_math=False)
    ax.set(ylabel="mean probability", ylim=(0, None))
    if with_legend:
        legend(ax, handles, levels, "level")
    return plain(ax)


def _best_known(curve: pd.DataFrame, n_values: int) -> np.ndarray:
    """The categories with the smallest errors, which are the common ones, in their own order.

    Without errors, they are those that differ most from the rest.
    """
    if curve["se"].isna().all():
        proba = curve["probability"].to_numpy().reshape(n_values, -1)
        distance = np.abs(proba - np.median(proba, axis=0)).sum(axis=1)
        return np.sort(np.argsort(-distance, kind="stable")[:_MOST_CATEGORIES])
    # On the logit scale, or a probability that has run to 0 or 1 would pass for well known.
    relative = curve["se"] / (curve["probability"] * (1 - curve["probability"]))
    errors = np.nansum(relative.to_numpy().reshape(n_values, -1), axis=1)
    return np.sort(np.argsort(errors, kind="stable")[:_MOST_CATEGORIES])
