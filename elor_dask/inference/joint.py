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
from elor_dask.core.linalg import power, unit_diagonal
from elor_dask.core.sampling import Sample
from elor_dask.core.sums import Order
from elor_dask.design.objective import Objective
from elor_dask.execution.threads import one_blas_thread
from elor_dask.fitting.covariance import MOST_JOINT, check_groups, covariance
from elor_dask.fitting.first_pass import TrainingData
from elor_dask.fitting.joint_meat import cluster_meats, finite_params, joint_gradients, member_spans
from elor_dask.fitting.members import Members
from elor_dask.fitting.notes import Names
from elor_dask.fitting.parametric import as_linear, with_offsets
from elor_dask.fitting.parts import Parts
from elor_dask.inference.influential import influential_sample
from elor_dask.inference.kinds import (
    has_formula,
    shrunken_terms,
    why_no_errors,
    without_shrunken_terms,
)
from elor_dask.inference.observed import Observed
from elor_dask.inference.second_step import fusion_rows, fusion_size, take_second_step
from elor_dask.model.model import Model

_MOST_PARAMETERS = 6_000  # their covariance takes 300 MB
_OFF = 1.4  # the factor by which a sample may miss a coefficient's variance
# A fit takes the correlations from a sample, of no more cells of gradients than this. The sample's
# noise is in proportion to the members' own error, so the more rows there are, the less it matters.
_CELLS, _SAMPLE_TIMES_ROWS, _FEWEST_ROWS = 6_000_000, 1e10, 10_000


def with_joint_covariance(model: Model, members: Members, data: TrainingData) -> Model:
    """The last step of a fit. It makes a pass only if the sample lacks some rare kind of row."""
    observed = Observed(model, data.rows, True, data.stats)
    if model.settings.single or model.design.smooths or why_no_joint(model, observed):
        return model
    if _size(observed) > MOST_JOINT:
        return model
    # With room for a learned fusion, so that the members' part does not depend on the fusion.
    cells = members.params.size + 3 * len(members.params) ** 2
    n_sampled = max(_FEWEST_ROWS, min(_CELLS / cells, _SAMPLE_TIMES_ROWS / data.stats.n_rows))
    joint = np.full(1, np.nan)  # weights or values that overflow here must not cost the fit
    with one_blas_thread(), np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
        joint = _from_rows(observed, data, n_sampled, members)
    record = replace(model.record, n_passes=data.n_passes)
    kept = joint if np.isfinite(joint).all() else None
    return replace(model, joint_covariance=kept, record=record)


def no_joint_of_smooths(model: Model) -> str:
    return (
        f"The joint covariance of an ensemble's {shrunken_terms(model)} is not computed. "
        "term_effects has each member's errors, and a base model alone has them for its effects "
        f"too. For the ensemble's, change the formula. {without_shrunken_terms(model)}"
    )


def why_no_joint(model: Any, observed: Observed | None = None) -> str | None:
    """Why the model's probabilities have no errors, even with the help of any `observed` rows."""
    if reason := why_no_errors(model):
        return reason
    if not (model.design.is_linear or has_formula(model)):
        return "Only linear models and formulas have standard errors for their probabilities."
    if model.design.smooths and not model.settings.single:
        if model.mixed_with and model.mixed_with.share == 1:  # the members play no part
            return why_no_joint(model.mixed_with.model)
        return no_joint_of_smooths(model)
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
            f"and the incremental solver keep none, nor does a fit of over {MOST_JOINT:,} "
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


