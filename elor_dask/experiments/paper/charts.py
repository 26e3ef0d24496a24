"""The plots of a run, as PNG."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from elor_dask.core.measures import LOWER_IS_BETTER
from elor_dask.experiments.paper.ranks import cliques
from elor_dask.experiments.paper.tables import MEASURES, Comparison
from elor_dask.report.drawing import GREY, name_rows, plain, shown

_BAR, _DOT = "#c0392b", "#1f4e79"
_ROW_INCHES = 0.19


def _panels(
    title: str, measures: Sequence[str], n_methods: int, draw: Callable[[Axes, str], None]
) -> bytes:
    n_columns = 3 if len(measures) <= 6 else 4
    n_rows, content = -(-len(measures) // n_columns), io.BytesIO()
    with style.context(["default", {"font.size": 9, "axes.titlesize": 10}]):
        size = 3.4 * n_columns, 0.5 + n_rows * (0.9 + _ROW_INCHES * n_methods)
        figure = Figure(size, layout="constrained")
        figure.suptitle(title, parse_math=False)
        for index, measure in enumerate(measures, 1):
            draw(plain(figure.add_subplot(n_rows, n_columns, index)), measure)
        figure.savefig(content, format="png", dpi=100)
    return content.getvalue()


def nemenyi_diagrams(comparison: Comparison) -> bytes:
    def draw(ax: Axes, measure: str) -> None:
        ranks = comparison.ranks[measure].dropna().sort_values(kind="stable")
        test = comparison.friedman_table.loc[measure]
        _draw_nemenyi(ax, ranks, test["critical_difference"])
        ax.set_title(f"{measure}: F = {test['f']:.2f}, p = {test['p']:.1g}")

    title = (
        f"{comparison.title}: mean ranks over {len(comparison.sets)} sets. A red bar joins "
        "methods that Nemenyi's test cannot tell apart at 5%."
    )
    return _panels(title, list(comparison.ranks), len(comparison.methods) + 2, draw)


def _draw_nemenyi(ax: Axes, ranks: pd.Series, difference: float) -> None:
    """The classic diagram: a scale of ranks on top, bars under it, and a line down to each name."""
    values, k = ranks.to_numpy(), len(ranks)
    bars, left = cliques(values, difference), (k + 1) // 2
    for row, (first, last) in enumerate(bars, 1):
        ends = [values[first] - 0.01 * k, values[last] + 0.01 * k]
        ax.plot(ends, [0.5 * row] * 2, color=_BAR, linewidth=2.5, zorder=3, clip_on=False)
    top, pad = 0.5 * len(bars) + 1, 0.36 * (k - 1)
    for index, (name, rank) in enumerate(ranks.items()):
        row, edge, side = (index, 1, "right") if index < left else (k - 1 - index, k, "left")
        ax.plot([rank, rank, edge], [0, top + row, top + row], color=GREY, linewidth=0.8)
        ax.text(edge, top + row, f" {name} {rank:.2f} ", ha=side, va="center", size=8)
    bottom = top + left + 0.3
    ax.plot([1, 1 + min(difference, k - 1 + pad)], [bottom] * 2, "|-", color="black", linewidth=1)
    ax.text(1, bottom, f"CD {difference:.2f}  ", ha="right", va="center", size=8)
    ax.set(xlim=(1 - pad, k + pad), ylim=(bottom + 0.8, 0), yticks=[])
    ax.set_xticks(range(1, k + 1, 1 if k <= 10 else 1 + k // 6))
    ax.xaxis.tick_top()
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.spines["top"].set(visible=True, bounds=(1, k))


def split_scores(scores: pd.DataFrame) -> bytes:
    """For a run on one set: each method's score on each split, and its mean."""

    def draw(ax: Axes, measure: str) -> None:
        groups, lower = scores.dropna(subset=measure).groupby("method"), measure in LOWER_IS_BETTER
        means = groups[measure].mean().sort_values(ascending=lower)
        for row, method in enumerate(means.index):
            values = groups.get_group(method)[measure]
            ax.plot(values, np.full(len(values), row), "|", color=GREY, alpha=0.6)
        ax.plot(means, range(len(means)), "o", color=_DOT, markersize=4)
        name_rows(ax, list(means.index))
        ax.set_title(f"{measure} ({'lower' if lower else 'higher'} is better)")

    title = f"{shown(scores['set'].iloc[0])}: each split's test score, and the mean"
    measures = [measure for measure in MEASURES if scores[measure].notna().any()]
    return _panels(title, measures, scores["method"].nunique(), draw)
