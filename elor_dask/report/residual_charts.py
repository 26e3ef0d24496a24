"""Charts of surrogate residuals, against what the link's distribution would give."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from elor_dask.core.errors import ElorError
from elor_dask.inference.surrogates import noise_quantiles
from elor_dask.report.drawing import GREY, date_ticks, level_colours, name_ticks, plain

_QUARTILES = [0.25, 0.5, 0.75]
_MOST_BINS, _ROWS_IN_BIN = 20, 100
_MOST_CATEGORIES = 24
_MOST_DOTS = 3_000


def draw_residuals(ax: Axes, table: pd.DataFrame, column: str, label: str, link: str) -> Axes:
    """The residuals' quartiles, in bins of a number or for each of the commonest categories."""
    table = table[table[column].notna()]
    if table.empty:
        raise ElorError(f"{label} is missing in every row that has a label. Plot another column.")
    x, residuals = table[column].infer_objects(), table["residual"]
    if is_date := pd.api.types.is_datetime64_any_dtype(x):
        x = (x.dt.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    if is_number := x.dtype.kind in "iuf":
        n_bins = int(np.clip(len(x) // _ROWS_IN_BIN, 2, _MOST_BINS))
        bins, dots = x if x.nunique() <= _MOST_BINS else x.rank() * n_bins // (len(x) + 1), x
    else:
        counts = x.astype(str).value_counts()
        is_ordered = isinstance(x.dtype, pd.CategoricalDtype)
        order = list(map(str, x.cat.categories)) if is_ordered else sorted(counts.index)
        names = [name for name in order if name in counts.index[:_MOST_CATEGORIES]]
        label += f" (the {len(names)} commonest)" * (len(counts) > len(names))
        bins = x = x.astype(str).map({name: place for place, name in enumerate(names)})
        dots = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x))
        name_ticks(ax.xaxis, names)
    step, colour = -(-len(x) // _MOST_DOTS), level_colours(1)[0]
    ax.scatter(dots.iloc[::step], residuals.iloc[::step], s=5, color=GREY, alpha=0.25, lw=0)
    style = {"color": colour, "marker": "o", "ms": 4, "ls": "-" if is_number else ""}
    for share, expected in zip(_QUARTILES, noise_quantiles(link, _QUARTILES), strict=True):
        ax.axhline(expected, color="black", lw=0.8, ls="--")
        found = residuals.groupby(bins).quantile(share)
        ax.plot(x.groupby(bins).median(), found, lw=2 if share == 0.5 else 1, **style)
    if is_date:
        date_ticks(ax)
    if link == "cauchit":
        ax.set_yscale("symlog")
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylabel("surrogate residual (dashed: expected quartiles)")
    return plain(ax)


def draw_quantiles(ax: Axes, residuals: pd.Series, link: str) -> Axes:
    expected = noise_quantiles(link, (np.arange(len(residuals)) + 0.5) / len(residuals))
    ax.plot(expected, np.sort(residuals), ls="", marker="o", ms=2.5, color=level_colours(1)[0])
    ax.plot(expected, expected, color="black", lw=0.8, ls="--")
    if link == "cauchit":
        ax.set(xscale="symlog", yscale="symlog")
    ax.set(xlabel=f"quantile expected under the {link} link", ylabel="surrogate residual")
    return plain(ax)
