"""Gather what a report says about a model on a dataset.

It reads the data once to score it, once to sample it, and a few times for the test of parallel
slopes. Effects, curves and projections come from the sample.
"""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from elor_dask.core.errors import ElorError
from elor_dask.estimators.rows import as_in_training
from elor_dask.execution.jobs import Job
from elor_dask.execution.keeping import kept_if_remote
from elor_dask.execution.threads import one_blas_thread
from elor_dask.inference.brant import parallel_slopes
from elor_dask.inference.effects import Effects
from elor_dask.inference.kinds import has_formula
from elor_dask.inference.observed import Observed
from elor_dask.inference.performance import Performance, assess
from elor_dask.inference.projection import Projection, project
from elor_dask.inference.summary import by_size
from elor_dask.inference.terms import by_importance
from elor_dask.inference.variables import Covariate
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance
from elor_dask.store.reading import Location
from elor_dask.workflows.datasets import dataset_for
from elor_dask.workflows.evaluate import scores
from elor_dask.workflows.holdout import choose_split

_CURVES = 6


@dataclass(frozen=True, eq=False)
class Findings:
    """`scored` is what `evaluate` says of the rows behind `performance`.

    The rest is from `n_explained` rows, of which `n_averaged` went into the effects.
    `slopes` is the test of parallel slopes, or the reason that there is none.
    """

    scored: dict[str, Any]
    performance: Performance
    weighted: bool
    grouped: bool
    n_explained: int
    n_averaged: int
    effects: pd.DataFrame
    curves: pd.DataFrame
    why_no_errors: str | None
    fusion_varies: bool
    slopes: pd.DataFrame | str
    projections: list[Projection]


def investigate(
    job: Job, model: Any, provenance: Provenance, data: Any, near: Location, reading: dict[str, Any]
) -> Findings:
    with (
        dataset_for(
            job, model, provenance, data, labelled=True, near=near, reading=reading
        ) as dataset,
        kept_if_remote(dataset.rows().with_job(job)) as rows,
        one_blas_thread(),
    ):
        rows, which, is_training = choose_split(rows, model, provenance, None)
        performance = assess(Performance, model, rows)
        if rows.layout.split is not None:
            rows = rows.with_layout(split=replace(rows.layout.split, outside=True))
        observed = Observed.of(model, as_in_training(rows, provenance))
        effects = Effects(observed, provenance.encoding)
        sample = effects.affordable_sample()
        averages = effects.averages(over=sample)
        is_training = is_training or observed.has_training_labels
        return Findings(
            scores(model, provenance, performance.sums, which, is_training),
            performance,
            rows.weighted,
            observed.rows.grouped,
            observed.stats.n_rows,
            len(sample),
            averages,
            effects.curves(_main_variables(effects, averages)) if effects.names else pd.DataFrame(),
            effects.why_no_errors,
            effects.fusion_varies,
            _slopes(observed, provenance.encoding),
            project(observed) if isinstance(model, Model) and not model.settings.varying else [],
        )


def _main_variables(effects: Effects, averages: pd.DataFrame) -> list[Covariate]:
    if has_formula(effects.model):  # a curve that falls and rises has a mean slope near 0
        return by_importance(effects.model, effects.variables)[:_CURVES]
    owner = {name: variable for variable in effects.variables for name in variable.effects}
    ranked = by_size(averages, "feature", "effect_std")
    return list(dict.fromkeys(owner[feature] for feature in ranked))[:_CURVES]


def _slopes(observed: Observed, encoding: dict[str, Any] | None) -> pd.DataFrame | str:
    try:
        return parallel_slopes(observed, encoding)
    except ElorError as refusal:
        return str(refusal)
