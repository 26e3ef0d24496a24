"""Check the columns before a fit: set redundant ones aside, and choose the precision."""

from dataclasses import replace
from functools import partial

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.linalg import redundant_columns, solve, unit_diagonal
from elor_dask.core.sampling import Labelled
from elor_dask.core.stats import DataStats
from elor_dask.design.design import Design
from elor_dask.design.objective import Objective
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.notes import Names, collinear_note, redundancy_note
from elor_dask.fitting.shrinkage import has_few_rows
from elor_dask.model.record import Note

_INFLATED = 10  # the usual limit on a variance inflation factor
_EXTREME = 1e8  # of that factor: the coefficients then rest on the last digits of the data
# Limits within which float32 loses nothing that matters.
_FLOAT32_CONDITION = 1e4  # Hessians lose as many digits
_FLOAT32_SCALES = (1e-10, 1e10)
_FLOAT32_WEIGHT = 1e10
_FLOAT32_TOL = 1e-3
_FLOAT32_RADIUS = 100.0
_FLOAT32_GAIN = 1e6


def gram(design: Design, rows: Labelled) -> np.ndarray:
    """Z'Z, where Z is a column of ones and then the design's columns."""
    total = np.zeros((design.width + 1,) * 2)
    for batch in batches(len(rows), design.width):
        Z = design.matrix(rows.X[batch]).columns
        total[1:, 1:] += Z.T @ Z
        total[0, 1:] += np.ones(len(Z)) @ Z
    total[:, 0] = np.append(len(rows), total[0, 1:])
    return total


def fits_in_memory(objective: Objective, stats: DataStats) -> bool:
    return stats.is_whole and stats.n_rows <= objective.capacity


def check_columns(
    objective: Objective, data: TrainingData, names: Names, tol: float
) -> tuple[Objective, list[Note]]:
    """The objective with redundant columns aliased, unless a penalty shares out their effect."""
    design, stats, penalty = objective.datafit.design, data.stats, objective.penalty
    if objective.basis is not None:
        # The basis magnifies a gradient's rounding by up to this, and only the penalty resists.
        resisted = (
            np.square(objective.basis).sum(axis=0).max() < _FLOAT32_GAIN * penalty.strength.min()
        )
        well_posed = resisted and design.kernel and design.kernel.radius < _FLOAT32_RADIUS
        return in_float32(objective, stats, tol) if well_posed else objective, []

    columns, chosen = design.column_stats(stats), np.append(True, objective.fitted)
    moments, cells = columns.moments, np.ix_(chosen, chosen)
    # Each value is rounded to its type, which for float32 can hide an exact combination.
    rounding = np.finfo(data.rows.dtype).eps * moments.mean / columns.features.scale
    noise = np.append(0, np.where(moments.two_valued, 0, rounding**2))[chosen]
    constant, redundant = moments.constant & design.is_linear, np.zeros(design.width, bool)
    products = gram(design, stats.sample)[cells]
    redundant[objective.fitted] = redundant_columns(products, noise)[1:]
    if (redundant & ~constant).any() and not stats.is_whole:
        # The rows that tell two columns apart may all be outside the sample.
        products = data.one_pass(partial(gram, design))[cells]
        redundant[objective.fitted] = redundant_columns(products, noise)[1:]
    independent = objective.fitted & ~redundant
    correlation = _correlation(products, independent[objective.fitted])
    if penalty.adaptive:  # where every member keeps the ridge, that shares out their effect
        aliased = not has_few_rows(replace(objective, fitted=independent), stats).all()
    else:
        aliased = not penalty.strength.any()
    dropped = objective.fitted & (redundant if aliased else constant)
    shared, objective = redundant & ~dropped, replace(objective, fitted=objective.fitted & ~dropped)
    if data.rows.dtype == np.float32 and not shared.any():
        spectrum = np.linalg.eigvalsh(correlation)
        if spectrum[-1] < _FLOAT32_CONDITION * spectrum[0]:
            objective = in_float32(objective, stats, tol)
    notes = redundancy_note(names, dropped, dropped=True)
    if stats.n_rows > design.width:  # with fewer rows than columns, most are redundant
        inflation = np.zeros(design.width)
        inflation[independent] = np.diagonal(solve(correlation, np.eye(len(correlation))))[1:]
        # Dummies are not named. A rare reference category inflates them all, and does no harm.
        collinear = (inflation > _INFLATED) & ~moments.two_valued
        notes += redundancy_note(names, shared, dropped=False)
        notes += collinear_note(names, collinear, 1 - 1 / _INFLATED, inflation.max() > _EXTREME)
    return objective, notes


def without_constants(
    objective: Objective, stats: DataStats, names: Names
) -> tuple[Objective, list[Note]]:
    """All of `check_columns` that needs no square matrix, for plain slopes."""
    constant = objective.fitted & stats.moments.constant
    notes = redundancy_note(names, constant, dropped=True)
    return replace(objective, fitted=objective.fitted & ~constant), notes


def _correlation(products: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    columns = np.append(True, chosen)
    return unit_diagonal(products[np.ix_(columns, columns)])[0]


def in_float32(objective: Objective, stats: DataStats, tol: float) -> Objective:
    """Where the rows are too many for memory, and their sizes allow it."""
    weight = stats.totals @ objective.datafit.weighting.factors
    sizes = np.append(objective.datafit.design.features.scale, weight / stats.n_rows)
    suits = (
        not fits_in_memory(objective, stats)
        and _FLOAT32_SCALES[0] < sizes.min() <= sizes.max() < _FLOAT32_SCALES[1]
        and weight < _FLOAT32_WEIGHT
        and tol >= _FLOAT32_TOL
    )
    return objective.with_datafit(dtype=np.float32) if suits else objective
