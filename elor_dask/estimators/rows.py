"""From what users pass as X, y, weights and groups to rows that passes can read."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, warn
from elor_dask.core.hashing import Holdout
from elor_dask.core.selection import rows_that_count
from elor_dask.estimators.inputs import (
    as_array,
    as_matrix,
    as_sparse_rows,
    encoded,
    is_frame,
    native,
)
from elor_dask.estimators.lazy import as_lazy, as_vector
from elor_dask.estimators.pairing import check_pairing
from elor_dask.estimators.survey import Sampled
from elor_dask.execution.blocks import Layout, default_feature_names
from elor_dask.execution.decoding import Stored
from elor_dask.execution.on_demand import da
from elor_dask.execution.rows import Rows
from elor_dask.execution.sources import as_dask, rows_from_arrays, with_known_length
from elor_dask.fitting.selection import label_digest
from elor_dask.inference.observed import Observed
from elor_dask.model.model import Model, Predictor
from elor_dask.store.model import Provenance
from elor_dask.tables.encoding import Encoding, EncodingOptions
from elor_dask.tables.frame_training import learn_and_encode
from elor_dask.tables.holdout import recorded
from elor_dask.tables.missing import with_missing
from elor_dask.tables.unseen import noticing_unseen


def vectors(y: Any, weight: Any, group: Any = None) -> dict[str, Any]:
    """The labels, weights and groups as arrays, under the names that `rows_from_arrays` takes."""
    if y is None:
        raise ElorError("Fitting requires y to be passed, but the target y is None.")
    groups, strata, fpc = Sampled.of(group)
    given = {"y": y, "weight": weight, **_ways(groups), "strata": strata}
    found = {name: as_vector(vector, name) for name, vector in given.items()}
    if isinstance(fpc, Real):
        return found | {"fpc": np.broadcast_to(float(fpc), with_known_length(found["y"]).shape[:1])}
    return found | {"fpc": as_vector(fpc, "fpc")}


def _ways(groups: Any) -> dict[str, Any]:
    """Two columns of groups are two-way clusters."""
    groups = as_array(native(groups))
    if getattr(groups, "ndim", 1) != 2 or groups.shape[1] == 1:
        return {"group": groups}
    if groups.shape[1] != 2:
        raise ElorError(
            f"groups has {groups.shape[1]:,} columns. Give one, or two for two-way clusters. For a "
            "sample drawn in stages, give only the first stage's clusters."
        )
    if is_frame(groups):
        return {"group": groups.iloc[:, [0]], "group2": groups.iloc[:, [1]]}
    groups = as_lazy(groups) if isinstance(groups, Stored) else groups
    return {"group": groups[:, 0], "group2": groups[:, 1]}


def training_rows(
    X: Any,
    y: Any,
    weight: Any,
    group: Any,
    options: EncodingOptions,
    stays_sparse: Callable[[Any], bool],
) -> tuple[Rows, Provenance]:
    """Rows to train on. A frame's encoding is learned from the rows that count."""
    X = native(X)
    check_pairing(X=X, y=y, sample_weight=weight, **Sampled.of(group)._asdict())
    given = vectors(y, weight, group)
    if is_frame(X):
        X, encoding = learn_and_encode(X, options, _counted(given["y"], given["weight"]))
        nullable = encoding.nullable if encoding.nullable.any() else None
        layout = Layout(tuple(encoding.feature_names), nullable, encoding.missing == "drop")
        layout = replace(layout, has_bags=bool(encoding.bags))
        return rows_from_arrays(X, layout, **given), _of(encoding)
    X, names, marks_missing = as_matrix(X, y)
    if stays_sparse(X):
        rows = rows_from_arrays(as_sparse_rows(X), Layout(("X",), has_bags=True), **given)
        return rows, Provenance(sparse_columns=int(X.shape[1]))
    rows = rows_from_arrays(X, Layout(names or default_feature_names(X.shape[1])), **given)
    if options.coded:
        return rows, _of(Encoding.of_matrix(names, options.missing) if names else None)
    named = Encoding.of_numbers(names, options.missing) if names else None
    rows, found = with_missing(rows, options.missing) if marks_missing else (rows, None)
    return rows, _of(found or named)


def _of(encoding: Encoding | None) -> Provenance:
    return Provenance(bool(encoding), encoding.to_json() if encoding else None)


def _counted(y: Any, weight: Any) -> Any:
    """Which rows have a label and a weight, or None if all do or if the shapes are wrong."""
    y, weight = with_known_length(y), with_known_length(weight)
    if y.ndim != 1 or (weight is not None and weight.shape != y.shape):
        return None
    if isinstance(y, np.ndarray) and (weight is None or isinstance(weight, np.ndarray)):
        counted = _counts(y, weight)
        return None if counted.all() else counted
    y = as_lazy(y)
    weight = None if weight is None else as_dask(weight, y.chunks[0])
    return da.map_blocks(_counts, y, weight, dtype=bool, meta=np.empty(0, bool))


def _counts(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return rows_that_count(pd.isna(y), weight)[0]


def rows_for(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, group: Any = None
) -> Rows:
    """The user's data in the model's features. Without y, all rows get the lowest level."""
    check_pairing(X=X, y=y, sample_weight=weight, **Sampled.of(group)._asdict())
    matrix, layout = encoded(X, model.feature_names, provenance, "the model", y, counted=True)
    if isinstance(model, Model):
        layout = noticing_unseen(layout, model.terms, refuse=False)
    if y is None:
        matrix = with_known_length(matrix)
        y = np.broadcast_to(np.int8(0), matrix.shape[:1])
        layout = replace(layout, coded_levels=model.levels)
    return rows_from_arrays(matrix, layout, **vectors(y, weight, group))


def as_in_training(rows: Rows, provenance: Provenance) -> Rows:
    """Leave out rows with a missing feature, if the fit did."""
    return rows.with_layout(drop_missing=provenance.missing == "drop")


def observe(
    model: Predictor, provenance: Provenance, X: Any, y: Any, weight: Any, group: Any = None
) -> Observed:
    """Given the whole data set of a fit that held out a share, this keeps to the training rows."""
    rows = as_in_training(rows_for(model, provenance, X, y, weight, group), provenance)
    fit = provenance.training or {}
    rule = recorded(fit)
    holds_out = y is not None and (rule or fit.get("holdout"))
    if holds_out and label_digest(rows, model.levels) == fit["labels"]:
        if rule:
            warn(
                f"These rows include those that the fit held out, with {rule}. To explain the "
                "training rows alone, pass only those, or use write_report."
            )
        else:
            rows = rows.with_layout(split=Holdout.training(fit["holdout"], fit["seed"]))
    observed = Observed.of(model, rows, labelled=y is not None)
    if observed.lacks_weights:
        warn(
            "The model was fitted with weights, and these seem to be its training rows without "
            "them, so every row counts equally here. Pass sample_weight, as in the fit. If equal "
            "weights are meant, pass ones."
        )
    return observed
