"""Choose the parts that `predict` writes, and refuse those that a model cannot give."""

from functools import partial
from numbers import Integral

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.errors import ElorError, check_number
from elor_dask.inference.ranges import Ranges
from elor_dask.inference.reasons import Reasons, strongest
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance
from elor_dask.store.predictions import Arrays
from elor_dask.tables.answers import (
    Answers,
    Part,
    levels_part,
    members_part,
    range_columns,
    reason_columns,
)


def answers_for(
    model: Model, provenance: Provenance, members: bool, coverage: float | None, explain: int | None
) -> Answers:
    parts = [levels_part(model.levels)]
    if members:
        if model.settings.single:
            raise ElorError(
                "A single model has no members. Leave out --members, or fit an ensemble."
            )
        parts.append(members_part(model.levels))
    if coverage is not None:
        parts.append(_range_part(model, provenance, coverage))
    if explain is not None:
        parts.append(_reasons_part(model, provenance, explain))
    return Answers(model, parts)


def _range_part(model: Model, provenance: Provenance, coverage: float) -> Part:
    return Part(
        partial(_range_ends, Ranges.of(model, provenance.calibration, coverage)),
        {"range_index": ((2,), np.int16)},
        range_columns(model.levels.tolist()),
        {"end": np.array(["low", "high"], object)},
        {"coverage": float(coverage)},
    )


def _range_ends(ranges: Ranges, model: Model, X: np.ndarray, proba: np.ndarray) -> Arrays:
    ends = [ranges.ranks(proba[rows]) for rows in batches(*proba.shape)]
    return {"range_index": np.concatenate(ends)}


def _reasons_part(model: Model, provenance: Provenance, count: int) -> Part:
    check_number("explain", count, "a number of reasons, 1 or more", lambda n: n >= 1, Integral)
    reasons = Reasons.of(model, provenance)
    count = min(int(count), len(reasons.terms))
    return Part(
        partial(_strongest, reasons, count),
        {"reason_index": ((count,), np.int32), "reason_value": ((count,), np.float32)},
        reason_columns(reasons.terms, count),
        {"term": np.array(reasons.terms, object)},
        {"reasons_of": "expected level" if reasons.of_expected_level else "score"},
    )


def _strongest(
    reasons: Reasons, count: int, model: Model, X: np.ndarray, proba: np.ndarray
) -> Arrays:
    each = (reasons.parts(model, X[rows]) for rows in batches(len(X), len(reasons.terms)))
    indexes, values = zip(*(strongest(parts, count) for parts in each), strict=True)
    return {"reason_index": np.concatenate(indexes), "reason_value": np.concatenate(values)}
