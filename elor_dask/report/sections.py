"""The content of each section of the report, ready for the template."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex

from elor_dask.design.varying import Varying
from elor_dask.inference.effects import STEEP
from elor_dask.inference.kinds import has_formula, why_no_coefficients
from elor_dask.inference.summary import COEFFICIENT, by_size, summarise
from elor_dask.inference.terms import term_effects, term_table
from elor_dask.model.model import Model
from elor_dask.report import feature_charts, model_charts, scores, term_charts, wording
from elor_dask.report.drawing import level_colours
from elor_dask.report.figures import svg
from elor_dask.report.parameters import member_table, ranking_table
from elor_dask.report.text import describe_fit
from elor_dask.report.wording import Cells, number
from elor_dask.store.model import Provenance
from elor_dask.workflows.report import Findings

_WIDE, _HALF = 9.0, 4.5  # inches
# The most features, or for projections the most members, that are shown in each way.
_IN_DOT_PLOT, _IN_HEATMAP, _IN_WORDS, _PROJECTIONS = 12, 25, 4, 12
_IN_RANKING, _CURVES, _PAIRS = 15, 8, 4  # the most terms


def overview(model: Any, provenance: Provenance) -> dict[str, Any]:
    candidates, counts = provenance.candidates, [f"{count:,} rows" for count in model.level_counts]
    colours = map(to_hex, level_colours(len(model.levels)))
    steps = model_charts.convergence_steps(model)
    return {
        "description": describe_fit(model).splitlines(),
        "levels": list(zip(model.levels.tolist(), counts, colours, strict=True)),
        "notes": model.record.notes,
        "candidates": wording.candidate_table(candidates) if candidates else None,
        "convergence": not steps.empty
        and svg(model_charts.draw_convergence, steps, model.settings.tol, size=(_WIDE, 3.2)),
    }


def terms(model: Any, provenance: Provenance) -> dict[str, Any] | None:
    if not has_formula(model):
        return None
    ranked = list(term_table(model)["term"])
    main, room = ranked[:_IN_RANKING], {1: _CURVES, 2: _PAIRS}
    charts: dict[int, list[Any]] = {1: [], 2: []}  # by the number of variables
    inputs = dict(zip(model.term_labels, (term.inputs for term in model.terms), strict=True))
    varying = {term.label for term in model.terms if isinstance(term, Varying)}
    for label in (label for label in ranked if len(inputs[label]) <= 2 and label not in varying):
        table = term_effects(model, label, encoding=provenance.encoding)
        n = len(term_charts.variables_of(table))
        if n in charts and len(charts[n]) < room[n]:
            size = _HALF, 3.2 if n == 1 else 3.9
            charts[n].append(
                svg(term_charts.draw_term, model, label, table, None, False, size=size)
            )
    size = _WIDE, max(2.2, 1 + 0.3 * len(main))
    return {
        "formula": model.formula,
        "conventions": wording.term_conventions(model),
        "ranking": svg(term_charts.draw_ranking, model, main, size=size),
        "in_ranking": len(main),
        "count": len(ranked),
        "table": ranking_table(model),
        "curves": charts[1],
        "pairs": charts[2],
    }


def coefficients(model: Any, provenance: Provenance) -> dict[str, Any]:
    if not isinstance(model, Model):
        return {"conventions": [why_no_coefficients(model)], "members": []}
    summary = summarise(model)
    members = summary.groupby("member", sort=False)
    section = {
        "conventions": wording.conventions(model, provenance),
        "members": [(name, member_table(table)) for name, table in members],
    }
    slopes = summary[summary["kind"] == COEFFICIENT]
    if slopes.empty:
        return section
    ranked = by_size(slopes, "term", "coef_std")
    main = ranked[:_IN_DOT_PLOT]
    size = _WIDE, 1.2 + len(main) * min(0.6, 0.2 + 0.06 * len(members))
    section |= {
        "dots": svg(feature_charts.draw_coefficients, slopes, main, size=size),
        "in_dots": len(main),
        "count": len(ranked),
    }
    return section if model.settings.single else section | _heatmap(slopes, ranked)


def _heatmap(table: pd.DataFrame, ranked: list[str]) -> dict[str, Any]:
    main = ranked[:_IN_HEATMAP]
    size = _WIDE, max(3.2, 1.3 + 0.23 * len(main))
    return {
        "heatmap": svg(feature_charts.draw_heatmap, table, main, size=size),
        "in_heatmap": len(main),
        "count": len(ranked),
    }


def effects(model: Any, provenance: Provenance, findings: Findings) -> dict[str, Any]:
    if (table := findings.effects).empty:  # the formula has only tokens or groups
        return {}
    ranked = by_size(table, "feature", "effect_std")
    by_feature = dict(list(table.groupby("feature", sort=False)))
    # A collinear feature never changes alone, so a sentence on its own effect would mislead.
    unsaid = set(table.loc[table["note"].str.contains(f"collinear|separated|{STEEP}"), "feature"])
    quotable = [name for name in ranked if name not in unsaid]
    curves = findings.curves.groupby("column", sort=False)
    header = ["feature", "change", *map(str, model.levels.tolist()), "note"]
    return _heatmap(table, ranked) | {
        "sentences": [_in_words(by_feature[name]) for name in quotable[:_IN_WORDS]],
        "references": wording.references(model, provenance),
        "table": _trimmed(header, [_effect_row(by_feature[name]) for name in ranked]),
        "curves": [svg(feature_charts.draw_curve, c, False, size=(_HALF, 3.2)) for _, c in curves],
    }


def _in_words(own: pd.DataFrame) -> tuple[str, str]:
    """A feature's name, and the rest of a sentence on the levels that it moves most."""
    discrete = own["change"].iloc[0] == "discrete"
    points = 100 * own["effect" if discrete else "effect_std"]
    up, down = (own["level"][index] for index in (points.idxmax(), points.idxmin()))
    how = "against its reference" if discrete else "per standard deviation"
    return own["feature"].iloc[0], (
        f"{how}, adds {points.max():.1f} percentage points to the probability of “{up}” and takes "
        f"{abs(points.min()):.1f} from “{down}”."
    )


