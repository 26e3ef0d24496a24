"""What each kind of model can be asked, and why not the rest."""

from elor_dask.core.errors import ElorError, listing
from elor_dask.design.bags import SparseSlopes
from elor_dask.design.groups import GroupEffect
from elor_dask.model.model import Model, Predictor

_INSTEAD = "Marginal effects and effect curves show what the model has learned."


def has_formula(model: Predictor) -> bool:
    return isinstance(model, Model) and bool(model.term_labels)


def shrunken_terms(model: Model) -> str:
    """What its terms without coefficients are to users, for whom a group effect is not smooth."""
    are_groups = [isinstance(term, GroupEffect) for term in model.design.smooths]
    kinds = ["smooth terms"] * (not all(are_groups)) + ["group effects"] * any(are_groups)
    return " and ".join(kinds)


def why_no_coefficients(model: Predictor) -> str | None:
    if not isinstance(model, Model):
        return f"These members are another library's classifiers, not thresholds. {_INSTEAD}"
    if model.design.kernel is not None:
        return f"A kernel model has no coefficient for each feature. {_INSTEAD}"
    if model.design.smooths and not model.design.names(model.feature_names):
        return (
            f"{shrunken_terms(model).capitalize()} have no coefficients to read. terms_ ranks "
            "them, and term_effects shows what each adds to the score."
        )
    return None


def why_no_errors(model: Predictor) -> str | None:
    if not isinstance(model, Model) or not model.settings.has_errors:
        return "Only logistic models without a kernel have standard errors."
    if model.settings.l1_ratio:
        return (
            "A model with l1_ratio has no standard errors: they would ignore that the same rows "
            "chose its columns. For tests, fit those columns to other rows with l1_ratio=0."
        )
    if too_wide := model.record.of_kind("no errors"):
        return too_wide[0].message
    if isinstance(model.terms[0], SparseSlopes):
        return "A model of a wide sparse X has no standard errors."
    if model.covariance is None and not (model.term_fits and model.term_fits.coef_se is not None):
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


def require_parametric(model: Predictor) -> Model:
    """For the test of parallel slopes."""
    if model.settings.varying:
        raise model.settings.refusal(
            "the test of parallel slopes. Test the model without them, or compare the two"
        )
    if isinstance(model, Model) and model.design.smooths:
        raise ElorError(
            "The test of parallel slopes compares unpenalised coefficients, and this model has "
            f"{shrunken_terms(model)}. {without_shrunken_terms(model)}"
        )
    return require_coefficients(model)


def without_shrunken_terms(model: Model) -> str:
    """How to write the model so that its terms can be tested."""
    groups = [term.label for term in model.design.smooths if isinstance(term, GroupEffect)]
    cures = ["Write ns(x, 4) in place of s(x), and a * b for te(a, b)."]
    cures *= len(groups) < len(model.design.smooths)
    if groups:
        cures.append(
            f"Fit it without {listing(groups)}, and pass the ids as groups= (--group), which "
            "gives cluster-robust tests."
        )
    return " ".join(cures)


def has_odds_ratios(model: Model) -> bool:
    """An SVM's scores pass through the logit too, but they were never fitted as log-odds.

    Under scale terms, each row has odds ratios of its own.
    """
    return model.settings.has_errors and model.settings.link == "logit" and not model.settings.scale


def require_odds_ratios(predictor: Predictor, name: str = "This model") -> Model:
    if not has_odds_ratios(model := require_coefficients(predictor)):
        raise ElorError(
            f"{name} has no odds ratios, which need a logistic model with the logit link and "
            "no scale terms. Show its coefficients instead."
        )
    return model