def _from_rows(
    observed: Observed, data: TrainingData, most_rows: float, members: Members | None = None
) -> np.ndarray:
    """A fit has its `members` at hand, with their Hessians and any cluster meat of all the rows."""
    model, stored = observed.model, observed.model.trained.covariance
    free, stored = np.isfinite(np.diagonal(stored, axis1=1, axis2=2)), np.nan_to_num(stored)
    objective = members.objective if members else _objective(observed)
    with_fusion, clustered = fusion_size(observed) > 0, members.joint_meat if members else None
    if clustered is None and model.record.cov_type == "cluster":
        check_groups(observed.stats)
        clustered = cluster_meats(model, objective.datafit, with_fusion, data)[1]

    def sandwich(model: Model, objective: Objective, *rows: Any) -> tuple[Any, Any, Any]:
        """The meat, each member's bread, and the covariance that these give each member."""
        hessians = members.summary.matrix if members else _hessians(model, objective, *rows)
        breads = np.nan_to_num(covariance(hessians, None, free))
        meat = _row_meat(model, objective, with_fusion, *rows) if clustered is None else clustered
        own = np.array([meat[span, span] for span in member_spans(model)])
        return meat.copy(), breads, breads @ own @ breads

    seen, on_seen = _in_columns(observed, objective, members)
    sample, copies = seen.whole_sample(most_rows)
    joint, breads, found = sandwich(seen.model, on_seen, sample, copies)
    is_exact = len(sample) == data.stats.n_rows or (members and clustered is not None)
    if not is_exact and _misses_rows(model, found, stored):
        gradients = partial(objective.datafit.row_gradients, finite_params(model))
        weighting, seed = objective.datafit.weighting, model.settings.seed
        rows = influential_sample(gradients, weighting, stored, len(sample), seed, data)
        joint, breads, found = sandwich(model, objective, *rows)

    for member, own in enumerate(member_spans(model)):
        bread = _matching(found[member], stored[member]) @ breads[member]
        joint[own] = bread @ joint[own]
        joint[:, own] = joint[:, own] @ bread.T
        joint[own, own] = stored[member]
    if not with_fusion:
        return joint
    learned_from = members.fusion_rows if members else fusion_rows(observed)
    return take_second_step(joint, observed, learned_from, most_rows)


def _marked(model: Any, *kinds: str) -> np.ndarray:
    """(trained members, columns): the coefficients that have a note of any of these kinds."""
    columns = with_offsets(Names(model.design.names(model.feature_names), []), model.design).columns
    names = columns, [model.member_names[member] for member in model.trained_members]
    return np.any([model.record.marked(kind, *names) for kind in kinds], axis=0)


def _objective(observed: Observed) -> Objective:
    """The one that the model was fitted with. Its notes tell where the default penalty applied."""
    model = observed.model
    objective = Parts.of(model.settings).objective(observed.stats, model.levels, model.design)
    if not objective.penalty.adaptive:
        return objective
    had_ridge = _marked(model, "few rows", "separated", "penalised")
    return replace(objective, penalty=objective.penalty.only_on(had_ridge))


def _in_columns(
    observed: Observed, objective: Objective, members: Members | None
) -> tuple[Observed, Objective]:
    """A formula as the linear model of its columns, whose sample has each rare category."""
    if not (members and members.columns):
        return observed, objective
    linear = as_linear(objective, members.columns, observed.model.settings.standardize)
    design = linear.datafit.design
    model = replace(observed.model, features=design.features, terms=design.terms)
    return replace(observed, model=model, stats=members.columns), linear


def _misses_rows(model: Any, found: np.ndarray, stored: np.ndarray) -> bool:
    """Whether a sample gets some coefficient's variance wrong.

    No column marks the rows of a reference category, or of an interaction's cell that has one. If
    they are rare, the sample has hardly any, although the coefficients' errors rest on them.
    """
    tested = ~_marked(model, "separated", "penalised", "few cases")
    own, wanted = (
        np.diagonal(each, axis1=1, axis2=2)[:, : tested.shape[1]][tested]
        for each in (found, stored)
    )
    return bool(((own > _OFF * wanted) | (wanted > _OFF * own)).any())


def _hessians(model: Any, objective: Objective, sample: Sample, copies: np.ndarray) -> Any:
    params = finite_params(model)
    on_sample = objective.in_memory(replace(sample, weights=sample.weights * copies))
    return on_sample(np.arange(len(params)), params, Order.HESSIAN).hessian


def _row_meat(
    model: Model, objective: Objective, with_fusion: bool, sample: Sample, copies: np.ndarray
) -> np.ndarray:
    gradients, size = joint_gradients(model, objective.datafit, with_fusion)
    weights = objective.datafit.weighting(sample).meat_weights * copies
    meat = np.zeros((size, size))
    for batch in batches(len(sample), size):
        scaled = gradients(sample[batch]).reshape(-1, size)
        scaled *= np.sqrt(weights[batch])[:, None]
        meat += scaled.T @ scaled
    return meat


def _matching(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """T with T found T' = wanted, and the identity where they are equal.

    On large data `found` comes from a sample. This leaves the sample to supply only correlations.
    """
    wanted, scale = unit_diagonal(wanted)
    matching = power(wanted, 0.5) @ power(found / scale / scale[:, None], -0.5)
    return matching * scale[:, None] / scale
