"""The sentences that tell a reader how to take a model's numbers, and the numbers' formats."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from elor_dask.core.errors import listing
from elor_dask.inference.kinds import (
    has_formula,
    has_odds_ratios,
    shrunken_terms,
    why_no_coefficients,
    why_no_errors,
)
from elor_dask.inference.variables import covariates_of
from elor_dask.model.model import Model
from elor_dask.store.model import Provenance

Cells = tuple[list[str], list[list[str]]]  # a table's header and its rows, as text

SIGN = "A positive coefficient favours higher levels."
_ERRORS = {
    "classical": "classical, which assumes that the model is right and the rows independent",
    "sandwich": "sandwich, which allows for a wrong model but assumes independent rows",
    "cluster": "cluster-robust, which allows for a wrong model and dependence within each group",
}
_SMALLEST_P = 1e-16


def number(value: float, digits: int = 4) -> str:
    return "" if np.isnan(value) else f"{value + 0.0:.{digits}g}"


def p_value(value: float) -> str:
    return f"<{_SMALLEST_P}" if value < _SMALLEST_P else number(value, 2)


def span(low: float, high: float) -> str:
    return "" if np.isnan(low) else f"{number(low, 3)} to {number(high, 3)}"


def _errors(model: Model) -> str:
    if survey := model.record.survey:
        return f"Standard errors are {survey}. Tests and intervals use Student's t."
    return f"Standard errors are {_ERRORS[str(model.record.cov_type)]}."


def conventions(model: Model, provenance: Provenance) -> list[str]:
    """The sign, what a coefficient means, the penalty and the kind of standard error."""
    settings, smooth, reason = model.settings, model.design.smooths, why_no_coefficients(model)
    if reason and not smooth:
        return [reason, _penalty(model)]
    outcome, score = "level" if settings.single else "segment", "score" if smooth else "x . coef"
    sign = (
        f"The sign is R's: P({outcome} <= j) = F(threshold_j - {score}), with the "
        f"{settings.link} link."
    )
    errors = why_no_errors(model) or _errors(model)
    shrunken = shrunken_terms(model).capitalize()
    if reason:
        return [f"{shrunken} have no coefficients to read, so these are thresholds.", sign, errors]
    sentences = _of_varying(model) if settings.varying else [f"{sign} {SIGN}"]
    if not settings.single:
        sentences.append(
            "Member k sorts rows into three segments: below level k, at k, and above k. A positive "
            "coefficient moves rows up through those segments. It does not mean more of level k: "
            "the marginal effects say that."
        )
    if has_odds_ratios(model):
        sentences.append(
            "An odds ratio multiplies the odds of being above any one threshold, for one more "
            "unit of the feature with the others fixed."
        )
    if has_formula(model):
        sentences.append(
            "Where several terms share a variable, none of its coefficients can be read alone. "
            "The marginal effects go through them all."
        )
    if settings.gap:
        sentences.append(
            f"Members whose thresholds are less than {settings.gap:g} apart are stretched before "
            "probabilities are taken. The numbers here are from before that."
        )
    penalty = f"{shrunken} are not listed, and have penalties of their own. " * bool(smooth)
    compared = references(model, provenance, of_coefficients=True)
    return [*sentences, *compared, penalty + _penalty(model), errors]


def _of_varying(model: Model) -> list[str]:
    settings, inner = model.settings, "threshold_j - x . coef"
    sentences = []
    if settings.nominal:
        inner = "threshold_j + w . nominal_j - x . coef"
        sentences.append(
            "A positive nominal coefficient raises its threshold, and so favours the levels below "
            "it." + " Its odds ratio is therefore exp(-estimate)." * has_odds_ratios(model)
        )
    if settings.scale:
        inner = f"({inner}) / exp(z . scale)"
        sentences.append(
            "A positive scale coefficient spreads rows towards both ends. The other estimates are "
            "in units of the scale of a row whose scale columns are all 0."
        )
    return [
        f"The signs are those of R's clm: P(level <= j) = F({inner}), with the {settings.link} "
        "link. A positive coefficient of the score favours higher levels.",
        *sentences,
    ]


def term_conventions(model: Model) -> list[str]:
    """What the columns of the table of terms mean."""
    assert model.term_fits
    sd = model.term_fits.sd
    groups = [
        "A group effect's sd is the estimated standard deviation of all such groups' effects."
    ]
    if model.likelihood:
        loglik = model.likelihood.value
        groups.append(f"By the Laplace approximation, the log-likelihood is {loglik:,.3f}.")
    return [
        "A row's score is the sum of its terms. A term's importance is the standard deviation of "
        "what it adds to the training rows' scores.",
        "Its edf, the effective degrees of freedom, is 1 for a straight line and 0 for nothing."
        + " Both are the members' means." * (not model.settings.single),
        *groups * (sd is not None),
        *["A nominal() term adds to the thresholds instead, and a scale() term to the log scale."]
        * bool(model.settings.varying),
    ]


def references(model: Any, provenance: Provenance, *, of_coefficients: bool = False) -> list[str]:
    """A smooth factor has a reference for its marginal effects, but no coefficients."""
    variables = covariates_of(model, provenance.encoding)
    if of_coefficients and has_formula(model):
        parametric = {index for term in model.design.dense.terms for index in term.inputs}
        variables = [v for v in variables if v.features[0] in parametric]
    found = [f"{v.name}={v.labels[0]}" for v in variables if v.labels]
    return [f"Categories are compared with {listing(found, 30)}."] if found else []


def _penalty(model: Model) -> str:
    settings = model.settings
    if settings.base == "discriminant":
        return "A discriminant's scale is a convention: compare directions and signs, not sizes."
    if why_no_coefficients(model):
        return f"There is a ridge penalty, with C={settings.C or 1:g}."
    columns = "standardised" if settings.standardize else "unscaled"
    if settings.l1_ratio:
        return (
            f"A penalty with l1_ratio={settings.l1_ratio:g} and C={settings.C or 1:g} on {columns} "
            "columns shrinks coefficients towards 0, and may set some to exactly 0."
        )
    if settings.C is None and (unchecked := model.record.of_kind("unchecked")):
        return f"{unchecked[0].message} Members with few rows keep one of C=1."
    if settings.C is None:
        return (
            "There is no penalty, except for a ridge (C=1) on separated coefficients and on "
            "members with few rows."
        )
    if np.isinf(settings.C):
        return "There is no penalty (C=inf)."
    sentence = (
        f"A ridge penalty with C={settings.C:g} on {columns} columns shrinks coefficients "
        "towards 0."
    )
    if why_no_errors(model):
        return sentence
    return f"{sentence} Intervals ignore that bias. C=inf has none."


def candidate_table(candidates: Sequence[Mapping[str, Any]], digits: int = 5) -> Cells:
    """The settings that tuning tried, and their scores."""
    header = list(dict.fromkeys(name for candidate in candidates for name in candidate))

    def cell(value: Any) -> str:
        if value is None:
            return ""
        return number(value, digits) if isinstance(value, float) else str(value)

    return header, [[cell(candidate.get(name)) for name in header] for candidate in candidates]
