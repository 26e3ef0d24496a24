"""A waterfall chart of one row's reasons."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from elor_dask.report.drawing import GREY, name_rows, plain, shown

_UP, _DOWN = "#b2182b", "#2166ac"


def draw_reasons(ax: Axes, parts: pd.Series, baseline: float) -> Axes:
    """Each bar starts where the one above it ends, and the first at the baseline."""
    ends, rows = baseline + parts.to_numpy().cumsum(), np.arange(len(parts))
    bars = ax.barh(rows, parts, 0.7, ends - parts, color=np.where(parts > 0, _UP, _DOWN))
    for bar, row, part, end in zip(bars, rows, parts, ends, strict=True):
        bar.sticky_edges.x.clear()  # or there would be no margin for the numbers
        ax.annotate(
            f"{part:+.2f}",
            (max(end, end - part), row),
            (3, 0),
            textcoords="offset points",
            va="center",
            size="small",
            bbox={"color": "white", "pad": 0.5},
        )
    ax.vlines(ends[:-1], rows[:-1], rows[1:], color=GREY, lw=0.8, zorder=0)
    ax.axvline(baseline, color=GREY, lw=0.8, ls="--", zorder=0)
    ax.axvline(ends[-1], color="black", lw=0.8, zorder=0)
    ax.margins(x=0.12)
    name_rows(ax, list(parts.index))
    return plain(ax)


def level_ticks(ax: Axes, levels: Sequence[object]) -> None:
    """Name the whole ranks along the top, with at least the two that enclose the bars."""
    low, high = np.clip([np.floor(ax.dataLim.x0), np.ceil(ax.dataLim.x1)], 0, len(levels) - 1)
    ax.set_xlim(min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1]))
    ranks = range(int(low), int(high) + 1, int(high - low) // 8 + 1)
    names = [shown(levels[rank], 16) for rank in ranks]
    ax.secondary_xaxis("top").set_ticks(ranks, names, parse_math=False)
