"""One model's covariance as users see it, and Wald tests of a term's coefficients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, check_choice, listing
from elor_dask.design.groups import GroupEffect
from elor_dask.design.varying import Nominal
from elor_dask.inference.kinds import has_formula, require_thresholds, why_no_errors
from elor_dask.inference.summary import as_notes, column_flags, is_untestable
from elor_dask.inference.terms import find_term
from elor_dask.inference.variables import covariates_of
from elor_dask.inference.wald import all_zero
from elor_dask.model.model import Model, Predictor
from elor_dask.model.record import UNCENTRED

# Takes some coefficients' places, and gives what may be 0 and its covariance.
Tested = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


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
    terms: dict[str, np.ndarray],
    term: str | Sequence[str] | None,
    named: Callable[[str], np.ndarray],
) -> dict[str, np.ndarray]:
    """What each test is of: all `terms` in turn, one that is `named`, or several together."""
    if term is None:
        return terms
    names = list(map(str, term)) if pd.api.types.is_list_like(term) else [str(term)]
    if not names:
        raise ElorError("There is no term to test. Name one, or leave term out to test each.")
    return {" + ".join(names): np.unique(np.concatenate(list(map(named, names))))}


def wald_tests(
    predictor: Predictor,
    encoding: dict[str, Any] | None,
    term: str | Sequence[str] | None,
    hypothesis: str,
) -> pd.DataFrame:
    check_choice("hypothesis", hypothesis, ("zero", "equal"))
    covariance, model = require_covariance(predictor)[0], require_thresholds(predictor)
    if hypothesis == "equal":
        return _equal_at_each_cut(model, covariance, term)

    def of_coefficients(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return model.coef[0, places], covariance[np.ix_(places, places)]

    return term_tests(model, encoding, term, of_coefficients)


def _equal_at_each_cut(
    model: Model, covariance: np.ndarray, term: str | Sequence[str] | None
) -> pd.DataFrame:
    """Nominal terms whose coefficients are the same at every cut have parallel slopes."""
    each = zip(model.terms, model.design.spans, strict=True)
    # The places of each term's coefficients, as (cuts, columns).
    nominal = {
        t: np.r_[span].reshape(len(t.cuts), -1) for t, span in each if isinstance(t, Nominal)
    }
    if not nominal or model.relabelling.width < 2:
        raise ElorError(
            "hypothesis='equal' compares the coefficients of a nominal= term between cuts, and so "
            "needs such a term and three levels. To test other terms so, use parallel_slopes."
        )
    by_cut = np.hstack(list(nominal.values()))
    columns = [name for own in nominal for name in own.columns_of_one_cut]
    # So that names are found among these terms alone, and as the formula would spell them.
    plain = replace(model, terms=tuple(replace(t, label=t.plain_label) for t in nominal))

    def named(name: str) -> np.ndarray:
        inner = name[len("nominal(") : -1] if name.startswith("nominal(") else name
        if inner in columns and inner not in plain.term_labels:
            return by_cut[:, columns.index(inner)]
        try:
            return list(nominal.values())[find_term(plain, inner)].ravel()
        except ElorError:
            raise ElorError(
                f"hypothesis='equal' is for the nominal terms, {listing(plain.term_labels, 30)}, "
                f"and {name!r} is not one. Add it to nominal=, or use parallel_slopes."
            ) from None

    def of_steps(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = by_cut[:, np.isin(by_cut[0], places)]
        steps = np.kron(np.diff(np.eye(len(own)), axis=0), np.eye(own.shape[1]))
        places = own.ravel()
        return steps @ model.coef[0, places], steps @ covariance[np.ix_(places, places)] @ steps.T

    terms = {own.label: places.ravel() for own, places in nominal.items()}
    return _tests(model, chosen_columns(terms, term, named), of_steps, of_differences=True)


def term_tests(
    model: Model, encoding: dict[str, Any] | None, term: str | Sequence[str] | None, tested: Tested
) -> pd.DataFrame:
    terms = term_columns(model, encoding)
    chosen = chosen_columns(terms, term, partial(columns_named, model, terms))
    return _tests(model, chosen, tested, of_differences=not model.settings.single)


def _tests(
    model: Model, chosen: dict[str, np.ndarray], tested: Tested, of_differences: bool
) -> pd.DataFrame:
    flags = column_flags(model, model.design.names(model.feature_names))
    record, n_groups = model.record, model.record.n_groups
    if survey := record.survey:
        n_groups = 1 + (survey.df_of_differences if of_differences else survey.df)
    uncentred = record.marked(UNCENTRED, model.design.names(model.feature_names), [""])[0]
    rows = []
    for name, places in chosen.items():
        # A redundant coefficient is fixed at 0, and takes no degree of freedom.
        fitted = places[~flags["redundant"].to_numpy()[places]]
        own = flags.iloc[fitted if len(fitted) else places].any().to_frame().T
        found = all_zero(*tested(fitted), n_groups)
        test = dict(zip(("statistic", "df", "p_value"), found, strict=True))
        own[UNCENTRED] = uncentred[places].any()
        own["groups not counted"] = (
            record.cov_type == "cluster" and not n_groups
        )  # by release 0.2.0
        [note] = as_notes(own.drop(columns="collinear"))
        if is_untestable(own).item():
            test |= {"statistic": np.nan, "p_value": np.nan}
        elif np.isnan(test["statistic"]):
            note = note or "singular covariance"
        rows.append({"term": name, **test, "note": note})
    return pd.DataFrame(rows, columns=["term", "statistic", "df", "p_value", "note"])
