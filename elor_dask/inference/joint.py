"""The covariance of all members' parameters together.

Members are fitted on the same rows, so their errors are correlated, and a fused quantity needs
those correlations. A model stores only each member's own block. The rest is the stacked sandwich
H_m^-1 (sum of g_m g_n') H_n^-1, taken from the training rows.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from elor_dask.core.features import pieces
from elor_dask.core.linalg import solve, unit_diagonal
from elor_dask.core.losses import CumulativeLoss
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order
from elor_dask.fitting.covariance import check_clusters, cluster_meat
from elor_dask.fitting.posing import pose
from elor_dask.fitting.problem import Problem
from elor_dask.inference.kinds import why_no_errors
from elor_dask.inference.observed import Observed
from elor_dask.inference.second_step import BothSteps, fusion_size, member_params, take_second_step
from elor_dask.inference.summary import flags, is_untestable
from elor_dask.model.model import Model

_MOST_PARAMETERS = 6_000  # their covariance takes 300 MB
_NEGLIGIBLE = 1e-12


def why_no_joint(observed: Observed) -> str | None:
    model = observed.model
    if reason := why_no_errors(model):
        return reason
    variances = np.diagonal(own_covariances(model), axis1=1, axis2=2)
    if np.isnan(variances).all(axis=1).any():
        return "A member stopped too early to have standard errors. Raise max_passes."
    if model.settings.single:
        return None
    if (size := variances.size + fusion_size(observed)) > _MOST_PARAMETERS:
        return (
            f"The model has {size:,} parameters, and their joint covariance is "
            f"limited to {_MOST_PARAMETERS:,}. Use fewer features or levels."
        )
    if not observed.is_training or (
        model.record.cov_type == "cluster" and not observed.rows.grouped
    ):
        return (
            "The members' errors are correlated, and only their training rows tell how. Give "
            "exactly those rows, with their labels and any weights and groups."
        )
    return None


def own_covariances(model: Model) -> np.ndarray:
    """The stored covariances, among the levels that have rows."""
    assert model.covariance is not None
    if not model.settings.single:
        return model.covariance[model.present]
    p = model.coef.shape[1]
    kept = np.append(np.arange(p), p + np.flatnonzero(model.present)[:-1])
    return model.covariance[:, kept[:, None], kept]


def joint_covariance(observed: Observed) -> np.ndarray:
    """Over (member, parameter) and then any fusion's, with zeros for those not fitted."""
    model, survey = observed.model, observed.survey
    stored = own_covariances(model)
    free, stored = np.isfinite(np.diagonal(stored, axis1=1, axis2=2)), np.nan_to_num(stored)
    if model.settings.single:
        return stored[0]
    problem = pose(model.settings, observed.rows.layout, model.levels, survey)
    problem = replace(problem, features=model.features)
    if model.settings.has_default_penalty:
        problem = replace(problem, strength=1.0 * _had_ridge(model))
    params, in_fusion = member_params(model), fusion_size(observed)
    sample, copies = observed.whole_sample()
    objective = problem.in_memory(replace(sample, weights=sample.weights * copies))
    hessians = objective(np.arange(len(params)), params, Order.HESSIAN).hessian
    assert hessians is not None
    if in_fusion:
        problem, params = BothSteps.of(problem, model), np.zeros((1, params.size + in_fusion))
    if model.record.cov_type == "cluster":
        check_clusters(survey)
        joint = cluster_meat(problem, params, observed.rows, survey, count(2), joint=True)
    else:
        joint = _row_meat(problem, params, sample, copies)
    for member, (hessian, fitted) in enumerate(zip(hessians, free, strict=True)):
        own = slice(member * len(fitted), (member + 1) * len(fitted))
        cells, bread = np.ix_(fitted, fitted), np.zeros_like(hessian)
        bread[cells] = solve(hessian[cells], np.eye(fitted.sum()))
        bread = _matching(bread @ joint[own, own] @ bread, stored[member]) @ bread
        joint[own] = bread @ joint[own]
        joint[:, own] = joint[:, own] @ bread.T
        joint[own, own] = stored[member]
    if in_fusion:
        take_second_step(joint, problem, observed)
    return joint


def _had_ridge(model: Model) -> np.ndarray:
    """(members, features): where the default penalty applied, as the model's notes tell."""
    members = np.array(model.member_names)[model.present]
    few = [name for note in model.record.notes if note.kind == "few rows" for name in note.members]
    noted = [flags(model, list(model.feature_names), member) for member in members]
    return np.isin(members, few)[:, None] | is_untestable(np.array(noted))


def _row_meat(
    problem: Problem, params: np.ndarray, sample: Sample, copies: np.ndarray
) -> np.ndarray:
    meat, loss = np.zeros((params.size, params.size)), problem.loss
    assert isinstance(loss, CumulativeLoss)
    for piece in pieces(len(sample), params.size):
        (part,) = problem.parts(sample[piece])
        gradients = loss.row_gradients(part.Z, part.ranks, params)
        scaled = gradients.reshape(len(part.Z), -1)
        scaled *= np.sqrt(part.meat_weights * copies[piece])[:, None]
        meat += scaled.T @ scaled
    return meat


def _matching(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """T with T found T' = wanted, and the identity where they are equal.

    On large data `found` comes from a sample. This leaves the sample to supply only correlations.
    """
    wanted, scale = unit_diagonal(wanted)
    matching = _power(wanted, 0.5) @ _power(found / scale / scale[:, None], -0.5)
    return matching * scale[:, None] / scale


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _NEGLIGIBLE * max(values[-1], 0)
    return (vectors[:, kept] * values[kept] ** exponent) @ vectors[:, kept].T
