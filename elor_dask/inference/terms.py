"""A formula's terms as tables: how much each matters, and what each adds to the score."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from elor_dask.core.errors import ElorError, listing
from elor_dask.core.variables import DATE, MISSING
from elor_dask.design.bags import Tags
from elor_dask.design.expression import DATE_PARTS
from elor_dask.design.groups import GroupEffect
from elor_dask.design.margins import LAST
from elor_dask.design.parametric_margins import Dummies, IsMissing
from elor_dask.design.smooth import Smooth
from elor_dask.design.smooth_margins import Categories
from elor_dask.design.varying import Varying
from elor_dask.inference.derivatives import is_defined, moving_margins, reading
from elor_dask.inference.derived import readers
from elor_dask.inference.variables import Covariate
from elor_dask.inference.wald import CONFIDENCE, interval
from elor_dask.model.model import Model, Predictor
from elor_dask.tables.encoding import Encoding
from elor_dask.tables.tokens import columns_of

_RESULTS = ("member", "effect", "se", "ci_low", "ci_high")
_POINTS = 50
_POINTS_OF_MANY = 10  # for each number of a term that has more than two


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
    if (sd := model.term_fits.sd) is not None:
        table["sd"] = sd[model.trained_members].mean(axis=0)
    return table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)


def by_importance(model: Model, covariates: Sequence[Covariate]) -> list[Covariate]:
    """From the largest summed importance of their terms down. A date's parts count on their own."""
    assert model.term_fits
    importance = model.term_fits.importance[model.trained_members].mean(axis=0)
    of_term = {span.start: own for span, own in zip(model.design.spans, importance, strict=True)}

    def size(covariate: Covariate) -> float:
        feature = covariate.features[0]
        return sum(
            of_term[span.start]
            for term, span in readers(model, feature)
            if covariate.labels or moving_margins(term, feature)
        )

    return sorted(covariates, key=size, reverse=True)


def find_term(model: Model, name: str) -> int:
    """The index of a term, however it is spaced or ordered, and with or without its `k`.

    A bare `age` stands for the one term of that variable alone, such as `s(age)`.
    """
    labels = model.term_labels
    for plain in (str, _tight, _without_k, _unordered):
        if len(found := [i for i, label in enumerate(labels) if plain(label) == plain(name)]) == 1:
            return found[0]
    alone = [i for i, term in enumerate(model.terms) if _tight(name) in _bare_names(model, term)]
    if len(alone) == 1:
        return alone[0]
    raise ElorError(f"The model has no term {name!r}. Its terms are {listing(labels, 30)}.")


def _tight(label: str) -> str:
    tight = re.sub(r"[\s`]", "", str(label)).replace("**", "^")
    bar = re.fullmatch(r"\(?1\|(.*?)\)?", tight)  # as in (1|g) and (1|g:h)
    return f"re({bar[1].replace(':', ',')})" if bar else tight


def _without_k(label: str) -> str:
    return re.sub(r",k=.*\)", ")", _tight(label))


def _unordered(label: str) -> tuple[bool, list[str]]:
    if pair := re.fullmatch(r"te\((.*)\)", _without_k(label)):
        return True, sorted(pair[1].split(","))
    return False, sorted(_tight(label).split(":"))


def _bare_names(model: Model, term: Any) -> list[str]:
    if len(term.inputs) > 1 or isinstance(term.margins[0], IsMissing):
        return []
    return [_tight(model.feature_names[term.inputs[0]])]


def term_effects(
    model: Model, name: str, confidence: float = CONFIDENCE, encoding: dict[str, Any] | None = None
) -> pd.DataFrame:
    """The `encoding` tells which of a parametric term's numbers are dates."""
    index = find_term(model, name)
    term, span = model.terms[index], model.design.spans[index]
    if isinstance(term, Varying):
        raise ElorError(
            f"{term.label} adds nothing to the score, since it is in {term.argument}=. summary() "
            "has its coefficients, and effect_curves shows what it does to the probabilities."
        )
    members = np.array(model.member_names)[model.trained_members]
    if isinstance(term, GroupEffect):
        table = _groups(model, term, encoding)
        table = table.loc[np.tile(table.index, len(members))].reset_index(drop=True)
        table.insert(0, "member", members.repeat(term.n_groups))
        effect, se = (
            each[model.trained_members, span.start : span.stop - 1].ravel()
            for each in (model.coef, model.standard_errors[0])
        )
        return table.assign(
            effect=effect, se=se, **interval(effect, se, confidence, model.record.design_df)
        )
    if isinstance(term, Tags):
        axes, effect, se = _of_tokens(model, term, span, Encoding.from_json(encoding or {}))
    elif isinstance(term, Smooth):
        axes, effect, se = _of_smooth(model, term, span)
    else:
        dates = [c["name"] for c in encoding["columns"] if c["kind"] == DATE] if encoding else []
        axes, effect, se = _of_parametric(model, term, span, dates)
    grid = pd.MultiIndex.from_product([members, *(values for _, values in axes)])
    names = [text + "_" * (text in _RESULTS) for text, _ in axes]
    table, effect, se = grid.to_frame(False, ["member", *names]), effect.ravel(), se.ravel()
    return table.assign(
        effect=effect, se=se, **interval(effect, se, confidence, model.record.design_df)
    )


