"""Draw a scaling run: one row of panels for each sweep."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, NullLocator

from elor_dask.core.errors import ElorError
from elor_dask.experiments.records import load_experiment
from elor_dask.experiments.scaling.curves import COLUMNS, Curves, curves_of
from elor_dask.experiments.scaling.presets import METHODS
from elor_dask.report.drawing import GREY, plain

_STYLES = dict(zip(METHODS, ["oC0", "sC9", "^C2", "DC1", "vC3"], strict=True))  # marker and colour
_LABELS = {
    "fit_seconds": "fit, seconds",
    "predict_seconds": "prediction, seconds",
    "fit_reads": "fit, in reads' time",
    "worker_mb": "peak of a worker, MB",
    "rps": "held-out RPS",
}
_RPS_MARGIN = 0.01  # or differences in the fourth digit would fill the panel


def plot_scaling(run: Any) -> Figure:
    """The curves of a run of `elor experiment scaling`, as a new pyplot figure.

    `run` is its folder, or rows of the table that `load_experiment` makes of it.
    """
    from matplotlib import pyplot  # chooses a backend, which the command does not need

    cells = run if isinstance(run, pd.DataFrame) else load_experiment(run)
    if cells.empty or not set(COLUMNS) <= set(cells):
        raise ElorError(
            "There are no cells of a scaling experiment here. Pass the folder that `elor "
            "experiment scaling` wrote, or rows of its table from load_experiment."
        )
    return draw_run(pyplot.figure(), curves_of(cells))


def draw_run(figure: Figure, sweeps: list[Curves]) -> Figure:
    figure.set_size_inches(14, 0.4 + 2.6 * len(sweeps))
    figure.set_layout_engine("constrained")
    lines: dict[Any, Any] = {}
    for curves, row in zip(sweeps, figure.subfigures(len(sweeps), squeeze=False).flat, strict=True):
        row.suptitle(curves.title, x=0.005, ha="left", weight="bold", size="medium")
        columns = [curves.gain if curves.gain and name == "rps" else name for name in _LABELS]
        for ax, column in zip(row.subplots(1, len(columns)), columns, strict=True):
            _draw(plain(ax), curves, column)
            lines |= {line.get_label(): line for line in ax.get_lines()}
    names = sorted(lines, key=lambda name: name not in METHODS.values())
    handles = [lines[name] for name in names]
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def _draw(ax: Axes, curves: Curves, column: str) -> None:
    for method, table in curves.table.groupby("method", sort=False):
        x, y, style = table[curves.size], table[column], _STYLES[str(method)]
        # The two solvers often coincide, so the larger marker lies behind.
        look: Any = (
            {"markersize": 7, "zorder": 1.9} if method == "incremental" else {"markersize": 4}
        )
        ax.plot(x, y, f"-{style}", label=METHODS[str(method)], **look)
    _draw_ideal(ax, curves, column)
    ax.set(xscale="log", xlabel=curves.size, ylabel=_LABELS.get(column, column))
    ax.set_xticks(sorted(set(curves.table[curves.size])))
    ax.xaxis.set(major_formatter=EngFormatter(sep=""), minor_locator=NullLocator())
    low, high = ax.dataLim.intervaly
    if column.endswith("_seconds") or column == "speed-up":
        ax.set(yscale="log", ylim=(low / 1.6, high * 1.6))
        fine = (1, 1.5, 2, 3, 5, 7) if high < 3 * low else (1, 2, 5)
        steps = fine if high < 100 * low else (1,)
        ax.yaxis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
        ax.yaxis.set_major_formatter("{x:g}")
    elif column == "rps":
        ax.set_ylim(low - _RPS_MARGIN, high + _RPS_MARGIN)
    else:
        ax.set_ylim(0, 1.15 * high or 1)


def _draw_ideal(ax: Axes, curves: Curves, column: str) -> None:
    """Draw ideal scaling through the first point: time proportional to rows / workers."""
    power = {
        ("rows", "fit_seconds"): 1,
        ("workers", "fit_seconds"): -1,
        ("workers", "speed-up"): 1,
        ("weak", "fit_seconds"): 0,
        ("weak", "efficiency"): 0,
    }.get((curves.sweep, column))
    if power is not None:
        first, x = curves.table.iloc[0], curves.table[curves.size].agg(["min", "max"])
        y = first[column] * (x / first[curves.size]) ** power
        ax.plot(x, y, ":", color=GREY, label="in proportion")
