"""A model's coefficients, for people and for programs."""

from dataclasses import asdict
from typing import Any

import numpy as np

from elor_dask.inference.summary import summarise
from elor_dask.models.model import Model
from elor_dask.report.text import describe_fit, print_table
from elor_dask.store.model import settings_to_json, strict_json

_SIGN = "A positive coefficient favours higher levels."
_MAIN = 4


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.4g}"


def print_parameters(model: Model) -> None:
    print(f"{describe_fit(model)}\n{_SIGN} Standard errors: {model.record.cov_type or 'none'}.")
    for member, table in summarise(model).groupby("member", sort=False):
        rows = ([r.term, r.kind, _number(r.coef), _number(r.se)] for r in table.itertuples())
        title = "" if model.settings.single else f"Member {member}"
        print_table(["term", "kind", "estimate", "std. error"], rows, title, n_left=2)
    for note in model.record.notes:
        print(f"\nNote: {note.message}")


def print_main_coefficients(model: Model) -> None:
    """Each member's best-established coefficients: those largest against their standard errors."""
    errors, rows = model.standard_errors[0], []
    for member, name in enumerate(model.member_names):
        strength = np.nan_to_num(np.abs(model.coef[member]) / errors[member])
        for place, column in enumerate(np.argsort(-strength)[:_MAIN]):
            numbers = model.coef[member, column], errors[member, column]
            rows.append([name * (place == 0), model.feature_names[column], *map(_number, numbers)])
    title = f"Each level's main coefficients. {_SIGN}"
    print_table(["member", "feature", "estimate", "std. error"], rows, title, n_left=2)


def as_document(model: Model) -> dict[str, Any]:
    record = asdict(model.record)
    del record["history"]
    return strict_json(
        {
            "levels": model.levels,
            "features": model.feature_names,
            "n_rows": model.level_counts.sum(),
            **record,
            "settings": settings_to_json(model.settings),
            "parameters": summarise(model).to_dict("records"),
        }
    )


def as_spreadsheet(model: Model) -> str:
    return summarise(model).to_csv(index=False, lineterminator="\n")
