"""The learned fusion as the second step of a two-step estimator.

It is fitted to the members' outputs, so it makes up for much of their error, and has an error of
its own. Holding it fixed can make a fused effect's standard error twice too large. On large
data it would make it too small instead, since the fusion sees only a sample of the rows.

The fusion's parameters are (levels, segments and an intercept), flattened.
"""

from dataclasses import replace

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import Weighting
from elor_dask.fitting.covariance import RowGradients
from elor_dask.fitting.fusion import FusionRows
from elor_dask.inference.observed import Observed
from elor_dask.inference.response import LinearResponse, fusion_inputs
from elor_dask.model.model import Model
from elor_dask.model.record import FALLBACK
from elor_dask.solvers.fusion import RIDGE_ON_MANY_ROWS, fusion_bread, fusion_information

_STEP = 1e-6


def fusion_size(observed: Observed) -> int:
    """How many of the fusion's parameters get an error: all, or none if it counts as fixed.

    Release 0.2.0 did not record the ridge. On many rows it is known, and the error of a fusion that
    saw only a sample is too large to leave out, so there too the usual ridge stands in.
    """
    model, stats = observed.model, observed.stats
    if model.fusion is None or model.fusion.rule != "learned":
        return 0
    if model.record.of_kind(FALLBACK):
        return 0
    if model.fusion.ridge is None:
        rows = fusion_rows(observed)
        if not rows.are_many and len(rows.sample) == stats.n_rows:
            return 0
    return model.fusion.weights.size + model.fusion.bias.size


def fusion_rows(observed: Observed) -> FusionRows:
    """For a model without smooth terms, whose coefficients each count in full."""
    return FusionRows.of(observed.stats, observed.weighting, observed.model.design.width)


def _fusion_gradients(
    model: Model, ranks: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """(parameters, rows): of each row's log-loss."""
    design, proba = fusion_inputs(model, scores, thresholds)
    residuals = proba - (ranks == np.arange(len(proba))[:, None])
    return (residuals[:, None] * design).reshape(len(proba) * len(design), -1)


def both_gradients(
    of_members: RowGradients, model: Model, weighting: Weighting, rows: Labelled
) -> np.ndarray:
    """(rows, parameters): each row's gradient for the members, and then for the fusion."""
    coef, thresholds, _ = model.trained
    scores = model.design.scores(coef, rows.X)
    of_fusion = _fusion_gradients(model, weighting(rows).ranks, scores, thresholds)
    return np.hstack([of_members(rows).reshape(len(rows), -1), of_fusion.T])


def take_second_step(joint: np.ndarray, observed: Observed, most_rows: float) -> None:
    """Turn the last rows and columns of `joint` from the fusion's gradient into its parameters.

    Up to `most_rows` of the fusion's rows stand for them all.
    """
    model, stats, rows = observed.model, observed.stats, fusion_rows(observed)
    few = (
        rows if len(rows.sample) <= most_rows else replace(rows, sample=observed.sample(most_rows))
    )
    hessian, meat, on_members = _fusion_sums(model, few)
    meat *= (rows.weights @ rows.weights) / (few.weights @ few.weights)
    shares = model.level_weights[model.present] / model.level_weights.sum()
    bread = fusion_bread(hessian, shares, model.fusion.ridge or RIDGE_ON_MANY_ROWS)
    share = rows.seen / (stats.totals @ rows.weighting.factors)
    carry, own = np.hstack([-bread @ on_members, share * bread]), slice(-len(bread), None)
    joint[own] = carry @ joint
    joint[:, own] = joint @ carry.T
    # The sample is drawn by row number, so its noise is independent of the rest, and of clusters.
    joint[own, own] += bread @ meat @ bread.T * (1 - len(rows.sample) / stats.n_rows)


def _fusion_sums(model: Model, rows: FusionRows) -> list[np.ndarray]:
    """The fusion's Hessian and meat, and its gradient's derivative by the members' parameters."""
    assert model.fusion is not None
    sums = [np.zeros(())] * 3
    sample, weights, ranks = rows.sample, rows.weights, rows.weighting(rows.sample).ranks
    for batch in batches(len(sample), model.fusion.weights.size):
        response, w = LinearResponse(model, sample.X[batch]), weights[batch]
        design, proba = fusion_inputs(model, response.scores, response.thresholds)
        found = [fusion_information(design, proba, own) for own in (w, w**2)]
        found.append(_on_members(response, design, proba, ranks[batch], w))
        sums = [total + part for total, part in zip(sums, found, strict=True)]
    return sums


def _on_members(
    response: LinearResponse,
    design: np.ndarray,
    proba: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """(the fusion's parameters, the members'): the derivative of the summed residuals x design.

    Each member moves only its own segments' rows of the design, so all can be moved at once.
    """
    model, scores, thresholds = response.model, response.scores, response.thresholds
    assert model.fusion is not None
    step = min(_STEP, 1e-3 * np.diff(thresholds).min())  # close thresholds must not cross
    moved = [(scores + step, thresholds), *((scores, thresholds + m) for m in step * np.eye(2))]
    rates = np.array([fusion_inputs(model, *each)[0] - design for each in moved]) * (weights / step)
    residuals, found = proba - (ranks == np.arange(len(proba))[:, None]), []
    owners = np.nonzero(model.relabelling.occupied)[0]
    for member in range(len(scores)):
        own = np.flatnonzero(owners == member)
        logits = model.fusion.weights[:, own] @ rates[:, own]
        slopes = proba * (logits - (proba * logits).sum(axis=1, keepdims=True))
        on_score, on_cuts = slopes[0, :, None] * design, slopes[1:] @ design.T
        on_score[:, own] += residuals[:, None] * rates[0, own]
        on_cuts[..., own] += residuals @ rates[1:, own].swapaxes(1, 2)
        found += [response.matrix.gradient(on_score), on_cuts.transpose(1, 2, 0)]
    return np.concatenate(found, axis=2).reshape(len(proba) * len(design), -1)
