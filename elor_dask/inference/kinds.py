"""What each kind of model can be asked, and why not the rest."""

from elor_dask.core.errors import ElorError
from elor_dask.model.model import Model, Predictor

_INSTEAD = "Marginal effects and effect curves show what the model has learned."


def why_no_coefficients(model: Predictor) -> str | None:
    if not isinstance(model, Model):
        return f"These members are another library's classifiers, not thresholds. {_INSTEAD}"
    if model.design.kernel is not None:
        return f"A kernel model has no coefficient for each feature. {_INSTEAD}"
    return None


def why_no_errors(model: Predictor) -> str | None:
    if not isinstance(model, Model) or not model.settings.has_errors:
        return "Only linear logistic models have standard errors."
    if model.covariance is None:
        return "The model was fitted without standard errors. Refit it with cov_type='auto'."
    return None


def require_thresholds(model: Predictor) -> Model:
    if not isinstance(model, Model):
        raise ElorError(why_no_coefficients(model))
    return model


def require_coefficients(model: Predictor) -> Model:
    if reason := why_no_coefficients(model):
        raise ElorError(reason)
    return require_thresholds(model)


def has_odds_ratios(model: Model) -> bool:
    """An SVM's scores pass through the logit too, but they were never fitted as log-odds."""
    return model.settings.has_errors and model.settings.link == "logit"
