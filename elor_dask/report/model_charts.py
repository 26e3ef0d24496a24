"""Charts of a model as a whole: its projections, its predictions and its fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from elor_dask.inference.performance import Performance
from elor_dask.inference.projection import Projection
from elor_dask.report.drawing import (
    GREY,
    colour_cells,
    legend,
    level_colours,
    name_rows,
    name_ticks,
    plain,
    shown,
)

_FEWEST_IN_BIN = 10  # rows; the share among fewer is mostly noise


def draw_projection(ax: Axes, projection: Projection, model: Any) -> Axes:
    rows, colours = np.arange(len(model.levels)), level_colours(len(model.levels))
    lowest, low, median, high, highest = projection.quantiles.T
    ax.hlines(rows, lowest, highest, color=colours, lw=1.2)
    ax.barh(rows, high - low, 0.55, low, color=colours)
    ax.vlines(median, rows - 0.275, rows + 0.275, color="white", lw=1.5)
    for threshold in projection.thresholds:
        ax.axvline(threshold, color="black", lw=1, ls="--")
    ax.use_sticky_edges = False
    name_rows(ax, [shown(level, 20) for level in model.levels])
    ax.invert_yaxis()
    ax.set_xlabel("score (dashed: thresholds)")
    if not model.settings.single:
        ax.set_title(f"member {shown(projection.member)}", parse_math=False, size="medium")
    return plain(ax)


def draw_reliability(ax: Axes, performance: Performance, levels: np.ndarray) -> Axes:
    handles = []
    ax.plot([0, 1], [0, 1], color=GREY, lw=0.8, ls=":")
    for bins, colour in zip(
        performance.bins.swapaxes(0, 1), level_colours(len(levels)), strict=True
    ):
        rows, weight, predicted, observed = bins
        enough = rows >= max(1, min(_FEWEST_IN_BIN, rows.max()))
        shares = predicted[enough] / weight[enough], observed[enough] / weight[enough]
        handles += ax.plot(*shares, "o-", color=colour, markersize=3.5, lw=1.2)
    ax.set(xlabel="predicted probability", ylabel="observed share")
    legend(ax, handles, levels.tolist(), "level")
    return plain(ax)


def draw_confusion(ax: Axes, confusion: np.ndarray, levels: np.ndarray) -> Axes:
    totals = confusion.sum(axis=1, keepdims=True)
    shares = np.divide(confusion, totals, out=np.full(confusion.shape, np.nan), where=totals > 0)
    colour_cells(ax, shares, ".0%", cmap="Blues", vmin=0, vmax=1)
    labels = [shown(level, 20) for level in levels]
    name_rows(ax, labels)
    name_ticks(ax.xaxis, labels, crowded=35)
    ax.set(xlabel="predicted level", ylabel="true level")
    return ax


def convergence_steps(model: Any) -> pd.DataFrame:
    """The steps of the history that have a distance, numbered through all stages."""
    steps = pd.DataFrame(model.record.history, columns=["stage", "step", "member", "decrement"])
    steps["evaluation"] = steps.groupby(["stage", "step"], sort=False).ngroup() + 1
    distance = steps["decrement"].astype(np.float64)
    return steps[np.isfinite(distance) & (distance > 0)]


def draw_convergence(ax: Axes, steps: pd.DataFrame, tol: float) -> Axes:
    members, handles = list(steps["member"].unique()), []
    for member, colour in zip(members, level_colours(len(members)), strict=True):
        # Each stage has its own optimum, so a line does not run on from one to the next.
        for _, own in steps[steps["member"] == member].groupby("stage", sort=False):
            lines = ax.plot(own["evaluation"], own["decrement"], "o-", color=colour, markersize=3.5)
        handles += lines
    for stage, start in steps.groupby("stage", sort=False)["evaluation"].min().items():
        ax.axvline(start - 0.5, color=GREY, lw=0.6)
        ax.text(start - 0.4, 1.01, stage, transform=ax.get_xaxis_transform(), size="small")
    ax.axhline(tol, color=GREY, lw=0.8, ls=":")
    ax.set(yscale="log", xlabel="evaluation", ylabel="standard errors from the optimum")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(members) > 1:
        legend(ax, handles, members, "member")
    return plain(ax)
