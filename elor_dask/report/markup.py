"""A table of text as LaTeX, HTML or Markdown, through pandas' Styler. No cell is read as markup."""

import re
from functools import partial
from typing import Any

import pandas as pd

from elor_dask.core.errors import printable

# pandas leaves these. TeX's default fonts have other signs in the first three places, and a row
# that starts with one of the others would be read as an argument of the line break before it.
_LATEX = str.maketrans(
    {"|": r"\textbar{}", "<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}"}
)


def as_latex(table: pd.DataFrame) -> str:
    """A tabular, with the rules of the booktabs package."""
    styler = _styler(table, lambda text: text.translate(_LATEX), "latex")
    return str(styler.to_latex(hrules=True, column_format="l" + "r" * table.shape[1]))


def as_html(table: pd.DataFrame) -> str:
    return str(_styler(table, str, "html").to_html())


def as_markdown(table: pd.DataFrame) -> str:
    styler = _styler(table, partial(re.sub, r"[\\`*_\[\]<>|&~$^@]", r"\\\g<0>"), None)
    header, *rows = styler.to_string(delimiter=" | ").splitlines()
    rule = " | ".join([":--", *["--:"] * table.shape[1]])
    return "".join(f"| {line} |\n" for line in (header, rule, *rows))


FORMATS = {"markdown": as_markdown, "latex": as_latex, "html": as_html}


def _styler(table: pd.DataFrame, formatter: Any, escape: str | None) -> Any:
    from pandas.io.formats.style import Styler  # imports Jinja and Matplotlib

    plain = partial(printable, one_line=True)
    table = table.map(plain).rename(index=plain, columns=plain)
    # Without its random ids, the same table gives the same text.
    styler = Styler(table, uuid_len=0, cell_ids=False).format(formatter, escape=escape)
    for axis in ("index", "columns"):
        styler.format_index(formatter, axis=axis, escape=escape)
    return styler
