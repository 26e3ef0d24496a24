"""Fit a formula's parametric terms as a linear model whose features are the terms' columns.

The columns get a first pass of their own, so that the sample has their rare values. All that a
linear fit finds out about redundancy and separation then holds for them too.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from elor_dask.core.features import Features
from elor_dask.core.moments import Moments
from elor_dask.core.sampling import Sample, SamplePlan
from elor_dask.core.stats import DataStats
from elor_dask.design.design import Design
from elor_dask.design.linear import Linear
from elor_dask.design.objective import Objective
from elor_dask.execution.blocks import block_rows
from elor_dask.fitting.any_width import AnyWidth
from elor_dask.fitting.first_pass import TrainingData, sample_size
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import Names
from elor_dask.fitting.width import stratified_columns

T = TypeVar("T")


@dataclass
class ColumnData(TrainingData):
    """The rows of `source`, with the uncentred columns of `design` as their features."""

    source: TrainingData = field(kw_only=True)
    design: Design = field(kw_only=True)
    seed: int = field(kw_only=True)

    @classmethod
    def of(cls, source: TrainingData, design: Design, seed: int) -> "ColumnData":
        stats, rows, width = source.stats, replace(source.rows, dtype=np.dtype(float)), design.width
        data = cls(rows, source.levels, stats, source=source, design=design, seed=seed)
        n_levels = len(source.levels)
        if "survey" in vars(source):  # it has been read already
            data.survey = source.survey
        stratified = stratified_columns(width, n_levels)
        plan = SamplePlan.of(sample_size(width), stats.n_rows, n_levels, stratified, rows.weighted)
        moments, sample = data.one_pass(partial(_describe, plan), partial(_merge, plan))
        data.stats = replace(stats, moments=moments, sample=sample, plan=plan)
        return data

    def one_pass(
        self,
        summarise: Callable[[Any], T],
        merge: Callable[[T, T], T] = operator.add,
        few_tasks: bool = False,
    ) -> T:
        in_pieces = partial(_on_columns, self.design, self.seed, summarise, merge)
        found = self.source.summed(in_pieces, merge)
        self.n_passes = self.source.n_passes
        return found


def _on_columns(
    design: Design,
    seed: int,
    summarise: Callable[[Sample], T],
    merge: Callable[[T, T], T],
    rows: Any,
) -> T:
    """A block's columns may be far larger than its features, so they are made a piece at a time."""
    sample, step = (
        rows if isinstance(rows, Sample) else rows.sample(seed),
        block_rows(design.width, 16),
    )
    pieces = (sample[start : start + step] for start in range(0, max(1, len(sample)), step))
    terms: Any = design.terms
    in_columns = (replace(p, X=np.hstack([t.uncentred(p.X) for t in terms])) for p in pieces)
    return reduce(merge, map(summarise, in_columns))


def _describe(plan: SamplePlan, rows: Sample) -> tuple[Moments, Sample]:
    moments = Moments.of(rows.X, rows.weights)
    return moments, rows.thinned(plan, moments.bounds)


def _merge(plan: SamplePlan, *both: tuple[Moments, Sample]) -> tuple[Moments, Sample]:
    moments = both[0][0] + both[1][0]
    return moments, (both[0][1] + both[1][1]).thinned(plan, moments.bounds)


def as_linear(objective: Objective, stats: DataStats, standardize: bool) -> Objective:
    """The same problem, on rows that hold its columns, of which these are the `stats`."""
    origin, moments = objective.datafit.design.origin, stats.moments
    features = Features(origin, stats.features.scale)
    unit = features.unit(standardize)
    design = Design(features, (Linear(np.arange(len(origin)), origin, unit),))
    return replace(
        objective.with_datafit(design=design, impute=False),
        penalty=replace(objective.penalty, form=unit**2 * objective.fitted),
        extent=np.maximum(moments.high - origin, origin - moments.low),
    )


def with_offsets(names: Names, design: Design) -> Names:
    """Offsets have no coefficient to name, but they do have columns."""
    return names._replace(
        columns=[*names.columns, *["offset"] * (design.width - len(names.columns))]
    )


@dataclass(frozen=True)
class ParametricNewton(AnyWidth):
    standardize: bool
    seed: int

    def fit(
        self, objective: Objective, data: TrainingData, names: Names, cov_type: str | None
    ) -> Members:
        design = objective.datafit.design
        columns = ColumnData.of(data, design, self.seed)
        linear = as_linear(objective, columns.stats, self.standardize)
        members = super().fit(linear, columns, with_offsets(names, design), cov_type)
        # The terms took their columns' spread from the sample. Now it is known from all rows.
        scale = columns.stats.features.scale
        each: Any = zip(design.terms, design.spans, strict=True)
        design = replace(design, terms=tuple(replace(t, scale=scale[span]) for t, span in each))
        edf = members.edf
        if self.settings.l1_ratio:  # a lasso's degrees of freedom are the coefficients it keeps
            kept = (members.params[:, : design.width] != 0) & members.objective.fitted
            edf = np.column_stack([kept[:, span].sum(axis=1, dtype=float) for span in design.spans])
        objective = members.objective.with_datafit(design=design)
        stats = columns.stats
        return replace(members, objective=objective, edf=edf, moments=stats.moments, columns=stats)
