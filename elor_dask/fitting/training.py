"""The one entry for fitting: check what can be checked first, then choose the solver."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes

from elor_dask.core.decisions import as_decision
from elor_dask.core.errors import ElorError
from elor_dask.execution.blocks import Block, Layout
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.execution.rows import Rows
from elor_dask.execution.tasks import FAN_IN
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.covariance import check_clusters
from elor_dask.fitting.discriminant import fit_discriminant
from elor_dask.fitting.ensemble import with_fusion
from elor_dask.fitting.first_pass import training_survey
from elor_dask.fitting.posing import pose
from elor_dask.fitting.selection import find_levels, level_factors, select_rows
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.threshold import fit_exactly
from elor_dask.model.model import Model
from elor_dask.model.settings import Settings
from elor_dask.solvers.objective import Quadratic


def prepare(
    rows: Rows, settings: Settings, stated_levels: Any | None
) -> tuple[np.ndarray, str | None]:
    """The scale and the kind of standard errors, once all that needs no look at X is checked."""
    cov_type = settings.covariance_type(rows.weighted, rows.grouped)
    levels = find_levels(rows, stated_levels)
    as_decision(settings.decision, len(levels))
    if settings.base != "external":
        check_memory(rows, settings, len(levels), cov_type)
    return levels, cov_type


def fit_members(
    rows: Rows, levels: np.ndarray, settings: Settings, cov_type: str | None
) -> tuple[Model, Stream]:
    """The model, and the state from which `partial_fit` can carry on."""
    if settings.solver == "incremental":
        return _fit_incrementally(rows, levels, settings, cov_type)
    with one_blas_thread():
        survey, plan = training_survey(rows, levels, settings)
        if cov_type == "cluster":
            check_clusters(survey)
        problem = pose(settings, rows.layout, levels, survey)
        if settings.base == "discriminant":
            model, scatter = fit_discriminant(problem, survey, rows)
            return model, Stream.after(model, problem, survey, scatter)
        fit = fit_exactly(problem, survey, plan, rows, cov_type)
        problem, solution = fit.problem, fit.solution
        model = with_fusion(fit.model, problem, survey, solution.params, solution.hessian)
    past = Quadratic(solution.params, solution.hessian)
    return model, Stream.after(model, problem, survey, past, solution.meat)


def start_stream(rows: Rows, settings: Settings, stated_levels: Any | None) -> Stream:
    """The state before any row, for `partial_fit`."""
    if settings.base == "external":
        raise ElorError(
            "partial_fit needs one of this package's base models. Pass all the data to fit, which "
            "streams it to a classifier that has partial_fit."
        )
    if settings.class_weight == "balanced":
        raise ElorError(
            "class_weight='balanced' needs the level counts of all rows, which partial_fit cannot "
            "know. Pass the weights as a dict, or use fit."
        )
    return Stream(settings, *prepare(rows, settings, stated_levels))


def check_memory(rows: Rows, settings: Settings, n_levels: int, cov_type: str | None) -> None:
    """Refuse a model whose square matrices cannot be merged in one worker."""
    relabelling, kernel = settings.relabelling(n_levels), settings.kernel == "rbf"
    width = min(settings.n_components, rows.n_rows) if kernel else rows.n_features
    matrices = relabelling.n_members * (2 if cov_type == "sandwich" else 1)
    matrices = 1 if settings.base == "discriminant" else matrices
    needed = (FAN_IN + 2) * matrices * 8 * (width + relabelling.width) ** 2
    if needed > memory_per_task():
        what = "landmarks (n_components)" if kernel else "columns"
        raise ElorError(
            f"{width:,} {what} and {n_levels} levels need about {format_bytes(needed)}, but "
            f"{describe_memory()}. Use fewer, or give the workers more memory (--memory-limit)."
        )


def _fit_incrementally(
    rows: Rows, levels: np.ndarray, settings: Settings, cov_type: str | None
) -> tuple[Model, Stream]:
    counts, totals = rows.reduce_labels("count", partial(_tally, rows.layout, levels), operator.add)
    factors = level_factors(settings, levels, totals, counts.sum()) if counts.any() else None
    stream = Stream(settings, levels, cov_type, factors)
    if settings.kernel == "rbf":  # landmarks from the first block would miss most of a sorted file
        survey, _ = training_survey(rows, levels, settings)
        stream = replace(stream, problem=stream.pose(rows.layout, survey), n_passes=2)
    stream = stream.absorb(rows)
    assert stream.survey
    stream.survey.check_trainable(levels)
    return stream.model, stream.settle(stream.model)


def _tally(layout: Layout, levels: np.ndarray, block: Block) -> np.ndarray:
    chosen = select_rows(block, layout, levels)
    return np.array([np.bincount(chosen.ranks, w, len(levels)) for w in (None, chosen.weights)])
