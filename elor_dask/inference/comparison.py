"""Several models of the same rows: their criteria, and likelihood-ratio tests where those hold."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from elor_dask.core.errors import ElorError
from elor_dask.design.groups import GroupEffect
from elor_dask.design.varying import Nominal
from elor_dask.inference.likelihood import (
    criteria,
    require_likelihood,
    why_no_criteria,
    why_no_likelihood,
)
from elor_dask.inference.nesting import Fitted, is_nested
from elor_dask.model.model import Model

# For each note that leaves a row without a p-value: why, and what to use.
ADVICE = {
    "weights": (
        "Sampling weights, class weights and fractional weights give a pseudo-likelihood, for "
        "which the test, AIC and BIC do not hold. Use wald_test on the larger model."
    ),
    "clusters": (
        "The test, like AIC and BIC, takes the rows to be independent, and these are in clusters "
        "or strata. Use wald_test on the larger model, or give the groups an effect with re()."
    ),
    "not converged": "A fit stopped short of its optimum. Fit it with a larger max_passes.",
    "smooth": (
        "Smooth terms are penalised, so the statistic is not chi-squared. Use AIC, or for a test, "
        "write ns(x, 4) in place of s(x)."
    ),
    "penalised": (
        "A model is penalised, so the statistic is not chi-squared. Use AIC, or fit both with "
        "C=inf and no l1_ratio."
    ),
    "crossed": (
        "The thresholds cross in some rows, whose probabilities then add up to over 1 in the "
        "likelihood. Use parallel_slopes on the model without nominal=."
    ),
    "not nested": (
        "Neither model could be shown to be a special case of the other, with the same link and "
        "the same values of its variables. Use AIC or BIC."
    ),
    "same size": "The models have equally many parameters, so there is nothing to test. Use AIC.",
}
NULL = "(null)"  # the name of the model that has only thresholds
BOUNDARY = "conservative"  # a variance of 0 is at the edge of what is possible
_SHORTFALL = 0.01  # of the statistic below 0, which the solvers' tolerance explains


def comparison(models: Mapping[str, Fitted]) -> pd.DataFrame:
    """As in R's anova, models are sorted by size, and each is tested against the one before.

    A lone model is tested against thresholds alone.
    """
    _check_comparable({name: fitted.model for name, fitted in models.items()})
    if len(models) == 1:
        [(name, lone)] = models.items()
        models = {NULL + " " * (name == NULL): _without_terms(lone), name: lone}
    likelihoods = {name: require_likelihood(fitted.model) for name, fitted in models.items()}
    names = sorted(models, key=lambda name: likelihoods[name].n_params)
    tests = [_test(models[small], models[large]) for small, large in pairwise(names)]
    table = pd.DataFrame(
        {"model": name, "n_params": likelihoods[name].n_params, "loglik": likelihoods[name].value}
        | criteria(models[name].model)
        for name in names
    )
    table["statistic"], table["df"] = 2 * table["loglik"].diff(), table["n_params"].diff()
    notes = pd.Series(["", *tests])
    p_value = special.chdtrc(table["df"], table["statistic"].clip(lower=0))
    return table.assign(p_value=p_value.mask(notes.isin(list(ADVICE))), note=notes)


def advice(note: str, small: Fitted, large: Fitted) -> str:
    """What to use in place of the likelihood-ratio test of these two."""
    if note not in ("weights", "clusters") or not (freed := _freed_terms(small, large)):
        return ADVICE[note]
    call = f"wald_test({freed[0] if len(freed) == 1 else freed!r}, hypothesis='equal')"
    return (
        f"{ADVICE[note].partition(' Use ')[0]} To test that the slopes are parallel, use {call} on "
        "the larger model. Without that hypothesis, wald_test tests that a term has no effect."
    )


def _freed_terms(small: Fitted, large: Fitted) -> list[str]:
    """The larger model's nominal terms whose variables the smaller has, but not as that term."""
    known, names = {variable.name for variable in small.variables}, large.model.feature_names
    return [
        term.plain_label
        for term in large.model.terms
        if isinstance(term, Nominal)
        and term.label not in small.model.term_labels
        and {names[index] for index in term.inputs} <= known
    ]


def _without_terms(fitted: Fitted) -> Fitted:
    """R's y ~ 1, for its likelihood alone. Under any link, it predicts the levels' shares."""
    model = fitted.model
    weights = model.level_weights[model.present]
    value = float(weights @ np.log(weights / weights.sum()))
    likelihood = replace(require_likelihood(model), value=value, n_params=len(weights) - 1.0)
    return replace(fitted, model=replace(model, terms=(), likelihood=likelihood))


def _check_comparable(models: Mapping[str, Model]) -> None:
    for name, model in models.items():
        if why_no_likelihood(model) or not require_likelihood(model).rows:
            raise ElorError(f"Cannot compare {name!r}. {why_no_criteria(model)}")
    for (name, one), (other_name, other) in pairwise(models.items()):
        if difference := _difference(one, other):
            raise ElorError(
                f"{name!r} and {other_name!r} were fitted to different rows, so their likelihoods "
                f"cannot be compared: {difference}. Fit both to the same rows in the same order, "
                "with the same weights and holdout. With missing='drop', first drop the rows that "
                "are incomplete for either."
            )


def _difference(one: Model, other: Model) -> str | None:
    sizes = one.level_counts.sum(), other.level_counts.sum()
    if sizes[0] != sizes[1]:
        return f"they have {sizes[0]:,} and {sizes[1]:,} rows"
    if not np.array_equal(one.level_counts[one.present], other.level_counts[other.present]):
        return "their labels differ"
    weights = one.level_weights[one.present], other.level_weights[other.present]
    if not np.allclose(*weights, rtol=1e-6, atol=0):
        return "their weights differ"
    if require_likelihood(one).rows != require_likelihood(other).rows:
        return "their labels or weights differ, or are in other places"
    return None


def _test(small: Fitted, large: Fitted) -> str:
    """The note on the test of these two."""
    models = small.model, large.model
    inner, outer = both = [require_likelihood(model) for model in models]
    smooths = [[isinstance(term, GroupEffect) for term in m.design.smooths] for m in models]
    faults = {
        "weights": any(each.reweighted for each in both),
        "clusters": any(each.clustered for each in both),
        "not converged": not all(model.record.converged for model in models),
        "smooth": not all(map(all, smooths)),
        "crossed": any(model.record.of_kind("crossed") for model in models),
        "penalised": any(map(_is_penalised, models)),
    }
    if fault := next((name for name, holds in faults.items() if holds), None):
        return fault
    if not is_nested(small, large) or 2 * (outer.value - inner.value) < -_SHORTFALL:
        return "not nested"
    if inner.n_params == outer.n_params:
        return "same size"
    return BOUNDARY * (len(smooths[0]) < len(smooths[1]))


def _is_penalised(model: Model) -> bool:
    """With `C` unset, the notes tell where a ridge was kept."""
    if model.settings.C is not None:
        return bool(np.isfinite(model.settings.C))
    kinds = "few rows", "separated", "penalised", "unchecked"
    return bool(model.settings.l1_ratio or model.record.of_kind(*kinds))
