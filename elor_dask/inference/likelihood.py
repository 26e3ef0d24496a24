"""Which models have a likelihood, and their information criteria."""

import numpy as np

from elor_dask.core.errors import ElorError
from elor_dask.design.bags import SparseSlopes
from elor_dask.design.groups import GroupEffect
from elor_dask.model.model import Model, Predictor
from elor_dask.model.record import Likelihood

HELD_OUT = "Score held-out rows instead (elor evaluate)."


def why_no_likelihood(model: Predictor) -> str | None:
    if not isinstance(model, Model) or not model.settings.single:
        return f"An ensemble has no likelihood, since each member has its own. {HELD_OUT}"
    if not model.settings.has_errors:
        return f"Only OrdinalLogistic without a kernel has a likelihood. {HELD_OUT}"
    if model.likelihood:
        return None
    if isinstance(model.terms[0], SparseSlopes):
        return f"A model of a wide sparse X has no likelihood. {HELD_OUT}"
    if model.record.of_kind("approximate") and has_group_effects(model):
        return (
            "Group effects that are fitted by penalised quasi-likelihood have no likelihood. Test "
            f"other terms with wald_test. {HELD_OUT}"
        )
    if model.settings.solver == "incremental":
        return "The incremental solver gives no likelihood. Fit with solver='newton'."
    if not model.record.converged:
        return "The fit stopped before it had a likelihood. Fit again with a larger max_passes."
    return (
        "This model has no likelihood: it was saved by an earlier release, or has learned from "
        "partial_fit. Fit it again, with fit."
    )


def has_group_effects(model: Model) -> bool:
    return any(isinstance(term, GroupEffect) for term in model.terms)


def require_likelihood(model: Predictor) -> Likelihood:
    if reason := why_no_likelihood(model):
        raise ElorError(reason)
    assert isinstance(model, Model) and model.likelihood
    return model.likelihood


def why_no_criteria(model: Predictor) -> str | None:
    if reason := why_no_likelihood(model):
        return reason
    likelihood = require_likelihood(model)
    if not likelihood.rows:
        return "An earlier release saved only this model's log-likelihood. Fit it again."
    if likelihood.reweighted:
        return (
            "Sampling weights, class weights and fractional weights give a pseudo-likelihood, for "
            "which AIC, BIC and the likelihood-ratio test do not hold. Use wald_test."
        )
    return None


def criteria(model: Predictor) -> dict[str, float]:
    """AIC and BIC, or NaN where they do not hold. As in R, a count stands for so many rows."""
    if why_no_criteria(model):
        return {"aic": np.nan, "bic": np.nan}
    likelihood = require_likelihood(model)
    prices = {"aic": 2, "bic": np.log(model.level_weights.sum())}
    return {
        name: float(price * likelihood.n_params - 2 * likelihood.value)
        for name, price in prices.items()
    }
