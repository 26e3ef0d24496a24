"""The bodies of the estimators' `fit` and `partial_fit`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.levels import as_labels, as_levels, infer_levels
from elor_dask.estimators.base import COLUMN_ARGUMENTS, OrdinalEstimator
from elor_dask.estimators.findings import warn_of_findings
from elor_dask.estimators.formulas import for_formula, target_in, used_columns
from elor_dask.estimators.inputs import encoded
from elor_dask.estimators.lazy import order_of
from elor_dask.estimators.pairing import check_pairing
from elor_dask.estimators.rows import as_in_training, training_rows, vectors
from elor_dask.estimators.sparse import stays_sparse
from elor_dask.estimators.survey import Sampled
from elor_dask.estimators.tallies import tally, with_tally
from elor_dask.estimators.updating import uncalibrated, update_on_arrays
from elor_dask.execution.keeping import kept_if_remote
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import rows_from_arrays
from elor_dask.fitting.external import fit_external
from elor_dask.fitting.parts import Parts
from elor_dask.fitting.selection import for_survey
from elor_dask.fitting.sparse import train_sparse
from elor_dask.fitting.training import check_solver, scale_of, start_stream, train
from elor_dask.fitting.updating.limits import refuse_kind, tokens_refusal
from elor_dask.fitting.updating.past import past_rows
from elor_dask.inference.joint import with_joint_covariance
from elor_dask.inference.observed import Observed
from elor_dask.inference.residuals import with_missed_effects
from elor_dask.model.model import Predictor
from elor_dask.model.settings import Settings
from elor_dask.store.model import Provenance
from elor_dask.tables.encoding import EncodingOptions
from elor_dask.tables.unseen import noticing_new_groups, noticing_unseen


def fit(estimator: OrdinalEstimator, X: Any, y: Any, weight: Any, groups: Any) -> None:
    settings = estimator._settings()
    check_solver(settings)
    y = target_in(X, settings.formula) if y is None else y
    levels = _stated_levels(estimator, y)
    rows, provenance = _first_rows(estimator, settings, X, y, weight, groups)
    fit_rows(estimator, rows, settings, levels, provenance)


def fit_rows(
    estimator: OrdinalEstimator, rows: Rows, settings: Settings, levels: Any, provenance: Provenance
) -> None:
    model: Predictor
    settings, incremental = for_survey(settings, rows), settings.solver == "incremental"
    with rows.job.named("fit") as job, kept_if_remote(rows.with_job(job)) as rows:
        levels = scale_of(rows, settings, levels)
        if provenance.sparse_columns:
            model = train_sparse(rows, levels, settings)
        elif (classifier := estimator._classifier) is None:
            model, members, data = train(rows, levels, Parts.of(settings))
            if not incremental:  # a stream's rows are gone
                model = with_joint_covariance(model, members, data)
            observed = Observed(model, rows, True, data.stats)
            model = with_missed_effects(observed, provenance.encoding)
            provenance = replace(provenance, past=past_rows(model, members, data.stats))
        else:
            model = fit_external(rows, levels, settings, classifier)
    warn_of_findings(model.record.left_out, rows.n_rows, model.record.notes, incremental)
    estimator._adopt(model, provenance)


def partial_fit(estimator: OrdinalEstimator, X: Any, y: Any, classes: Any, weight: Any) -> None:
    settings = estimator._settings()
    stream, fitted = getattr(estimator, "_stream", None), getattr(estimator, "_fitted", None)
    y = target_in(X, settings.formula) if y is None else y
    owner = type(estimator).__name__
    if fitted is not None:
        _check_classes(classes, fitted.levels)
        estimator._adopt(*update_on_arrays(fitted, estimator._provenance, X, y, weight, owner))
        return
    if stream is None:
        refuse_kind(settings, "partial_fit")
        levels = _levels_of_stream(estimator, y, classes)
        rows, provenance = _first_rows(estimator, settings, X, y, weight, None, streaming=True)
        stream = start_stream(rows, scale_of(rows, settings, levels), Parts.of(settings))
    else:
        provenance = estimator._provenance
        check_pairing(X=X, y=y, sample_weight=weight)
        X, layout = encoded(X, estimator._feature_names, provenance, owner, y)
        if stream.objective:
            terms = stream.objective.datafit.design.terms
            layout = noticing_unseen(layout, terms, provenance.missing == "error")
            layout = noticing_new_groups(layout, terms)
        rows = as_in_training(rows_from_arrays(X, layout, **vectors(y, weight)), provenance)
    if rows.layout.has_bags:
        raise tokens_refusal("partial_fit")
    _check_classes(classes, stream.levels)
    stream = stream.absorb(rows)
    provenance = replace(uncalibrated(provenance), past=stream.past_rows)
    if stats := stream.stats:
        provenance = with_tally(provenance, tally(stats.counts, stats.left_out, stats.moments))
    estimator._describe(stream.levels, rows.layout.feature_names, provenance)
    if stream.is_ready:
        estimator._adopt(stream.unfused, provenance, stream)
    estimator._fitted, estimator._stream = None, stream


def _check_classes(classes: Any, levels: np.ndarray) -> None:
    if classes is not None and (extra := set(as_labels(classes).tolist()) - {*levels}):
        raise ElorError(
            f"classes has {listing(extra)}, but the levels are {listing(levels)}. "
            "Give every level on the first call."
        )


def _first_rows(
    estimator: OrdinalEstimator,
    settings: Settings,
    X: Any,
    y: Any,
    weight: Any,
    groups: Any,
    streaming: bool = False,
) -> tuple[Rows, Provenance]:
    """Rows from which the encoding of a frame is learned."""
    arguments = estimator._arguments()
    given = {name: arguments[name] for name in COLUMN_ARGUMENTS if arguments.get(name) is not None}
    design = weight, *Sampled.of(groups)
    X, options = used_columns(X, settings.all_terms, EncodingOptions(**given), design)
    is_kept = partial(stays_sparse, settings=settings, streaming=streaming)
    rows, provenance = training_rows(X, y, weight, groups, options, is_kept)
    return for_formula(rows, replace(provenance, arguments=arguments), settings.all_terms)


def _stated_levels(estimator: OrdinalEstimator, y: Any) -> Any:
    stated = estimator._arguments()["levels"]
    return order_of(y) if stated is None else stated


def _levels_of_stream(estimator: OrdinalEstimator, y: Any, classes: Any) -> Any:
    levels = _stated_levels(estimator, y)
    if levels is not None or classes is None:
        return levels
    if (levels := order_of(classes)) is not None:
        return levels
    # Their order says nothing: `np.unique(y)` puts "high" before "low".
    labels = set(as_labels(classes).tolist())
    if any(isinstance(label, str) for label in labels):
        return infer_levels(labels, np.iinfo(int).max)
    return np.sort(as_levels(list(labels)))
