"""A model's terms and coefficients, for people and for programs."""

from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa

from elor_dask.core.errors import printable
from elor_dask.inference.kinds import has_formula
from elor_dask.inference.likelihood import criteria
from elor_dask.inference.summary import summarise
from elor_dask.inference.terms import term_table
from elor_dask.model.model import Model
from elor_dask.report import wording
from elor_dask.report.heading import fit_facts
from elor_dask.report.text import describe_fit, print_table
from elor_dask.report.wording import Cells, number
from elor_dask.store.model import Provenance, settings_to_json, strict_json
from elor_dask.tables.output import as_text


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
    return _filled(columns)


def _filled(columns: dict[str, Any]) -> Cells:
    filled = {name: cells for name, values in columns.items() if any(cells := list(values))}
    return list(filled), [list(row) for row in zip(*filled.values(), strict=True)]


def ranking_table(model: Model) -> Cells:
    table = term_table(model)
    return list(table), [
        [term, f"{edf:.1f}", *(number(size, 3) for size in sizes)]
        for term, edf, *sizes in table.itertuples(index=False)
    ]


def print_terms(model: Model, most: int | None = None) -> None:
    """The formula as it can be passed back, and the `most` important terms, or all."""
    header, rows = ranking_table(model)
    print(f"\nFormula: {printable(model.formula, one_line=True)}")
    for name, text in model.settings.varying.items():
        print(f"{name.title()}: {printable(text, one_line=True)}")
    shown = rows[:most]
    title = f"The {most} most important of {len(rows):,} terms" * (len(shown) < len(rows))
    print_table(header, shown, title)
    print("", *wording.term_conventions(model), sep="\n")


def print_parameters(model: Model, provenance: Provenance) -> None:
    print(describe_fit(model), end="\n\n")
    facts = {name: text for name, text in fit_facts(model).items() if text}
    for name, text in facts.items():
        print(f"{name:{max(map(len, facts))}}  {text}")
    if has_formula(model):
        print_terms(model)
    print("", *map(printable, wording.conventions(model, provenance)), sep="\n")
    for member, table in summarise(model).groupby("member", sort=False):
        print_table(*member_table(table), "" if model.settings.single else f"Member {member}")
    if candidates := provenance.candidates:
        print_table(*wording.candidate_table(candidates), "Candidates tried in tuning", n_left=0)
    for note in model.record.notes:
        print(f"\nNote: {printable(note.message)}")


def print_comparison(table: pd.DataFrame) -> None:
    """The table from `compare`."""
    columns = {
        "model": table["model"],
        "parameters": map(number, table["n_params"]),
        "log-likelihood": map(_fixed, table["loglik"]),
        "AIC": map(_fixed, table["aic"]),
        "BIC": map(_fixed, table["bic"]),
        "statistic": map(_fixed, table["statistic"]),
        "df": map(number, table["df"]),
        "p": map(wording.p_value, table["p_value"]),
        "note": table["note"],
    }
    print_table(*_filled(columns))


def _fixed(value: float) -> str:
    return "" if pd.isna(value) else f"{value:,.3f}"


def as_document(model: Model, provenance: Provenance) -> dict[str, Any]:
    record = asdict(model.record)
    del record["history"]
    return strict_json(
        {
            "levels": model.levels,
            "features": model.feature_names,
            "formula": model.formula if has_formula(model) else None,
            "terms": term_table(model).to_dict("records") if has_formula(model) else [],
            "n_rows": model.level_counts.sum(),
            "loglik": model.likelihood and model.likelihood.value,
            **criteria(model),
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
