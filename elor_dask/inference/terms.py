"""A formula's terms as tables: how much each matters, and what each adds to the score."""

import re
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.variables import MISSING
from elor_dask.design.smooth import Smooth
from elor_dask.design.smooth_margins import Categories
from elor_dask.inference.wald import CONFIDENCE, interval
from elor_dask.model.model import Model, Predictor

_RESULTS = ("member", "effect", "se", "ci_low", "ci_high")


def require_formula(model: Predictor) -> Model:
    if not isinstance(model, Model) or model.term_fits is None:
        raise ElorError(
            "This model has no formula, and so no terms. Fit OrdinalLogistic(formula='auto'), or "
            "pass --formula auto."
        )
    return model


def term_table(model: Model) -> pd.DataFrame:
    """From the most important term down. An ensemble's figures are its members' means."""
    assert model.term_fits
    edf, importance = (each[model.trained_members].mean(axis=0) for each in model.term_fits[:2])
    table = pd.DataFrame({"term": model.term_labels, "edf": edf, "importance": importance})
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def find_term(model: Model, name: str) -> int:
    """The index of a term, however it is spaced, and with or without its `k`."""
    labels = model.term_labels
    for plain in (str, _tight, _without_k):
        if len(found := [i for i, label in enumerate(labels) if plain(label) == plain(name)]) == 1:
            return found[0]
    raise ElorError(f"The model has no term {name!r}. Its terms are {listing(labels, 30)}.")


def _tight(label: str) -> str:
    return re.sub(r"[\s`]", "", str(label)).replace("**", "^")


def _without_k(label: str) -> str:
    return re.sub(r",k=.*\)", ")", _tight(label))


def term_effects(model: Model, name: str, confidence: float = CONFIDENCE) -> pd.DataFrame:
    index = find_term(model, name)
    term, span, members = model.terms[index], model.design.spans[index], model.trained_members
    assert isinstance(term, Smooth)
    axes = [_axis(margin) for margin in term.margins]
    kept = np.ravel_multi_index(np.ix_(*(own for own, _ in axes)), [m.width for m in term.margins])
    effect, se = (
        each[members, span][:, kept.ravel()].ravel()
        for each in (model.coef, model.standard_errors[0])
    )
    names = [margin.expression.text for margin in term.margins]
    grid = pd.MultiIndex.from_product(
        [np.array(model.member_names)[members], *(v for _, v in axes)]
    )
    table = grid.to_frame(index=False, name=["member", *(n + "_" * (n in _RESULTS) for n in names)])
    return table.assign(effect=effect, se=se, **interval(effect, se, confidence))


def _axis(margin: Any) -> tuple[np.ndarray, Any]:
    """The columns of a margin that had training rows, and the value of each."""
    columns = np.arange(margin.width - (margin.shares[-1] == 0))
    if isinstance(margin, Categories):
        return columns, np.append(margin.labels, MISSING).astype(object)[columns]
    values = np.append(margin.knots, np.nan)[columns]
    return columns, pd.to_datetime(values, unit="D").round("s") if margin.is_date else values
