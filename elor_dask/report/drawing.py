"""What the charts share. Users' names are always drawn as they are, never read as formulas."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

GREY = "#767676"
_LONGEST = 34
_MOST_IN_LEGEND = 12


def shown(label: Any, longest: int = _LONGEST) -> str:
    """One line, with the middle of a long name left out: names often differ only at their ends."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    half = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[:half]}…{text[-half:]}"


def level_colours(n: int) -> list[Any]:
    """Dark for the lowest level to light for the highest, short of a yellow that would not show."""
    return list(colormaps["viridis"](np.linspace(0, 0.88, n) if n > 1 else [0.3]))


def name_ticks(
    axis: Axis, labels: Iterable[Any], crowded: int = 45, at: Sequence[float] = ()
) -> None:
    """One tick for each label, by default at 0, 1, 2...

    They slant if they are longer than `crowded` side by side.
    """
    texts = [shown(label) for label in labels]
    slant = isinstance(axis, XAxis) and len(texts) * max(map(len, texts)) > crowded
    style: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if slant else {}
    )
    axis.set_ticks(at or range(len(texts)), texts, parse_math=False, **style)


def date_ticks(ax: Axes) -> None:
    """Name the x axis's values, which are Matplotlib's day numbers, as dates."""
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def name_rows(ax: Axes, labels: Sequence[Any]) -> None:
    """The first label goes at the top."""
    name_ticks(ax.yaxis, labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], title: str) -> None:
    """To the right of the axes. Of many levels, evenly spaced ones stand for the colour scale."""
    picked = np.unique(np.linspace(0, len(labels) - 1, _MOST_IN_LEGEND).round().astype(int))
    box = ax.legend(
        [handles[index] for index in picked],
        ["label"] * len(picked),  # Matplotlib would drop a name that starts with an underscore
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        alignment="left",
    )
    for text, index in zip(box.get_texts(), picked, strict=True):
        text.set(text=shown(labels[index], 22), parse_math=False)


def plain(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour_cells(ax: Axes, values: np.ndarray, form: str, **scale: Any) -> Any:
    """A grid of colours centred on whole coordinates, with the values where there is room."""
    edges = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
    mesh = ax.pcolormesh(*edges, values, edgecolors="white", linewidth=0.5, **scale)
    if values.shape[1] <= 12 and len(values) <= 60:
        for (row, column), value in np.ndenumerate(values):
            dark = np.dot(mesh.to_rgba(value)[:3], [0.3, 0.59, 0.11]) < 0.5
            if np.isfinite(value):
                colour = "white" if dark else "black"
                text = format(value, form)
                ax.text(column, row, text, ha="center", va="center", size="small", color=colour)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return mesh
