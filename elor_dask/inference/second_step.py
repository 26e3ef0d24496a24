"""The learned fusion as the second step of a two-step estimator.

It is fitted to the members' outputs, so it makes up for much of their error, and has an error of
its own. Holding it fixed can make a fused effect's standard error twice too large. On large
data it would make it too small instead, since the fusion sees only a sample of the rows.

The fusion's parameters are (levels, segments and an intercept), flattened.
"""

from dataclasses import replace

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.fusion import covering
from elor_dask.fitting.fusion import FusionRows
from elor_dask.fitting.joint_meat import level_shares
from elor_dask.inference.observed import Observed
from elor_dask.inference.response import LinearResponse
from elor_dask.model.model import Model, fusion_inputs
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


def take_second_step(
    joint: np.ndarray, observed: Observed, rows: FusionRows, most_rows: float
) -> np.ndarray:
    """Turn the last rows and columns of `joint` from gradients into the fusion's parameters.

    Up to `most_rows` of the fusion's `rows` stand for them all.
    """
    model, stats = observed.model, observed.stats
    few = (
        rows if len(rows.sample) <= most_rows else replace(rows, sample=observed.sample(most_rows))
    )
    hessian, meat, on_members = _fusion_sums(model, few)
    meat *= (rows.weights @ rows.weights) / (few.weights @ few.weights)
    shares, total = level_shares(model), stats.totals @ rows.weighting.factors
    bread = fusion_bread(hessian, shares, model.fusion.ridge or RIDGE_ON_MANY_ROWS)
    # The shares move the intercepts, and learning undoes as much of that as the ridge allows.
    moved = _on_shares(model.fusion.weights, shares) / total
    carry = np.hstack(
        [-bread @ on_members, rows.seen / total * bread, moved - bread @ hessian @ moved]
    )
    n = on_members.shape[1]
    across = carry @ joint
    # The sample is drawn by row number, so its noise is independent of the rest, and of clusters.
    own = across @ carry.T + bread @ meat @ bread.T * (1 - len(rows.sample) / stats.n_rows)
    return np.block([[joint[:n, :n], across[:, :n].T], [across[:, :n], own]])


def _on_shares(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(the fusion's parameters, levels): the derivative of its start by the shares' logs.

    An intercept starts as the log of its level's share, less the weighted logs of the segments'.
    """
    within = covering(len(shares)) * shares
    slopes = np.zeros((len(shares), weights.shape[1] + 1, len(shares)))
    slopes[:, -1] = np.eye(len(shares)) - weights @ (within / within.sum(axis=1, keepdims=True))
    return slopes.reshape(-1, len(shares))


def _fusion_sums(model: Model, rows: FusionRows) -> list[np.ndarray]:
    """The fusion's Hessian and meat, and its gradient's derivative by the members' parameters."""
    assert model.fusion is not None
    sums = [np.zeros(())] * 3
    sample, weights, ranks = rows.sample, rows.weights, rows.weighting(rows.sample).ranks
    for batch in batches(len(sample), model.fusion.weights.size):
        response, w = LinearResponse(model, sample.X[batch]), weights[batch]
        design, proba = fusion_inputs(model, response.scores, response.thresholds)
        hessian = fusion_information(design, proba, w)
        meat = fusion_information(design, proba, w**2) if np.ptp(w) else w[0] * hessian
        found = [hessian, meat, _on_members(response, design, proba, ranks[batch], w)]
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