def _groups(model: Model, term: GroupEffect, encoding: dict[str, Any] | None) -> pd.DataFrame:
    """A row for each group, with its labels."""
    from elor_dask.formula.terms import label_of  # loading a model must not import the parser
    from elor_dask.formula.types import kind_of

    read = Encoding.from_json(encoding) if encoding else Encoding.of_numbers(model.feature_names)
    columns = {}
    for margin in term.margins:
        (text, tree), variables = margin.expression, read.variables
        values, which = np.unique(margin.of_groups, return_inverse=True)
        if tree[0] == "variable" and (known := variables[tree[1]].labels):
            labels = [known[int(value)] if value < LAST else MISSING for value in values.tolist()]
        else:
            kind = (
                tree[0]
                if tree[0] in DATE_PARTS
                else kind_of(tree[1] if tree[0] == "C" else tree, variables)
            )
            labels = [label_of(kind, value) for value in values.tolist()]
        columns[text + "_" * (text in _RESULTS)] = np.array(labels, object)[which]
    return pd.DataFrame(columns)


# Each variable's name and values, and then (members, points) effects and errors on their grid.
OnGrid = tuple[list[tuple[str, Any]], np.ndarray, np.ndarray]


def _of_tokens(model: Model, term: Tags, span: slice, encoding: Encoding) -> OnGrid:
    """The strongest first. Each column goes by its commonest token, or is left out without one."""
    column = encoding.bags[term.inputs[0]]
    tokens = np.array(list(column.tokens), object)
    _, places, first = np.intersect1d(term.kept, columns_of(list(tokens)), return_indices=True)
    effect, se = (
        each[model.trained_members, span][:, places]
        for each in (model.coef, model.standard_errors[0])
    )
    order = np.argsort(-np.abs(effect).mean(axis=0), kind="stable")
    return [(column.name, tokens[first[order]])], effect[:, order], se[:, order]


def _of_smooth(model: Model, term: Smooth, span: slice) -> OnGrid:
    columns, values = zip(*map(_axis, term.margins), strict=True)
    kept = np.ravel_multi_index(np.ix_(*columns), [margin.width for margin in term.margins])
    effect, se = (
        each[model.trained_members, span][:, kept.ravel()]
        for each in (model.coef, model.standard_errors[0])
    )
    return [(m.expression.text, v) for m, v in zip(term.margins, values, strict=True)], effect, se


def _of_parametric(model: Model, term: Any, span: slice, dates: list[str]) -> OnGrid:
    """A factor's values go into a feature of their own, since it may be a part of a date."""
    n_features, margins = len(model.feature_names), list(term.margins)
    numbers = {i for m in margins if not isinstance(m, Dummies) for i in m.expression.inputs}
    axes: dict[int, tuple[str, Any, np.ndarray]] = {}  # a name, values to show, and values to use
    for place, margin in enumerate(term.margins):
        if isinstance(margin, Dummies):
            margins[place] = reading(margin, n_features + place)
            values = np.where(margin.values == LAST, np.nan, margin.values)
            axes[n_features + place] = margin.expression.text, margin.labels.astype(object), values
        elif isinstance(margin, IsMissing):
            labels = np.array(["False", "True"], object)
            axes[term.inputs[0]] = term.label, labels, np.array([0, np.nan])
        else:
            for feature in margin.expression.inputs:
                low, high = term.bounds[:, list(term.inputs).index(feature)]
                n_points = _POINTS if len(numbers) <= 2 else _POINTS_OF_MANY
                values, name = (
                    np.unique(np.linspace(low, high, n_points)),
                    model.feature_names[feature],
                )
                axes[feature] = name, _as_dates(values) if name in dates else values, values
    grid = np.meshgrid(*(values for _, _, values in axes.values()), indexing="ij")
    X = np.zeros((grid[0].size, n_features + len(margins)))
    X[:, list(axes)] = np.column_stack([each.ravel() for each in grid])
    # The grid may reach where no row can be, as where a < b in log(a - b).
    numeric = [m for m in margins if not isinstance(m, Dummies | IsMissing)]
    defined = np.ones(len(X), bool)
    for margin in numeric:
        defined &= is_defined(margin.expression, X)
    columns = np.full((len(X), len(term.origin)), np.nan)
    columns[defined] = replace(term, margins=tuple(margins)).uncentred(X[defined]) - term.origin
    members = model.trained_members
    errors = model.standard_errors[0][members, span]
    if model.covariance is not None:
        blocks = np.nan_to_num(model.covariance[members, span, span])
        se = np.sqrt([((columns @ block) * columns).sum(axis=1).clip(0) for block in blocks])
        se[np.isnan(errors).all(axis=1)] = np.nan
    elif columns.shape[1] == 1:
        se = errors * np.abs(columns.T)
    else:  # the errors of several coefficients do not give that of their sum
        se = np.full((len(members), len(X)), np.nan)
    return [axis[:2] for axis in axes.values()], model.coef[members, span] @ columns.T, se


def _as_dates(days: np.ndarray) -> pd.DatetimeIndex:
    return pd.to_datetime(days, unit="D").round("s")


def _axis(margin: Any) -> tuple[np.ndarray, Any]:
    """The columns of a margin that had training rows, and the value of each."""
    columns = np.arange(margin.width - (margin.shares[-1] == 0))
    if isinstance(margin, Categories):
        return columns, np.append(margin.labels, MISSING).astype(object)[columns]
    values = np.append(margin.knots, np.nan)[columns]
    return columns, _as_dates(values) if margin.is_date else values
