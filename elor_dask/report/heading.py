"""The facts about a fit that head its summary, and foot its column in a table of models."""

import numpy as np

from elor_dask.inference.kinds import why_no_errors
from elor_dask.inference.likelihood import criteria
from elor_dask.model.model import Model


def fit_facts(model: Model) -> dict[str, str]:
    """Those that do not apply are empty."""
    likelihood, (weight, is_rescaled) = model.likelihood, total_weight(model)
    is_pseudo = bool(likelihood and likelihood.reweighted)
    loglik = f"{likelihood.value:,.3f}" if likelihood else ""
    total = f"{weight:,.2f}".removesuffix(".00") if weight >= 1 else f"{weight:.3g}"
    return {
        "Rows": f"{model.level_counts.sum():,}",
        "Total weight": total + " (rescaled)" * is_rescaled,
        "Link": model.settings.link,
        "Log-likelihood": "" if is_pseudo else loglik,
        "Log pseudo-likelihood": loglik if is_pseudo else "",
        **{k.upper(): "" if np.isnan(v) else f"{v:,.2f}" for k, v in criteria(model).items()},
        "Standard errors": _errors(model),
    }


def total_weight(model: Model) -> tuple[float, bool]:
    """The total, and whether it is rescaled: release 0.2.0 did not record the population's."""
    is_sampled = model.settings.weight_type == "sampling"
    if is_sampled and model.record.total_weight:
        return model.record.total_weight, False
    return float(model.level_weights.sum()), is_sampled


def _errors(model: Model) -> str:
    if why_no_errors(model):
        return "none"
    if survey := model.record.survey:
        kind = "two-way cluster-robust" if "group2" in survey.parts else "design-based"
        return f"{kind}, {survey.df:,} df"
    return str(model.record.cov_type).replace("cluster", "cluster-robust")
