"""From a run's cells to its curves: the medians of repeats, by sweep and by method."""

from dataclasses import dataclass

import pandas as pd

from elor_dask.experiments.scaling.presets import METHODS, SIZES, SWEEPS

_MEDIANS = [
    "read_seconds",
    "fit_seconds",
    "predict_seconds",
    "fit_reads",
    "rows_per_second",
    "passes",
    "rps",
    "mae",
]
_FORMATS = {  # each printed column's title and number format
    "read_seconds": ("read, s", ".2f"),
    "fit_seconds": ("fit, s", ".2f"),
    "fit_reads": ("reads", ".1f"),
    "passes": ("passes", "g"),
    "rows_per_second": ("rows/s", ",.0f"),
    "predict_seconds": ("predict, s", ".2f"),
    "worker_mb": ("worker, MB", ",.0f"),
    "client_mb": ("client, MB", ",.0f"),
    "rps": ("RPS", ".4f"),
    "speed-up": ("speed-up", ".2f"),
    "efficiency": ("efficiency", ".2f"),
}
_WORST = {"worker_mb": "max", "client_mb": "max", "restarts": "sum"}
COLUMNS = ["sweep", "method", *SIZES, *_MEDIANS, *_WORST, "converged"]


@dataclass(frozen=True)
class Curves:
    """One sweep at one setting of the other sizes. `table` has a row for each method and size."""

    sweep: str
    fixed: dict[str, int]
    table: pd.DataFrame

    @property
    def size(self) -> str:
        return SWEEPS[self.sweep]

    @property
    def title(self) -> str:
        name = {"workers": "Strong scaling", "weak": "Weak scaling"}.get(self.sweep)
        sizes = [
            f"{value:,} {size.removesuffix('s' * (value == 1))}"
            + " a worker" * (self.sweep == "weak" and size == "rows")
            for size, value in self.fixed.items()
            if value
        ]
        return f"{name or self.sweep.capitalize()}: {', '.join(sizes)}"

    @property
    def gain(self) -> str | None:
        """The name of the column that compares each fit with that on the fewest workers."""
        return {"workers": "speed-up", "weak": "efficiency"}.get(self.sweep)


def text_table(curves: Curves) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. There is a column of notes only if a fit had trouble."""
    forms = {"method": ("method", ""), curves.size: (curves.size, ",")}
    forms |= {name: form for name, form in _FORMATS.items() if name in curves.table}
    records = curves.table.to_dict("records")
    header = [title for title, _ in forms.values()]
    rows = [[format(row[name], form) for name, (_, form) in forms.items()] for row in records]
    troubles = {"unconverged": "not converged", "restarts": "lost a worker"}
    notes = [", ".join(text for name, text in troubles.items() if row[name]) for row in records]
    if not any(notes):
        return header, rows
    return [*header, "note"], [[*row, note] for row, note in zip(rows, notes, strict=True)]


def markdown_table(curves: Curves) -> str:
    header, rows = text_table(curves)
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)]
    return f"## {curves.title}\n\n{''.join(lines)}"


def curves_of(cells: pd.DataFrame) -> list[Curves]:
    found = []
    for sweep, size in SWEEPS.items():
        own = cells[cells["sweep"] == sweep]
        if sweep == "weak":
            own = own.assign(rows=own["rows"] // own["workers"])
        others = [name for name in SIZES if name != size]
        for values, group in own.groupby(others):
            fixed = dict(zip(others, map(int, values), strict=True))
            curves = Curves(sweep, fixed, _summary(group, size))
            if curves.gain:
                seconds = curves.table["fit_seconds"]
                first = seconds.groupby(curves.table["method"]).transform("first")
                curves.table[curves.gain] = first / seconds
            found.append(curves)
    return found


def _summary(cells: pd.DataFrame, size: str) -> pd.DataFrame:
    """Take the median of the repeats, but the worst for memory, restarts and convergence."""
    rules = dict.fromkeys(_MEDIANS, "median") | _WORST
    cells = cells.assign(unconverged=cells["converged"].eq(False))
    table = cells.groupby(["method", size]).agg(rules | {"unconverged": "any"}).reset_index()
    order = table["method"].map(list(METHODS).index)
    return table.iloc[order.argsort(kind="stable")].reset_index(drop=True)
