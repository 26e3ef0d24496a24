"""Set up the problem that the survey shows: its columns, and the precision that they allow."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elor_dask.core.linalg import redundant_columns, unit_diagonal
from elor_dask.execution.blocks import Layout
from elor_dask.execution.rows import Rows
from elor_dask.fitting import diagnostics
from elor_dask.fitting.first_pass import Survey
from elor_dask.fitting.landmarks import with_kernel
from elor_dask.fitting.problem import Problem
from elor_dask.fitting.selection import level_factors
from elor_dask.model.record import Note
from elor_dask.model.settings import Settings

_FLOAT32_CONDITION = 1e4  # Hessians lose as many digits
_FLOAT32_SCALES = (1e-10, 1e10)
_FLOAT32_WEIGHT = 1e10
_FLOAT32_TOL = 1e-3
_FLOAT32_RADIUS = 100.0
_FLOAT32_GAIN = 1e6


def pose(settings: Settings, layout: Layout, levels: np.ndarray, survey: Survey) -> Problem:
    """The problem with every column kept, in double precision."""
    features = with_kernel(settings, survey) if settings.kernel == "rbf" else survey.features()
    moments, basis = survey.moments, None
    extent = np.maximum(moments.high - features.center, features.center - moments.low).clip(0)
    if features.kernel is not None:
        # The discriminant's authors regularise the raw kernel columns.
        basis = None if settings.base == "discriminant" else features.kernel.whitening()
        extent = np.ones(features.width if basis is None else basis.shape[1])
    factors = level_factors(settings, levels, survey.totals, survey.n_rows)
    kept, dtype = np.ones(len(extent), bool), np.dtype(np.float64)
    return Problem(
        settings, layout, levels, survey.present, factors, features, kept, extent, dtype, basis
    )


def checked_columns(
    problem: Problem, survey: Survey, rows: Rows, passes: Iterator[int]
) -> tuple[Problem, list[Note]]:
    """Set redundant columns aside where nothing else would fix them, and choose the precision."""
    if problem.basis is not None:
        assert problem.features.kernel is not None
        # Whitening magnifies a gradient's rounding by up to this, and only the penalty resists.
        gain = np.square(problem.basis).sum(axis=0).max() * float(problem.settings.C or 1)
        suits = gain < _FLOAT32_GAIN and problem.features.kernel.radius < _FLOAT32_RADIUS
        return _quickened(problem, survey, suits), []
    constant, settings = survey.moments.constant, problem.settings
    # With no more rows than columns most of them are redundant, and that is the penalty's job.
    enough_rows = survey.n_rows > len(constant)
    aliased = settings.C == np.inf or (settings.has_default_penalty and enough_rows)
    gram = diagnostics.gram(problem.features, survey.sample.X, rows.layout.nullable is not None)
    redundant = redundant_columns(gram)[1:]
    if (redundant & ~constant).any() and not survey.is_whole:
        # The rows that tell two columns apart may all be outside the sample.
        next(passes)
        gram = diagnostics.gram_of_all(rows, problem.levels, problem.features)
        redundant = redundant_columns(gram)[1:]
    kept = ~(redundant if aliased else constant)
    problem = replace(problem, kept=kept)
    if rows.dtype == np.float32:
        columns = np.append(True, kept)
        spectrum = np.linalg.eigvalsh(unit_diagonal(gram[np.ix_(columns, columns)])[0])
        problem = _quickened(problem, survey, spectrum[-1] < _FLOAT32_CONDITION * spectrum[0])
    names = rows.layout.feature_names
    notes = diagnostics.redundancy_note(names, ~kept, dropped=True)
    if enough_rows:
        notes += diagnostics.redundancy_note(names, redundant & kept, dropped=False)
        notes += diagnostics.collinear_note(names, gram, ~redundant, survey.moments.two_valued)
    return problem, notes


def is_held_whole(problem: Problem, survey: Survey) -> bool:
    return survey.is_whole and survey.n_rows <= problem.capacity


def _quickened(problem: Problem, survey: Survey, well_posed: bool) -> Problem:
    """The problem in float32, where the rows are many and that loses nothing that matters."""
    weight = survey.totals @ problem.factors
    sizes = np.append(problem.features.scale, weight / survey.n_rows)
    suits = (
        well_posed
        and not is_held_whole(problem, survey)
        and _FLOAT32_SCALES[0] < sizes.min() <= sizes.max() < _FLOAT32_SCALES[1]
        and weight < _FLOAT32_WEIGHT
        and problem.settings.tol >= _FLOAT32_TOL
    )
    return replace(problem, dtype=np.dtype(np.float32)) if suits else problem
