"""The gradients of all members and of a learned fusion side by side, and their cluster meat.

A small ensemble sums its clusters once its fusion is learned, so that the same passes serve each
member's errors and their joint covariance (`inference.joint`).
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from elor_dask.core.linalg import power, unit_diagonal
from elor_dask.core.sampling import Labelled
from elor_dask.design.datafit import DataFit, Weighting
from elor_dask.fitting.assembly import assemble
from elor_dask.fitting.covariance import MOST_JOINT, ClusterSums, RowGradients, cluster_meat
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.members import Members
from elor_dask.model.model import Model, fusion_inputs
from elor_dask.model.record import FALLBACK


def with_cluster_errors(
    model: Model, members: Members, data: TrainingData
) -> tuple[Model, Members]:
    """Give a fused model the errors that its members are `waiting` for, if they are."""
    if not members.waiting:
        return model, members
    assert model.fusion is not None
    datafit, params, joint = members.objective.datafit, members.params, None
    with_fusion = model.fusion.rule == "learned" and not model.record.of_kind(FALLBACK)
    in_fusion = with_fusion * (model.fusion.weights.size + model.fusion.bias.size)
    if params.size + in_fusion > MOST_JOINT:
        gradients = partial(datafit.row_gradients, params)
        meat = cluster_meat(gradients, datafit.weighting, params.shape, data)
    else:
        meat, joint = cluster_meats(model, datafit, with_fusion, data)
    errors, notes = members.waiting(meat)
    members = replace(members, covariance=errors, notes=notes, joint_meat=joint, waiting=None)
    whole = assemble(model.settings, members, data, "cluster")
    record = whole.record.with_notes(model.record.of_kind(FALLBACK))
    return replace(whole, fusion=model.fusion, mixed_with=model.mixed_with, record=record), members


def cluster_meats(
    model: Model, datafit: DataFit, with_fusion: bool, data: TrainingData
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's own, and that of all the gradients together."""
    gradients, size = joint_gradients(model, datafit, with_fusion)
    sums, spans = ClusterSums.of(gradients, datafit.weighting, (1, size), data), member_spans(model)
    joint = sums.meat[0]
    if with_fusion and sums.gross is not None:  # the members' repair must not depend on the fusion
        joint = _with_members(joint, sums.part(slice(spans[-1].stop)).meat[0])
    return np.concatenate([sums.part(own).meat for own in spans]), joint


def _with_members(meat: np.ndarray, of_members: np.ndarray) -> np.ndarray:
    """The meat with another block for the members. The fusion keeps its regression on them."""
    n = len(of_members)
    scaled, scale = unit_diagonal(meat[:n, :n])
    root = power(scaled, -0.5) / scale
    explained = meat[n:, :n] @ root.T
    carry, rest = np.vstack([np.eye(n), explained @ root]), meat[n:, n:] - explained @ explained.T
    return carry @ of_members @ carry.T + linalg.block_diag(np.zeros((n, n)), rest)


def finite_params(model: Model) -> np.ndarray:
    """The trained members' parameters as the solver has them, with 0 for an open end."""
    return np.nan_to_num(np.hstack(model.trained[:2]), posinf=0, neginf=0)


def member_spans(model: Model) -> list[slice]:
    """Where each member's parameters are among all."""
    n_members, each = finite_params(model).shape
    return [slice(member * each, (member + 1) * each) for member in range(n_members)]


def joint_gradients(model: Model, datafit: DataFit, with_fusion: bool) -> tuple[RowGradients, int]:
    """What gives each row's gradients, and how many they are."""
    params = finite_params(model)
    gradients: RowGradients = partial(datafit.row_gradients, params)
    if not with_fusion:
        return gradients, params.size
    assert model.fusion is not None
    size = params.size + model.fusion.weights.size + 2 * model.fusion.bias.size
    # A checkpoint is filed under all that goes into a pass, and the record has timings.
    model = replace(model, record=replace(model.record, history=[]), mixed_with=None)
    return partial(_both_gradients, gradients, model, datafit.weighting), size


def _fusion_gradients(
    model: Model, ranks: np.ndarray, scores: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """(parameters, rows): of each row's log-loss."""
    design, proba = fusion_inputs(model, scores, thresholds)
    residuals = proba - (ranks == np.arange(len(proba))[:, None])
    return (residuals[:, None] * design).reshape(len(proba) * len(design), -1)


def _both_gradients(
    of_members: RowGradients, model: Model, weighting: Weighting, rows: Labelled
) -> np.ndarray:
    """(rows, parameters): each row's gradient for the members, and then for the fusion.

    Last comes that for the log of each level's share, from which the fusion starts.
    """
    coef, thresholds, _ = model.trained
    scores, ranks = model.design.scores(coef, rows.X), weighting(rows).ranks
    of_fusion = _fusion_gradients(model, ranks, scores, thresholds)
    shares = level_shares(model)
    of_shares = 1 - (ranks[:, None] == np.arange(len(shares))) / shares
    return np.hstack([of_members(rows).reshape(len(rows), -1), of_fusion.T, of_shares])


def level_shares(model: Model) -> np.ndarray:
    return model.level_weights[model.present] / model.level_weights.sum()
