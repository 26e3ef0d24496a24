"""Charts of a formula's terms: their ranking, and what each adds to the score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from elor_dask.core.variables import MISSING
from elor_dask.model.model import Model
from elor_dask.report.drawing import (
    GREY,
    date_ticks,
    legend,
    level_colours,
    name_rows,
    name_ticks,
    plain,
    shown,
)

_MOST_CATEGORIES = 24  # room for the hours of a day
_MOST_TICKS = 7
_FEW_KNOTS = 8  # among so few, none is an outlier
_FAR = 0.5  # times the span of the inner knots; an outer one that is further off is an outlier
# Colours end at so many times a pair's importance, or cells without rows would take them all.
_COLOURED = 4
_EFFECT = "effect on the score"


def importances(model: Model) -> pd.DataFrame:
    """A row for each term, and a column for each member that was trained."""
    assert model.term_fits
    table = pd.DataFrame(model.term_fits.importance.T, model.term_labels, model.member_names)
    return table.iloc[:, model.trained_members]


def variables_of(effects: pd.DataFrame) -> list[str]:
    """The columns of a table from `term_effects` that hold the term's variables."""
    return list(effects.columns[1 : list(effects).index("effect")])


def draw_ranking(ax: Axes, model: Model, terms: Sequence[str]) -> Axes:
    table, rows = importances(model).loc[list(terms)], np.arange(len(terms))
    members, colours = list(table), level_colours(table.shape[1])
    ax.barh(rows, table.mean(axis=1), 0.72, color="#d8dde3" if len(members) > 1 else colours[0])
    name_rows(ax, terms)
    ax.set_xlabel(f"importance: standard deviation of the {_EFFECT}")
    if len(members) > 1:
        handles = []
        for member, offset, colour in zip(members, _offsets(members), colours, strict=True):
            handles += ax.plot(table[member], rows + offset, "o", color=colour, markersize=4)
        legend(ax, handles, members, "member")
    ax.set_xlim(left=0)
    return plain(ax)


def draw_term(
    ax: Axes,
    model: Model,
    term: str,
    effects: pd.DataFrame,
    member: str | None = None,
    with_legend: bool = True,
) -> Axes:
    """`effects` is the term's table from `term_effects`, of one variable or two.

    Without a `member`, a curve is drawn for each, and a pair for the one that it matters most to.
    """
    members, variables = list(effects["member"].unique()), variables_of(effects)
    if member is None and len(variables) > 1:
        member = importances(model).loc[term].fillna(0).idxmax()
    title = shown(term, 44)
    if member is not None:
        effects = effects[effects["member"] == member]
        title += f", member {shown(member, 20)}" * (len(members) > 1)
    ax.set_title(title, parse_math=False, size="medium")
    if len(variables) > 1:
        return _draw_pair(ax, effects, importances(model).loc[[term], str(member)].item())
    colours = dict(zip(members, level_colours(len(members)), strict=True))
    draw = _draw_factor if _is_factor(effects[variables[0]]) else _draw_curve
    handles = draw(ax, effects, variables[0], colours)
    ax.axhline(0, color=GREY, lw=0.8, zorder=0)
    ax.set_ylabel(_EFFECT + ", with 95% interval" * bool(effects["se"].notna().any()))
    if with_legend and len(handles) > 1:
        legend(ax, handles, members, "member")
    return plain(ax)


def _is_factor(values: pd.Series | pd.Index) -> bool:
    return values.dtype.kind not in "fiuM"


def _offsets(members: Sequence[Any]) -> np.ndarray:
    return np.linspace(-0.4, 0.4, len(members) + 2)[1:-1]


def _points(ax: Axes, at: Any, own: pd.DataFrame, colour: Any) -> list[Any]:
    ax.vlines(at, own["ci_low"], own["ci_high"], color=colour, lw=1.2)
    return ax.plot(at, own["effect"], "o", color=colour, markersize=3.5)


def _draw_factor(ax: Axes, effects: pd.DataFrame, name: str, colours: dict[str, Any]) -> list[Any]:
    kept, label = _clearest(effects, name)
    members, handles = effects.groupby("member", sort=False), []
    for (member, own), offset in zip(members, _offsets(list(members)), strict=True):
        own = own.set_index(name).loc[kept]
        handles += _points(ax, np.arange(len(kept)) + offset, own, colours[str(member)])
    for place in range(0, len(kept), 2):
        ax.axvspan(place - 0.5, place + 0.5, color="#f3f4f6", zorder=-1, lw=0)
    ax.set_xlim(-0.5, len(kept) - 0.5)
    _name_categories(ax.xaxis, kept)
    ax.set_xlabel(label, parse_math=False)
    return handles


def _clearest(effects: pd.DataFrame, name: str) -> tuple[list[str], str]:
    """The categories to show, in their own order, and the axis's label.

    Of too many, those are kept whose intervals lie furthest from 0.
    """
    size = effects["effect"].abs()
    sure = size - (effects["ci_high"] - effects["effect"]).fillna(0)
    keys = pd.DataFrame({"sure": sure.clip(lower=0), "size": size})
    keys = keys.groupby(effects[name], sort=False).max()
    if len(keys) <= _MOST_CATEGORIES + (MISSING in keys.index):
        return list(keys.index), shown(name)
    best = keys.nlargest(_MOST_CATEGORIES, ["sure", "size"]).index
    kept = [each for each in keys.index if each in best or each == MISSING]
    return kept, f"{shown(name)} ({len(kept)} of {len(keys):,} categories)"


