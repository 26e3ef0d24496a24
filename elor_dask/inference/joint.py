"""The covariance of all members' parameters together.

Members are fitted on the same rows, so their errors are correlated, and a fused quantity needs
those correlations. The solver gives each member's own block. The rest is the stacked sandwich
H_m^-1 (sum of g_m g_n') H_n^-1, taken from the training rows. A small ensemble keeps the whole of
it, and for any other it is taken again from those rows when they are given.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elor_dask.core.batches import batches
from elor_dask.core.linalg import unit_diagonal
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order
from elor_dask.design.datafit import Weighting
from elor_dask.design.objective import Objective
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.covariance import RowGradients, check_groups, cluster_meat, covariance
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.notes import Names
from elor_dask.fitting.parametric import with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.inference.kinds import has_formula, why_no_errors
from elor_dask.inference.observed import Observed
from elor_dask.inference.second_step import both_gradients, fusion_size, take_second_step
from elor_dask.model.model import Model

NO_JOINT_OF_SMOOTHS = (
    "The joint covariance of an ensemble's smooth terms is not computed. term_effects has "
    "each member's errors, and a base model alone has them for its effects too."
)
_MOST_PARAMETERS = 6_000  # their covariance takes 300 MB
_MOST_KEPT = 1_000  # parameters: 8 MB
_NEGLIGIBLE = 1e-12
# A fit takes the correlations from a sample, of no more cells of gradients than this. The sample's
# noise is in proportion to the members' own error, so the more rows there are, the less it matters.
_CELLS, _SAMPLE_TIMES_ROWS, _FEWEST_ROWS = 6_000_000, 1e10, 10_000


def with_joint_covariance(model: Model, data: TrainingData) -> Model:
    """The last step of a fit. It reads only the sample, unless errors are clustered."""
    observed = Observed(model, data.rows, True, data.stats)
    if model.settings.single or model.design.smooths or why_no_joint(model, observed):
        return model
    if (size := _size(observed)) > _MOST_KEPT:
        return model
    n_sampled = min(_CELLS / size, _SAMPLE_TIMES_ROWS / data.stats.n_rows)
    joint = np.full(1, np.nan)  # weights or values that overflow here must not cost the fit
    with one_blas_thread(), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        joint = _from_rows(observed, data, max(_FEWEST_ROWS, n_sampled))
    record = replace(model.record, n_passes=data.n_passes)
    kept = joint if np.isfinite(joint).all() else None
    return replace(model, joint_covariance=kept, record=record)


def why_no_joint(model: Any, observed: Observed | None = None) -> str | None:
    """Why the model's probabilities have no errors, even with the help of any `observed` rows."""
    if reason := why_no_errors(model):
        return reason
    if not (model.design.is_linear or has_formula(model)):
        return "Only linear models and formulas have standard errors for their probabilities."
    if model.design.smooths and not model.settings.single:
        if model.mixed_with and model.mixed_with.share == 1:  # the members play no part
            return why_no_joint(model.mixed_with.model)
        return NO_JOINT_OF_SMOOTHS
    if model.covariance is None:
        return (
            "The model has too many coefficients to keep their covariance. term_effects has each "
            "term's errors. Fewer terms or knots would give them for effects too."
        )
    variances = np.diagonal(model.trained.covariance, axis1=1, axis2=2)
    if np.isnan(variances).all(axis=1).any():
        return "A member stopped too early to have standard errors. Raise max_passes."
    if model.settings.single or model.joint_covariance is not None:
        return None
    if observed is None:
        return (
            "This ensemble did not keep its members' joint covariance. Release 0.2.0, partial_fit "
            f"and the incremental solver keep none, nor does a fit of over {_MOST_KEPT:,} "
            "parameters, those of a learned fusion included. Call fit with the newton solver, and "
            "if need be with fewer columns or fusion='simple'."
        )
    if (size := _size(observed)) > _MOST_PARAMETERS:
        return (
            f"The model has {size:,} parameters, and their joint covariance is "
            f"limited to {_MOST_PARAMETERS:,}. Use fewer features or levels."
        )
    other_design = bool(observed.rows.survey_parts) and not model.record.survey
    if not observed.is_training or observed.lacks_design or other_design:
        return (
            "The members' errors are correlated, and only their training rows tell how. Give "
            "exactly those rows, with their labels and any weights, groups, strata and fpc."
        )
    return None


def joint_covariance(observed: Observed) -> np.ndarray:
    """Over (member, parameter) and then any fusion's, with zeros for those not fitted."""
    kept = observed.model.whole_covariance
    return _from_rows(observed, observed.data(), np.inf) if kept is None else kept


def _size(observed: Observed) -> int:
    return int(observed.model.trained.covariance[:, 0].size) + fusion_size(observed)


def _from_rows(observed: Observed, data: TrainingData, most_rows: float) -> np.ndarray:
    model, (coef, thresholds, stored) = observed.model, observed.model.trained
    free, stored = np.isfinite(np.diagonal(stored, axis1=1, axis2=2)), np.nan_to_num(stored)
    objective, (sample, copies) = _objective(observed), observed.whole_sample(most_rows)
    params = np.nan_to_num(np.hstack([coef, thresholds]), posinf=0, neginf=0)
    on_sample = objective.in_memory(replace(sample, weights=sample.weights * copies))
    hessians = on_sample(np.arange(len(params)), params, Order.HESSIAN).hessian
    assert hessians is not None

    gradients: RowGradients = partial(objective.datafit.row_gradients, params)
    weighting, in_fusion = objective.datafit.weighting, fusion_size(observed)
    if in_fusion:
        gradients = partial(both_gradients, gradients, model, weighting)
    size = params.size + in_fusion
    if model.record.cov_type == "cluster":
        check_groups(observed.stats)
        joint = cluster_meat(gradients, weighting, (1, size), data)[0]
    else:
        joint = _row_meat(gradients, weighting, size, sample, copies)

    for member, bread in enumerate(np.nan_to_num(covariance(hessians, None, free))):
        own = slice(member * len(bread), (member + 1) * len(bread))
        bread = _matching(bread @ joint[own, own] @ bread, stored[member]) @ bread
        joint[own] = bread @ joint[own]
        joint[:, own] = joint[:, own] @ bread.T
        joint[own, own] = stored[member]
    if in_fusion:
        take_second_step(joint, observed, most_rows)
    return joint


def _objective(observed: Observed) -> Objective:
    """The one that the model was fitted with. Its notes tell where the default penalty applied."""
    model = observed.model
    objective = Parts.of(model.settings).objective(observed.stats, model.levels, model.design)
    if not objective.penalty.adaptive:
        return objective
    columns = with_offsets(Names(model.design.names(model.feature_names), []), model.design).columns
    names = columns, [model.member_names[member] for member in model.trained_members]
    kinds = "few rows", "separated", "penalised"
    had_ridge = np.any([model.record.marked(kind, *names) for kind in kinds], axis=0)
    return replace(objective, penalty=objective.penalty.only_on(had_ridge))


def _row_meat(
    gradients: RowGradients, weighting: Weighting, size: int, sample: Sample, copies: np.ndarray
) -> np.ndarray:
    meat, weights = np.zeros((size, size)), weighting(sample).meat_weights * copies
    for batch in batches(len(sample), size):
        scaled = gradients(sample[batch]).reshape(-1, size) * np.sqrt(weights[batch])[:, None]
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
