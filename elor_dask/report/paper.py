"""Output for a paper: one model's printed summary, and several models side by side."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, check_choice, check_number, listing, warn
from elor_dask.design.smooth import Smooth
from elor_dask.inference.kinds import require_odds_ratios, require_thresholds, why_no_coefficients
from elor_dask.inference.nesting import Fitted
from elor_dask.inference.summary import COEFFICIENT, THRESHOLD, summarise
from elor_dask.model.model import Model
from elor_dask.report.heading import fit_facts
from elor_dask.report.markup import FORMATS
from elor_dask.report.parameters import print_parameters
from elor_dask.workflows.compare import named_models
from elor_dask.workflows.datasets import model_from

Column = dict[tuple[str, str], str]  # one member's cells, by their section and their row's name
_SECTIONS = COEFFICIENT, "smooth", THRESHOLD, "fit"
_MOST_ROWS = 2000


def print_summary(model: Any) -> None:
    """Print a fitted estimator or a store as `elor show` does.

    The coefficients are headed by the rows, their weight, the log-likelihood and the kind of
    standard errors. The model's `summary()` has the same table as a DataFrame.
    """
    fitted, provenance = model_from(model)
    print_parameters(require_thresholds(fitted), provenance)


def regression_table(
    *models: Any,
    names: Sequence[str] | None = None,
    format: str = "markdown",
    odds_ratios: bool = False,
    digits: int = 3,
) -> str:
    """Models side by side, as "markdown", "latex" or "html" text in which all names are escaped.

    Each model is a fitted estimator or the path of a store. An ensemble has a column for each
    member. A cell is a coefficient with its standard error, or with `odds_ratios`, an odds ratio
    with its 95% interval. It has `digits` decimals, or more if its error needs them.
    """
    check_choice("format", format, FORMATS)
    check_number("digits", digits, "from 0 to 15", lambda n: 0 <= n <= 15, Integral)
    if not models:
        raise ElorError("regression_table takes one model or more.")
    fitted = named_models(models, names)
    columns = [
        pair
        for name, each in fitted.items()
        for pair in _columns(name, require_thresholds(each.model), odds_ratios, digits)
    ]
    _check_references(fitted)
    every = dict.fromkeys(row for _, cells in columns for row in cells)
    rows = [row for row in every if any(cells.get(row) for _, cells in columns)]
    rows.sort(key=lambda row: _SECTIONS.index(row[0]))
    table = pd.DataFrame(
        [[cells.get(row, "") for _, cells in columns] for row in rows],
        [name for _, name in rows],
        [name for name, _ in columns],
    )
    return FORMATS[format](table)


def _columns(name: str, model: Model, odds_ratios: bool, digits: int) -> list[tuple[str, Column]]:
    if odds_ratios:
        if reason := why_no_coefficients(model):
            raise ElorError(f"{name!r} has no odds ratios. {reason}")
        require_odds_ratios(model, repr(name))
    summary, columns = summarise(model), []
    facts = {("fit", fact): text for fact, text in fit_facts(model).items()}
    for index in model.trained_members:
        member = model.member_names[index]
        own = summary[summary["member"] == member]
        if len(own) > _MOST_ROWS:
            raise ElorError(
                f"{name!r} has {len(own):,} coefficients, and a table may have {_MOST_ROWS:,}. "
                "Choose rows from its summary() instead."
            )
        cells: Column = {}
        for row in own.to_dict("records"):
            if row["kind"] != THRESHOLD:
                cells[COEFFICIENT, row["term"]] = _cell(row, odds_ratios, digits)
            elif not odds_ratios:
                cells[THRESHOLD, f"threshold {row['term']}"] = _cell(row, False, digits)
        title = name if model.settings.single else f"{name}: {member}"
        columns.append((title, cells | _smooth_cells(model, index, digits) | facts))
    return columns


def _cell(row: Mapping[Any, Any], odds_ratio: bool, digits: int) -> str:
    error = row["se"] * (min(row["odds_ratio"], 1) if odds_ratio else 1)
    size = error if error > 0 else abs(row["odds_ratio" if odds_ratio else "coef"])
    if 0 < size < np.inf:  # a coefficient per dollar must not be shown as 0.000 (0.000)
        digits = max(digits, -int(np.floor(np.log10(size))))

    def shown(column: str) -> str:
        return f"{row[column]:.{digits}{'f' if abs(row[column]) < 1e9 else 'e'}}"

    if row["note"] == "redundant":
        return "redundant"
    if odds_ratio:
        text, spread = (
            shown("odds_ratio"),
            f"[{shown('odds_ratio_low')}, {shown('odds_ratio_high')}]",
        )
    else:
        text, spread = shown("coef"), f"({shown('se')})"
    # Where the summary has no interval, an error would mislead too. The note says why.
    parts = text, spread * (not np.isnan(row["ci_low"])), row["note"]
    return " ".join(filter(None, parts))


def _smooth_cells(model: Model, member: int, digits: int) -> Column:
    """A smooth term shows its degrees of freedom, and a group effect its standard deviation."""
    cells: Column = {}
    if fits := model.term_fits:
        for place, term in enumerate(model.terms):
            if isinstance(term, Smooth):
                sd = np.nan if fits.sd is None else fits.sd[member, place]
                edf = f"edf {fits.edf[member, place]:.1f}"
                cells["smooth", term.label] = edf if np.isnan(sd) else f"sd {sd:.{digits}f}"
    return cells


def _check_references(models: Mapping[str, Fitted]) -> None:
    references: dict[str, set[str]] = {}
    for variable in (variable for each in models.values() for variable in each.variables):
        references.setdefault(variable.name, set()).update((variable.labels or ())[:1])
    if mixed := [name for name, labels in references.items() if len(labels) > 1]:
        warn(
            f"The models have different reference categories for {listing(mixed)}, so a row's "
            "coefficients are not comparable. Fit them with the same reference= (--reference)."
        )
