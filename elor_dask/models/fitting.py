"""The one entry for fitting: check what can be checked first, then choose the solver."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes

from elor_dask.core.decisions import as_decision
from elor_dask.core.errors import ElorError
from elor_dask.execution.cluster import memory_per_task
from elor_dask.execution.passes import FAN_IN
from elor_dask.execution.rows import Block, Layout, Rows
from elor_dask.execution.threads import one_blas_thread
from elor_dask.models.model import Model
from elor_dask.models.settings import Settings
from elor_dask.models.stream import Stream
from elor_dask.models.threshold import fit_exactly, separation
from elor_dask.models.training import choose_rows, find_levels, level_factors


def fit_model(rows: Rows, settings: Settings, stated_levels: Any | None) -> tuple[Model, Stream]:
    """The model, and the state from which `partial_fit` can carry on."""
    cov_type = settings.covariance_type(rows.weighted, rows.grouped)
    levels = find_levels(rows, stated_levels)
    as_decision(settings.decision, len(levels))
    _check_memory(rows, settings, len(levels), cov_type)
    with one_blas_thread():
        if settings.solver == "newton":
            fit = fit_exactly(rows, levels, settings, cov_type)
            return fit.model, Stream.after(fit)
        return _fit_incrementally(rows, levels, settings, cov_type)


def start_stream(rows: Rows, settings: Settings, stated_levels: Any | None) -> Stream:
    """The state before any row, for `partial_fit`."""
    if settings.class_weight == "balanced":
        raise ElorError(
            "class_weight='balanced' needs the level counts of all rows, which partial_fit cannot "
            "know. Pass the weights as a dict, or use fit."
        )
    cov_type = settings.covariance_type(rows.weighted, grouped=False)
    levels = find_levels(rows, stated_levels)
    as_decision(settings.decision, len(levels))
    return Stream(settings, levels, cov_type)


def _check_memory(rows: Rows, settings: Settings, n_levels: int, cov_type: str | None) -> None:
    """Refuse a model whose Hessians cannot be merged in one worker."""
    grouping = settings.grouping(n_levels)
    matrices = grouping.n_members * (2 if cov_type == "sandwich" else 1)
    needed = (FAN_IN + 2) * matrices * 8 * (rows.n_features + grouping.width) ** 2
    if needed > (available := memory_per_task()):
        raise ElorError(
            f"{rows.n_features:,} columns and {n_levels} levels need about {format_bytes(needed)} "
            f"for the Hessians, but a task has {format_bytes(available)}. Use fewer columns or "
            "levels, or give the workers more memory (--memory-limit)."
        )


def _fit_incrementally(
    rows: Rows, levels: np.ndarray, settings: Settings, cov_type: str | None
) -> tuple[Model, Stream]:
    counts, totals = rows.reduce_labels("count", partial(_tally, rows.layout, levels), operator.add)
    factors = level_factors(settings, levels, totals, counts.sum()) if counts.any() else None
    stream = Stream(settings, levels, cov_type, factors).absorb(rows)
    assert stream.survey
    stream.survey.check_trainable(levels)
    assert stream.problem and stream.past
    model = stream.model
    notes = model.record.notes + separation(stream.problem, stream.survey, stream.past.matrix)[1]
    return replace(model, record=replace(model.record, notes=notes)), stream.settle(model)


def _tally(layout: Layout, levels: np.ndarray, block: Block) -> np.ndarray:
    chosen = choose_rows(block, layout, levels)
    return np.array([np.bincount(chosen.ranks, w, len(levels)) for w in (None, chosen.weights)])
