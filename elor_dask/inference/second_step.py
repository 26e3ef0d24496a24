"""The learned fusion as the second step of a two-step estimator.

It is fitted to the members' outputs, so it makes up for much of their error, and has an error of
its own. Holding it fixed can make a fused effect's standard error twice too large. On large
data it would make it too small instead, since the fusion sees only a sample of the rows.

The fusion's parameters are (levels, segments and an intercept), flattened.
"""

from functools import partial

import numpy as np
from scipy import linalg

from elor_dask.core.batches import batches
from elor_dask.core.sampling import Labelled
from elor_dask.core.sums import weighted_grams
from elor_dask.design.datafit import Weighting
from elor_dask.fitting.covariance import RowGradients
from elor_dask.fitting.fusion import FusionRows
from elor_dask.inference.observed import Observed
from elor_dask.inference.response import LinearResponse, fusion_inputs
from elor_dask.model.model import Model
from elor_dask.model.record import FALLBACK
from elor_dask.solvers.fusion import RIDGE_ON_MANY_ROWS


def fusion_size(observed: Observed) -> int:
    """How many of the fusion's parameters get an error: all, or none if it counts as fixed.

    On few rows its ridge was chosen by cross-validation, which no formula follows. But the error
    of a fusion that saw only a sample is too large to leave out, so the usual ridge stands in.
    """
    model, stats = observed.model, observed.stats
    if model.fusion is None or model.fusion.rule != "learned":
        return 0
    if model.record.of_kind(FALLBACK):
        return 0
    rows = fusion_rows(observed)
    varies = rows.are_many or len(rows.sample) < stats.n_rows
    return model.fusion.weights.size + model.fusion.bias.size if varies else 0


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


def take_second_step(joint: np.ndarray, observed: Observed) -> None:
    """Turn the last rows and columns of `joint` from the fusion's gradient into its parameters."""
    stats = observed.stats
    rows = fusion_rows(observed)
    hessian, meat, on_members = _fusion_sums(observed.model, rows)
    bread = np.linalg.inv(hessian + RIDGE_ON_MANY_ROWS * np.eye(len(hessian)))
    share = rows.seen / (stats.totals @ rows.weighting.factors)
    carry, own = np.hstack([-bread @ on_members, share * bread]), slice(-len(bread), None)
    joint[own] = carry @ joint
    joint[:, own] = joint @ carry.T
    # The sample is drawn by row number, so its noise is independent of the rest, and of clusters.
    joint[own, own] += bread @ meat @ bread * (1 - len(rows.sample) / stats.n_rows)


def _fusion_sums(model: Model, rows: FusionRows) -> list[np.ndarray]:
    """The fusion's Hessian and meat, and its gradient's derivative by the members' parameters."""
    assert model.fusion is not None
    sums = [np.zeros(())] * 3
    sample, weights, ranks = rows.sample, rows.weights, rows.weighting(rows.sample).ranks
    for batch in batches(len(sample), model.fusion.weights.size):
        response, w = LinearResponse(model, sample.X[batch]), weights[batch]
        design, proba = fusion_inputs(model, response.scores, response.thresholds)
        gradients = partial(_fusion_gradients, model, ranks[batch])
        on_members = response.on_members(gradients, w, response.scores)[0]
        found = [_information(design, proba, w), _information(design, proba, w**2)]
        found.append(on_members.reshape(len(on_members), -1))
        sums = [total + part for total, part in zip(sums, found, strict=True)]
    return sums


def _information(design: np.ndarray, proba: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A softmax regression's: the weighted sum of (diag(p) - p p') x (d d')."""
    spread = (proba[:, None] * design * np.sqrt(weights)).reshape(-1, len(weights))
    return linalg.block_diag(*weighted_grams(design.T, proba * weights)) - spread @ spread.T
