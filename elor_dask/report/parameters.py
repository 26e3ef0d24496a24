"""A model's coefficients, for people and for programs."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from elor_dask.inference.summary import summarise
from elor_dask.model.model import Model
from elor_dask.report import wording
from elor_dask.report.text import describe_fit, print_table
from elor_dask.report.wording import SIGN, Cells, number
from elor_dask.store.model import Provenance, settings_to_json, strict_json
from elor_dask.tables.output import as_text

_MAIN = 4


def member_table(table: pd.DataFrame) -> Cells:
    """One member's summary, without the columns that it leaves empty."""
    is_threshold = table["kind"] == "threshold"
    columns = {
        "term": table["term"].mask(is_threshold, "threshold " + table["term"]),
        "estimate": map(number, table["coef"]),
        "std. error": map(number, table["se"]),
        "95% interval": map(wording.span, table["ci_low"], table["ci_high"]),
        "p": map(wording.p_value, table["p_value"]),
        "per SD": (number(value, 3) for value in table["coef_std"]),
        "odds ratio": map(number, table["odds_ratio"]),
        "note": table["note"],
    }
    filled = {name: cells for name, values in columns.items() if any(cells := list(values))}
    return list(filled), [list(row) for row in zip(*filled.values(), strict=True)]


def print_parameters(model: Model, provenance: Provenance) -> None:
    print(describe_fit(model), "", *wording.conventions(model, provenance), sep="\n")
    for member, table in summarise(model).groupby("member", sort=False):
        print_table(*member_table(table), "" if model.settings.single else f"Member {member}")
    if candidates := provenance.candidates:
        print_table(*wording.candidate_table(candidates), "Candidates tried in tuning", n_left=0)
    for note in model.record.notes:
        print(f"\nNote: {note.message}")


def print_main_coefficients(model: Model, provenance: Provenance) -> None:
    """Each member's best-established coefficients: those largest against their standard errors."""
    errors, rows = model.standard_errors[0], []
    for member in model.trained_members:
        strength = np.nan_to_num(np.abs(model.coef[member]) / errors[member])
        for place, column in enumerate(np.argsort(-strength)[:_MAIN]):
            numbers = model.coef[member, column], errors[member, column]
            name = model.member_names[member] * (place == 0)
            rows.append([name, model.feature_names[column], *map(number, numbers)])
    title = f"Each level's main coefficients. {SIGN}"
    print_table(["member", "feature", "estimate", "std. error"], rows, title, n_left=2)
    for sentence in wording.references(model, provenance):
        print(sentence)


def as_document(model: Model, provenance: Provenance) -> dict[str, Any]:
    record = asdict(model.record)
    del record["history"]
    return strict_json(
        {
            "levels": model.levels,
            "features": model.feature_names,
            "n_rows": model.level_counts.sum(),
            **record,
            "settings": settings_to_json(model.settings),
            "conventions": wording.conventions(model, provenance),
            "parameters": summarise(model).to_dict("records"),
            "candidates": provenance.candidates,
        }
    )


def as_spreadsheet(model: Model) -> str:
    table = summarise(model)
    for name in ("member", "term"):
        table[name] = as_text(pa.array(table[name].tolist(), pa.string())).to_pylist()
    return table.to_csv(index=False, lineterminator="\n")
