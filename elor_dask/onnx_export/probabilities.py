"""From scores to the levels' probabilities: the twin of `Model.level_proba`."""

import operator
from functools import reduce

import numpy as np

from elor_dask.core.fusion import LEARNED_FLOOR, Fusion
from elor_dask.design.design import Design
from elor_dask.design.varying import LOG_SCALE, SCORE
from elor_dask.model.model import Model
from elor_dask.model.varying import VaryingModel
from elor_dask.onnx_export.columns import Columns
from elor_dask.onnx_export.graph import Tensor
from elor_dask.onnx_export.links import log_complement, log_interval
from elor_dask.onnx_export.terms import scores

_LARGEST_SCORE = 1e90  # a row beyond it is refused, so that nothing below overflows


def level_proba(model: Model, columns: Columns) -> Tensor:
    """(rows, levels)."""
    each = []
    for share, part in model.mixture:
        if isinstance(part, VaryingModel):
            log_proba = _varying_log_proba(part, _scores(part, part.feeds * part.coef, columns))
        else:
            log_proba = _log_proba(part, _scores(part, part.trained.coef, columns))
        fused = _fused(part.fusion, log_proba)
        placing = share * np.eye(len(part.levels))[part.present]
        each.append(fused if share == 1 and part.present.all() else fused @ placing)
    return reduce(operator.add, each).at_least(np.finfo(float).tiny)


def _scores(model: Model, coef: np.ndarray, columns: Columns) -> Tensor:
    found = scores(Design(model.features, model.terms), coef, columns)
    columns.graph.refuse(~(abs(found) < _LARGEST_SCORE))
    return found


def _log_proba(model: Model, scores: Tensor) -> Tensor:
    """(rows, segments), from (rows, members)."""
    segments = model.segments
    own = scores.take(segments.member)
    if model.settings.gap:
        own = (own - segments.middle.T) * segments.stretch.T
    with np.errstate(divide="ignore"):
        log_inside = np.log(segments.inside.T)
    lower, upper = segments.lower.T - own, segments.upper.T - own
    return log_interval(model.settings.link, lower, upper, lambda: log_inside)


def _varying_log_proba(model: VaryingModel, predictors: Tensor) -> Tensor:
    thresholds = model.trained.thresholds
    cuts = np.arange(thresholds.shape[1])
    own = _in_order(predictors.take(1 + cuts) + thresholds, len(cuts))
    inverse_scale = (-predictors.take([LOG_SCALE]).apply("Clip", -300, 300)).exp()
    ends, zeros = (own - predictors.take([SCORE])) * inverse_scale, np.zeros(len(cuts))
    lower = ends.take([0, *cuts]) + np.append(-np.inf, zeros)
    upper = ends.take([*cuts, 0]) + np.append(zeros, np.inf)
    link = model.settings.link
    return log_interval(link, lower, upper, lambda: log_complement((lower - upper).at_most(0)))


def _in_order(thresholds: Tensor, n: int) -> Tensor:
    """`varying.in_order`: cut k is the max over i <= k, of the min over j >= k, of mean(i..j)."""
    cuts = np.arange(n)
    through, before = (thresholds @ np.triu(np.ones((n, n)), k) for k in (0, 1))
    lengths = np.maximum(cuts - cuts[:, None] + 1.0, 1)
    means = (through.with_axis(1) - before.with_axis(2)) / lengths
    around = (means.take(cuts[: k + 1]).take(cuts[k:], axis=2) for k in cuts)
    return thresholds.graph.beside([m.reduce("Min", 2).reduce("Max", 1, keep=True) for m in around])


def _fused(fusion: Fusion | None, log_proba: Tensor) -> Tensor:
    if fusion is None:
        return log_proba.apply("Softmax")
    if fusion.rule == "mean":
        fused = log_proba.exp() @ fusion.weights.T
        return fused / fused.reduce("Sum", 1, keep=True)
    if fusion.rule == "learned":
        log_proba = log_proba.at_least(LEARNED_FLOOR)
    return (log_proba @ fusion.weights.T + fusion.bias).apply("Softmax")
