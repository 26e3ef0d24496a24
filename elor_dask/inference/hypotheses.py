"""One model's covariance as users see it, and Wald tests that a term's coefficients are all 0."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.design.groups import GroupEffect
from elor_dask.inference.kinds import has_formula, require_thresholds, why_no_errors
from elor_dask.inference.summary import as_notes, column_flags, is_untestable
from elor_dask.inference.terms import find_term
from elor_dask.inference.variables import covariates_of
from elor_dask.inference.wald import all_zero
from elor_dask.model.model import Model, Predictor


def require_covariance(model: Predictor) -> np.ndarray:
    if reason := why_no_errors(model):
        raise ElorError(reason)
    if (covariance := require_thresholds(model).covariance) is None:
        raise ElorError(
            "This model's smooth terms or group effects have so many coefficients that it keeps "
            "only their standard errors. summary() tests each other coefficient alone."
        )
    return covariance


def covariance_table(predictor: Predictor) -> pd.DataFrame:
    """Of the rows of one model's summary."""
    covariance, model = require_covariance(predictor)[0], require_thresholds(predictor)
    names, width = model.design.names(model.feature_names), model.coef.shape[1]
    p, cuts = len(names), np.flatnonzero(np.isfinite(model.thresholds[0]))
    kept = np.append(np.arange(p), width + cuts)
    covariance = covariance[np.ix_(kept, kept)]
    # The thresholds that users see have the columns' origins added back.
    shown = np.eye(len(kept))
    shown[p:, :p] = model.design.origin[:p]
    unknown = np.isnan(np.diagonal(covariance))
    covariance = shown @ np.nan_to_num(covariance) @ shown.T
    covariance[unknown[:, None] | unknown] = np.nan
    thresholds = model.settings.scheme.threshold_names(model.levels, 0)
    names += [thresholds[cut] for cut in cuts.tolist()]
    return pd.DataFrame(covariance, names, names)


def term_columns(model: Model, encoding: dict[str, Any] | None) -> dict[str, np.ndarray]:
    """The places of each testable term's coefficients. With no formula, a term is a variable."""
    if not has_formula(model):
        return {each.name: each.features for each in covariates_of(model, encoding)}
    each = zip(model.term_labels, model.terms, model.design.spans, strict=True)
    return {label: np.r_[span] for label, term, span in each if term.names(model.feature_names)}


def columns_named(model: Model, terms: dict[str, np.ndarray], name: str) -> np.ndarray:
    """Those of one of the `terms`, or that of one coefficient."""
    names = model.design.names(model.feature_names)
    if name in terms:
        return terms[name]
    if name in names:
        return np.array([names.index(name)])
    if not has_formula(model):
        raise ElorError(f"The model has no term {name!r}. Its terms are {listing(terms, 30)}.")
    index = find_term(model, name)
    if (label := model.term_labels[index]) in terms:
        return terms[label]
    cure = "Fit the model without it, and use the AIC from compare."
    if isinstance(model.terms[index], GroupEffect):
        cure = "Fit the model without it, and use compare."
    raise ElorError(f"{label} has no unpenalised coefficients, and so no Wald test. {cure}")


def chosen_columns(
    model: Model, encoding: dict[str, Any] | None, term: str | Sequence[str] | None
) -> dict[str, np.ndarray]:
    """What each test is of: every term in turn, one term, or a list of them together."""
    terms = term_columns(model, encoding)
    if term is None:
        return terms
    names = list(map(str, term)) if pd.api.types.is_list_like(term) else [str(term)]
    if not names:
        raise ElorError("There is no term to test. Name one, or leave term out to test each.")
    places = [columns_named(model, terms, name) for name in names]
    return {" + ".join(names): np.unique(np.concatenate(places))}


def wald_tests(
    predictor: Predictor, encoding: dict[str, Any] | None, term: str | Sequence[str] | None
) -> pd.DataFrame:
    covariance, model = require_covariance(predictor)[0], require_thresholds(predictor)

    def of_coefficients(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return model.coef[0, places], covariance[np.ix_(places, places)]

    return term_tests(model, encoding, term, of_coefficients)


def term_tests(
    model: Model,
    encoding: dict[str, Any] | None,
    term: str | Sequence[str] | None,
    tested: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
) -> pd.DataFrame:
    """`tested` takes some coefficients' places, and gives what may be 0 and its covariance."""
    flags = column_flags(model, model.design.names(model.feature_names))
    # As in the summary, only a survey design has finite degrees of freedom.
    n_groups = model.record.survey.df + 1 if model.record.survey else 0
    rows = []
    for name, places in chosen_columns(model, encoding, term).items():
        # A redundant coefficient is fixed at 0, and takes no degree of freedom.
        fitted = places[~flags["redundant"].to_numpy()[places]]
        own = flags.iloc[fitted if len(fitted) else places].any().to_frame().T
        found = all_zero(*tested(fitted), n_groups)
        test = dict(zip(("statistic", "df", "p_value"), found, strict=True))
        [note] = as_notes(own.drop(columns="collinear"))
        if is_untestable(own).item():
            test |= {"statistic": np.nan, "p_value": np.nan}
        elif np.isnan(test["statistic"]):
            note = note or "singular covariance"
        rows.append({"term": name, **test, "note": note})
    return pd.DataFrame(rows, columns=["term", "statistic", "df", "p_value", "note"])
