"""From rows to a model: check the request, read the rows, fit the members, and fuse them."""

import operator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.decisions import as_decision
from elor_dask.core.errors import ElorError
from elor_dask.core.stats import DataStats
from elor_dask.execution.cluster import describe_memory, memory_per_task
from elor_dask.execution.on_demand import format_bytes
from elor_dask.execution.rows import Rows
from elor_dask.execution.tasks import FAN_IN
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.any_width import AnyWidth
from elor_dask.fitting.assembly import assemble, names_of
from elor_dask.fitting.covariance import check_groups, check_survey
from elor_dask.fitting.first_pass import TrainingData, check_trainable, sample_size
from elor_dask.fitting.fusion import with_fusion
from elor_dask.fitting.joint_meat import with_cluster_errors
from elor_dask.fitting.likelihood import likelihood_of
from elor_dask.fitting.members import Members
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.selection import find_levels, level_factors, level_tally
from elor_dask.fitting.stream import Stream
from elor_dask.fitting.stream_summaries import new_stream
from elor_dask.fitting.width import check_width, square_bytes
from elor_dask.model.model import Model
from elor_dask.model.settings import Settings

_MOST_COEFFICIENTS = 20_000_000  # of all members; the solver keeps about 40 numbers for each


def scale_of(rows: Rows, settings: Settings, stated_levels: Any | None) -> np.ndarray:
    """The levels, once all that needs no look at X has been checked."""
    settings.covariance_type(rows.weighted, rows.grouped)
    levels = find_levels(rows, stated_levels)
    as_decision(settings.decision, len(levels))
    return levels


def read_for_training(rows: Rows, levels: np.ndarray, seed: int, fewest: int = 0) -> TrainingData:
    """The first pass, once it shows that there is something to learn."""
    data = TrainingData.read(rows, levels, seed, fewest)
    check_trainable(data.stats, levels)
    return data


def train(rows: Rows, levels: np.ndarray, parts: Parts) -> tuple[Model, Members, TrainingData]:
    """The model, its members as the solver left them, and what is known of its rows."""
    settings = parts.settings
    cov_type = settings.covariance_type(rows.weighted, rows.grouped)
    check_memory(rows, parts, len(levels), cov_type)
    if settings.solver == "incremental":
        return _train_incrementally(rows, levels, parts, cov_type)
    return fit_model(rows, levels, parts)


def fit_model(rows: Rows, levels: np.ndarray, parts: Parts) -> tuple[Model, Members, TrainingData]:
    settings = parts.settings
    cov_type = settings.covariance_type(rows.weighted, rows.grouped)
    with one_blas_thread():
        data = read_for_training(rows, levels, settings.seed, parts.n_landmarks)
        if cov_type == "cluster":
            check_groups(data.stats)
        design = parts.design(data)
        if cov_type == "cluster":
            check_survey(data, design)
        check_memory(rows, parts, len(levels), cov_type, design.width)
        if data.stats.bags:
            _check_sparse_size(design.width, parts.relabelling(len(levels)).n_members, data.stats)
        objective = parts.objective(data.stats, levels, design)
        objective = objective.with_datafit(compile=rows.worth_compiling)
        names = names_of(settings, design, data)
        members = parts.solver.fit(objective, data, names, cov_type)
        model = assemble(settings, members, data, cov_type)
        model, members = with_cluster_errors(*with_fusion(model, members, parts, data), data)
    return replace(model, likelihood=likelihood_of(settings, members, data)), members, data


def start_stream(rows: Rows, levels: np.ndarray, parts: Parts) -> Stream:
    """The state before any row, for `partial_fit`."""
    if parts.settings.class_weight == "balanced":
        raise ElorError(
            "class_weight='balanced' needs the level counts of all rows, which partial_fit cannot "
            "know. Pass the weights as a dict, or use fit."
        )
    cov_type = parts.settings.covariance_type(rows.weighted, rows.grouped)
    check_memory(rows, parts, len(levels), cov_type)
    return new_stream(parts, levels, cov_type)


def check_memory(
    rows: Rows, parts: Parts, n_levels: int, cov_type: str | None, width: int = 0
) -> None:
    """Refuse a model whose square matrices cannot be merged in one worker.

    Until the design's `width` is known, it is taken from the request.
    """
    relabelling = parts.relabelling(n_levels)
    width = width or min(parts.n_landmarks, rows.n_rows) or rows.n_features * bool(parts.terms)
    matrices = parts.solver.n_matrices(relabelling.n_members, cov_type)
    if isinstance(parts.solver, AnyWidth):
        check_width(rows, width, n_levels)
    needed = square_bytes(matrices, width + relabelling.width)
    if needed > memory_per_task():
        what = "landmarks (n_components)" if parts.n_landmarks else "columns"
        raise ElorError(
            f"{width:,} {what} and {n_levels} levels need about {format_bytes(needed)}, but "
            f"{describe_memory()}. Use fewer, or give the workers more memory (--memory-limit)."
        )


def _check_sparse_size(n_columns: int, n_members: int, stats: DataStats) -> None:
    what = f"{n_columns:,} sparse columns in use, in {n_members} member(s),"
    cure = "Drop the rarest columns, as with min_df, or fit one model in place of the ensemble."
    if n_columns * n_members > _MOST_COEFFICIENTS:
        raise ElorError(f"{what} are over the limit of {_MOST_COEFFICIENTS:,} in all. {cure}")
    # A task merges several gradients, each with the curvature's diagonal.
    needed = (FAN_IN + 2) * 2 * 8 * n_columns * n_members
    if not stats.is_whole and needed > memory_per_task():
        raise ElorError(
            f"{what} need about {format_bytes(needed)}, but {describe_memory()}. {cure}"
        )


def check_solver(settings: Settings) -> None:
    """For `fit`. It needs no rows, so a command can ask before it reads a table."""
    if settings.solver == "incremental" and settings.formula is not None:
        raise ElorError(
            "A formula's terms are learned from all the rows before the fit begins, and the "
            "incremental solver reads them only once. Use the newton solver, or "
            "call partial_fit on shuffled batches."
        )


def _train_incrementally(
    rows: Rows, levels: np.ndarray, parts: Parts, cov_type: str | None
) -> tuple[Model, Members, TrainingData]:
    check_solver(parts.settings)
    if rows.n_rows <= sample_size(max(rows.n_features, parts.n_landmarks)):
        return fit_model(rows, levels, parts)  # which holds them whole, and so reads them once
    stream, settings = new_stream(parts, levels, cov_type), parts.settings
    if settings.class_weight == "balanced" or settings.weight_type == "sampling":
        tally = partial(level_tally, rows.layout, levels)
        counts, totals = rows.reduce_labels("count", tally, operator.add)
        if counts.any():
            stream = replace(stream, factors=level_factors(settings, levels, totals, counts.sum()))
    if parts.n_landmarks:  # landmarks from the first block would miss most of a sorted file
        stats = read_for_training(rows, levels, settings.seed, parts.n_landmarks).stats
        stream = replace(stream, objective=stream.new_objective(stats), n_passes=2)
    stream = stream.after(rows)
    assert stream.stats
    check_trainable(stream.stats, levels)
    return *stream.fused, stream.data