def _name_categories(axis: Any, labels: Sequence[str]) -> None:
    name_ticks(axis, (shown(label, 18) for label in labels), crowded=30)
    if len(labels) > _MOST_CATEGORIES // 2:
        axis.set_tick_params(labelsize="small")


def _draw_curve(ax: Axes, effects: pd.DataFrame, name: str, colours: dict[str, Any]) -> list[Any]:
    values = effects[name]
    is_date = values.dtype.kind == "M"
    x = pd.Series(dates.date2num(values) if is_date else values, effects.index, np.float64)
    low, high = _without_outliers(np.unique(x.dropna()))
    is_shown, width = x.between(low, high), (high - low) or 1.0
    apart = high + 0.15 * width  # where missing values go
    members, handles = effects.groupby("member", sort=False), []
    for member, own in members:
        own, colour = own[is_shown[own.index]], colours[str(member)]
        if len(own) == 1:
            handles += _points(ax, x[own.index], own, colour)
        else:
            at = x[own.index]
            ax.fill_between(at, own["ci_low"], own["ci_high"], color=colour, alpha=0.2, lw=0)
            handles += ax.plot(at, own["effect"], color=colour)
    if is_date:
        date_ticks(ax)
    if x.isna().any():
        missing = effects[x.isna()]
        for index, offset in zip(missing.index, _offsets(list(members)), strict=True):
            own = missing.loc[[index]]
            _points(ax, [apart + 0.12 * width * offset], own, colours[own["member"].item()])
        ax.axvline(high + 0.07 * width, color=GREY, lw=0.8, ls=":")
        ax.set_xlim(low - 0.04 * width, apart + 0.08 * width)
        ticks = ax.get_xticks()
        ax.xaxis.set_major_locator(FixedLocator(ticks[ticks <= high].tolist()))
        ax.set_xticks([apart], [MISSING], minor=True)
    cut = " (outliers not shown)" * bool((x.notna() & ~is_shown).any())
    ax.set_xlabel(shown(name) + cut, parse_math=False)
    return handles


def _without_outliers(knots: np.ndarray) -> tuple[float, float]:
    """The range to draw. An outer knot is the most extreme row, and could squeeze out the rest."""
    if len(knots) <= _FEW_KNOTS:
        return knots[0], knots[-1]
    far = np.diff(knots)[[0, -1]] > _FAR * (knots[-2] - knots[1])
    return knots[int(far[0])], knots[-1 - int(far[1])]


def _draw_pair(ax: Axes, effects: pd.DataFrame, importance: float) -> Axes:
    """A cell for each pair of knots or categories. Knots are dense where rows are."""
    across, up = variables_of(effects)
    if _is_factor(effects[across]) and not _is_factor(effects[up]):
        across, up = up, across  # names are easier to read in rows
    (columns, x_edges), (rows, y_edges) = (
        _cells(axis, effects, name) for axis, name in ((ax.xaxis, across), (ax.yaxis, up))
    )
    values = np.full((len(y_edges) - 1, len(x_edges) - 1), np.nan)
    kept = (rows >= 0) & (columns >= 0)
    values[rows[kept], columns[kept]] = effects["effect"].to_numpy()[kept]
    largest = np.nan_to_num(np.abs(values)).max()
    limit = min(largest, _COLOURED * importance) or largest or 1.0
    # As an image, since thousands of cells would make a page large and slow.
    mesh = ax.pcolormesh(
        x_edges, y_edges, values, cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
    )
    if _is_factor(effects[up]):
        ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    ends = "both" if largest > limit else "neither"
    ax.figure.colorbar(mesh, ax=ax, label=_EFFECT, aspect=30, extend=ends)
    return ax


def _cells(axis: Any, effects: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Label one axis of a pair. Return each row's cell on it, or -1, and the cells' edges."""
    values = effects[name]
    if _is_factor(values):
        kept, label = _clearest(effects, name)
        _name_categories(axis, kept)
        axis.set_label_text(label, parse_math=False)
        return pd.Index(kept).get_indexer(pd.Index(values)), np.arange(len(kept) + 1) - 0.5
    knots = pd.Index(values.dropna().unique())
    n, cells = len(knots), knots.get_indexer(pd.Index(values))
    places = np.arange(0, n, -(-n // (4 if knots.dtype.kind == "M" else _MOST_TICKS)))
    ticks, labels, edges = places.tolist(), _as_text(knots[places]), np.arange(n + 1) - 0.5
    if values.isna().any():  # an empty cell, and then a wide one
        step = max(1, n / 8)
        edges = np.append(edges, edges[-1] + step * np.array([0.3, 1.3]))
        cells = np.where(values.isna(), n + 1, cells)
        ticks, labels = [*ticks, edges[-2:].mean()], [*labels, MISSING]
    name_ticks(axis, labels, at=ticks)
    gaps = np.diff(knots.to_numpy()).astype(np.float64)
    is_uneven = n > 2 and gaps.max() > 2 * gaps.min()
    axis.set_label_text(shown(name) + " (uneven scale)" * bool(is_uneven), parse_math=False)
    return cells, edges


def _as_text(values: pd.Index) -> list[str]:
    """In the shortest form that tells them apart."""
    if values.dtype.kind == "M":
        forms = ["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M:%S"]
        each = [[format(value, form) for value in values] for form in forms]
    else:
        each = [[_rounded(value, digits) for value in values] for digits in range(3, 17)]
    return next((texts for texts in each if len(set(texts)) == len(texts)), each[-1])


def _rounded(value: float, digits: int) -> str:
    """Whole numbers, such as years, keep all their digits."""
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e8 else f"{value:.{digits}g}"
