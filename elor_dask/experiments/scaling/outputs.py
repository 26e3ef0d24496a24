"""What a scaling run ends in: every cell as CSV, a table for each sweep, and the plot."""

from io import BytesIO

from matplotlib.figure import Figure

from elor_dask.experiments.loading import table_of
from elor_dask.experiments.records import RunFolder
from elor_dask.experiments.scaling.charts import draw_run
from elor_dask.experiments.scaling.curves import Curves, curves_of

FILES = _CELLS, _TABLES, _PLOT = "cells.csv", "tables.md", "curves.png"
_FORMS = {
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


def text_table(curves: Curves) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. There is a column of notes only if a fit had trouble."""
    forms = {"method": ("method", ""), curves.size: (curves.size, ",")}
    forms |= {name: form for name, form in _FORMS.items() if name in curves.table}
    records = curves.table.to_dict("records")
    header = [title for title, _ in forms.values()]
    rows = [[format(row[name], form) for name, (_, form) in forms.items()] for row in records]
    troubles = {"unconverged": "not converged", "restarts": "lost a worker"}
    notes = [", ".join(text for name, text in troubles.items() if row[name]) for row in records]
    if not any(notes):
        return header, rows
    return [*header, "note"], [[*row, note] for row, note in zip(rows, notes, strict=True)]


def write_outputs(folder: RunFolder) -> None:
    if (cells := table_of(folder)).empty:
        return
    sweeps, image = curves_of(cells), BytesIO()
    folder.write(_CELLS, cells.to_csv(index=False, float_format="%.6g").encode())
    opening = f"# Scaling\n\nEach worker: {'; or '.join(folder.settings['workers'])}.\n"
    folder.write(_TABLES, "\n".join([opening, *map(_markdown, sweeps)]).encode())
    draw_run(Figure(), sweeps).savefig(image, format="png", dpi=90)
    folder.write(_PLOT, image.getvalue())


def _markdown(curves: Curves) -> str:
    header, rows = text_table(curves)
    rule = ["---", *["---:"] * (len(header) - 1)]
    lines = [f"| {' | '.join(row)} |\n" for row in (header, rule, *rows)]
    return f"## {curves.title}\n\n{''.join(lines)}"
