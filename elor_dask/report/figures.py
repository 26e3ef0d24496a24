"""Charts as SVG that can stand inside a page. Their text stays text."""

import io
import re
import warnings
from collections.abc import Callable
from typing import Any

from markupsafe import Markup
from matplotlib import style
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "elor",  # the same model gives the same file
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def svg(draw: Callable[..., Any], *arguments: Any, size: tuple[float, float]) -> Markup:
    """What `draw(ax, *arguments)` draws, on a figure of `size` inches."""
    text = io.StringIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser draws the text, with fonts that have the glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(figure.add_subplot(), *arguments)
        figure.savefig(text, format="svg", metadata=_NO_METADATA)
    drawing = text.getvalue()
    # Matplotlib escapes all text, so these patterns meet only its own markup. Every figure would
    # give its <g> elements the same ids.
    return Markup(re.sub(r'<g id="[^"]*"', "<g", drawing[drawing.index("<svg") :]))