def _effect_row(own: pd.DataFrame) -> list[str]:
    cells = [
        number(100 * effect, 3) + (f" ({number(100 * se, 2)})" if np.isfinite(se) else "")
        for effect, se in zip(own["effect"], own["se"], strict=True)
    ]
    first = own.iloc[0]
    cells = [""] * len(cells) if STEEP in first["note"] else cells
    return [first["feature"], first["change"], *cells, max(own["note"], key=len)]


def _trimmed(header: list[str], rows: list[list[str]]) -> Cells:
    """Without its last column, the notes, if there are none."""
    end = None if any(row[-1] for row in rows) else -1
    return header[:end], [row[:end] for row in rows]


def slopes(table: pd.DataFrame | str) -> dict[str, Any]:
    if isinstance(table, str):
        return {"reason": table}
    overall, features = table.iloc[0], table.iloc[1:]
    cuts = [name for name in table if name.startswith("coef_")]
    features = features.assign(z=np.sqrt(features["statistic"] / features["df"]))
    ranked = features.set_index("feature").loc[by_size(features, "feature", "spread_std")]
    rows = [
        [
            name,
            number(row["spread_std"], 2),
            number(row["statistic"]),
            wording.p_value(row["p_value"]),
            *(number(row[cut], 3) for cut in cuts),
            row["note"],
        ]
        for name, row in ranked.iterrows()
    ]
    names = [cut.removeprefix("coef_") for cut in cuts]
    return {
        "statistic": "" if np.isnan(overall["statistic"]) else f"{overall['statistic']:,.1f}",
        "df": overall["df"],
        "nominal": table.attrs["nominal"],
        "count": len(rows),
        "p": wording.p_value(overall["p_value"]),
        "note": overall["note"] or "every feature is redundant or separated",
        "table": _trimmed(["feature", "spread per SD", "statistic", "p", *names, "note"], rows),
    }


def projections(model: Any, findings: Findings) -> list[Any]:
    found = findings.projections
    picked = np.unique(np.linspace(0, len(found) - 1, min(len(found), _PROJECTIONS)).round())
    size = _WIDE if len(found) == 1 else _HALF, min(6, 1.3 + 0.25 * len(model.levels))
    return [svg(model_charts.draw_projection, found[int(i)], model, size=size) for i in picked]


def predictions(model: Any, findings: Findings) -> dict[str, Any]:
    performance, size = findings.performance, (_HALF, 3.6)
    columns = findings.scored, findings.scored["baseline"]
    rows = [
        [name, *(scores.measure_cell(own[name]) for own in columns), scores.better(name)]
        for name in scores.MEASURES
    ]
    return {
        "rows": scores.describe_rows(findings.scored),
        "verdict": scores.verdict(findings.scored),
        "loses": findings.scored["loses_to_baseline"],
        "measures": (["measure", "model", scores.BASELINE, "better"], rows),
        "reliability": svg(model_charts.draw_reliability, performance, model.levels, size=size),
        "confusion": svg(
            model_charts.draw_confusion, performance.sums.confusion, model.levels, size=size
        ),
    }
