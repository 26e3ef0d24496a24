"""How long cells will take: a rough model, fitted to the CPU times of the reduced preset."""

from collections.abc import Sequence

from elor_dask.experiments.paper.methods import FAMILIES
from elor_dask.experiments.paper.protocol import N_FOLDS, Protocol
from elor_dask.experiments.paper.running import Cell

_FINAL_FITS = 20  # what the fits on all training rows cost, counted in trials

# Seconds for each trial and level: a fixed part, and a part for each million units of `_work`.
_RATES = {
    "svm ensemble": (0.0025, 0.00062),
    "svm": (0.0012, 0.00011),
    "one versus all": (0.0024, 0.018),
    "weighted cuts": (0.0016, 0.0086),
    "discriminant ensemble": (0.00024, 1.3e-05),
    "additive ensemble": (0.002, 0.8),
    "gradient boosting": (0.0029, 0.075),
    "one versus one": (0.0004, 0.0041),
    "discriminant": (0.00024, 1.3e-05),
    "logistic ensemble": (0.0014, 0.077),
    "tree cuts": (0.00096, 0.02),
    "extreme machine": (0.00035, 0.011),
    "proportional odds": (9.1e-05, 0.014),
    "adaboost": (0.00027, 0.017),
}
_LIBSVM = ("one versus all", "weighted cuts", "one versus one")


def _work(cell: Cell, protocol: Protocol) -> float:
    n_rows, n_features = cell.split.X.shape
    if cell.family in _LIBSVM:
        return n_rows**2
    if "gamma" not in FAMILIES[cell.family].grids:
        return n_rows * n_features
    landmarks = min(n_rows, protocol.landmarks or n_rows)
    return landmarks**2 * (landmarks + n_rows / 2)


def _fits(cell: Cell, protocol: Protocol) -> int:
    n_candidates = len(FAMILIES[cell.family].candidates(protocol))
    if cell.family == "gradient boosting":  # one fit of the most rounds serves every candidate
        return max(protocol.rounds) * cell.split.n_levels
    return (N_FOLDS * n_candidates + _FINAL_FITS) * cell.split.n_levels


def estimate(cells: Sequence[Cell], protocol: Protocol) -> float:
    """Estimate the cells' CPU time, in seconds."""
    total = 0.0
    for cell in cells:
        fixed, rate = _RATES[cell.family]
        total += _fits(cell, protocol) * (fixed + rate * _work(cell, protocol) / 1e6)
    return total


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"


def describe_plan(
    cells: Sequence[Cell], missing: Sequence[Cell], methods: Sequence[str], protocol: Protocol
) -> str:
    n_sets = len({cell.set_name for cell in cells})
    n_splits = len({(cell.set_name, cell.split.number) for cell in cells})
    lines = [
        f"{len(methods)} method(s) on {n_splits:,} split(s) of {n_sets} set(s) make {len(cells):,} "
        f"cells: {len(cells) - len(missing):,} stored, {len(missing):,} to run."
    ]
    if missing:
        lines.append(
            f"They need roughly {duration(estimate(missing, protocol))} of CPU time, which the "
            "workers share."
        )
    return "\n".join(lines)


def describe_cap(cells: Sequence[Cell], protocol: Protocol) -> str:
    """Say whether the kernels were exact or had fewer landmarks than rows."""
    rows = {
        cell.set_name: len(cell.split.X) for cell in cells if "gamma" in FAMILIES[cell.family].grids
    }
    capped = [name for name, count in rows.items() if count > (protocol.landmarks or count)]
    if capped:
        return f"All kernels were capped at {protocol.landmarks} landmarks on {', '.join(capped)}."
    return "Kernels had every training row as a landmark." if rows else ""
